"""Probes under a chat template: one template for compared models, on a day that never changes."""

import datetime
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers.utils import chat_template_utils

import probing
from probing.analyses.edge import apply
from probing.models.chat_source import chat_fingerprints, with_one_chat_template
from probing.models.model import find_model
from probing.store.encoder_choice import EncoderChoice
from tests.support.chat_models import (
    DATED,
    PLAIN,
    WITH_PERSONA,
    chat_tokenizer,
    labelled_texts,
    own_ids,
    save_chat_model,
)
from tests.support.vectors import write_table

TEXTS, LABELS = labelled_texts()
CHAT = {"head": "logistic", "pooler": "last", "model.template": "chat", "precision": "32"}


def run(model, **settings):
    data = write_table("rows.csv", text=TEXTS, label=LABELS)
    return probing.run_probe(model, data=data, settings=CHAT | settings)


def shares(result, texts=TEXTS[:8]):
    predictions = probing.apply_probe(result, texts)
    return [target["probabilities"]["stale"] for (target,) in predictions]


def expected_shares(result, model, prompt):
    """From transformers alone, at the text's last token. `prompt` is what stands before it."""
    direction, network = result.direction(), transformers.AutoModel.from_pretrained(model)
    logits = []
    for text in TEXTS[:8]:
        ids = torch.tensor([own_ids(chat_tokenizer(), prompt + text)])
        states = network(ids, output_hidden_states=True).hidden_states[direction.layer]
        logits.append(states[0, -1].detach().numpy() @ direction.weights + direction.bias)
    return pytest.approx(1 / (1 + np.exp(-np.array(logits))), rel=1e-3)


def set_today(monkeypatch, *day):
    class Frozen(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(*day)

    monkeypatch.setattr(chat_template_utils, "datetime", Frozen)


@pytest.mark.slow
def test_equal_weights_keep_a_probe_whatever_their_own_templates():
    base = save_chat_model(Path("base"))
    save_chat_model(Path("other_chat"), WITH_PERSONA)
    save_chat_model(Path("same_chat"))
    at_top = {"probe": "top"}
    other = run(base, **at_top, **{"transfer.models": ["other_chat", "same_chat"]})
    same = run(base, **at_top, **{"transfer.models": ["same_chat", "other_chat"]})
    assert other.folder != same.folder
    for result, name in ((other, "other_chat"), (same, "same_chat")):
        assert result.record["encoder"]["chat_template"]["model"] == name
        assert [row["case"] for row in result.record["transfer"]] == ["kept", "kept"]
        for row in result.record["transfer"]:
            assert row["attempts"]["as_is"]["metrics"] == result.record["metrics"]["test"]
    assert shares(other) == expected_shares(
        other, base, "<s>You are a ship's cook.\n<|turn|>user\n"
    )


def test_a_borrowed_template_writes_the_lenders_end_token():
    base = find_model(str(save_chat_model(Path("base"), template=None, eos_token="<pad>")))
    tuned = find_model(str(save_chat_model(Path("tuned"))))
    untemplated = find_model(str(save_chat_model(Path("bare"), template=None)))
    models = with_one_chat_template(base, [untemplated, tuned])
    prompts = {EncoderChoice(model).aligner(None).chat.prompt for model in models}
    assert prompts == {"<s><|turn|>user\n{text}</s>\n<|turn|>assistant\n"}
    assert all(chat_fingerprints(model) == chat_fingerprints(tuned) for model in models)


def test_a_template_is_named_by_what_it_writes_and_not_by_its_file():
    def named(folder):
        return chat_fingerprints(find_model(str(folder)))

    inside = save_chat_model(Path("inside"), template=None)
    assert named(inside) == {}
    config = inside / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": PLAIN}))
    assert named(inside) == named(save_chat_model(Path("apart")))
    assert named(inside) != named(save_chat_model(Path("other_end"), eos_token="<pad>"))


@pytest.mark.slow
def test_runs_under_two_chat_templates_are_not_subtracted():
    run(save_chat_model(Path("base")), probe="top")
    run(save_chat_model(Path("same"), seed=1), probe="top")
    run(save_chat_model(Path("other"), WITH_PERSONA, seed=2), probe="top")
    conditions = {row["model_label"]: row["condition"] for row in probing.load_results()}
    assert conditions["base"] == conditions["same"] != conditions["other"]


@pytest.mark.slow
def test_a_study_reads_all_its_models_with_the_first_tuned_models_template():
    save_chat_model(Path("base"), template=None)
    save_chat_model(Path("first"), WITH_PERSONA, seed=1)
    save_chat_model(Path("second"), seed=2)
    write_table("rows.csv", text=TEXTS, label=LABELS)
    settings = {"overrides": ["head=ridge"], "mdl_tasks": 0, "control_tasks": 0, "precision": "32"}
    probing.run_study(
        "model.path=base model.template=chat",
        ["first", "second"],
        ["rows.csv"],
        settings=settings | {"data.source": "sample", "texts": [], "locate_texts": 0},
    )
    records = [json.loads(x.read_text()) for x in Path("outputs").glob("runs/*/result.json")]
    probes = [record for record in records if record["kind"] == "edge"]
    assert {record["config"]["model"]["path"] for record in probes} == {"base", "first", "second"}
    assert {record["config"]["model"]["template"] for record in probes} == {"chat"}
    assert {record["encoder"]["chat_template"]["model"] for record in probes} == {"first"}


def test_a_template_that_asks_for_the_date_gets_a_fixed_one(monkeypatch):
    model = save_chat_model(Path("dated"), DATED)
    set_today(monkeypatch, 2030, 5, 6)
    result = run(model, probe="top")
    assert result.record["encoder"]["chat_template"]["date"] == "2024-07-26"
    set_today(monkeypatch, 2031, 11, 12)
    assert shares(result) == expected_shares(result, model, "<s>Date: 26 Jul 2024\n<|turn|>user\n")


def test_a_probe_that_recorded_no_template_gets_the_day_of_its_run(monkeypatch):
    model = save_chat_model(Path("dated"), DATED)
    result = run(model, probe="top")
    stored = apply.load_result(result.folder)
    earlier = replace(
        stored,
        encoder=replace(stored.encoder, chat_template=None),
        fingerprints=stored.fingerprints
        | {"chat": find_model(str(model)).checkpoint.chat_fingerprint},
    )
    monkeypatch.setattr(apply, "load_result", lambda _: earlier)
    written = datetime.datetime(2029, 3, 4, 12).timestamp()
    os.utime(result.folder / "result.json", (written, written))
    assert shares(result) == expected_shares(result, model, "<s>Date: 04 Mar 2029\n<|turn|>user\n")

    (model / "chat_template.jinja").write_text(PLAIN)
    with pytest.raises(probing.ProbingError, match="chat template"):
        shares(result)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_a_list_of_words_is_one_text_for_a_probe_of_whole_texts(kind):
    model = save_chat_model(Path("model"), template=None, kind=kind)
    result = run(model, **{"model.template": None, "pooler": "mean", "probe": "top"})
    as_strings = probing.apply_probe(result, ["A fine film", "tea"])
    assert probing.apply_probe(result, [["A", "fine", "film"], "tea"]) == as_strings
    assert [target["target"] for (target,) in as_strings] == [(0, 3), (0, 1)]
    with pytest.raises(probing.ProbingError, match="single texts"):
        probing.apply_probe(result, [("A fine film", "Go and see it")])
