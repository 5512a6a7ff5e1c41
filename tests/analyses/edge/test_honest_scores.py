"""Inputs on which a plausible number would mislead."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score

import probing
from probing.reporting import fonts
from probing.reporting.writers import plotting
from probing.runs.cautions import CAUTIONS
from tests.support.messages import lines_with
from tests.support.models import save_tiny
from tests.support.reading import read_jsonl, write

DIFFERENCE = r"(harder|easier) to read"
WORDS = ["farmer", "horse", "teacher", "village", "lamp", "the"]
FINAL_NORM = {"bert": "encoder.layer.1.output.LayerNorm", "gpt_neox": "final_layer_norm"}


def table(name, rows):
    write(name, "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    return ("task=custom", f"data.train={name}", "probe=top")


def noise(count, labels, weights=None):
    draws = random.Random(0)
    texts = (" ".join(draws.choices(WORDS, k=8)) for _ in range(count))
    return [(text, *draws.choices(labels, weights)) for text in texts]


def kinds(done):
    return {note["kind"] for note in done.record["notes"]}


@pytest.fixture
def report(command, monkeypatch):
    monkeypatch.setattr(plotting, "draw", lambda f, folder: (folder / f"{f.name}.png").touch() or 1)
    return lambda *overrides: command("report", "logger=none", *overrides)


def moved(name, kind, scale=1, shift=0):
    """The same model, but for where its top layer lies."""
    path = Path(save_tiny(name, kind), "model.safetensors")
    weights, norm = load_file(path), FINAL_NORM[kind]
    weights[f"{norm}.weight"] *= scale
    weights[f"{norm}.bias"] = scale * weights[f"{norm}.bias"] + shift * torch.randn(32)
    save_file(weights, path, {"format": "pt"})
    return f"model.path={name}"


@pytest.mark.parametrize(
    ("kind", "overrides", "score"),
    [
        ("bert", "task=pos probe=mix", "test/f1"),
        ("gpt_neox", "task=pos probe=top", "test/f1"),
        ("bert", "task=pos probe=top mdl.sizes=[10]", "mdl/compression"),
        ("gpt_neox", "task=tree_depth probe=top probe.projection=256", "test/loss"),
    ],
)
@pytest.mark.slow
def test_a_score_does_not_depend_on_where_a_layer_lies(train, kind, overrides, score):
    for model in (moved("same", kind), moved("shifted", kind, shift=8), moved("scaled", kind, 30)):
        assert (
            train(
                model, "data=sample", "data.limit=60", "recipe.max_steps=30", *overrides.split()
            ).code
            == 0
        )
    scores = [row[score] for row in probing.load_results()]
    assert (
        len(scores) == 3 and scores == pytest.approx([scores[0]] * 3, abs=0.01) and scores[0] > 0.3
    )


def test_a_perfect_score_on_one_class_has_a_width_a_baseline_and_cautions(train):
    rows = noise(1000, "ab", [99, 1])
    table("test.csv", [row for row in rows[900:] if row[1] == "a"])
    done = train(*table("rare.csv", rows[:900]), "data.test=test.csv")
    record, lines = done.record, read_jsonl(done.folder / "predictions.test.jsonl")
    gold = [target["label"] for line in lines for target in line["targets"]]
    assert set(gold) == {"a"} and record["metrics"]["test"]["f1"] == 1
    low, high = record["intervals"]["test"]["f1"]
    assert (low, high) == pytest.approx((len(gold) / (len(gold) + 1.96**2), 1), abs=1e-4)
    assert record["baselines"]["majority"]["metrics"]["test"]["f1"] == 1
    assert {"one_class", "at_baseline"} <= kinds(done)
    assert f"{100 * low:.1f} to 100.0" in done.out and "Caution" in done.out


def test_the_majority_is_trains_and_a_real_signal_beats_it(train):
    rows = [(text, text.split()[0]) for text, _ in noise(400, "a")]
    rows = [(f"{label} {label} {label} {text}", label) for text, label in rows]
    data = table("train.csv", rows[:200])
    table("test.csv", rows[200:])
    done = train(*data, "data.dev=train.csv", "data.test=test.csv", "recipe.learning_rate=0.01")
    (texts, labels), (_, gold) = (zip(*part, strict=True) for part in (rows[:200], rows[200:]))
    oracle = accuracy_score(gold, DummyClassifier().fit(texts, labels).predict(texts))
    majority = done.record["baselines"]["majority"]
    assert majority["metrics"]["test"]["accuracy"] == oracle
    assert majority["gap_intervals"]["test"]["accuracy"][0] > 0 and "at_baseline" not in kinds(done)


def test_a_rare_scored_label_that_is_guessed_at_random_beats_nothing(train):
    data = table("noise.csv", noise(600, "ab", [6, 5]))
    done = train(*data, "task.scored_labels=b", "recipe.learning_rate=0.01")
    assert done.record["baselines"]["majority"]["metrics"]["test"]["f1"] == 0
    assert done.record["metrics"]["test"]["f1"] > 0 and "at_baseline" in kinds(done)


@pytest.mark.slow
def test_random_labels_support_no_finding(train, report):
    data = table("noise.csv", noise(600, "abcd"))
    for overrides in ([], ["probe=lexical"], ["control=random_encoder"]):
        assert "at_baseline" in kinds(train(*data, "recipe.learning_rate=0.01", *overrides))
    shown = report().out
    (caution,) = lines_with(CAUTIONS["at_baseline"][1], shown)
    assert "Run: noise.csv" in caution and "lexical" not in caution and "random" not in caution
    assert "is not shown to hold" in shown  # It must not claim that there is nothing.
    assert "lower than" not in shown and "higher than" not in shown
    assert "<strong>" not in Path("outputs/report/index.html").read_text()


def renumbered(name):
    """Its hidden units in another order: the same function of the text."""
    path, order = Path(save_tiny(name), "model.safetensors"), torch.randperm(32)
    weights = load_file(path)
    for key, weight in weights.items():
        reads = any(x in key for x in ("query", "key", "value", "intermediate", "pooler"))
        if "embeddings.weight" in key or (reads and weight.ndim == 2):
            weights[key] = weight[:, order].contiguous()
        elif not reads:
            weights[key] = weight[order].contiguous()
    save_file(weights, path, {"format": "pt"})
    return f"model.path={name}"


@pytest.mark.slow
def test_a_renumbered_twin_differs_at_most_on_one_seed_which_is_said(
    train, report, tiny_bert, sample_as_real_text
):
    usual, twin = (
        ("task=pos", "data=sample", "data.limit=150", "probe=top", "recipe.max_steps=25"),
        renumbered("twin"),
    )
    for seed in range(3):
        assert train(*usual, f"seed={seed}").code == train(*usual, twin, f"seed={seed}").code == 0
        if not seed:
            shown = report(f"base={tiny_bert}").out
            assert re.search(DIFFERENCE, shown) and "one seed" in shown, shown
    shown = report(f"base={tiny_bert}").out
    assert not re.search(DIFFERENCE, shown), shown


def test_long_texts_are_learned_from_their_last_window(train):
    draws = random.Random(0)
    labels = [draws.choice(WORDS[:2]) for _ in range(100)]
    rows = [(" ".join([*draws.choices(WORDS[2:], k=40), *[x] * 10]), x) for x in labels]
    done = train(*table("long.csv", rows), "model.max_length=24", "recipe.learning_rate=0.01")
    assert done.record["metrics"]["test"]["f1"] == 1 and "pooled_windows" in kinds(done)
    line = read_jsonl(done.folder / "predictions.test.jsonl")[0]
    ((found,),) = probing.apply_probe(done.folder, [line["text"].split()], [[(0, 50)]])
    stored = line["targets"][0]["preds"]["proba"]
    assert list(found["probabilities"].values()) == pytest.approx(stored, abs=1e-3)


@pytest.mark.slow
def test_a_code_is_not_said_to_stop_early_at_its_usual_gain(train, report):
    usual = ("task=pos", "data=sample", "data.limit=20", "probe=top", "recipe.min_gain=0.01")
    train(*usual, "mdl.sizes=[5]")
    assert not lines_with("recipe.min_gain", report().out)
    train(*usual)
    (caution,) = lines_with("recipe.min_gain", report().out)
    assert "Run: " in caution and "MDL" not in caution


@pytest.mark.slow
def test_a_record_without_its_scores_is_named_and_left_out(train, report):
    first, _ = (train("data=sample", "data.limit=20", f"seed={n}") for n in range(2))
    broken = {key: value for key, value in first.record.items() if key != "metrics"}
    (first.folder / "result.json").write_text(json.dumps(broken))
    done = report()
    assert done.code == 1 and f"left out: {first.folder}" in done.out and "`metrics`" in done.out
    with Path("outputs/report/tables/runs.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 1


def test_an_escape_byte_is_shown_escaped(command, quick):
    done = command("check", *quick, *table("escape.csv", noise(60, ["a", "b\x1b[2J"])))
    assert "b\\x1b[2J" in done.out and "\x1b" not in done.out + done.err


@pytest.mark.slow
def test_a_label_gets_a_font_that_has_it_or_a_caution(train, report):
    # matplotlib's STIX has the first character, its usual font does not, and no font the second.
    train("data=sample", "data.limit=20", "model.label='\u29c9\U0010fffd'")
    (caution,) = lines_with("'\\U0010fffd'", report().out)
    assert "model.label" in caution and "\u29c9" not in caution
    assert len(fonts._fonts_with(frozenset("\u29c9"))[0]) == 2


def test_an_output_dir_that_is_a_file_is_named(train):
    write("taken", "")
    done = train("data=sample", "data.limit=20", "output_dir=taken")
    assert (done.code, "taken" in done.err) == (1, True)
