"""Whole runs with `pooler=tokens` and `head.fpr`."""

import html
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.analyses.edge.calibration import CALIBRATION, with_calibration_split
from probing.analyses.edge.flagging_summary import threshold_sentence
from probing.analyses.edge.stored import load_result
from probing.analyses.edge.token_details import token_texts
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.data.task import Task
from probing.errors import ProbingError
from probing.probes.token_pooling import pool_scores
from probing.reporting.writers import report_folder
from probing.terminal import Notes
from tests.reporting.support import assembled, values_of
from tests.support.chat_models import chat_tokenizer, save_chat_model
from tests.support.messages import numbers_in
from tests.support.models import tiny_tokenizer
from tests.support.planted import planted_records, write_planted

FILLERS = ["the", "soup", "was", "very", "bread", "is", "quite", "our", "tea", "seems"]
MARKER = "stale fresh stale"
TOKENS = {"head": "logistic", "pooler": "tokens", "precision": "32", "head.C": [0.01, 1]}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A chat model, the planted files, and the settings that probe them."""
    folder = tmp_path_factory.mktemp("planted")
    files = write_planted(folder, FILLERS, MARKER, (200, 60, 120), (40, 55))
    settings = TOKENS | files | {"output_dir": str(folder / "outputs")}
    return save_chat_model(folder / "chat"), settings


@pytest.fixture(scope="module")
def planted(chat, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBING_CACHE", str(tmp_path_factory.mktemp("cache")))
        settings = chat[1] | {"head.fpr": 0.1, "task.metric": "accuracy"}
        return probing.run_probe(chat[0], "custom", settings=settings)


@torch.no_grad()
def reply_scores(path, direction, messages):
    """The tokens of a reply and their scores, from plain transformers."""
    tokenizer = chat_tokenizer()
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    end = len(ids) - 1 - ids[::-1].index(tokenizer.eos_token_id)
    start = end - len(tokenizer(messages[-1]["content"], add_special_tokens=False).input_ids)
    model = transformers.AutoModel.from_pretrained(path)
    states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[direction.layer]
    return states[0, start:end].numpy() @ direction.weights + direction.bias


@pytest.mark.slow
def test_token_scores_peak_on_the_planted_marker(planted):
    shown = [text for text in planted.record["tokens"]["texts"] if text["label"] == "planted"]
    peaks = [text["tokens"][np.argmax(text["token_scores"])].strip() for text in shown]
    assert len(peaks) == 3 and set(peaks) <= set(MARKER.split())


@pytest.mark.slow
def test_a_window_holds_on_long_replies_where_the_mean_falls(planted):
    record = planted.record
    assert record["pooling"]["name"] == "window"
    assert record["threshold"]["attained"]["recall"] > 0.95
    accuracy = {
        (pooling["name"], pooling["parameter"]): pooling["scores"]
        for pooling in record["tokens"]["poolings"]
    }
    assert accuracy["mean", None]["dev"] > 0.95 and accuracy["mean", None]["test"] < 0.7
    assert accuracy["window", 4]["test"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("interval", "is_missed"), [([0.11, 0.3], True), ([0.09, 0.3], False)])
def test_a_rate_that_test_shows_to_be_missed_is_pointed_out(planted, interval, is_missed):
    result = load_result(planted.folder)
    attained = replace(result.threshold.attained, fpr=0.2, fpr_interval=interval)
    result = replace(result, threshold=replace(result.threshold, attained=attained))
    assert ("more than was asked" in threshold_sentence(result, "the probe")) is is_missed


@pytest.mark.slow
def test_a_probe_of_the_prompt_is_at_chance(chat):
    settings = chat[1] | {"task.tokens": "prompt", "output_dir": "outputs"}
    record = probing.run_probe(chat[0], "custom", settings=settings).record
    low, high = record["intervals"]["test"]["auroc"]
    assert low < 0.5 < high


@pytest.mark.slow
def test_the_direction_gives_the_scores_and_flags_of_the_run(chat, planted):
    records = planted_records(120, (40, 55), FILLERS, MARKER, seed=2)  # The test split.
    predictions = [row[0] for row in probing.apply_probe(planted, [r["messages"] for r in records])]
    pooling, threshold = planted.record["pooling"], planted.record["threshold"]
    for record, prediction in zip(records[:4], predictions, strict=False):
        scores = reply_scores(chat[0], planted.direction(), record["messages"])
        expected = pool_scores(scores, pooling["name"], pooling["parameter"])
        assert prediction["score"] == pytest.approx(expected, abs=0.02)

    flagged = np.array([prediction["flagged"] for prediction in predictions])
    assert threshold["attained"]["recall"] == flagged[1::2].mean()
    assert threshold["attained"]["fpr"] == flagged[::2].mean()
    assert (threshold["negatives"], planted.record["data"]["targets"]["train"]) == (25, 175)
    assert sum(rates["negatives"] for rates in threshold["by_length"]) == 60
    assert sum(r["fpr"] * r["negatives"] for r in threshold["by_length"]) == pytest.approx(
        flagged[::2].sum()
    )


def plain_rows(count=240, marker="<b>dog</b> & dog", seed=0):
    fillers = [word for word in sorted(tiny_tokenizer().vocab) if word.isalpha() and word != "dog"]
    records = planted_records(count, (8, 14), [w for w in fillers if len(w) > 2], marker, seed)
    return [{"text": row["messages"][1]["content"], "label": row["label"]} for row in records]


@pytest.mark.slow
def test_the_report_shades_an_encoders_tokens_and_keeps_them_text(tiny_bert):
    rows = [row | {"label": f"<i>{row['label']}"} for row in plain_rows()]
    record = probing.run_probe(tiny_bert, data=rows, settings=TOKENS).record
    assert record["metrics"]["test"]["auroc"] > 0.95
    report = assembled()
    texts = record["tokens"]["texts"]
    scores = [score for text in texts for score in text["token_scores"]]
    assert [row["score"] for row in values_of(report, "token_scores")] == scores

    report_folder.write(report, Path("report"))
    page = Path("report/index.html").read_text()
    assert "<i>" not in page and "<b>" not in page
    shades = re.findall(r'rgba\([\d, ]+, ([\d.]+)\)">([^<]*)</span>', page)
    assert [html.unescape(token) for _, token in shades] == [t for x in texts for t in x["tokens"]]
    expected = 0.8 * np.abs(scores) / np.abs(scores).max()
    assert [float(shade) for shade, _ in shades] == pytest.approx(expected, abs=0.006)


def test_a_character_of_several_tokens_is_shown_whole():
    tokenizer, text = chat_tokenizer(), "the <b>soup</b> 日本 é"
    assert "".join(token_texts(tokenizer, tokenizer.encode(text, add_special_tokens=False))) == text
    pieces = tiny_tokenizer().encode("the soup was, unusually, fresh", add_special_tokens=False)
    expected = tiny_tokenizer().decode(pieces, clean_up_tokenization_spaces=False)
    assert "".join(token_texts(tiny_tokenizer(), pieces)) == expected


@pytest.mark.slow
def test_each_fate_of_a_threshold_after_fine_tuning_is_told_apart(tiny_bert):
    """The last layer norm can shift, mirror or silence the top layer exactly."""
    data = {"train": plain_rows(), "dev": plain_rows(60, seed=1), "test": plain_rows(200, seed=2)}
    settings = TOKENS | {"head.fpr": 0.1, "pooler": "mean", "output_dir": "first"}
    direction = probing.run_probe(tiny_bert, probe="top", data=data, settings=settings).direction()
    weights = torch.from_numpy(direction.weights).float()
    changes = {
        "kept": (1, 1e-4 * weights / weights.square().sum()),
        "shifted": (1, 30 * weights / weights.square().sum()),
        "mirrored": (-1, 0),
        "silenced": (0, 0),
    }
    for name, (factor, shift) in changes.items():
        model = transformers.AutoModel.from_pretrained(tiny_bert)
        norm = model.encoder.layer[-1].output.LayerNorm
        norm.weight.data *= factor
        norm.bias.data += shift
        model.save_pretrained(name)
        tiny_tokenizer().save_pretrained(name)

    settings |= {"transfer.models": list(changes), "output_dir": "outputs"}
    record = probing.run_probe(tiny_bert, probe="top", data=data, settings=settings).record
    attempts = {entry["model"]: entry["threshold"] for entry in record["transfer"]}
    assert {name: [way["holds"] for way in ways.values()] for name, ways in attempts.items()} == {
        "kept": [True, True, True],
        "shifted": [False, True, True],
        "mirrored": [False, False, True],
        "silenced": [False, False, False],
    }
    shifted = attempts["shifted"]
    assert shifted["as_is"]["attained"]["fpr"] == 1
    assert shifted["new_threshold"]["value"] - record["threshold"]["value"] == pytest.approx(
        30, 1e-3
    )
    (section,) = (section for section in assembled().sections if section.title == "Thresholds")
    assert {statement.model for statement in section.statements} >= set(changes)


@pytest.mark.parametrize("more", [{"data.folds": 3}, {"site": "heads", "head.fpr": 0.1}])
@pytest.mark.slow
def test_a_token_probe_goes_with_folds_and_heads(tiny_bert, more):
    settings = {"head": "ridge", "head.alpha": 1, "pooler": "tokens", "precision": "32"} | more
    rows = plain_rows(120)
    result = probing.run_probe(tiny_bert, data=rows, settings=settings)
    assert result.record["metrics"]["test"]["auroc"] > 0.8
    text = result.record["tokens"]["texts"][0]
    pooling = result.record["pooling"]
    assert text["score"] == pytest.approx(
        pool_scores(text["token_scores"], pooling["name"], pooling["parameter"]), abs=1e-3
    )
    scores = [row[0]["score"] for row in probing.apply_probe(result, [r["text"] for r in rows])]
    assert np.abs(np.array(scores) - text["score"]).min() < 0.01


@pytest.mark.parametrize(
    "more",
    [
        {"head": "mlp"},
        {"pooler.pooling": "median"},
        {"head.neurons": 2},
        {"mdl": "coarse"},
        {"probe.given": 0},
        {"head.fpr": 0.1, "data.folds": 3},
        {"head.fpr": 5},
        {"head.fpr": 0},
    ],
    ids=str,
)
def test_settings_that_do_not_go_together_are_refused(tiny_bert, more):
    settings = {"head": "logistic", "pooler": "tokens"} | more
    with pytest.raises(ProbingError, match=r"pooler=tokens|pooler\.pooling|head\.fpr"):
        probing.run_probe(tiny_bert, data=plain_rows(), settings=settings)


def test_data_and_commands_that_do_not_suit_are_refused(tiny_bert):
    rows = plain_rows()
    three = [row | {"label": "abc"[number % 3]} for number, row in enumerate(rows)]
    for more in ({"pooler": "tokens"}, {"head.fpr": 0.1}):
        with pytest.raises(ProbingError, match=next(iter(more))):
            probing.run_probe(tiny_bert, data=three, settings={"head": "logistic"} | more)
        with pytest.raises(ProbingError, match=next(iter(more))):
            probing.run_intervention(tiny_bert, data=rows, settings=more)
    with pytest.raises(ProbingError, match="spans"):
        probing.run_probe(tiny_bert, "pos", settings=TOKENS | {"data": "sample", "data.limit": 20})
    with pytest.raises(ProbingError, match="pooler"):
        probing.extract_features(tiny_bert, ["a dog"], settings={"pooler": "tokens"})


@pytest.mark.parametrize("pooler", ["tokens", pytest.param("mean", marks=pytest.mark.slow)])
def test_held_out_units_move_the_threshold_and_nothing_else(tiny_bert, pooler):
    """Each group has one text of each class, so the positives beside the negatives count too."""
    rows = [row | {"group": number // 2} for number, row in enumerate(plain_rows(160))]
    train = rows[:80]
    labels = ["01"[row["label"] == "planted"] for row in train]
    corpus = corpus_of(labels, [row["group"] for row in train])
    held_out = with_calibration_split(corpus, 0.1, Notes(silent=True)).splits[CALIBRATION]
    changed = list(train)
    for example in held_out.examples:
        number = int(example.words[0].removeprefix("w"))
        changed[number] = train[number] | {"text": f"dog dog dog {train[number]['text']}"}

    data = {"dev": rows[80:120], "test": rows[120:]}
    settings = TOKENS | {"pooler": pooler, "head.fpr": 0.1, "task.columns.group": "group"}
    first, second = (
        probing.run_probe(tiny_bert, data=data | {"train": version}, settings=settings)
        for version in (train, changed)
    )
    assert first.record["data"]["targets"][CALIBRATION] == 20
    assert second.record["threshold"]["value"] > first.record["threshold"]["value"] + 0.1
    assert first.record["best_layer"] == second.record["best_layer"]
    for layer in range(len(first.record["layers"])):
        expected = first.direction(layer).weights
        assert second.direction(layer).weights == pytest.approx(expected, rel=1e-3, abs=1e-4)
    for name, baseline in first.record["baselines"].items():
        assert second.record["baselines"][name]["metrics"] == baseline["metrics"]


@pytest.mark.slow
def test_a_threshold_goes_with_a_control_task_and_a_file_of_negatives(tiny_bert):
    negatives = plain_rows(120, seed=3)[::2]
    Path("traffic.jsonl").write_text("\n".join(map(json.dumps, negatives)))
    settings = TOKENS | {"head.fpr": 0.1, "transfer.data": "traffic.jsonl"}
    real, control = (
        probing.run_probe(tiny_bert, probe="top", data=plain_rows(), settings=settings | more)
        for more in ({}, {"control": "random_labels"})
    )
    assert control.record["control_of"] == real.record["run_id"]
    rates = real.record["transfer"][0]["threshold"]["as_is"]["attained"]
    predictions = probing.apply_probe(real, [row["text"] for row in negatives])
    assert (rates["negatives"], rates["recall"]) == (60, None)
    assert rates["fpr"] == np.mean([row[0]["flagged"] for row in predictions])


@pytest.mark.slow
def test_the_positive_label_is_the_one_scored_and_flagged(chat):
    model, settings = chat[0], chat[1] | {"pooler": "mean", "probe": "top"}
    usual = probing.run_probe(model, "custom", settings=settings).direction()
    settings["task.positive_label"] = "clean"
    turned = probing.run_probe(model, "custom", settings=settings).direction()
    np.testing.assert_allclose(turned.weights, -usual.weights, atol=1e-3 * abs(usual.weights).max())

    flagging = probing.run_probe(model, "custom", settings=settings | {"head.fpr": 0.1})
    assert flagging.record["data"]["labels"] == ["planted", "clean"]
    with pytest.raises(ProbingError, match=r"no label of train.*'clean', 'planted'"):
        probing.run_probe(model, "custom", settings=settings | {"task.positive_label": "dirty"})


def corpus_of(labels, units):
    examples = [
        Example((f"w{row}",), (Target.for_whole_text(1, (label,)),), texts=(f"w{row}",), unit=unit)
        for row, (label, unit) in enumerate(zip(labels, units, strict=True))
    ]
    return Corpus(Task("custom"), Origin("files", ""), {"train": Split.from_examples(examples)})


def test_negatives_are_held_out_in_whole_units():
    corpus = corpus_of("001" * 100, np.arange(100).repeat(3).tolist())
    splits = with_calibration_split(corpus, 0.025, Notes(silent=True)).splits
    train, held_out = (Counter(e.unit for e in splits[s].examples) for s in ("train", CALIBRATION))
    assert (len(train), len(held_out)) == (61, 39)
    assert not train.keys() & held_out.keys()


@pytest.mark.parametrize("unit_size", [1, 4])
def test_too_few_independent_negatives_are_refused_with_the_number_needed(unit_size):
    def corpus(units):
        unit_of = [*np.arange(units).repeat(unit_size).tolist(), units]
        return corpus_of("0" * units * unit_size + "1", unit_of)

    enough = with_calibration_split(corpus(198), 0.01, Notes(silent=True))
    assert enough.splits[CALIBRATION].units == 99
    with pytest.raises(ProbingError) as error:
        with_calibration_split(corpus(197), 0.01, Notes(silent=True))
    assert {99, 198, 197} <= set(numbers_in(str(error.value)))


@pytest.mark.slow
def test_the_report_shows_each_variant_of_a_probe_under_its_own_name(chat):
    settings = chat[1] | {"probe": "top", "head.C": 1, "head.fpr": 0.1, "output_dir": "outputs"}
    variants = [{}, {"task.positive_label": "clean"}, {"task.tokens": "prompt"}]
    results = [probing.run_probe(chat[0], "custom", settings=settings | more) for more in variants]
    report = assembled()
    shown = {values_of(report, f"thresholds{end}")[0]["threshold"] for end in ("", "_2", "_3")}
    assert shown == {result.record["threshold"]["value"] for result in results}
    assert values_of(report, "token_scores_3")
    sentences = [text for text in report.details if text.startswith("With a threshold")]
    assert len(sentences) == 3 and sum("on the prompts" in text for text in sentences) == 1


@pytest.mark.slow
def test_vectors_from_a_file_get_the_threshold_of_their_model(tiny_bert):
    rows = plain_rows()
    np.save("vectors.npy", probing.extract_features(tiny_bert, rows, layers=1).vectors[0])
    settings = TOKENS | {"pooler": "mean", "head.fpr": 0.1, "task.positive_label": "clean"}
    encoded = probing.run_probe(
        tiny_bert, probe="layer", data=rows, settings=settings | {"probe.layer": 1}
    )
    settings["model.features"] = "vectors.npy"
    given = probing.run_probe(None, probe="top", data=rows, settings=settings)
    threshold, expected = given.record["threshold"], encoded.record["threshold"]
    assert threshold["value"] == pytest.approx(expected["value"], abs=1e-3)
    assert threshold["attained"]["recall"] == expected["attained"]["recall"]


@pytest.mark.slow
def test_a_pooling_that_is_named_is_used_whatever_dev_would_choose(chat, planted):
    settings = chat[1] | {"pooler.pooling": "softmax"}
    result = probing.run_probe(chat[0], "custom", settings=settings)
    assert planted.record["pooling"]["name"] != "softmax"
    assert {layer["pooling"]["name"] for layer in result.record["layers"]} == {"softmax"}
    assert probing.load_probe(result).pooling.name == "softmax"


def test_a_positive_label_that_hydra_took_for_a_boolean_is_found():
    corpus = corpus_of(["true", "false"], [0, 1])
    assert replace(corpus, task=Task("custom", positive_label="False")).labels == ["true", "false"]
