"""What a watched training offers for the sentences that open a report."""

from collections.abc import Iterator
from dataclasses import replace

from probing.analyses.monitor import findings
from probing.analyses.monitor.result import MonitorResult
from probing.metrics.verdicts import lower_end_after_choice
from probing.reporting.answer_parts import (
    DATA_PLACEHOLDER,
    Advice,
    Effect,
    Source,
    Statement,
    Support,
    Topic,
    Urgency,
    forgetting_statement,
    measuring_advice,
    repair_advice,
    retraining_advice,
    task_statements,
)
from probing.reporting.content import percent
from probing.reporting.properties import property_title
from probing.runs.overrides import command_line

_DATA = "your held-out data"


def statements_of(result: MonitorResult, model: str) -> Iterator[Statement]:
    """Yield what the last look shows: the gain, the forgetting, and the layer that changed most."""
    looks, last = result.looks, result.looks[-1]
    if len(looks) == 1:
        return
    if last.task_loss:
        yield from task_statements(model, _DATA, last.task_loss, "watched_language")
    if last.forgetting:
        statement = forgetting_statement(model, "general text", last.forgetting, "watched_language")
        figures = statement.figures.replace("on general text", "there")
        statement = replace(statement, figures=f"by step {last.step:,}, {figures}")
        onset = findings.onset_of_forgetting(looks)
        yield (
            replace(statement, claim=f"began to forget general text {onset}")
            if onset
            else statement
        )
    for task in findings.real_tasks(last):
        yield _probe_statement(result, model, task)
    by_cka = [(cka, layer) for layer, cka in enumerate(last.cka) if cka is not None]
    if by_cka and round(min(by_cka)[0], 3) < 1:
        cka, layer = min(by_cka)
        figures = (
            f"their similarity to the base's is {cka:.3f}, on a scale (CKA) where 1 is unchanged"
        )
        claim = f"changed its activations most at layer {layer} of {len(last.cka) - 1}"
        brief = f"with a CKA of {cka:.3f}"
        evidence = "watched_similarity"
        yield Statement(
            Topic.WHERE, model, claim, figures, evidence, source=Source.ACTIVATIONS, brief=brief
        )
    elif by_cka:
        claim = f"has the activations of its base at step {last.step:,}"
        figures = "their similarity is 1.000 at every layer, on a scale (CKA) where 1 is unchanged"
        yield Statement(Topic.WHERE, model, claim, figures, "watched_similarity", Support.NO_EFFECT)


def advice_for(result: MonitorResult, model: str) -> Iterator[Advice]:
    """Yield the repair if the training forgot, and otherwise the study of the saved model."""
    last = result.looks[-1]
    arguments = findings.repair_arguments(result)
    models = {key: arguments[key] for key in ("base", "tuned")}
    if last.task_loss and last.task_loss.has_risen:
        yield retraining_advice(model, _DATA, last.task_loss)
    elif findings.forgets(last) and last.task_loss and last.task_loss.has_fallen:
        yield repair_advice(model, command_line("repair", arguments))
    elif findings.forgets(last):
        analysis = "diff" if last.forgetting else "locate"
        command = command_line(analysis, models | {"data.test": DATA_PLACEHOLDER})
        yield measuring_advice(model, command, was_measured=last.task_loss is not None)
    else:
        text = (
            f"This does not call for a repair of {model}; for a closer look once it is saved, run:"
        )
        yield Advice(model, text, Urgency.EXPLORE, command_line("study", models))


def _probe_statement(result: MonitorResult, model: str, task: str) -> Statement:
    """Say whether a refitted probe has lost much, at the layer where it does worst.

    The interval is widened, since that layer and task were chosen among all the look's probes.
    """
    last = result.looks[-1]
    worst = findings.worst_probe(last, task)
    ends = [
        lower_end_after_choice(worst.change, end, result.config.examples, len(last.probes))
        for end in worst.interval or ()
    ]
    interval = sorted(-100 * end for end in ends) or None
    title = property_title(task)
    effect = Effect(
        f"decline on {title} at layer {worst.layer}",
        -100 * worst.change,
        interval,
        "points",
        sample=f"up to {result.config.examples:,} examples",
        chosen_among="layer" if len(last.probes) > 1 else "",
    )
    if not findings.has_dropped(worst):
        claim, support = f"shows no clear loss of information about {title}", Support.NO_EFFECT
    elif interval and interval[0] > 0:
        claim, support = f"makes {title} harder to read", Support.SHOWN
    else:
        claim, support = f"may make {title} harder to read", Support.TENTATIVE
    figures = (
        f"by step {last.step:,}, a probe's {worst.metric} goes from {percent(worst.base)}% to "
        f"{percent(worst.refitted)}% at layer {worst.layer}, where it fares worst"
    )
    return Statement(
        Topic.LOST, model, claim, figures, "watched_probes", support, Source.ACTIVATIONS, effect
    )
