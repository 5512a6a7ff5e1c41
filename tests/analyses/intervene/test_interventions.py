"""A decoder that is built so that a word's colour decides the next word, and its size does not."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from scipy import stats

import probing
from probing.analyses.intervene import run as compute
from probing.analyses.intervene.edits import Fitter
from probing.analyses.intervene.measurements import Verdict
from probing.analyses.scoring import Scorer
from probing.errors import ProbingError
from probing.models.affine_edits import read_eraser
from tests.support.models import save_tiny, tiny_tokenizer
from tests.support.results import page_text
from tests.support.vectors import write_table

TOKENIZER = tiny_tokenizer()
WORDS = sorted(x for x in TOKENIZER.vocab if x.isalpha() and len(x) > 1)[:80]
PROPERTIES = {"colour": lambda n: n % 2, "size": lambda n: n // 2 % 2}
FOLLOWERS = "ab"
QUICK = {"precision": "32", "intervention.draws": 4, "head.C": 1}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    save_tiny(folder, "gpt2", tf.AutoModelForCausalLM, tie_word_embeddings=False, hidden_size=16)
    model = tf.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    table, ids = model.transformer.wte.weight.normal_(), TOKENIZER.convert_tokens_to_ids
    table[:, :2] = model.lm_head.weight[:] = 0
    for number, word in enumerate(WORDS):
        table[ids(word), :2] = torch.tensor([2.0 * of(number) - 1 for of in PROPERTIES.values()])
    model.lm_head.weight[ids(list(FOLLOWERS)), 0] = torch.tensor([-8.0, 8.0])
    model.save_pretrained(folder)
    return folder


def rows_of(name, count=400):
    rows = []
    for numbers in np.random.default_rng(0).integers(len(WORDS), size=(count, 2)):
        text = " ".join(f"{WORDS[n]} {FOLLOWERS[n % 2]}" for n in numbers)
        label = f"{name}{PROPERTIES[name](numbers[1])}"
        rows.append({"text": text, "start": 2, "end": 3, "label": label})
    return rows


def run(model, name="colour", layer=1, intervention="erase", **settings):
    settings = QUICK | {key.replace("__", "."): value for key, value in settings.items()}
    return probing.run_intervention(model, None, intervention, layer, settings, data=rows_of(name))


def test_what_drives_the_output_is_used_and_what_is_only_readable_is_not(planted, command):
    (colour,), (size,) = (run(planted, name).record["layers"] for name in PROPERTIES)
    for layer in (colour, size):
        assert (
            layer["probe"]["before"] == 1
            and layer["probe"]["after"] < 0.75
            and layer["amount"] == 1
        )
    arms = colour["behaviour"]
    assert (
        colour["verdict"] == Verdict.USED
        and arms["edited"] > max(arms["random"], arms["shuffled"]) + 1
    )
    assert size["verdict"] == Verdict.UNUSED
    assert size["behaviour"]["edited"] == pytest.approx(size["behaviour"]["intact"], abs=0.1)
    shown = command("report", "logger=none").out
    assert " uses information " in shown and "no sign of use: erasing" in page_text()


@pytest.mark.parametrize("layer", [0, 2])
def test_the_bits_equal_those_of_a_hook_by_hand(planted, layer):
    texts = [row["text"] for row in rows_of("colour", 8)]
    result = run(planted, layer=layer, behaviour__data=texts)
    (eraser,) = read_eraser(result.folder / f"eraser.layer-{layer}.safetensors").values()
    model = tf.AutoModelForCausalLM.from_pretrained(planted)
    ids = torch.tensor(TOKENIZER(texts).input_ids)

    def bits():
        return pytest.approx(model(ids, labels=ids).loss.item() / math.log(2), rel=1e-5)

    def erase(_, __, states):
        return torch.cat([states[:, :1], eraser(states[:, 1:-1]), states[:, -1:]], dim=1)

    arms = result.record["layers"][0]["behaviour"]
    assert result.record["behaviour_measure"] == "lm_bits" and arms["intact"] == bits()
    (model.transformer.ln_f if layer else model.transformer.drop).register_forward_hook(erase)
    assert arms["edited"] == bits()


def test_nothing_is_changed_by_nothing(planted):
    for kind, keys in (
        ("erase", {"rank": 0}),
        ("steer", {"strengths": [0]}),
        ("neurons", {"neurons": [0]}),
    ):
        own = {f"intervention__{key}": value for key, value in keys.items()}
        (layer,) = run(planted, intervention=kind, **own).record["layers"]
        assert list(layer["behaviour"].values()) == pytest.approx(
            [layer["behaviour"]["intact"]] * 4, abs=1e-12
        )
        assert layer["probe"]["before"] == layer["probe"]["after"] and layer["verdict"] != "used"


def test_the_top_neuron_is_the_planted_one(planted):
    (layer,) = run(planted, intervention="neurons", intervention__neurons=[1]).record["layers"]
    assert (
        layer["behaviour"]["edited"] > layer["behaviour"]["intact"] + 1
        and layer["probe"]["after"] < 0.8
    )


def test_an_eraser_is_an_edit_of_its_own_model_alone(planted, tiny_bert):
    folder, rows = run(planted).folder, rows_of("colour")
    plain, erased = (
        probing.extract_features(planted, rows, settings={"precision": "32"} | edit)
        for edit in ({}, {"model.erase": folder})
    )
    assert (erased.vectors[0] == plain.vectors[0]).all()
    (eraser,) = read_eraser(folder / "eraser.layer-1.safetensors").values()
    assert erased.vectors[1] == pytest.approx(
        eraser(torch.tensor(plain.vectors[1])).numpy(), abs=5e-3
    )
    settings = {"head": "ridge", "model.erase": folder, "precision": "32"}
    record = probing.run_probe(planted, data=rows_of("size"), settings=settings).record
    assert record["config"]["model"]["label"].endswith(", custom erased at layer 1")
    assert record["layers"][2]["metrics"]["test"]["accuracy"] == 1
    with pytest.raises(ProbingError, match="planted"):
        probing.extract_features(tiny_bert, rows, settings={"model.erase": folder})


def test_a_killed_run_keeps_its_layers_and_leaves_no_hook(planted, monkeypatch):
    fitted, models, blocks = [], [], []
    moments, output, forward = (
        Fitter.moments,
        Scorer._predict,
        tf.models.gpt2.modeling_gpt2.GPT2Block.forward,
    )
    monkeypatch.setattr(Fitter, "moments", lambda *x: fitted.append(x[2]) or moments(*x))

    def fail_in_an_edit(scorer, version, outputs, part, intact):
        models.append(scorer.transformer)
        if fitted == [0, 1] and intact:
            raise KeyboardInterrupt
        return output(scorer, version, outputs, part, intact)

    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(Scorer, "_predict", fail_in_an_edit)
        run(planted, layer=[0, 1])
    hooks = [
        x
        for m in models[-1].modules()
        for x in (*m._forward_hooks.values(), *m._forward_pre_hooks.values())
    ]
    assert not [hook for hook in hooks if hook.__module__.startswith("probing")]

    def counted(block, states, *arguments, **options):
        blocks.extend([block.attn.layer_idx] * (len(states) > 10))
        return forward(block, states, *arguments, **options)

    monkeypatch.setattr(tf.models.gpt2.modeling_gpt2.GPT2Block, "forward", counted)
    resumed = run(planted, layer=[0, 1])
    assert fitted == [0, 1, 1] and blocks == [0] + [1] * 10  # One batch, intact and with 9 edits.
    assert resumed.record["layers"] == run(planted, layer=[0, 1], force=True).record["layers"]
    with pytest.raises(ProbingError, match=r"model\.erase"):
        probing.extract_features(planted, ["a"], settings={"model.erase": resumed.folder})


@pytest.fixture
def labelled_by_a_classifier():
    names = {"id2label": {0: "no", 1: "yes"}, "initializer_range": 0.3, "hidden_size": 8}
    save_tiny("judge", model_class=tf.AutoModelForSequenceClassification, **names)
    model = tf.AutoModelForSequenceClassification.from_pretrained("judge").requires_grad_(False)
    texts = list(map(" ".join, np.random.default_rng(0).choice(WORDS, (600, 3))))
    margins = model(torch.tensor(TOKENIZER(texts).input_ids)).logits.diff()[:, 0]
    model.classifier.bias[1] -= margins.median() + 1e-4
    model.save_pretrained("judge")
    write_table("own.csv", text=texts, label=np.where(margins > margins.median(), "yes", "no"))
    return [
        "task=custom",
        "data.train=own.csv",
        "model=judge",
        "layer=2",
        "logger=none",
        "precision=32",
    ]


def test_a_classifier_loses_its_label_at_the_token_that_it_reads(labelled_by_a_classifier, command):
    done = command("intervene", *labelled_by_a_classifier)
    arms = done.record["layers"][0]["behaviour"]
    assert (
        done.record["behaviour_measure"] == "accuracy"
        and arms["intact"] == 1
        and arms["edited"] < 0.75
    )
    assert read_eraser(done.folder / "eraser.layer-2.safetensors").keys() == {
        "pieces",
        "first",
        "last",
    }
    assert done.record["cost"]["encoded_pieces"] < 1.2 * 5 * 600  # Three vectors from one pass.

    steered = command(
        "intervene", *labelled_by_a_classifier, "intervention=steer", "pooler=cls"
    ).record
    doses = steered["layers"][0]["doses"]
    shares = [dose["label_probability"]["edited"] for dose in doses]
    assert (
        done.record["layers"][0]["probe_at_head"]["before"] > 0.8
        and doses[-1]["gaps"]["random"]["value"] > 0
    )
    assert steered["label"] == "yes" and shares == sorted(shares) and shares[0] < 0.5 < shares[-1]
    assert list(doses[0]["edit_share"].values())[1:] == pytest.approx(
        [doses[0]["edit_share"]["edited"]] * 3
    )


def test_numbers_that_the_head_does_not_predict_are_not_its_labels(
    labelled_by_a_classifier, command
):
    config, table = Path("judge/config.json"), Path("own.csv")
    config.write_text(config.read_text().replace('"no"', '"LABEL_0"').replace('"yes"', '"LABEL_1"'))
    table.write_text(table.read_text().replace(",no\n", ",1\n").replace(",yes\n", ",0\n"))
    record = command("intervene", *labelled_by_a_classifier, "intervention.draws=2").record
    assert (
        record["behaviour_measure"] == "agreement"
        and record["layers"][0]["behaviour"]["edited"] < 0.75
    )


@pytest.mark.parametrize("task", ["pos", "numbers"])
def test_masks_get_an_eraser_of_their_own(task):
    save_tiny("masked", model_class=tf.AutoModelForMaskedLM, initializer_range=0.2)
    rows = [{"text": row["text"], "label": n % 7} for n, row in enumerate(rows_of("size", 200))]
    if task == "pos":
        done = probing.run_intervention(
            "masked", layer=1, settings=QUICK | {"data": "sample", "data.limit": 60}
        )
    else:
        done = probing.run_intervention(
            "masked", layer=1, settings=QUICK | {"task.objective": "regression"}, data=rows
        )
    erasers = read_eraser(done.folder / "eraser.layer-1.safetensors")
    assert done.record["behaviour_measure"] == "masked_lm_bits"
    assert erasers["mask"].rank == erasers["pieces"].rank == done.record["layers"][0]["amount"]
    assert (erasers["mask"].mean - erasers["pieces"].mean).norm() > 0.5


def test_bad_input_is_refused_before_anything_is_encoded(planted, tiny_bert, monkeypatch):
    monkeypatch.setattr(compute.ModelSource, "open", lambda *_: pytest.fail("it encodes"))
    for model, task, settings, cause in (
        (tiny_bert, "pos", {}, "behaviour.head"),
        (tiny_bert, "pos", {"behaviour.head": "masked_lm"}, "cls.predictions"),
        (planted, "dependencies", {}, "task=dependencies"),
        (planted, "entities", {"data.limit": 5}, "intervention=steer"),
        (planted, "pos", {"layer": 3}, "layer=3"),
        (planted, "pos", {"pooler": "max"}, "pooler=mean"),
    ):
        with pytest.raises(ProbingError, match=cause):
            probing.run_intervention(
                model, task, settings={"data": "sample", "data.limit": 30} | settings
            )
    assert not list(Path("outputs").rglob("result.json"))


def test_a_rare_class_is_readable_though_accuracy_hardly_shows_it(planted):
    rows = rows_of("size", 1500)
    for row in rows:
        row["label"] = "rare" if row["text"].split()[2] in WORDS[:2] else "usual"
    result = probing.run_intervention(planted, None, "erase", 1, QUICK, data=rows)
    (layer,) = result.record["layers"]
    assert layer["probe"]["majority"] > 0.95 and layer["verdict"].startswith("readable")


def test_a_shuffled_steering_has_no_part_along_the_real_one(planted, monkeypatch):
    found, steerings = [], Fitter.steerings
    monkeypatch.setattr(Fitter, "steerings", lambda *x: found.extend(steerings(*x)) or found)
    run(planted, intervention="steer", intervention__strengths=[1])
    origin = torch.zeros(1, 16, dtype=torch.float64)
    real, *shuffled = (x["pieces"](origin)[0] for x in (found[0].edited, *found[0].shuffled))
    for move in shuffled:
        assert float(move @ real) == pytest.approx(0, abs=1e-4)
        assert float(move.norm()) == pytest.approx(float(real.norm()), rel=1e-4)


def test_the_blocks_below_an_edit_run_once_for_all_its_arms(planted, monkeypatch):
    run(planted)  # So that neither run below encodes for the store.
    attention, calls = tf.models.gpt2.modeling_gpt2.GPT2Attention, []
    forward = attention.forward

    def counted(self, *arguments, **options):
        calls[-1][self.layer_idx] += 1
        return forward(self, *arguments, **options)

    monkeypatch.setattr(attention, "forward", counted)
    for draws in (2, 6):
        calls.append([0, 0])
        run(planted, intervention__draws=draws)
    (below, above), (below_with_more, above_with_more) = calls
    assert 0 < below == below_with_more and above < above_with_more, calls


def test_the_layers_of_a_sweep_are_one_family(planted, command):
    """Each effect has p = 0.04 alone, which two layers together do not allow."""
    variance = (1 / stats.t.isf(0.02, 50)) ** 2
    gap = {"value": 1.0, "interval": [0.02, 1.98], "variances": [[variance, 50]]}
    for layer in (0, 1):
        path = run(planted, layer=layer).folder / "result.json"
        record = json.loads(path.read_text())
        del record["checksum"]
        record["layers"][0] |= {"gaps": {"random": gap, "shuffled": gap}, "verdict": "used"}
        path.write_text(json.dumps(record))
        shown = command("report", "logger=none").out
        assert (" uses information " in shown) == (layer == 0)


def test_a_weak_property_is_readable_as_it_is_for_a_probe(planted):
    """Its labels follow a word's size in 64% of the rows."""
    rows = rows_of("size", 1340)
    for row, draw in zip(rows, np.random.default_rng(1).random(len(rows)), strict=True):
        row["label"] = str(int(row["label"][-1]) ^ (draw > 0.64))
    settings = {"head": "logistic", "precision": "32"}
    probed = probing.run_probe(planted, None, "top", settings, data=rows).record
    assert probed["intervals"]["test"]["auroc"][0] > 0.5
    result = probing.run_intervention(planted, None, "erase", 2, QUICK, data=rows)
    (layer,) = result.record["layers"]
    assert layer["verdict"].startswith("readable")
    auroc = probed["metrics"]["test"]["auroc"]
    assert layer["readability"]["score"] == pytest.approx(auroc, abs=0.05)


def test_an_edit_that_leaves_the_property_does_not_test_its_use(planted):
    result = run(planted, "size", intervention__rank=0)
    assert result.record["layers"][0]["verdict"] == Verdict.UNTESTED
    assert "leaky_erasure" in {note["kind"] for note in result.record["notes"]}


def test_copies_are_no_further_rows_for_an_eraser(planted):
    rows = rows_of("colour", 16) * 20
    with pytest.raises(ProbingError, match="intervention=steer"):
        probing.run_intervention(planted, None, "erase", 1, QUICK, data=rows)
