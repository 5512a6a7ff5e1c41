"""The five sentences that open a report, from claims and losses whose truth is given."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from probing.analyses.diff import statements as diff
from probing.cli.composing import compose_settings
from probing.metrics.forgetting import LossChange
from probing.pipeline import find_runs
from probing.reporting import opening
from probing.reporting.answer import answer
from probing.reporting.answer_parts import (
    Advice,
    Urgency,
    forgetting_statement,
    measuring_advice,
    repair_advice,
    task_statements,
)
from probing.reporting.claim_statements import statements_of
from probing.reporting.content import Claim
from probing.reporting.opening import GAINED, KEPT, LOST, MOVED, UNDECIDED, WEAKENED
from probing.reporting.properties import property_title
from probing.reporting.series import describe_course
from tests.reporting.support import assembled, values_of

PROMISES = Path(__file__).parents[1] / "promises"
_CHANGES = {GAINED: 0.05, WEAKENED: -0.05, LOST: -0.4}


def claims(task, *states, model="m", half_width=0.01, is_lone=False):
    """Return a claim for each layer from 0. A change grows by a point with each layer."""
    made = []
    for layer, state in enumerate(states):
        change = _CHANGES.get(state, 0) * (1 + layer / 5)
        numbers = {"change": change, "interval": (change - half_width, change + half_width)}
        scores = {"measure": "F1", "base_score": 0.8, "units": 500, "is_lone": is_lone}
        scores["examples"] = 600
        made.append(Claim(model, task, task, layer, state, "", **numbers, **scores))
    return made


def said(*statements, advice=()):
    return {finding.heading: finding.text for finding in answer(statements, advice)}


def said_of(*claims_by_task, advice=()):
    every = [claim for claims in claims_by_task for claim in claims]
    models = dict.fromkeys(claim.model for claim in every)
    return said(*(each for model in models for each in statements_of(every, model)), advice=advice)


def test_a_gain_and_a_loss_each_get_their_property_layers_and_numbers():
    text = said_of(claims("pos", KEPT, KEPT, WEAKENED), claims("sentiment", KEPT, GAINED, GAINED))
    assert text["Learned"] == (
        "m makes sentiment (layers 1-2) easier to read: at layer 2, a probe's F1 rises "
        "from 80.0% to 87.0%."
    )
    assert "parts of speech (layer 2)" in text["Lost"] and "80.0% to 73.0%" in text["Lost"]
    assert (
        "differs from the base at layers 1-2 and shows no clear change at layer 0" in text["Where"]
    )


def test_the_interval_of_the_largest_change_allows_for_the_number_of_comparisons():
    # Bonferroni's t for 6 comparisons is 2.649, against 1.965 for one.
    text = said_of(claims("pos", *[KEPT] * 5, WEAKENED))["How sure"]
    assert "decline on parts of speech is 8.7 to 11.3 points" in text
    assert "widened for picking the layer" in text and "from 600 examples" in text


def test_a_change_that_may_be_luck_is_not_claimed_and_gets_no_repair():
    repair = [repair_advice("m", "repair", needs_a_decline=True)]
    among_many = said_of(claims("pos", WEAKENED, *[KEPT] * 20, half_width=0.04), advice=repair)
    on_one_seed = said_of(claims("pos", LOST, KEPT, is_lone=True), advice=repair)
    for text in (among_many, on_one_seed):
        assert text["Lost"].startswith("m may make") and "Next" not in text
    assert "one seed" in on_one_seed["How sure"]
    assert said_of(claims("pos", LOST, KEPT), advice=repair)["Next"].endswith("run: repair")


def test_undecided_layers_are_no_null_result():
    text = said_of(claims("pos", KEPT, UNDECIDED, MOVED), claims("srl", KEPT, KEPT, UNDECIDED))
    assert "no clear gain" in text["Learned"] and "no clear loss" in text["Lost"]
    assert re.findall(r"layers? [\d-]+", text["Where"].partition(":")[0]) == ["layer 0"]
    assert "for parts of speech (layer 1) and semantic roles (layer 2)" in text["How sure"]
    assert "at most" not in text["How sure"]
    assert "at most 1.0 points" in said_of(claims("pos", KEPT, KEPT))["How sure"]


def test_of_several_models_the_worst_leads_and_gets_the_repair():
    states = {"a": KEPT, "b": WEAKENED, "c": LOST, "d": KEPT, "e": KEPT}
    advice = [repair_advice(model, f"repair {model}", needs_a_decline=True) for model in states]
    by_model = [claims("pos", KEPT, state, model=model) for model, state in states.items()]
    text = said_of(*by_model, advice=[Advice("a", "Look.", Urgency.EXPLORE), *advice])
    assert text["Lost"].startswith("c makes") and text["Next"].endswith("repair c")
    assert "b's decline on parts of speech is 6.0 points, a shows no clear decline" in text["Lost"]
    assert len(text) == 5 and "2 more" in text["Lost"]


@pytest.mark.parametrize(
    ("tuned_bits", "interval", "lost", "learned"),
    [
        (5.3, [0.2, 0.4], "has forgotten", "no clear gain"),
        (5.3, [-0.1, 0.7], "no clear forgetting", "no clear gain"),
        (5.3, None, "no clear forgetting", "no clear gain"),
        (5.001, [0.0005, 0.002], "has not forgotten", "no clear gain"),
        (4.7, [-0.4, -0.2], "has not forgotten", "has become better"),
    ],
)
def test_a_change_in_loss_is_claimed_only_if_its_interval_shows_it(
    tuned_bits, interval, lost, learned
):
    change = LossChange(5.0, tuned_bits, interval)
    assert lost in said(forgetting_statement("m", "text", change, ""))["Lost"]
    assert learned in said(*task_statements("m", "data", change, ""))["Learned"]


@pytest.mark.parametrize(
    ("data", "advice"), [("self_instruct", "HELD_OUT_FILE"), ("own.jsonl", "smaller share")]
)
def test_where_the_loss_has_risen_a_repair_is_offered_only_on_ones_own_data(data, advice):
    result = stored("diff")
    config = replace(result.config, data=replace(result.config.data, test=data))
    worse = replace(result, config=config, task_loss=LossChange(5.0, 5.3, [0.2, 0.4]))
    text = said(*diff.statements_of(worse, "m"), advice=list(diff.advice_for(worse, "m")))
    assert advice in text["Next"] and "95%" not in text["Next"]
    assert (f"data.test={data}" in text["Next"]) == (data == "own.jsonl")
    assert "no clear gain" in text["Learned"] and "KL divergence" in text["Learned"]


def stored(kind):
    runs = find_runs(PROMISES / "chat-format-1").runs
    return next(run.result for run in runs if run.result.kind == kind)


@pytest.mark.parametrize(
    ("task_loss", "command"),
    [
        (None, "diff"),
        (LossChange(5.0, 5.05, [-0.05, 0.16]), "diff"),
        (LossChange(5.0, 4.7, [-0.4, -0.2]), "repair"),
    ],
)
def test_a_repair_is_advised_only_after_a_gain_is_shown(task_loss, command):
    (step,) = diff.advice_for(replace(stored("diff"), task_loss=task_loss), "m")
    assert step.command.startswith(f"python -m probing.{command} ")
    assert ("95%" in step.text) == (command == "repair")
    compose_settings(command, shlex.split(step.command)[3:])


def test_a_repair_that_needs_a_gain_yields_to_measuring_one():
    advice = [
        replace(repair_advice("m", "repair"), needs_a_gain=True),
        measuring_advice("m", "see"),
    ]
    assert said_of(claims("pos", KEPT, LOST), advice=advice)["Next"].endswith("see")
    assert said_of(claims("pos", GAINED, LOST), advice=advice)["Next"].endswith("repair")


def test_an_unclear_change_in_loss_has_the_signs_of_the_table_and_its_sample():
    change = LossChange(3.47, 3.52, [-0.05, 0.16])
    text = said(*task_statements("m", "data", change, "", "30 conversations"))["How sure"]
    assert "loss on data is −0.05 to +0.16 bits per token (from 30 conversations)" in text


@pytest.mark.parametrize(
    ("changes", "course"),
    [
        (
            [0.398, 0.32, 0.227],
            "was largest at step 20 (+0.40 bits) and shrank to +0.23 by step 60",
        ),
        ([-0.1, -0.5, -0.2], "was largest at step 40 (−0.50 bits) and shrank to −0.20 by step 60"),
        ([0.3, 0.05, 0.4], "went up and down, and ended at +0.40 bits at step 60"),
        ([0.1, 0.41, 0.4], "reached half of its final +0.40 bits by step 40 of 60"),
        ([0.0, 0.1, 0.4], "came mostly after step 40 of 60, and ended at +0.40 bits"),
    ],
)
def test_only_a_steady_change_is_said_to_reach_half_by_some_step(changes, course):
    training = SimpleNamespace(steps={"base": 0, "a": 20, "b": 40, "c": 60}, last="c")
    assert describe_course(training, dict(zip("abc", changes, strict=True)), "bits", 2) == course


def test_the_table_of_data_has_both_sets_of_texts_of_a_diff():
    shutil.copytree(PROMISES / "chat-format-1", ".", dirs_exist_ok=True)
    diff_rows = [row for row in values_of(assembled(), "data") if row["analysis"] == "diff"]
    result = stored("diff")
    assert [row["data"] for row in diff_rows] == [result.data.description, result.task_data]


def test_a_caution_on_a_baseline_names_the_model_the_task_and_both_scores():
    shutil.copytree(PROMISES / "format-1-with-edits", ".", dirs_exist_ok=True)
    report = assembled()
    (caution,) = (each for each in report.full_cautions if "to beat the" in each.problem)
    named = r"On (.+?), (.+?) is not shown to beat .+?: its .+? is [\d.]+% against [\d.]+%"
    task, model = re.match(named, caution.problem).groups()
    assert task == property_title(caution.runs[0].result.task_label)
    assert any(name in model for name in report.models)


def test_the_map_is_also_told_in_words():
    lines = opening.describe_map(claims("pos", KEPT, KEPT, UNDECIDED, LOST), ["m"])
    assert list(lines) == [
        "In m, information about parts of speech is lost at layer 3, kept at layers 0-1 and "
        "undecided at layer 2."
    ]


@pytest.mark.parametrize("name", ["chat-format-1", "format-1-with-edits"])
def test_every_kind_of_run_opens_a_report_with_at_most_five_sentences(name):
    shutil.copytree(PROMISES / name, ".", dirs_exist_ok=True)
    for root in ("outputs", *Path("outputs/runs").iterdir()):
        report = assembled(root=root)
        assert 2 <= len(report.findings) <= 5 and report.findings[-1].heading == "Next"
        for finding in report.findings:
            assert ". " not in finding.sentence and finding.sentence.endswith((".", ":"))
            assert any(model in finding.sentence for model in report.models)
        for finding in report.findings[:-1]:
            assert re.search(r"\d", finding.sentence)
        for caution in report.full_cautions:
            assert caution.remedy and (caution.runs or "base=" in caution.remedy)
            assert all(run.result.title in caution.text for run in caution.runs[:1])

        early = replace(report, to_come=["diff (1)"])
        assert early.findings[:-1] == report.findings[:-1] and "wait" in early.findings[-1].text
