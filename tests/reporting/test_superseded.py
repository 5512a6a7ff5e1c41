"""A report describes the models, files and templates as they are now."""

import csv
import json
import random
import shutil
from pathlib import Path

import pytest
import transformers

import probing
from probing.runs import sources, uses
from probing.runs.settings import ModelOptions
from tests.support import vectors
from tests.support.models import save_tiny, save_tuned

RIDGE = {"head": "ridge", "precision": "32"}
SMALL_STUDY = {"mdl_tasks": 0, "texts": [], "locate_texts": 0, "overrides": ["head=ridge"]}


def write_texts(seed=0, name="own.csv"):
    draws = random.Random(seed)
    words = ["farmer", "horse", "teacher", "village"]
    texts = [draws.choices(words, k=6) for _ in range(200)]
    labels = [str(text.count("horse") > 1) for text in texts]
    return vectors.write_table(name, text=list(map(" ".join, texts)), label=labels)


def train_into(folder, base, sizes):
    shutil.rmtree(folder, ignore_errors=True)
    for step, size in sizes.items():
        save_tuned(base, f"{folder}/checkpoint-{step}", size=size)


def probe(model, **settings):
    return probing.run_probe(model, probe="top", data="own.csv", settings=RIDGE | settings)


def probe_vectors(seed):
    given = vectors.given(*vectors.planted(layers=2, seed=seed)) | {"head": "ridge"}
    return probing.run_probe(None, "custom", "top", given)


def current(folder="outputs"):
    rows = probing.load_results(folder, include_superseded=True)
    return {row["run_id"] for row in rows if row["superseded"] is None}


def ids(*results):
    return {result.record["run_id"] for result in results}


def report_files(output_dir):
    paths = Path(output_dir, "report").glob("*/*.csv")
    return {path.name: path.read_text(encoding="utf-8-sig") for path in paths}


def edit_record(folder, change):
    record = json.loads((folder / "result.json").read_text())
    del record["checksum"]
    change(record)
    (folder / "result.json").write_text(json.dumps(record))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_study_after_training_again_equals_a_fresh_one(kind, command):
    base, task = save_tiny("base", kind), write_texts()

    def study(output_dir):
        settings = SMALL_STUDY | {"precision": "32", "output_dir": output_dir}
        return probing.run_study(base, "trained", [task], settings=settings)

    train_into("trained", base, {10: 0.5, 20: 2.0})
    first = study("outputs")
    train_into("trained", base, {5: 0.0001, 10: 0.0002})
    again, fresh = study("outputs"), study("fresh")
    # The last sentence is a command, which names the output folder.
    assert first.findings[:-1] != again.findings[:-1] == fresh.findings[:-1] != []
    assert again.cautions == fresh.cautions and list(again.questions) == list(fresh.questions)
    files = report_files("outputs")
    listed = list(csv.DictReader(files.pop("superseded.csv").splitlines()))
    assert files == report_files("fresh")
    steps = {row["x"] for row in csv.DictReader(files["steps_scores.csv"].splitlines())}
    assert steps == {"0", "5", "10"}
    assert len(listed) == len(again.superseded) == 6 and not fresh.superseded
    assert all(Path("outputs/runs", row["folder"], "result.json").is_file() for row in listed)

    # The same holds on a machine that has only the results.
    shutil.copytree("outputs", "elsewhere/results")
    for path in ("base", "trained", "outputs"):
        shutil.rmtree(path)
    Path(task).unlink()
    assert command("report", "output_dir=elsewhere/results", "logger=none").code == 0
    copied = report_files("elsewhere/results")
    assert copied.pop("superseded.csv") and copied == files


def test_a_file_that_is_overwritten_and_put_back(command):
    old, new = probe_vectors(seed=0), probe_vectors(seed=1)
    assert current() == ids(new)
    with pytest.warns(UserWarning, match="vectors.npy"):
        assert {row["run_id"] for row in probing.load_results()} == ids(new)

    vectors.given(*vectors.planted(layers=2, seed=0))
    assert current() == ids(old)  # No command has run since.
    assert probe_vectors(seed=0).was_stored
    Path("vectors.npy").unlink()
    assert current() == ids(old)  # It was computed first, but seen last.

    Path("rows.csv").write_text("text,label\n")
    done = command("report", "logger=none")
    assert done.code == 1 and "include_superseded" in done.err
    shutil.rmtree(new.folder)
    assert command("report", "logger=none", "include_superseded=true").code == 0


def test_a_project_that_was_copied_follows_its_own_files(monkeypatch, tmp_path):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    old = probe_vectors(seed=0)
    monkeypatch.chdir(shutil.copytree(tmp_path / "first", tmp_path / "second"))
    assert ids(probe_vectors(seed=1)) == current() != ids(old) == current(tmp_path / "first")


def test_an_older_method_counts_until_a_newer_run_repeats_it():
    def make_older(record):
        record["versions"]["method"] -= 1
        record["run_id"] = "older"

    older = probe_vectors(seed=0).folder.rename("outputs/runs/older")
    edit_record(older, make_older)
    (older / uses.FILE_NAME).unlink()
    assert current() == {"older"}
    newer = probe_vectors(seed=0)
    assert current() == ids(newer)
    vectors.given(*vectors.planted(layers=2, seed=1))
    assert current() == set()


def test_a_model_that_was_moved_aside_goes_by_its_new_name(tiny_bert):
    write_texts()
    train_into("trained", tiny_bert, {10: 0.1})
    old = probe("trained/checkpoint-10")
    Path("trained").rename("kept")
    train_into("trained", tiny_bert, {20: 0.2})
    new = probe("trained/checkpoint-20")
    assert current() == ids(new)
    assert probe("kept/checkpoint-10").folder == old.folder
    labels = {row["model_label"] for row in probing.load_results()}
    assert labels == {"kept/checkpoint-10", "trained/checkpoint-20"}


def test_a_changed_chat_template_supersedes_its_runs(tiny_bert):
    write_texts()
    shutil.copytree(tiny_bert, "chat")
    results = []
    for opening in ("the", "a"):
        template = "{% for m in messages %}" + opening + " : {{ m.content }} . {% endfor %}"
        Path("chat/chat_template.jinja").write_text(template)
        results.append(probe("chat", **{"model.template": "chat"}))
    assert len(ids(*results)) == 2 and current() == ids(results[1])


def test_models_and_tables_in_memory_never_replace_each_other(tiny_bert):
    write_texts()
    loaders = (transformers.AutoModel, transformers.AutoTokenizer)
    model, tokenizer = (loader.from_pretrained(tiny_bert) for loader in loaders)
    before = probe((model, tokenizer))
    model.encoder.layer[0].output.dense.weight.data += 0.1
    assert ids(before, probe((model, tokenizer))) == current() and len(current()) == 2


def test_checkpoints_of_other_trainings_and_on_the_hub_replace_nothing():
    for name in ("first-step-10", "second-step-10"):
        Path("models", name).mkdir(parents=True)
        Path("models", name, "config.json").write_text("{}")
    first = sources.training_of(ModelOptions("models/first-step-10"))
    assert sources.series_of(first.content) != sources.series_of("second-step-10")
    assert sources.series_of("checkpoint-10") == sources.series_of(".")
    assert sources.training_of(ModelOptions("google/multiberts-step_20k")).checkpoints == ()
