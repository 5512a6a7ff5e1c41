"""What a repair offers for the sentences that open a report."""

from collections.abc import Iterator
from pathlib import Path

from probing.analyses.repair.result import RepairResult, Shift
from probing.metrics.behaviour import BITS, MEASURES, SQUARED_ERROR, title_of
from probing.metrics.forgetting import LossChange
from probing.metrics.intervals import is_above_zero
from probing.reporting.answer_parts import (
    Advice,
    Effect,
    Source,
    Statement,
    Support,
    Topic,
    Urgency,
    forgetting_statement,
    task_statements,
)
from probing.reporting.content import percent

FIGURE = "repair_trade_off"


def statements_of(result: RepairResult, model: str) -> Iterator[Statement]:
    """Yield the gain and the forgetting that the repair measured, on the half that it chose by."""
    if result.verdict == "same_weights":
        return
    gain, forgetting = result.gain["dev"], result.forgetting["dev"]
    metric = MEASURES[str(result.task_metric)]
    if metric is BITS:
        yield from task_statements(model, result.subject, _as_loss(gain), FIGURE)
    elif metric is not SQUARED_ERROR:
        score = f"its {title_of(metric, result.head.name)}"
        yield _score_statement(Topic.LEARNED, model, result.subject, score, gain)
    if result.general_text:
        yield forgetting_statement(model, "unrelated text", _as_loss(forgetting), FIGURE)
    else:
        score = "the mean accuracy of probes on its last layer"
        yield _score_statement(Topic.LOST, model, "other tasks", score, forgetting)


def advice_for(result: RepairResult, model: str, folder: Path) -> Advice:
    """Return what to do now that the repair has run. `folder` is that of the run."""
    chosen, saved = result.chosen, result.saved_model(folder)
    if chosen and chosen.kept is not None and chosen.recovered is not None:
        gain = f"the gain on {result.subject}"
        if result.gain_scale is not None:
            gain = f"what the update scaled by {result.gain_scale:g} gains on {result.subject}"
        shares = (
            f"keeps {chosen.kept:.0%} of {gain} and recovers "
            f"{chosen.recovered:.0%} of what was forgotten"
        )
        keeps_less = chosen.kept_interval and chosen.kept_interval[1] < result.config.keep
        if not is_above_zero(chosen.recovered_interval):
            shares += ", though that recovery may be chance"
        elif keeps_less:
            shares += f", which is less gain than the {result.config.keep:.0%} that was asked for"
        text = f"Try the repaired version of {model} in {saved}, which on unseen examples {shares}."
        return Advice(model, text, Urgency.USE_REPAIR, evidence=FIGURE)
    if chosen:
        text = (
            f"Check the repaired version of {model} in {saved} on more data, since the unseen "
            "examples were too few to confirm it."
        )
        return Advice(model, text, Urgency.USE_REPAIR, evidence=FIGURE)
    text = {
        "same_weights": f"Check that {model} is the checkpoint that your training saved.",
        "nothing_forgotten": f"Use {model} as it is, since the repair found no clear forgetting.",
        "nothing_gained": (
            f"Check that {result.subject} holds examples of the task of {model}, since the repair "
            "found no clear gain there to keep."
        ),
        "nothing_helps": (
            f"Repeat the repair of {model} with a lower keep=, since no version that keeps "
            f"{result.config.keep:.0%} of the gain clearly forgets less."
        ),
    }[result.verdict]
    return Advice(model, text, Urgency.USE_REPAIR)


def _as_loss(shift: Shift) -> LossChange:
    return LossChange(shift.base, shift.tuned, shift.interval)


def _score_statement(topic: Topic, model: str, data: str, score: str, shift: Shift) -> Statement:
    """Say whether a score in percent has risen or, for the topic `LOST`, has fallen."""
    sign, noun, adjective = (
        (-1, "decline", "worse") if topic is Topic.LOST else (1, "gain", "better")
    )
    interval = sorted(100 * sign * end for end in shift.interval) if shift.interval else None
    effect = Effect(
        f"{noun} on {data}", 100 * sign * (shift.tuned - shift.base), interval, "points"
    )
    claim, support = f"has become {adjective} at {data}", Support.SHOWN
    if not is_above_zero(interval):
        claim, support = f"shows no clear {noun} on {data}", Support.NO_EFFECT
    figures = f"{score} goes from {percent(shift.base)}% to {percent(shift.tuned)}%"
    source = Source.SIDE_MEASURE if topic is Topic.LOST else Source.OUTPUT
    return Statement(topic, model, claim, figures, FIGURE, support, source, effect)
