"""What a diff offers for the sentences that open a report."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from probing.analyses.diff.findings import LEAST_STABILITY, repair_arguments, shown_token
from probing.analyses.diff.result import DiffResult
from probing.data.text_reader import NAMED_TEXTS
from probing.reporting.answer_parts import (
    DATA_PLACEHOLDER,
    Advice,
    Effect,
    Source,
    Statement,
    Support,
    Topic,
    forgetting_statement,
    measuring_advice,
    repair_advice,
    retraining_advice,
    task_statements,
    text_title,
)
from probing.reporting.content import listed, percent
from probing.runs.overrides import command_line
from probing.runs.tuned_setup import TABLE_IN_MEMORY

_TOKENS_NAMED = 3


def statements_of(result: DiffResult, model: str) -> Iterator[Statement]:
    """Yield what the tuned model has learned and forgotten, or else that it has not changed."""
    text = text_title(result.subject)
    if not result.has_changed:
        figures = f"both have a loss of {result.forgetting.base_bits:.2f} bits per token on {text}"
        doubt = f"this holds for the {result.divergence.tokens:,} tokens that were compared"
        claim = "predicts just what its base does"
        yield Statement(Topic.NO_CHANGE, model, claim, figures, "diff", doubt=doubt)
        return
    sample = f"{sum(result.data.sentences.values()):,} texts"
    yield forgetting_statement(model, text, result.forgetting, "diff", sample)
    yield from _grammar_statement(result, model)
    if result.task_loss:
        gain, *decline = task_statements(
            model, _task_title(result), result.task_loss, "diff", _task_sample(result)
        )
        yield from (_with_divergence(gain, result), *decline)
    # Any tuning boosts some tokens, so they must not pass for a gain where the task shows none.
    if result.task_loss is None or result.task_loss.has_fallen:
        yield from _tokens_statement(result, model, text)


def advice_for(result: DiffResult, model: str) -> Iterator[Advice]:
    """Yield what to do about a model that has become worse."""
    arguments = repair_arguments(result)
    is_own_task = result.config.data.test not in NAMED_TEXTS  # A named text only stands in for it.
    if is_own_task and result.task_loss and result.task_loss.has_risen:
        is_on_disk = arguments and arguments["data.test"] != DATA_PLACEHOLDER
        repair = command_line("repair", arguments) if arguments and is_on_disk else ""
        yield retraining_advice(model, _task_title(result), result.task_loss, repair)
    elif arguments and result.task_loss and result.task_loss.has_fallen:
        yield repair_advice(model, command_line("repair", arguments))
    elif arguments:
        command = command_line("diff", arguments | {"data.test": DATA_PLACEHOLDER})
        yield measuring_advice(model, command, is_own_task and result.task_loss is not None)


def _task_sample(result: DiffResult) -> str:
    """Say how much of the task's data was read. A record counts its texts only if it has a part."""
    part = re.search(r"(\d[\d,]*) (?:random )?(texts|conversations) of ", result.task_data or "")
    if part:
        return " ".join(part.groups())
    return f"{result.task_divergence.tokens:,} tokens" if result.task_divergence else ""


def _task_title(result: DiffResult) -> str:
    """Return what a sentence calls the part of the task's data on which the loss is counted."""
    source = result.config.data.test or result.subject  # Conversations may be the general text.
    data = "your data" if source == TABLE_IN_MEMORY else text_title(PurePath(source).name)
    is_of_replies = result.roles and result.config.task.tokens == "reply"
    return f"the replies in {data}" if is_of_replies else data


def _with_divergence(gain: Statement, result: DiffResult) -> Statement:
    """Add how far the predictions moved where no gain is shown, lest that pass for no change."""
    divergence = result.task_divergence
    if result.roles and result.config.task.tokens == "reply":
        divergence = result.roles.get("assistant")
    if gain.support is Support.SHOWN or not (divergence and divergence.is_above_rounding):
        return gain
    moved = f"its predictions moved (KL divergence {divergence.kl_bits:.2g} bits)"
    return replace(gain, figures=f"{gain.figures}, though {moved}")


def _tokens_statement(result: DiffResult, model: str, text: str) -> Iterator[Statement]:
    """Yield a statement on the most boosted tokens, if two halves of the texts agree on them."""
    if not result.boosted or (result.stability or 0) < LEAST_STABILITY:
        return
    first = result.boosted[0]
    tokens = listed([shown_token(entry.token) for entry in result.boosted[:_TOKENS_NAMED]])
    figures = (
        f"{shown_token(first.token)} is among the tokens that gained most at {first.share:.0%} of "
        f"the positions in {text}"
    )
    claim = f"favours tokens such as {tokens}"
    yield Statement(Topic.LEARNED, model, claim, figures, "diff_tokens")


def _grammar_statement(result: DiffResult, model: str) -> Iterator[Statement]:
    """Yield a statement on the minimal pairs, if their accuracy has clearly changed."""
    if result.pairs_corpus != "blimp" or not result.minimal_pairs:
        return
    overall = result.minimal_pairs[0]
    low, high = overall.interval or (0, 0)
    if low <= 0 <= high:
        return
    topic, adjective, noun = (
        (Topic.LOST, "worse", "decline") if high < 0 else (Topic.LEARNED, "better", "gain")
    )
    size = 100 * abs(overall.tuned - overall.base)
    interval = sorted(100 * abs(end) for end in (low, high))
    yield Statement(
        topic,
        model,
        claim=f"has become {adjective} at telling grammatical sentences from others",
        figures=f"its accuracy goes from {percent(overall.base)}% to {percent(overall.tuned)}%",
        evidence="diff_minimal_pairs",
        source=Source.SIDE_MEASURE,
        effect=Effect(
            f"{noun} on grammar", size, interval, "points", sample=f"{overall.pairs:,} pairs"
        ),
    )
