"""The summaries and findings of comparisons, reverts and interventions, on stored runs."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from probing.analyses.intervene.findings import finding
from probing.analyses.intervene.measurements import Gap, Verdict
from probing.analyses.intervene.reliance import compare_reliance
from probing.pipeline import find_runs
from probing.reporting.summary import summarize

STORED = Path(__file__).parents[1] / "promises" / "format-1-with-edits"


@pytest.fixture(scope="module")
def runs():
    return {run.result.kind: run for run in find_runs(STORED).runs}


def tidy_rows(run, metric):
    """Return the value and the interval of one metric, by site."""
    rows = [row for row in summarize(run).scores.values if row["metric"] == metric]
    return {row["site"]: [row["value"], row["low"], row["high"]] for row in rows}


def test_the_tidy_table_has_each_layers_rsa(runs):
    run = runs["similarity"]
    assert tidy_rows(run, "layers/rsa") == {
        f"layer {layer['layer']}": [layer["rsa"], *(layer["rsa_interval"] or [None, None])]
        for layer in run.record["layers"]
    }


def test_the_tidy_table_has_each_reverts_share(runs):
    run = runs["locate"]
    assert list(tidy_rows(run, "reverted/share").values()) == [
        [revert["share"], *(revert["share_interval"] or [None, None])]
        for revert in run.record["reverts"]
    ]


def test_the_tidy_table_has_each_layers_gap_to_a_control(runs):
    run = runs["intervene"]
    gaps = {f"layer {layer['layer']}": layer["gaps"]["random"] for layer in run.record["layers"]}
    expected = {site: [gap["value"], *gap["interval"]] for site, gap in gaps.items()}
    assert tidy_rows(run, "gap/random") == expected


def with_layers(result, *verdicts_and_gaps):
    """Return an intervention whose layers have these verdicts, and gaps with an error of 0.01."""
    layers = []
    for number, (verdict, size) in enumerate(verdicts_and_gaps):
        gap = Gap(size, [size - 0.02, size + 0.02], [(1e-4, 100)])
        measured = {"gaps": {"random": gap, "shuffled": gap}, "change": gap, "margin": 0.05}
        single_dose = replace(result.layers[0], doses=None, curve=None, **measured)
        layers.append(replace(single_dose, layer=number, verdict=verdict))
    return replace(result, layers=layers)


def test_each_verdict_gets_its_own_sentences(runs, sample_as_real_text):
    result = runs["intervene"].result
    texts = [finding(with_layers(result, (verdict, 0.5)), "the-model") for verdict in Verdict]
    assert len(set(texts)) == len(Verdict)
    assert all("the-model" in text and "layer 0" in text for text in texts)
    assert ["+0.500" in text for text in texts] == [verdict is Verdict.USED for verdict in Verdict]


def test_only_a_model_that_uses_a_property_relies_on_it_more(runs):
    used, undecided = Verdict.USED, Verdict.UNDECIDED
    result = runs["intervene"].result
    base = with_layers(result, (used, 0.5), (used, 0.5), (used, 0.5), (used, 0.5))
    tuned = with_layers(result, (used, 1.0), (undecided, 1.0), (used, 0.5), (undecided, 0.0))
    text = compare_reliance("tuned", "pos", tuned, [base])
    assert re.findall(r"(more|less)\D+([\d-]+)", text) == [("more", "0"), ("less", "3")]
