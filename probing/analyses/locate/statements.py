"""What reverting blocks offers for the sentences that open a report."""

from collections.abc import Iterator, Sequence

from probing.analyses.locate.result import SLIGHT, LocateResult
from probing.analyses.probe.result import ProbeResult
from probing.errors import numbered
from probing.metrics.behaviour import BITS, SQUARED_ERROR, title_of
from probing.metrics.verdicts import lower_end_after_choice
from probing.models.heads.options import LANGUAGE_MODELS
from probing.reporting.answer_parts import (
    DATA_PLACEHOLDER,
    Advice,
    Effect,
    Statement,
    Support,
    Topic,
    repair_advice,
    text_title,
)
from probing.reporting.content import percent
from probing.runs.overrides import command_line
from probing.runs.result import TURNS_READ_TITLES
from probing.runs.tuned_setup import TABLE_IN_MEMORY, pair_arguments

FIGURE = "reverted_blocks"


def statements_of(result: LocateResult, model: str) -> Iterator[Statement]:
    """Yield in which blocks the change lies and, if the data have labels, what it is good for."""
    data = text_title(result.subject)
    if result.roles and result.data.turns_read:
        data = f"{TURNS_READ_TITLES[result.data.turns_read]} in {data}"
    if result.full_revert.share is None:
        texts = sum(result.data.sentences.values())
        claim = "gives the same output with its base's weights put back"
        figures = f"nothing changes on the {texts:,} texts of {data}"
        yield Statement(Topic.NO_CHANGE, model, claim, figures, FIGURE)
        return
    yield _blocks_statement(result, model, data)
    yield from _task_statement(result, model, data)


def advice_for(result: LocateResult, model: str, probed: Sequence[ProbeResult]) -> Iterator[Advice]:
    """Yield the repair for a model whose forgetting probes measure. A diff covers the others."""
    if result.head.name in (*LANGUAGE_MODELS, "embedding") or result.full_revert.share is None:
        return
    arguments = pair_arguments(result, _task_data(result, probed))
    if arguments:
        yield repair_advice(model, command_line("repair", arguments), needs_a_decline=True)


def _blocks_statement(result: LocateResult, model: str, data: str) -> Statement:
    """Say which blocks carry the change, as far as the data show it."""
    strongest = max(result.sweep("alone"), key=lambda revert: revert.share or 0)
    share = strongest.share or 0
    block = "the embeddings" if strongest.blocks == [0] else numbered("block", strongest.blocks)
    is_strong = share > SLIGHT and (strongest.share_interval or [0])[0] > 0
    undecided = result.undecided_blocks
    doubt, support = "", Support.SHOWN
    if any(result.spare_ends) and not set(result.carrying_blocks) <= set(undecided):
        blocks = numbered("block", result.carrying_blocks)
        claim = f"gets its new behaviour on {data} from {blocks} of its {result.depth}"
    elif not undecided and not any(result.spare_ends):
        claim = f"has its new behaviour on {data} spread from the first block to the last"
    elif is_strong:
        claim = f"gets part of its new behaviour on {data} from {block}"
    else:
        claim = f"has no block that clearly carries its new behaviour on {data}"
        support = Support.NO_EFFECT
    if undecided:
        blocks = numbered("block", undecided)
        doubt = f"the data are too few to tell whether the change in {blocks} matters"
    undone = f"{share:.0%} of the change in its output"
    figures = (
        f"giving {block} alone the base's weights back undoes {undone}"
        if is_strong
        else f"giving any one block the base's weights back undoes an estimated {undone} at most"
    )
    brief = f"with up to {share:.0%} in one block"
    effect = None
    if is_strong and strongest.share_interval:
        texts, choices = sum(result.data.sentences.values()), result.depth + 1
        ends = [
            lower_end_after_choice(share, end, texts, choices) for end in strongest.share_interval
        ]
        effect = Effect(
            f"share of the change in {block}", 100 * share, [100 * end for end in ends], "%", 0
        )
    return Statement(
        Topic.WHERE, model, claim, figures, FIGURE, support, effect=effect, brief=brief, doubt=doubt
    )


def _task_statement(result: LocateResult, model: str, data: str) -> Iterator[Statement]:
    """Yield whether the update helps a model's own score. A diff tells that of language models."""
    metric = result.score_metric
    if metric is None or metric is BITS:
        return
    tuned, reverted = (each.values()[metric.name] for each in (result.intact, result.full_revert))
    if metric is SQUARED_ERROR:
        scale, unit, digits, scores = -1, "in squared error", 3, [f"{tuned:.3f}", f"{reverted:.3f}"]
    else:
        scale, unit, digits, scores = (
            100,
            "points",
            1,
            [f"{percent(tuned)}%", f"{percent(reverted)}%"],
        )
    ends = result.full_revert.differences.get(metric.name)  # They are of reverted minus tuned.
    interval = sorted(-scale * end for end in ends) if ends else None
    effect = Effect(f"gain on {data}", scale * (tuned - reverted), interval, unit, digits)
    figures = (
        f"its {title_of(metric, result.head.name)} is {scores[0]}, against {scores[1]} with the "
        "base's weights under the same output layer"
    )
    if interval and interval[0] > 0:
        claim, support = f"has learned to predict the labels of {data}", Support.SHOWN
    else:
        claim, support = f"shows no clear gain on {data}", Support.NO_EFFECT
    yield Statement(Topic.LEARNED, model, claim, figures, FIGURE, support, effect=effect)


def _task_data(result: LocateResult, probed: Sequence[ProbeResult]) -> dict[str, object]:
    """Return the overrides that give a repair labelled rows of the model's own task.

    They are the rows of this run, or else a probed corpus that has the model's labels.
    """
    config = result.config
    if result.score_metric and config.data.test not in (None, TABLE_IN_MEMORY):
        return {"data.test": config.data.test, "behaviour.labels": config.behaviour.labels}
    if result.score_metric and not config.data.test and config.task.name != "custom":
        return {"task": config.task.name, "behaviour.labels": config.behaviour.labels}
    outputs = {label.lower() for label in result.head.outputs or ()}
    for probe in probed:
        labels = {label.lower() for label in getattr(probe.data, "labels", ())}
        data = probe.config.data
        if outputs and labels == outputs and not data.train:
            return {"task": probe.task_name, "data.subsample": data.limit or data.subsample}
    return {"data.test": DATA_PLACEHOLDER}
