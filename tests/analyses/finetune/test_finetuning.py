import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from probing.analyses.finetune.base_model import BaseModel
from probing.analyses.finetune.callbacks import Snapshots
from probing.models.model import find_model
from probing.runs import record as records
from tests.support.models import save_tiny
from tests.support.reading import conllu, read_jsonl, squad_json, write
from tests.support.wandb_runs import offline_runs

CLASSES = {
    "mnli": transformers.AutoModelForSequenceClassification,
    "squad": transformers.AutoModelForQuestionAnswering,
    "dep": transformers.AutoModel,
}


@pytest.fixture(scope="module")
def steady_bert(tmp_path_factory):
    """Without dropout, a step does not depend on how it is shared out."""
    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return save_tiny(tmp_path_factory.mktemp("steady"), **still)


def weights(result):
    return load_file(Path(result["checkpoint"]) / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "key"), [("mnli", "accuracy"), ("squad", "exact_match"), ("dep", "uas")]
)
def test_a_model_learns_is_saved_and_is_probed(finetune, train, steady_bert, name, key):
    budget = ("data.limit=240", "training.epochs=3", "training.learning_rate=3e-3")
    task = (f"downstream={name}", *budget)
    result = finetune(*task, f"model.path={steady_bert}", "model.label=tiny").record
    assert result["metrics"]["dev"][key] > result["baseline"]["dev"][key] + 0.1
    folder = Path(result["checkpoint"])
    assert folder.is_absolute() and folder.name == f"tiny-{name}-sample-{result['run_id'][:4]}"
    _, report = CLASSES[name].from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert transformers.AutoTokenizer.from_pretrained(folder).tokenize("[SEP]") == ["[SEP]"]
    again = finetune(*task, f"model.path={folder}", "eval_only=true", "logger=csv").record
    assert again["metrics"] == result["metrics"]
    probe = ("task=pos", "data=sample", "data.limit=20", "recipe.max_steps=1")
    probed = train(*probe, f"model.path={folder}").record
    assert probed["fingerprints"]["weights"] == result["fingerprints"]["tuned_weights"]
    assert probed["lineage"]["downstream"] == name
    assert probed["lineage"]["base"]["weights"] == result["fingerprints"]["weights"]


@pytest.mark.parametrize(
    ("kind", "blocks"), [("bert", 0), ("bert", 1), ("distilbert", 1), ("gpt2", 1)]
)
def test_frozen_tensors_are_the_bases_and_the_rest_have_moved(finetune, kind, blocks):
    base = load_file(save_tiny(Path("base"), kind) / "model.safetensors")
    tuned = weights(finetune("downstream=dep", "model.path=base", f"freeze={blocks}").record)
    for name, tensor in base.items():
        block = next((int(part) for part in name.split(".") if part.isdigit()), None)
        frozen = block < blocks if block is not None else not name.startswith("ln_f")
        assert torch.equal(tuned[name], tensor) == frozen, name


def test_no_backward_pass_reaches_a_frozen_block(tiny_bert):
    model = BaseModel(find_model(str(tiny_bert)).checkpoint, freeze=1).load(
        transformers.AutoModel, 0
    )
    states = model(torch.tensor([[5, 6]]), output_hidden_states=True).hidden_states
    assert [state.requires_grad for state in states] == [False, False, True]


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "modernbert", "gpt2"])
def test_a_truncated_model_keeps_the_first_blocks_and_loads_with_its_depth(finetune, kind):
    base = transformers.AutoModel.from_pretrained(save_tiny(Path("base"), kind)).state_dict()
    result = finetune("model.path=base", "truncate=1", "freeze=1").record
    model = transformers.AutoModel.from_pretrained(result["checkpoint"])
    assert len(model(torch.tensor([[5, 6]]), output_hidden_states=True).hidden_states) == 2
    kept = {name: tensor for name, tensor in model.state_dict().items() if ".0." in name}
    assert kept and all(torch.equal(tensor, base[name]) for name, tensor in kept.items())


def test_eval_only_equals_transformers_with_the_checkpoints_label_order(finetune):
    names = dict(enumerate(["NEUTRAL", "CONTRADICTION", "ENTAILMENT"]))
    save_tiny(Path("nli"), model_class=CLASSES["mnli"], id2label=names, initializer_range=0.5)
    done = finetune("model.path=nli", "eval_only=true", "downstream.max_length=14")
    model = CLASSES["mnli"].from_pretrained("nli")
    tokenizer, right = transformers.AutoTokenizer.from_pretrained("nli"), []
    for line in read_jsonl(done.folder / "predictions.dev.jsonl"):
        inputs = tokenizer(*line["texts"], truncation=True, max_length=14, return_tensors="pt")
        shares = model(**inputs).logits.softmax(dim=1)[0]
        assert line["preds"]["proba"] == pytest.approx(shares.tolist(), abs=1e-4)
        right.append(names[int(shares.argmax())].lower() == line["label"])
    assert done.record["metrics"]["dev"]["accuracy"] == sum(right) / 24


def test_unnamed_outputs_are_not_guessed(finetune):
    save_tiny(Path("nli"), model_class=CLASSES["mnli"], num_labels=3)
    done = finetune("model.path=nli", "eval_only=true")
    assert (done.code, "downstream.labels=" in done.err) == (1, True)
    order = "downstream.labels=[neutral,entailment,contradiction]"
    assert (
        finetune("model.path=nli", "eval_only=true", order).record["data"]["labels"][0] == "neutral"
    )


def test_an_answer_is_found_in_a_late_window(finetune, steady_bert):
    write("qa.json", squad_json("the a " * 20 + "Z9 é, " + "a the " * 3, [("a", 120, "Z9 é")]))
    files = (
        "data.train=qa.json",
        "data.dev=qa.json",
        "data.units=row",
        f"model.path={steady_bert}",
    )
    windows = ("downstream.max_length=16", "downstream.stride=5")
    budget = ("training.epochs=30", "training.learning_rate=1e-2")
    done = finetune("downstream=squad", *files, *windows, *budget)
    assert read_jsonl(done.folder / "predictions.dev.jsonl")[0]["preds"]["answer"] == "Z9 é"


def test_a_sentence_longer_than_the_model_is_parsed_whole(finetune):
    write("long.conllu", conllu(["the"] * 40, range(40)) + conllu("a", [0], "root"))
    files = (
        "data.train=long.conllu",
        "data.dev=long.conllu",
        "data.units=row",
        "model.max_length=16",
    )
    assert finetune("downstream=dep", *files).record["data"]["targets"]["dev"] == 41


@pytest.mark.slow
def test_accumulation_and_two_processes_give_the_result_of_one(finetune, steady_bert):
    """17 examples: a step with one example for two processes, and an odd evaluation."""
    options = (f"model.path={steady_bert}", "data.limit=17", "training.learning_rate=1e-3")
    one = finetune(*options)
    for shared in (["training.accumulate=2"], ["trainer.devices=2", "logger=wandb"]):
        done = finetune(*options, *shared, "force=true")
        counts = [json.loads((run.folder / "counts.json").read_text()) for run in (one, done)]
        assert counts[0] == counts[1] and len(counts[1]["dev"]["targets"]) == 17
        torch.testing.assert_close(weights(done.record), weights(one.record), atol=1e-4, rtol=0)
    (run,) = offline_runs()
    assert sum("dev/accuracy" in point for point in run.history) == 2
    assert run.summary["dev/accuracy"] == done.record["metrics"]["dev"]["accuracy"]
    assert "(a part)" in run.name


@pytest.fixture
def interrupt(finetune, monkeypatch):
    """Stops a run after the snapshot of one step, and returns the steps that it had made."""
    save = Snapshots._save

    def run(last_step, *options):
        steps = []

        def save_and_stop(self, module):
            save(self, module)
            steps.append(module.steps_done)
            if module.steps_done == last_step:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Snapshots, "_save", save_and_stop)
            assert finetune("training.checkpoint_minutes=0", *options).code == 130
        return steps

    return run


def test_an_interrupted_run_ends_in_the_same_weights(finetune, interrupt):
    """It stops within an epoch, at the end of one, and after the last step."""
    options = ("downstream=dep", "training.accumulate=2")
    assert [interrupt(step, *options) for step in (2, 3, 6)] == [[1, 2], [3], [4, 5, 6]]
    resumed, whole = finetune(*options).record, finetune(*options, "output_dir=whole").record
    assert resumed["fingerprints"] == whole["fingerprints"]
    assert resumed["metrics"] == whole["metrics"]
    assert not any(Path("outputs").rglob("snapshot.safetensors"))


def test_force_and_a_damaged_snapshot_start_a_run_again(interrupt):
    assert interrupt(1) == [1]
    assert interrupt(2, "force=true") == [1, 2]
    (snapshot,) = Path("outputs").rglob("snapshot.safetensors")
    content = snapshot.read_bytes()
    snapshot.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    assert interrupt(3) == [1, 2, 3]


def test_a_moved_record_finds_its_model_and_a_lost_model_is_an_error(finetune):
    done = finetune()
    name = Path(done.record["checkpoint"]).name
    moved = shutil.copytree(done.folder, Path("elsewhere/runs", done.folder.name))
    assert str(moved.resolve() / name) in finetune("output_dir=elsewhere").out
    assert finetune("force=true").record["fingerprints"] == records.read(moved)["fingerprints"]
    shutil.rmtree(done.folder / name)
    lost = finetune()
    assert lost.code == 1 and "force=true" in lost.err


def test_mixed_precision_runs(finetune):
    assert finetune("downstream=dep", "precision=bf16").record["precision"] == "bf16"


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("freeze=3", "freeze=3"),
        ("truncate=0", "truncate=0"),
        ("eval_only=true freeze=1", "eval_only"),
        ("eval_only=true downstream=squad", "qa_outputs"),
        ("eval_only=true downstream=dep", "parser.safetensors"),
        ("data.dev=dev.tsv", "data.train"),
        ("training.accumulate=9", "training.accumulate"),
        ("training.learning_rate=1e30", "training.learning_rate"),
    ],
)
def test_mistakes_are_named_and_leave_no_result(finetune, overrides, named):
    done = finetune(*overrides.split())
    assert (done.code, named in done.err) == (1, True), done.err
    assert not any(Path().rglob("result.json"))


def test_a_decoders_classifier_reads_the_last_piece_whatever_the_tokenizer_pads_with(finetune):
    names = dict(enumerate(["neutral", "contradiction", "entailment"]))
    about = {"id2label": names, "initializer_range": 0.5, "pad_token_id": 4}
    save_tiny(Path("nli"), "gpt2", CLASSES["mnli"], **about)
    done = finetune("model.path=nli", "eval_only=true")
    model = CLASSES["mnli"].from_pretrained("nli")
    tokenizer = transformers.BertTokenizer.from_pretrained("nli")
    for line in read_jsonl(done.folder / "predictions.dev.jsonl"):
        ids = tokenizer(*line["texts"], return_tensors="pt")["input_ids"]
        shares = model(ids).logits.softmax(dim=1)[0]
        assert line["preds"]["proba"] == pytest.approx(shares.tolist(), abs=1e-4)
    reordered = "downstream.labels=[entailment,neutral,contradiction]"
    refused = finetune("model.path=nli", "eval_only=true", reordered)
    assert refused.code == 1 and "downstream.labels" in refused.err


def test_an_unused_second_text_is_named_and_repeats_are_counted_whatever_their_label(finetune):
    for split, labels in (("train", "ab"), ("dev", "ba")):
        rows = [{"text": f"the {n}", "reply": "a", "label": x} for n, x in enumerate(labels)]
        write(f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    assert finetune("data.train=train.jsonl", "data.dev=dev.jsonl").code
    done = finetune("data.train=train.jsonl", "data.dev=dev.jsonl", "data.units=row")
    assert "downstream.columns.text2" in done.err and "'reply'" in done.err
    assert [note["count"] for note in done.record["notes"] if note["kind"] == "overlap"] == [2]
