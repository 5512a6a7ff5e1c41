import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors import safe_open
from sklearn.metrics import f1_score

from probing.data.task import EDGE_TASKS
from tests.support.models import hub_files, save_tiny, tiny_tokenizer
from tests.support.reading import read_jsonl, record, write, write_jsonl

TASKS = [name for name in EDGE_TASKS if name != "custom"]


@pytest.mark.parametrize("task", TASKS)
def test_each_task_runs_on_the_sample_and_its_files_agree_with_its_score(train, task):
    done = train(f"task={task}", "data=sample", "recipe.learning_rate=0.01")
    result, lines = done.record, read_jsonl(done.folder / "predictions.test.jsonl")
    assert "generated" in done.out
    assert f"{100 * result['metrics']['test']['f1']:.1f}%" in done.out
    scored = result["scoring"]["labels"]
    targets = [target for line in lines for target in line["targets"]]
    names = lines[0]["preds"]["label_names"]
    gold = [[x in (t["label"] if task == "spr" else [t["label"]]) for x in scored] for t in targets]
    predicted = [[t["preds"]["proba"][names.index(x)] >= 0.5 for x in scored] for t in targets]
    cells = [[cell for row in rows for cell in row] for rows in (gold, predicted)]
    assert 0 < result["metrics"]["test"]["f1"] == pytest.approx(f1_score(*cells))
    counts = json.loads((done.folder / "counts.json").read_text())["test"]
    tp, fp, fn = (sum(counts[key]) for key in ("tp", "fp", "fn"))
    assert result["metrics"]["test"]["f1"] == pytest.approx(2 * tp / (2 * tp + fp + fn))
    assert len(counts["tp"]) == result["data"]["sentences"]["test"] == 150
    assert sum(counts["targets"]) == result["data"]["targets"]["test"] == len(targets)
    left_out = {"coref": {"0"}, "relations": {"Other"}}.get(task, set())
    assert set(names) - set(scored) == left_out


@pytest.mark.slow
def test_context_helps_where_the_sample_needs_it(command):
    """With the default recipe, on a trained model."""
    model = hub_files("google/bert_uncased_L-2_H-128_A-2", "*.json", "*.txt", "model.safetensors")
    common = ("task=entities", "data=sample", f"model.path={model}", "logger=none")
    top, lexical = (
        command("train", *common, f"probe={mode}").record for mode in ("top", "lexical")
    )
    assert top["metrics"]["test"]["f1"] > 0.97
    assert lexical["metrics"]["test"]["f1"] < top["metrics"]["test"]["f1"] - 0.05
    assert top["training"]["converged"] and lexical["training"]["converged"]


@pytest.mark.slow
def test_each_option_changes_the_name_and_the_result(train):
    options = [
        "",
        "probe=cat",
        "probe=layer probe.layer=0",
        "head=linear pooler=mean",
        "control=random_encoder",
        "recipe=jiant",
        "recipe.standardize=false",
        "recipe.standardize=false recipe.center_inputs=false",
        "precision=bf16",
    ]
    small = ("task=srl", "data=sample", "data.limit=20", "recipe.max_steps=5")
    records = [train(*small, *option.split()).record for option in options]
    assert len({record["run_id"] for record in records}) == len(options)
    assert len({record["metrics"]["dev"]["loss"] for record in records}) == len(options)


@pytest.mark.slow
def test_seeds_repeats_and_the_store(train):
    pos = ("task=pos", "data=sample", "probe=top", "recipe.max_steps=5")
    first = train(*pos)
    assert first.record["cost"]["encoded_pieces"] > 0
    written = (first.folder / "result.json").read_bytes()
    again = train(*pos, "probe.layer=1", "model.label=x", "trainer.threads=1")
    assert (again.folder, (again.folder / "result.json").read_bytes()) == (first.folder, written)
    forced = train(*pos, "force=true").record
    assert forced["cost"]["encoded_pieces"] == 0
    assert forced["metrics"] == json.loads(written)["metrics"]
    other = train(*pos, "seed=1").record
    assert other["cost"]["encoded_pieces"] == 0
    assert other["metrics"] != forced["metrics"]
    assert train(*pos, "task=entities").record["cost"]["encoded_pieces"] == 0


@pytest.mark.slow
def test_live_and_stored_give_the_same_score(train):
    small = ("data=sample", "data.limit=100", "recipe.max_steps=30", "recipe.learning_rate=0.01")
    live = train(*small, "cache.budget_gb=0").record
    stored = train(*small, "force=true").record
    assert (live["encoder"]["features"], stored["encoder"]["features"]) == ("live", "stored")
    assert live["metrics"]["test"]["f1"] > 0.3
    assert live["metrics"]["test"] == pytest.approx(stored["metrics"]["test"], abs=0.002)


@pytest.mark.slow
def test_an_edited_sentence_a_new_tokenizer_or_new_weights_are_recomputed(train, tmp_path):
    records = [record(f"the lamp {n} xyzzy", ("A", [0, 1]), ("B", [1, 2])) for n in range(10)]
    arguments = ("task=custom", "data.train=a.json", f"model.path={save_tiny(tmp_path / 'm')}")

    folders = set()

    def encoded():
        write_jsonl("a.json", records)
        done = train(*arguments, "recipe.max_steps=1")
        assert done.folder not in folders
        folders.add(done.folder)
        return done.record["cost"]["encoded_pieces"]

    assert encoded() == 10 * 10
    records[3]["text"] = "the map"
    assert encoded() == 4
    tiny_tokenizer(["xyzzy"]).save_pretrained(tmp_path / "m")
    assert encoded() == 9 * 6
    model = transformers.AutoModel.from_pretrained(tmp_path / "m")
    model.embeddings.LayerNorm.bias.data += 1
    model.save_pretrained(tmp_path / "new")
    (tmp_path / "new/model.safetensors").replace(tmp_path / "m/model.safetensors")
    assert encoded() == 9 * 6 + 4


def test_own_files_with_every_awkward_record(train):
    rows = [
        record(f"a b{n}", (["=1+1"], [0, 1]), ([], [1, 2]), (["<b>"], [0, 2])) for n in range(9)
    ]
    write_jsonl("train.json", rows)
    long = record("a " * 600, (["<b>"], [0, 600]))
    test = [record("no targets"), rows[0], record("c", (["new"], [0, 1]), info={"id": 7}), long]
    write_jsonl("test.json", test)
    done = train(
        "task=custom",
        "data.train=train.json",
        "data.dev=train.json",
        "data.test=test.json",
        "data.units=row",
        "logger=csv",
        "recipe.max_steps=5",
    )
    result, lines = done.record, read_jsonl(done.folder / "predictions.test.jsonl")
    assert [line["text"] for line in lines] == [line["text"].strip() for line in test]
    assert lines[2]["info"] == {"id": 7}
    assert min(lines[3]["targets"][0]["preds"]["proba"]) > 0  # It is pooled over its windows.
    assert (result["data"]["corpus"], result["data"]["multi_label"]) == ("files", True)
    assert result["data"]["targets"] == {"train": 27, "dev": 27, "test": 5}
    assert result["per_label"]["test"]["new"]["fn"] == 1
    messages = "\n".join(note["message"] for note in result["notes"])
    for fact in ("['new']", "1 of 4"):  # The unseen label, and the sentence that train has too.
        assert fact in messages
        assert done.err.count(fact) == 1
    assert "dev,'=1+1," in (done.folder / "per_label.csv").read_text(encoding="utf-8")


def test_auto_says_three_times_that_it_took_the_sample(train):
    done = train("task=srl", "data.limit=20", "recipe.max_steps=1")
    assert "generated sample" in done.err.splitlines()[0].lower()
    assert "generated sample" in done.out
    assert done.record["data"]["corpus"] == "sample"
    assert done.record["notes"][0]["kind"] == "fell_back_to_sample"


def test_a_capped_run_says_so_and_the_mix_reports_its_weights(train):
    done = train("data=sample", "data.limit=20", "recipe.max_steps=10")
    (caution,) = (note for note in done.record["notes"] if note["kind"] == "hit_step_cap")
    assert "recipe.max_steps" in caution["message"] and "recipe.max_steps" in done.out
    assert not done.record["training"]["converged"]
    with safe_open(done.folder / "probe.safetensors", "pt") as probe:
        assert json.loads(probe.metadata()["labels"]) == done.record["data"]["labels"]
        weights = probe.get_tensor("view.scalars").softmax(0).tolist()
    assert weights == pytest.approx(done.record["mix"]["weights"])
    assert len(set(weights)) == 3


@pytest.mark.slow
def test_a_mix_over_layers_of_unlike_scale_is_normalised(train, tmp_path):
    """GPT-2's last layer is scaled by its final norm; that must not change what the mix finds."""
    model = transformers.AutoModel.from_pretrained(save_tiny(tmp_path / "a", "gpt2"))
    model.ln_f.weight.data *= 128
    model.save_pretrained(tmp_path / "b")
    tiny_tokenizer().save_pretrained(tmp_path / "b")
    small = ("data=sample", "data.limit=30", "recipe.max_steps=20")
    plain, scaled = (train(*small, f"model.path={tmp_path / name}") for name in "ab")
    assert scaled.record["mix"]["weights"] == pytest.approx(
        plain.record["mix"]["weights"], abs=1e-4
    )
    assert [note["kind"] for note in plain.record["notes"]].count("left_context") == 1
    raw = train(*small, f"model.path={tmp_path / 'b'}", "probe.normalize=false")
    assert raw.record["mix"]["weights"] != pytest.approx(plain.record["mix"]["weights"], abs=1e-4)
    assert train(*small).record["encoder"]["normalized"] is False


def test_a_users_own_head_plugs_in(train, monkeypatch):
    write("mine/head/wide.yaml", "_target_: my_heads.Wide\nfactor: 3\n")
    write(
        "my_heads.py",
        "from torch import nn\n"
        "def Wide(width, labels, factor):\n"
        "    return nn.Sequential(nn.Linear(width, factor), nn.Linear(factor, labels))\n",
    )
    monkeypatch.syspath_prepend(Path.cwd())
    small = ("task=pos", "data=sample", "data.limit=20", "recipe.max_steps=1")
    done = train(*small, "head=wide", "--config-dir", "mine")
    with safe_open(done.folder / "probe.safetensors", "pt") as probe:
        assert probe.get_tensor("head.0.weight").shape == (3, 32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("mode", ["mix", "layerwise"])
def test_a_gpu_scores_as_the_cpu_does(train, monkeypatch, mode, is_resident):
    if not is_resident:
        monkeypatch.setattr("probing.models.hardware._SHARE_FOR_FEATURES", 0)
    common = ("data=sample", f"probe={mode}", "force=true")
    gpu, cpu = (train(*common, f"trainer.accelerator={name}").record for name in ("cuda", "cpu"))
    assert gpu["encoder"]["device"] == "cuda"
    assert gpu["metrics"]["dev"] == pytest.approx(cpu["metrics"]["dev"], abs=0.002)
