"""A probe on a model whose top layer was turned, or robbed of the property."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.analyses.edge.cases import case_of
from probing.analyses.edge.optional_results import Case
from probing.errors import Inapplicable
from probing.metrics.intervals import Estimate
from probing.reporting.opening import KEPT, LOST, MOVED, RESHAPED
from tests.reporting.support import assembled, claims_of
from tests.support.models import save_tiny, tiny_tokenizer
from tests.support.results import page_text

POS = {"data": "sample", "data.limit": 150, "precision": "32", "task.column": "upos"}
RIDGE = POS | {"head": "ridge", "head.alpha": 1e-4}  # So weak that any linear map leaves its score.


def save_with_top(folder, base, change):
    """OPT can end in a matrix of its own, which makes any linear map of the top layer exact."""
    model = transformers.AutoModel.from_pretrained(base)
    model.decoder.project_out.weight.data = change @ model.decoder.project_out.weight.data
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)


@pytest.fixture
def models(monkeypatch):
    from tests.support.models import CONFIGS

    monkeypatch.setitem(
        CONFIGS, "opt", CONFIGS["gpt2"] | {"ffn_dim": 32, "word_embed_proj_dim": 24}
    )
    base = save_tiny("base", "opt")
    draws = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(24, 24, generator=draws)).Q
    save_with_top("turned", base, turn)
    save_with_top("stretched", base, turn * torch.logspace(-0.7, 0.7, 24))
    save_with_top("robbed", base, turn * (torch.arange(24) < 1))
    return ["turned", "stretched", "robbed"]


def test_each_case_is_told_apart(models, command, sample_as_real_text):
    settings = RIDGE | {"transfer.models": models}
    record = probing.run_probe("base", "pos", settings=settings).record
    cases = {(x["model"], x["layer"]): x["case"] for x in record["transfer"]}
    assert [cases[model, 2] for model in models] == ["moved", "reshaped", "lost"]
    assert {case for (_, layer), case in cases.items() if layer < 2} == {"kept"}
    turned, at_home = record["transfer"][2], record["layers"][2]["metrics"]["test"]["f1"]
    assert turned["metrics"] == turned["attempts"]["as_is"]["metrics"]
    assert turned["metrics"]["f1"] < at_home / 2
    assert turned["attempts"]["mapped"]["metrics"]["f1"] == pytest.approx(at_home, abs=0.002)

    alone = probing.run_probe("robbed", "pos", settings=RIDGE).record
    refitted = record["transfer"][-1]["attempts"]["refitted"]
    assert refitted["metrics"] == alone["layers"][2]["metrics"]["test"]
    shown = command("report", "logger=none").out
    states = {(claim.model, claim.layer): claim.state for claim in claims_of(assembled())}
    assert [states[model, 2] for model in models] == [MOVED, RESHAPED, LOST]
    assert {state for (_, layer), state in states.items() if layer < 2} == {KEPT}
    for state in (MOVED, RESHAPED, LOST):
        assert f"{state.name} at layer 2 and kept at layers 0-1" in page_text()
    assert "Procrustes" in Path("outputs/report/methods.tex").read_text()
    assert "robbed makes parts of speech (layer 2) harder to read" in shown
    assert shown.count("shows no clear decline") == 2
    assert Path("outputs/report/figures/lost_or_moved.png").is_file()
    page = Path("outputs/report/index.html").read_text()
    assert page.count('id="lost_or_moved"') == page.count('<table id="lost_or_moved_table"') == 1


def test_a_trained_probe_is_mapped_before_its_standardizer(models):
    quick = {"probe.projection": 16, "recipe.max_steps": 60, "recipe.warmup_steps": 5}
    transfer = {"transfer.models": "turned", "transfer.align": "procrustes"}
    record = probing.run_probe("base", "pos", "top", POS | quick | transfer).record
    (found,), at_home = record["transfer"], record["metrics"]["test"]
    assert found["metrics"]["accuracy"] == pytest.approx(at_home["accuracy"], abs=0.002)
    assert found["attempts"]["as_is"]["metrics"]["accuracy"] < at_home["accuracy"] - 0.1


def test_a_model_of_another_shape_is_refused(tiny_bert):
    settings = POS | {"transfer.models": str(save_tiny("deep", num_hidden_layers=3))}
    with pytest.raises(Inapplicable, match=r"transfer\.models.*deep\D+3\b.*\b2\b"):
        probing.run_probe(tiny_bert, "pos", "top", settings)


def test_noisy_scores_decide_no_case():
    wide = {name: Estimate(-0.05, ((np.square(0.05), 50),)) for name in ("as_is", "refitted")}
    assert case_of(0.5, wide, dict.fromkeys(wide, False)) is Case.OPEN
    fallen = wide | {"as_is": Estimate(-0.3, ((np.square(0.05), 50),))}
    assert case_of(0.5, fallen, {"as_is": True, "refitted": False}) is Case.OPEN
    assert case_of(0.0, wide, dict.fromkeys(wide, True)) is Case.ABSENT
