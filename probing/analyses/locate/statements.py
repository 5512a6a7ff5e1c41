"""What reverting blocks offers for the sentences that open a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from probing.analyses.locate.result import SLIGHT, LocateResult
from probing.analyses.probe.result import ProbeResult
from probing.errors import numbered
from probing.metrics.behaviour import BITS, SQUARED_ERROR, title_of
from probing.metrics.forgetting import NEGLIGIBLE_BITS
from probing.metrics.verdicts import lower_end_after_choice
from probing.models.heads.options import LANGUAGE_MODELS
from probing.reporting.answer_parts import (
    DATA_PLACEHOLDER,
    Advice,
    Effect,
    Statement,
    Support,
    Topic,
    measuring_advice,
    repair_advice,
    text_title,
)
from probing.reporting.content import percent
from probing.runs.overrides import command_line
from probing.runs.result import TURNS_READ_TITLES
from probing.runs.tuned_setup import TABLE_IN_MEMORY, pair_arguments

FIGURE = "reverted_blocks"
_MOST_OF_THE_CHANGE = 0.5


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
    """Yield what to do for a model whose forgetting probes measure. A diff covers the others."""
    if result.head.name in (*LANGUAGE_MODELS, "embedding") or result.full_revert.share is None:
        return
    data = _task_data(result, probed)
    arguments = pair_arguments(result, data)
    if arguments is None:
        return
    own_gain = next(_task_statement(result, model, result.subject), None)
    # Without a score of its own, the probes of a corpus with the model's labels may show a gain.
    may_have_gained = own_gain.support is Support.SHOWN if own_gain else "task" in data
    if may_have_gained:
        repair = repair_advice(model, command_line("repair", arguments), needs_a_decline=True)
        yield replace(repair, needs_a_gain=True)
    if own_gain:
        arguments.pop("task", None)
        arguments["data.test"] = DATA_PLACEHOLDER
    command = command_line("locate", arguments)
    yield measuring_advice(model, command, was_measured=bool(own_gain), needs_a_decline=True)


def template_highlight(result: LocateResult, model: str) -> Iterator[str]:
    """Yield a sentence on the chat template's tokens, if their loss has changed most of all."""
    gaps = {
        role: abs(change.tuned_bits - change.reverted_bits)
        for role, change in (result.roles or {}).items()
        if change.tuned_bits is not None and change.reverted_bits is not None
    }
    if result.roles and gaps.get("template", 0) >= max([NEGLIGIBLE_BITS, *gaps.values()]):
        change = result.roles["template"]
        yield (
            f"In conversations, the loss of {model} changed most on the chat template's tokens: "
            f"from {change.reverted_bits:.2f} bits per token with the base's weights to "
            f"{change.tuned_bits:.2f}, on {_sample(result)}. The figures above leave those tokens "
            "out, since a base may never have seen them."
        )


def _sample(result: LocateResult) -> str:
    """Say on how many texts the blocks were reverted."""
    count = sum(result.data.sentences.values())
    noun = "conversation" if result.data.turns_read else "text"
    is_few = any(note.kind == "few_targets" for note in result.notes)
    return f"{'only ' if is_few else ''}{count:,} {noun}{'' if count == 1 else 's'}"


def _what_is_shared(result: LocateResult) -> str:
    """Return what a sentence calls the thing of whose change each revert undoes a share."""
    score = result.score_metric
    if score and score.name == result.shared_by:
        return "loss" if score is BITS else title_of(score, result.head.name)
    return "output" if result.head.name == "embedding" else "predictions"


def _blocks_statement(result: LocateResult, model: str, data: str) -> Statement:
    """Say which blocks carry the change, as far as the data show it."""
    strongest = max(result.sweep("alone"), key=lambda revert: revert.share or 0)
    share = strongest.share or 0
    block = "the embeddings" if strongest.blocks == [0] else numbered("block", strongest.blocks)
    is_strong = share > SLIGHT and (strongest.share_interval or [0])[0] > 0

    reset, amount = (block, f"{share:.0%}") if is_strong else ("one block", f"up to {share:.0%}")
    if reset == "the embeddings" and result.head.name in LANGUAGE_MODELS:
        reset += " (and any tied output layer)"  # A record does not say whether there is one.
    undoes = f"{reset} to the base's weights undoes {amount} of"
    figures = f"resetting {undoes} it"
    change = f"the change in {model}'s {_what_is_shared(result)} on {data}"

    undecided = result.undecided_blocks
    is_spread = not undecided and not any(result.spare_ends)
    support, doubt = Support.SHOWN, ""
    if undecided:
        doubt = f"more data are needed for {numbered('block', undecided)}"
    if any(result.spare_ends) and not set(result.carrying_blocks) <= set(undecided):
        blocks = numbered("block", result.carrying_blocks)
        claim = f"owes its change on {data} to {blocks}"
        sentence = f"T{change[1:]} lies in {blocks} of {result.depth}: {figures}"
    elif is_spread and share < _MOST_OF_THE_CHANGE:
        claim = f"has no single block that explains its change on {data}"
        sentence = f"No single block explains {change}: {figures}"
    elif is_strong:
        claim = f"owes part of its change on {data} to {block}"
        sentence, doubt = f"Resetting {undoes} {change}", ""  # It claims nothing of other blocks.
    else:
        claim = f"has no block that is shown to explain its change on {data}"
        sentence = f"No block is shown to explain {change}: {figures}"
        support = Support.NO_EFFECT

    interval = None
    if is_strong and strongest.share_interval:
        texts, choices = sum(result.data.sentences.values()), result.depth + 1
        interval = [
            100 * lower_end_after_choice(share, end, texts, choices)
            for end in strongest.share_interval
        ]
    name = f"share of the change in {block}"
    effect = Effect(name, 100 * share, interval, "%", 0, _sample(result), chosen_among="block")
    return Statement(
        Topic.WHERE,
        model,
        claim,
        figures,
        FIGURE,
        support,
        effect=effect,
        brief=f"with up to {share:.0%} in one block",
        as_first=sentence,
        doubt=doubt,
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
    effect = Effect(
        f"gain on {data}", scale * (tuned - reverted), interval, unit, digits, _sample(result)
    )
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
