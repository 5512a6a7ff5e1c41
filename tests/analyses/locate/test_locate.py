"""Each figure against plain transformers, with state dicts grafted by hand."""

import json
import math
import re
from copy import deepcopy
from pathlib import Path

import pytest
import torch
import transformers as tf

import probing
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import Inapplicable, ProbingError
from probing.models.heads.biaffine import Biaffine
from probing.models.heads.classifier import Classifier
from probing.models.heads.language import MaskedLanguageHead
from probing.models.heads.options import BehaviourOptions, Head, head_of
from probing.models.model import find_model
from tests.support.models import save_tiny, save_tuned, tiny_tokenizer
from tests.support.reading import conllu, squad_json, write
from tests.support.results import page_text

TEXTS = [" ".join(x.words) for x in sample_splits(Task("pos"))["dev"][:12]]
ROWS = [{"text": text, "label": ["good", "bad"][n % 3 == 0]} for n, text in enumerate(TEXTS)]
NAMED = {"id2label": {0: "GOOD", 1: "BAD"}}
TOKENIZER = tiny_tokenizer()


@pytest.fixture(scope="module")
def classifier(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    return save_tuned(tiny_bert, folder, tf.AutoModelForSequenceClassification, **NAMED)


def block_of(name):
    found = re.search(r"\.(?:layer|layers|h)\.(\d+)\.", f".{name}")
    return int(found[1]) + 1 if found else 2 if re.search("ln_f|^(final_layer_)?norm", name) else 0


def grafted(tuned, base, blocks):
    model, state = deepcopy(tuned), tf.AutoModel.from_pretrained(base).state_dict()
    own = {k: x for k, x in state.items() if block_of(k) in blocks and "pooler" not in k}
    assert not model.base_model.load_state_dict(own, strict=False).unexpected_keys
    return model.eval()


@torch.no_grad()
def log_shares(model, rows=slice(None)):
    logits = (model(torch.tensor([TOKENIZER(text).input_ids])).logits[0] for text in TEXTS)
    return torch.cat([torch.atleast_2d(x)[rows] for x in logits]).double().log_softmax(dim=1)


def check_by_hand(record, tuned, base, rows=slice(None)):
    intact = log_shares(tuned.eval(), rows)
    assert [x["blocks"] for x in record["reverts"]] == [[0], [1], [2], [0, 1], [1, 2], [0, 1, 2]]
    for revert in record["reverts"]:
        edited = log_shares(grafted(tuned, base, revert["blocks"]), rows)
        nats = torch.nn.functional.kl_div(edited, intact, reduction="batchmean", log_target=True)
        assert revert["kl_bits"] == pytest.approx(float(nats) / math.log(2), rel=1e-3, abs=1e-6)
        assert revert["agreement"] == pytest.approx(
            (edited.argmax(1) == intact.argmax(1)).double().mean().item()
        )
    return intact


def test_a_classifier(tiny_bert, classifier):
    record = probing.locate_change(tiny_bert, classifier, ROWS).record
    tuned = tf.AutoModelForSequenceClassification.from_pretrained(classifier)
    intact = check_by_hand(record, tuned, tiny_bert)
    gold = torch.tensor([row["label"] == "bad" for row in ROWS])
    assert record["intact"]["accuracy"] == pytest.approx(
        (intact.argmax(1) == gold).double().mean().item()
    )
    assert record["intact"]["kl_bits"] == 0 and record["reverts"][-1]["share"] == 1

    before, after = tf.AutoModel.from_pretrained(tiny_bert).state_dict(), tuned.bert.state_dict()

    def relative(pattern):
        keys = [key for key in before if re.match(pattern, key)]
        a, b = (torch.cat([x[key].flatten() for key in keys]) for x in (before, after))
        return pytest.approx(float((b - a).norm() / a.norm()), rel=1e-4)

    assert record["weight_change"][0]["relative"] == relative("embeddings")
    assert record["weight_change"][2] == {
        "block": 2,
        "relative": relative("encoder.layer.1"),
        "attention": relative(r"encoder.layer.1.attention.(self|output.dense)"),
        "feed_forward": relative(r"encoder.layer.1.(intermediate|output.dense)"),
    }
    changes = [x["change"] for x in record["most_changed"]]
    assert changes == sorted(changes, reverse=True) and len(changes) == len(set(TEXTS))


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox"])
def test_a_decoder_with_its_final_norm_and_a_tied_or_free_output_matrix(kind):
    base = save_tiny("base", kind, tf.AutoModelForCausalLM)
    tuned = tf.AutoModelForCausalLM.from_pretrained(
        save_tuned(base, "tuned", tf.AutoModelForCausalLM)
    )
    record = probing.locate_change(base, "tuned", TEXTS).record
    intact = check_by_hand(record, tuned, base, slice(-1))
    due = torch.tensor([piece for text in TEXTS for piece in TOKENIZER(text).input_ids[1:]])
    bits = torch.nn.functional.nll_loss(intact, due).item() / math.log(2)
    assert record["intact"]["bits"] == pytest.approx(bits, rel=1e-5)


def test_an_adapter_equals_its_merged_model():
    peft = pytest.importorskip("peft")
    base = save_tiny(Path("base").absolute(), "llama", tf.AutoModelForCausalLM)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=64)
    adapted = peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained("lora")
    record = probing.locate_change(base, "lora", TEXTS).record
    check_by_hand(record, merged := adapted.merge_and_unload(), base, slice(-1))
    embeddings, first, _ = record["weight_change"]
    assert embeddings["relative"] == first["feed_forward"] == 0 < first["attention"]
    merged.save_pretrained("merged")
    TOKENIZER.save_pretrained("merged")
    assert probing.locate_change(base, "merged", TEXTS).record["weight_change"][1] == pytest.approx(
        first
    )

    reverted = probing.extract_features("lora", TEXTS, settings={"model.revert": [1, 2]})
    assert reverted.vectors == pytest.approx(
        probing.extract_features(base, TEXTS).vectors, abs=1e-6
    )


def test_trained_rows_of_a_tied_table_revert_in_the_output_matrix_too():
    peft = pytest.importorskip("peft")
    base = save_tiny(
        Path("base").absolute(), "llama", tf.AutoModelForCausalLM, tie_word_embeddings=True
    )
    config = peft.LoraConfig(task_type="CAUSAL_LM", trainable_token_indices=[3, 5])
    adapted = peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), config)
    for weight in (x for name, x in adapted.named_parameters() if "tokens_delta" in name):
        weight.data.normal_()
    adapted.save_pretrained("lora")
    tuned, plain = (probing.locate_change(base, x, TEXTS).record for x in ("lora", base))
    assert (
        tuned["reverts"][0]["bits"]
        == pytest.approx(plain["intact"]["bits"])
        != tuned["intact"]["bits"]
    )


def test_files_and_folders_as_people_save_them(tiny_bert, classifier):
    labelled = write("own.txt", "".join(f"{row['text']}\t{row['label']}\n" for row in ROWS))
    with pytest.raises(ProbingError, match=r"own\.txt"):
        probing.locate_change(tiny_bert, classifier, labelled)
    save_tuned(tiny_bert, "reader", tf.AutoModelForQuestionAnswering)
    asked = write("asked.csv", "question,context\nwho,the cat sat\nwhat,a dog ran\n")
    assert probing.locate_change(tiny_bert, "reader", asked).record["data"]["sentences"] == {
        "test": 2
    }
    Path(save_tiny("pooled", "gpt2", tf.AutoModelForCausalLM), "1_Pooling").mkdir()
    write("pooled/1_Pooling/config.json", '{"pooling_mode_lasttoken": true}')
    assert head_of(find_model("pooled"), BehaviourOptions()) == Head("embedding", "last")


def test_only_the_changed_block_brings_the_kl_to_zero(tiny_bert, command):
    save_tuned(tiny_bert, "tuned", tf.AutoModelForSequenceClassification, only="layer.0", size=0.2)
    write("texts.txt", "\n".join(TEXTS))
    done = command(
        "locate", f"base={tiny_bert}", "tuned=tuned", "data.test=texts.txt", "logger=none"
    )
    kl = {tuple(x["blocks"]): x["kl_bits"] for x in done.record["reverts"]}
    assert kl[0,] == kl[2,] == 0 < kl[1,] == kl[0, 1] == kl[1, 2] == kl[0, 1, 2]
    assert done.record["intact"]["accuracy"] is None
    assert [x["share"] for x in done.record["reverts"]] == [0, 1, 0, 1, 1, 1]
    assert "block 1" in command("report", "logger=none").out
    assert all("block 1" in shown and "100%" in shown for shown in (done.out, page_text()))


def test_reverting_is_an_edit_of_any_model(tiny_bert, classifier, train):
    def states(model, **keys):
        settings = {f"model.{key}": x for key, x in keys.items()} | {"precision": "32"}
        return probing.extract_features(model, TEXTS, settings=settings).vectors

    base, tuned = states(tiny_bert), states(classifier)
    assert (states(classifier, revert=[0, 1, 2], base=tiny_bert) == base).all()
    lower, upper = (states(classifier, revert=x, base=tiny_bert) for x in ([0, 1], 2))
    assert (lower[:2] == base[:2]).all() and (upper[:2] == tuned[:2]).all()
    assert (lower[2] != base[2]).any() and (upper[2] != tuned[2]).any()
    edited = [f"model.path={classifier}", "model.revert=[1,2]", "task=pos", "data=sample"]
    done = train(*edited, f"model.base={tiny_bert}", "data.limit=10", "recipe.max_steps=1")
    assert done.record["config"]["model"]["label"].endswith(", blocks 1-2 reverted")
    assert "model.base=" in train(*edited).err
    with pytest.raises(ProbingError, match="revert"):
        states(classifier, revert=3, base=tiny_bert)


def test_a_masked_model_and_an_embedding_model(monkeypatch):
    base, windows = save_tiny("base", model_class=tf.AutoModelForMaskedLM), []
    tuned = tf.AutoModelForMaskedLM.from_pretrained(
        save_tuned(base, "tuned", tf.AutoModelForMaskedLM)
    )
    monkeypatch.setattr(MaskedLanguageHead, "describe_input", lambda _, x: windows.append(x) or "")
    record = probing.locate_change(base, "tuned", TEXTS).record

    @torch.no_grad()
    def bits(model):
        nats = [
            -model(torch.tensor([x.ids])).logits[0].log_softmax(1)[x.positions, x.target_ids]
            for x in windows[: len(TEXTS)]
        ]
        return pytest.approx(float(torch.cat(nats).mean()) / math.log(2), rel=1e-5)

    assert all(x.ids[place] == TOKENIZER.mask_token_id for x in windows for place in x.positions)
    assert record["intact"]["bits"] == bits(tuned.eval())
    assert record["reverts"][0]["bits"] == bits(grafted(tuned, base, [0]))

    record = probing.locate_change(base, "tuned", TEXTS, {"behaviour.head": "embedding"}).record
    with torch.no_grad():
        a, b = (
            torch.cat([x.bert(**TOKENIZER(t, return_tensors="pt"))[0].mean(1) for t in TEXTS])
            for x in (tuned, grafted(tuned, base, [1]))
        )
    assert record["reverts"][1]["cosine"] == pytest.approx(
        torch.cosine_similarity(a, b).mean().item(), abs=1e-6
    )


def test_a_taggers_chunks_are_scored_whatever_the_files_scheme(tiny_bert):
    names = {"id2label": dict(enumerate(["O", "B-PER", "I-PER"]))}
    save_tuned(tiny_bert, "tagger", tf.AutoModelForTokenClassification, **names)
    tagger = tf.AutoModelForTokenClassification.from_pretrained("tagger")
    sentences = [text.split() for text in TEXTS]
    tags = [
        [names["id2label"][x] for x in own.argmax(1).tolist()]
        for own in log_shares(tagger, slice(1, -1)).split(list(map(len, sentences)))
    ]
    lines = (
        "".join(f"{word}\t{tag.replace('PER', 'per')}\n" for word, tag in zip(*pair, strict=True))
        for pair in zip(sentences, tags, strict=True)
    )
    record = probing.locate_change(tiny_bert, "tagger", write("own.txt", "\n".join(lines))).record
    assert record["intact"]["accuracy"] == record["intact"]["f1"] == 1 > record["reverts"][-1]["f1"]
    check_by_hand(record, tagger, tiny_bert, slice(1, -1))


def test_a_reader_and_a_parser_score_as_in_fine_tuning(tiny_bert, command):
    save_tuned(tiny_bert, "squad", tf.AutoModelForQuestionAnswering)
    scorer = Biaffine(32, ["dep", "root"], 4, 4)
    for weight in (scorer.arc_weight, scorer.label_weight):
        torch.nn.init.normal_(weight)
    scorer.save(Path(save_tuned(tiny_bert, "dep"), "parser.safetensors"))
    context = " ".join(TEXTS * 6)
    asked = [(text, context.index(text), text) for text in TEXTS[:4]]
    write("squad.json", squad_json(context, asked))
    write("dep.conllu", "".join(conllu(x.split()[:3], [2, 0, 2]) for x in TEXTS))
    for task, file, keys in (
        ("squad", "squad.json", {"f1": "f1", "accuracy": "exact_match"}),
        ("dep", "dep.conllu", {"uas": "uas", "accuracy": "las"}),
    ):
        own = [f"downstream={task}", f"model.path={task}", f"data.dev={file}", "logger=none"]
        due = command("finetune", *own, "eval_only=true", "precision=32").record["metrics"]["dev"]
        record = probing.locate_change(tiny_bert, task, file).record
        assert {x: record["intact"][x] for x in keys} == pytest.approx(
            {x: due[y] for x, y in keys.items()}
        )
        assert max(due.values()) > 0 and all(x["kl_bits"] > 0 for x in record["reverts"])
        unlabelled = probing.locate_change(tiny_bert, task, [(x, x) for x in TEXTS]).record
        assert unlabelled["intact"]["accuracy"] is None and unlabelled["reverts"][0]["kl_bits"] > 0


def test_labels_are_matched_by_name(tiny_bert, classifier):
    numbered = [row | {"label": str(int(row["label"] == "good"))} for row in ROWS]
    with pytest.raises(ProbingError, match=r"\['0', '1'\].*\['GOOD', 'BAD'\].*behaviour.labels"):
        probing.locate_change(tiny_bert, classifier, numbered)
    named = probing.locate_change(tiny_bert, classifier, numbered, {"behaviour.labels": ["1", "0"]})
    assert (
        named.record["intact"]
        == probing.locate_change(tiny_bert, classifier, ROWS).record["intact"]
    )


def test_models_that_are_not_kin_and_heads_that_are_not_there(tiny_bert, classifier):
    for folder, changes, cause in (
        ("deep", {"num_hidden_layers": 3}, "3 and 2"),
        ("wide", {"intermediate_size": 16}, r"intermediate.dense.weight' is \[16, 32\] and \[64"),
        ("other", {"kind": "roberta"}, "RobertaModel.*BertModel"),
    ):
        with pytest.raises(Inapplicable, match=f"{folder} .*{cause}"):
            probing.locate_change(save_tiny(folder, **changes), classifier, TEXTS)
    vocabulary = dict(zip(sorted(TOKENIZER.vocab), range(999), strict=False))
    tf.BertTokenizer(vocab=vocabulary).save_pretrained(save_tiny("renumbered"))
    with pytest.raises(Inapplicable, match="vocabular"):
        probing.locate_change("renumbered", classifier, TEXTS)
    with pytest.raises(Inapplicable, match=r"'classifier.\w+'"):
        probing.locate_change(classifier, tiny_bert, TEXTS, {"behaviour.head": "sequence"})
    unrelated = probing.locate_change(save_tiny("unrelated", seed=5), classifier, TEXTS)
    assert "other_base" in [note["kind"] for note in unrelated.record["notes"]]


def test_blocks_are_shared_and_a_killed_run_resumes(tiny_bert, classifier, monkeypatch):
    rows, calls = [{"text": "a " * n, "label": "good"} for n in (1, 20, 60)], []
    layer, forward = tf.models.bert.modeling_bert.BertLayer, Classifier.forward
    monkeypatch.setattr(
        layer, "forward", lambda *x, f=layer.forward, **y: calls.append(x[1].shape[1]) or f(*x, **y)
    )

    def fail_on_the_shortest(head, model, batch):
        if batch.inputs["input_ids"].shape[1] == 3:
            raise KeyboardInterrupt
        return forward(head, model, batch)

    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(Classifier, "forward", fail_on_the_shortest)
        probing.locate_change(tiny_bert, classifier, rows)
    resumed = probing.locate_change(tiny_bert, classifier, rows).record
    # Seven versions of two blocks each, but only four different first blocks.
    assert calls.count(62) == calls.count(3) == 4 + 7
    whole = probing.locate_change(tiny_bert, classifier, rows, {"force": True}).record
    assert json.dumps(resumed["reverts"]) == json.dumps(whole["reverts"])
