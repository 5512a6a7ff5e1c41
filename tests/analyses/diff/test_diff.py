"""What a diff measures, against plain loops over tiny models."""

import json
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.analyses.diff import models
from probing.analyses.diff.texts import load_pairs
from probing.cli.composing import compose_settings
from probing.data.task import PARADIGMS
from probing.models import logits
from probing.models.heads import language
from probing.terminal import Notes
from tests.analyses.diff.support import (
    TEXTS,
    causal_bits,
    diff,
    kl_by_position,
    load,
    log2_probabilities,
    masked_bits,
    save,
)

MASKED = transformers.AutoModelForMaskedLM
REPLIES = ["the soup was very fresh", "our tea seems quite stale", "the bread is fresh"]
CHATS = [
    [{"role": "user", "content": f"is {text}"}, {"role": "assistant", "content": reply}]
    for text, reply in zip(["the soup", "our tea fresh", "bread"], REPLIES, strict=True)
]


def pair_lines(result):
    lines = (result.folder / "predictions.minimal_pairs.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_five_raised_biases_are_the_whole_list(encoders, tmp_path):
    model, tokenizer = load(encoders[0], MASKED)
    planted = [20, 41, 77, 100, 130]
    bias = model.get_output_embeddings().bias
    bias[planted[0]] -= 20  # It stays far below the floor.
    base = save(tmp_path / "base", model, tokenizer)
    bias[planted] += 2
    record = diff(base, save(tmp_path / "tuned", model, tokenizer), **{"ranking.top_k": 5}).record
    shares = {entry["id"]: entry["share"] for entry in record["boosted"]}
    assert shares == dict.fromkeys(planted, 1.0)
    assert record["suppressed"] == [] and record["stability"] == 1


@pytest.mark.parametrize("kind", ["decoders", "encoders"])
def test_a_model_against_itself_has_no_change(kind, request):
    base, _ = request.getfixturevalue(kind)
    result = diff(base, base, CHATS, pairs=4)
    record = result.record
    assert not record["has_changed"] and record["boosted"] == record["suppressed"] == []
    assert record["forgetting"]["interval"] == record["minimal_pairs"][0]["interval"] == [0, 0]
    assert record["roles"]["assistant"]["kl_bits"] == 0 and record["places"] == []
    assert "No change" in result._repr_html_()


def test_the_lists_and_the_forgetting_equal_a_plain_loop(decoders, monkeypatch):
    monkeypatch.setattr(logits, "CHUNK_VALUES", 5000)
    monkeypatch.setattr(models, "_CACHED_VALUES", 2000)
    options = {"ranking.top_k": 3, "ranking.positions": 7, "ranking.floor": 0.002}
    record = diff(*decoders, **options).record
    (base, tokenizer), (tuned, _) = map(load, decoders)
    inputs = tokenizer(TEXTS).input_ids

    for name, model in (("base_bits", base), ("tuned_bits", tuned)):
        bits = [value for ids in inputs for value in causal_bits(model, ids)]
        assert record["forgetting"][name] == pytest.approx(np.mean(bits), abs=1e-5)
    divergences = torch.cat([kl_by_position(base, tuned, ids) for ids in inputs])
    assert record["divergence"]["kl_bits"] == pytest.approx(float(divergences.mean()), abs=1e-5)

    for name, first, second in (("boosted", tuned, base), ("suppressed", base, tuned)):
        counts = Counter()
        for ids in inputs:
            high, low = (log2_probabilities(model, ids)[:7] for model in (first, second))
            ratios = torch.where(high.exp2() >= 0.002, high - low, -torch.inf)
            counts.update(ratios.topk(3).indices.flatten().tolist())
        shares = [entry["share"] for entry in record[name]]
        assert shares == [counts[entry["id"]] / (7 * len(TEXTS)) for entry in record[name]]
        assert shares == [count / (7 * len(TEXTS)) for _, count in counts.most_common(100)]


@pytest.mark.parametrize("window", [1024, 4])
def test_the_divergence_by_role_and_along_the_reply(decoders, window, monkeypatch):
    monkeypatch.setattr(language, "_LONGEST_WINDOW", window)
    if window == 4:  # General text would have no room in such windows.
        monkeypatch.setattr("probing.models.alignment._SHORTEST_WINDOW", 1)
    record = diff(*decoders, CHATS).record
    (base, tokenizer), (tuned, _) = map(load, decoders)

    everything, replies, reply_bits = [], [], []
    for chat in CHATS:
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        start = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True).input_ids)
        in_reply = slice(start - 1, -2)  # The template ends a turn with two tokens.
        everything.append(kl_by_position(base, tuned, ids))
        replies.append(everything[-1][in_reply])
        reply_bits += causal_bits(tuned, ids)[in_reply]

    roles = record["roles"]
    assert roles["assistant"]["tokens"] == len(reply_bits) and roles["system"]["tokens"] == 0
    assert sum(role["tokens"] for role in roles.values()) == len(torch.cat(everything))
    assert record["task_loss"]["tuned_bits"] == pytest.approx(np.mean(reply_bits), abs=1e-5)
    for measured, part in (
        (roles["assistant"], slice(None)),
        (record["reply_positions"]["1"], slice(1)),
        (record["reply_positions"]["2-4"], slice(1, 4)),
    ):
        expected = torch.cat([reply[part] for reply in replies]).mean()
        assert measured["kl_bits"] == pytest.approx(float(expected), abs=1e-5)
    place = record["places"][0]
    assert place["kl_bits"] == pytest.approx(float(torch.cat(replies).max()), abs=1e-5)
    text = tokenizer.apply_chat_template(CHATS[place["example"]], tokenize=False)
    assert place["context"] + place["token"] in text


def test_texts_that_start_alike_give_one_place(decoders):
    texts = [f"the soup was very {word}" for word in ("fresh", "stale", "tea", "bread")]
    contexts = [place["context"] for place in diff(*decoders, texts).record["places"]]
    assert len(set(contexts)) == len(contexts) == 1


@pytest.mark.parametrize("kind", ["decoders", "encoders"])
def test_minimal_pairs_equal_a_plain_loop(kind, request):
    folders = request.getfixturevalue(kind)
    result = diff(*folders, pairs=6)
    lines = pair_lines(result)
    assert len(lines) == 6
    for name, folder in zip(("base", "tuned"), folders, strict=True):
        model, tokenizer = load(folder, MASKED) if kind == "encoders" else load(folder)

        def bits(sentence, model=model, tokenizer=tokenizer):
            if kind == "encoders":
                return sum(masked_bits(model, tokenizer, sentence))
            return sum(causal_bits(model, tokenizer(sentence).input_ids[:-1]))

        expected = np.array([[bits(line["good"]), bits(line["bad"])] for line in lines])
        measured = [line["preds"][f"{name}_bits"] for line in lines]
        np.testing.assert_allclose(measured, expected, atol=1e-3)
        assert result.record["minimal_pairs"][0][name] == np.mean(expected[:, 0] < expected[:, 1])
    low, high = result.record["minimal_pairs"][0]["interval"]
    assert high - low > 0.3  # Six pairs say little, even if the models agree on them all.


@pytest.mark.slow
def test_the_pairs_are_the_first_of_each_blimp_file(corpora):
    folder = corpora("blimp") / "blimp"
    pairs = load_pairs(3, "open", Notes())
    expected = [
        (paradigm, row["sentence_good"], row["sentence_bad"])
        for paradigm in PARADIGMS
        for row in map(json.loads, (folder / f"{paradigm}.jsonl").read_text().splitlines()[:3])
    ]
    assert [(pair.paradigm, *pair.good.texts, *pair.bad.texts) for pair in pairs] == expected


@pytest.mark.slow
def test_samples_come_only_on_request_and_equal_a_loop_without_a_cache(decoders):
    assert diff(*decoders).record["samples"] == []
    samples = diff(*decoders, samples=2, sample_tokens=6).record["samples"]
    (base, tokenizer), (tuned, _) = map(load, decoders)
    draws = np.random.default_rng(0).random((2, 6), dtype=np.float32)
    for sample, opening, row in zip(samples, ["The", "In"], draws, strict=True):
        for name, strength in (("amplified", 1), ("tuned", 0)):
            ids = tokenizer(opening).input_ids[:2]
            for draw in row:
                p_base, p_tuned = (log2_probabilities(m, ids)[-1].exp2() for m in (base, tuned))
                weights = p_tuned * (p_tuned / p_base) ** strength * (p_tuned >= p_tuned.max() / 10)
                ids.append(int((weights.cumsum(0) < (1 - draw) * weights.sum()).sum()))
            assert sample[name] == tokenizer.decode(ids[1:]).split("</s>")[0].split("<s>")[0]


@pytest.mark.slow
def test_a_study_finds_the_forgetting_and_gives_the_command_that_measures_the_gain(
    decoders, tmp_path
):
    model, tokenizer = load(decoders[0])
    model.lm_head.weight *= 3  # An untrained model that is three times as sure is worse.
    tuned = save(tmp_path / "my model", model, tokenizer)
    Path("general.txt").write_text("\n".join(TEXTS))
    settings = {
        **{"texts": [], "locate_texts": 0, "diff_pairs": 2, "data.source": "sample"},
        "diff_overrides": ["text=general.txt"],
    }
    report = probing.run_study(decoders[0], tuned, tasks=[], settings=settings)
    (row,) = probing.load_results()
    assert row["kind"] == "diff" and row["forgetting/change_low"] > 0
    (advice,) = (finding for finding in report.findings if "probing.diff" in finding)
    words = shlex.split(advice.partition("probing.diff")[2])
    named = compose_settings("diff", words)
    assert (named.base, named.tuned, named.text) == (decoders[0], tuned, "general.txt")
    assert Path("outputs/report/tables/diff_tokens.csv").is_file()
