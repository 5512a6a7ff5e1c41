"""Describe a finished run of `diff`: what the tuned model has picked up, and what it has lost."""

from dataclasses import replace

from probing.analyses.diff.findings import findings, repair_advice, repair_arguments
from probing.analyses.diff.result import DiffResult, Divergence
from probing.analyses.diff.tables import TABLES
from probing.metrics.behaviour import KL_BITS
from probing.metrics.forgetting import LossChange
from probing.metrics.units import Quantity
from probing.reporting.suggested_command import NextStep, output_keys, report_step, study_step
from probing.reporting.summary import Summary, score_table
from probing.reporting.table import Table
from probing.runs.record import Run
from probing.runs.result import Method
from probing.runs.scores import Score, flat

_LOSS_CHANGE = Quantity("change in loss", "bits per token")
_TABLES_BEHIND_THE_ANSWER = ("", "diff", "diff_tokens")


def summarize(run: Run[DiffResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = main_scores(result)
    tables = [make(result) for make in TABLES]
    # Without a change, every table but that of the base's own accuracy would hold zeros.
    shown = [table for table in tables if result.has_changed or table.name == "minimal_pairs"]
    display: list[Table | str] = [replace(table, is_folded=False) for table in shown if table.rows]
    answer = []
    for text, evidence in findings(result, str(result.config.model.label)):
        if evidence in _TABLES_BEHIND_THE_ANSWER:
            answer.append(text)
        else:
            display.append(text)
    next_step = _next_step(result)
    advice = repair_advice(result)
    if advice and next_step.command != "repair":
        display.append(advice)
    return Summary(
        scores=score_table(run, scores),
        headline=_headline(result),
        rows=[flat(scores)],
        display=display,
        findings=answer,
        next_step=next_step,
        quantities={"forgetting/change": _LOSS_CHANGE, "kl_bits": Quantity.of(KL_BITS)},
        group_titles={"forgetting": "general text", "general": "general text"},
        tables=tables,
        methods=_methods(result),
    )


def main_scores(result: DiffResult) -> list[Score]:
    """Return the run's single numbers."""
    scores = _loss_scores("forgetting", result.forgetting, is_headline=True)
    scores.append(_divergence_score("general", result.divergence, is_headline=True))
    if result.task_loss and result.task_divergence:
        scores += _loss_scores("task", result.task_loss)
        scores.append(_divergence_score("task", result.task_divergence))
    scores += [_divergence_score(role, part) for role, part in result.roles.items() if part.tokens]
    for overall in result.minimal_pairs[:1]:
        change = overall.tuned - overall.base
        scores += [
            Score("minimal_pairs", "base_accuracy", overall.base, interval=overall.base_interval),
            Score(
                "minimal_pairs", "tuned_accuracy", overall.tuned, interval=overall.tuned_interval
            ),
            Score("minimal_pairs", "change", change, interval=overall.interval),
        ]
    return scores


def _headline(result: DiffResult) -> str:
    """Return the change in the loss on general text, on one line."""
    change = _LOSS_CHANGE.change(result.forgetting.change, None)
    return result.marked(f"the loss on general text changes by {change}")


def _next_step(result: DiffResult) -> NextStep:
    """Return the step that repairs any forgetting on known data, or else that studies the pair."""
    if not result.has_changed:
        return report_step(result)
    arguments = repair_arguments(result) or {}
    test_file = result.config.data.test
    if test_file and arguments.get("data.test") == test_file:
        purpose = "look for a checkpoint that forgets less and does well on your data"
        return NextStep(purpose, "repair", arguments | output_keys(result.config))
    purpose = "see in which layers the model has changed"
    return study_step(purpose, result, result.base_model, result.config.model)


def _loss_scores(group: str, change: LossChange, is_headline: bool = False) -> list[Score]:
    """Return both models' bits a token, and the difference with its interval."""
    return [
        Score(group, "base_bits", change.base_bits),
        Score(group, "tuned_bits", change.tuned_bits),
        Score(group, "change", change.change, is_headline, change.interval or (None, None)),
    ]


def _divergence_score(group: str, divergence: Divergence, is_headline: bool = False) -> Score:
    """Return a mean KL with its interval."""
    interval = divergence.interval or (None, None)
    return Score(group, "kl_bits", divergence.kl_bits, is_headline, interval)


def _methods(result: DiffResult) -> list[Method]:
    """Return the run's sentences for a report's methods paragraph."""
    methods = [
        Method(
            "Forgetting is the rise in bits a token on general text. Tokens were ranked by the "
            "share of positions in it at which their log-probability was among the "
            f"{result.config.ranking.top_k} that rose or fell most"
        )
    ]
    if result.pairs_corpus == "blimp":
        text = (
            f"The first {result.config.pairs} minimal pairs of each of 13 BLiMP paradigms were "
            "scored by their sentences' summed log-probabilities"
        )
        if result.head.name == "masked_lm":
            text += ", with each token masked in turn"
        methods.append(Method(text, ("warstadt2020blimp",)))
    return methods
