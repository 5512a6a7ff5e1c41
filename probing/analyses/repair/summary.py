"""Describe a finished run of `repair`: what was saved, what it keeps and what it recovers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from probing.analyses.repair.candidates import choose
from probing.analyses.repair.result import LEAST_RECOVERY, Interval, Outcome, RepairResult, Shift
from probing.errors import numbered
from probing.metrics.behaviour import BITS, MEASURES, SQUARED_ERROR, title_of
from probing.metrics.intervals import is_above_zero
from probing.metrics.units import Quantity
from probing.reporting.content import listed, percent
from probing.reporting.suggested_command import (
    NextStep,
    pair_step,
    repeat_step,
    report_step,
    study_step,
)
from probing.reporting.summary import Summary, score_table
from probing.reporting.table import Row, Table, text_table
from probing.runs.record import Run
from probing.runs.result import NO_FINDING, Method
from probing.runs.scores import Score, flat, interval_columns
from probing.runs.settings import ModelOptions

_FAMILIES = {
    "scale": "A scale multiplies the whole update from the base to the tuned model.",
    "ramp": "A ramp scales it by the setting in the first block, rising to 1 in the last.",
    "revert": "A revert undoes it in some blocks.",
    "random": "Random blocks are reverted only for comparison.",
    "checkpoint": "Earlier checkpoints are shown only for comparison.",
}
_LOWER_KEEP = 0.8
"""If no candidate helps, the next try asks to keep this share of what was asked for."""
_METHOD = Method(
    "To repair forgetting, the update from the base to the tuned model was scaled as a whole, "
    "scaled by depth, or undone in some blocks; half of the held-out data chose among these, and "
    "the other half scored the saved checkpoint"
)


def summarize(run: Run[RepairResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = _main_scores(result)
    tried = [*result.candidates, *result.controls]
    display: list[Table | str] = []
    if tried:
        caption = _candidates_caption(tried)
        display.append(_outcomes_table(result, caption, _in_order(tried)))
    if result.chosen:
        caption = "On the held-out half of the rows, which had no part in the choice:"
        display.append(_outcomes_table(result, caption, held_out(result)))
    if details(result):
        display.append(" ".join(details(result)))
    saved = result.saved_model(run.folder)
    display.append(
        f"The repaired checkpoint is in\n  {saved}" if saved else "No checkpoint was written."
    )
    return Summary(
        scores=score_table(run, scores, _scores_on_dev(tried)),
        headline=_headline(result),
        rows=[{"verdict": result.verdict, "checkpoint": saved and str(saved), **flat(scores)}],
        display=display,
        quantities={
            "kept": Quantity("gain kept", "%"),
            "recovered": Quantity("forgetting undone", "%"),
        },
        findings=[finding(result, str(result.config.model.label))],
        next_step=_next_step(result, saved),
        tables=[
            Table("candidates", values=list(map(outcome_row, tried))),
            Table("held_out", values=list(map(outcome_row, held_out(result)))),
        ],
        methods=[_METHOD],
    )


def held_out(result: RepairResult) -> list[Outcome]:
    """Return the saved checkpoint's outcome, and the best single scale's if that is another."""
    outcomes = [result.chosen, None if result.best_scale == result.chosen else result.best_scale]
    return [outcome for outcome in outcomes if outcome]


def outcome_row(outcome: Outcome) -> Row:
    """Return an outcome's unrounded values."""
    return {
        "family": outcome.family,
        "setting": str(outcome.setting),
        "kept": outcome.kept,
        **interval_columns("kept", outcome.kept_interval),
        "recovered": outcome.recovered,
        **interval_columns("recovered", outcome.recovered_interval),
        "task_score": outcome.task_score,
        "general_score": outcome.general_score,
    }


def finding(result: RepairResult, model: str) -> str:
    """Say what the repair keeps and recovers, or why there is none. `model` names the tuned one."""
    if result.is_generated:
        return NO_FINDING
    if result.verdict == "same_weights":
        return f"There is nothing to repair: {model} has the weights of its base."
    if result.verdict == "nothing_forgotten":
        return f"No repair was made: {model} shows no clear forgetting. {_forgetting(result)}"
    if result.verdict == "nothing_gained":
        return (
            f"There is no gain to keep: {model} is not shown to do better than its base on "
            f"{result.subject}, and nor is a smaller share of its update. {_gain(result)} "
            "Check that these are rows of its task; if they are, give more of them, or use the "
            "base."
        )
    if result.gain_scale is None:
        return _describe_choice(result, model)
    return (
        f"{model} shows no clear gain on {result.subject}, but its update scaled by "
        f"{result.gain_scale:g} does, so that counts as its gain. {_describe_choice(result, model)}"
    )


def _describe_choice(result: RepairResult, model: str) -> str:
    """Say what the chosen candidate keeps and recovers, or that none was good enough."""
    chosen = result.chosen
    if chosen is None:
        return (
            f"Nothing helps {model}: no candidate that keeps {result.config.keep:.0%} of the gain "
            f"on {result.subject} clearly recovers {LEAST_RECOVERY:.0%} of the forgetting or more. "
            f"{_forgetting(result)} A lower value of keep allows more candidates."
        )

    text = (
        f"With {chosen.description}, {model} keeps {_share(chosen.kept, chosen.kept_interval)} of "
        f"its gain on {result.subject} and recovers "
        f"{_share(chosen.recovered, chosen.recovered_interval)} of what it forgot, on held-out "
        "rows."
    )
    if not is_above_zero(chosen.recovered_interval):
        text += " These rows do not confirm the recovery that dev showed."
    if chosen.kept_interval and chosen.kept_interval[1] < result.config.keep:
        text += f" On these rows it keeps less than the {result.config.keep:.0%} that was asked."
    return text


def details(result: RepairResult) -> list[str]:
    """Give the repair's scores, and set it beside one scale, random blocks and stopping early."""
    best = choose(result.candidates, result.config.keep)
    if result.is_generated or best is None:
        return []
    sentences = []
    if result.chosen:
        sentences += [
            _task_measure(result).describe(result.chosen.task_score, result.gain["test"]),
            _general_measure(result).describe(
                result.chosen.general_score, result.forgetting["test"]
            ),
        ]
    scale = result.best_scale
    if scale and scale != result.chosen:
        sentences.append(
            f"The best single scale, {scale.setting:g}, keeps {_share(scale.kept)} and recovers "
            f"{_share(scale.recovered)}."
        )
    for family, remark in (("random", "Other blocks do"), ("checkpoint", "Stopping early does")):
        controls = [outcome for outcome in result.controls if outcome.family == family]
        rival = choose(controls, result.config.keep)
        if rival and (rival.recovered or 0) >= max(best.recovered or 0, LEAST_RECOVERY):
            sentences.append(
                f"{remark} as well or better on dev, where {rival.description} keeps "
                f"{_share(rival.kept)} and recovers {_share(rival.recovered)}."
            )
    return sentences


@dataclass(frozen=True)
class _Measure:
    """How one of the two scores is worded."""

    subject: str
    unit: str
    is_percent: bool

    def number(self, value: float) -> str:
        """Return a score, or a difference of two, rounded for people."""
        return percent(value) if self.is_percent else f"{value:.3f}".replace("-", "−")

    def describe(self, value: float, shift: Shift) -> str:
        """Give a repaired model's score beside those before and after the tuning."""
        return (
            f"{self.subject} is {self.number(value)}{self.unit}, against "
            f"{self.number(shift.tuned)} as tuned and {self.number(shift.base)} without the update."
        )

    def describe_shift(self, shift: Shift) -> str:
        """Say what the tuning did to the score on dev."""
        text = f"{self.subject} goes from {self.number(shift.base)} to {self.number(shift.tuned)}"
        if shift.interval is None:
            return f"{text}{self.unit} on dev."
        low, high = map(self.number, shift.interval)
        return f"{text}{self.unit} on dev (95% interval of the change: {low} to {high})."


def _task_measure(result: RepairResult) -> _Measure:
    metric = MEASURES[str(result.task_metric)]
    if metric is BITS:
        return _Measure("The task's loss", " bits per token", is_percent=False)
    subject = f"The task's {title_of(metric, result.head.name)}"
    is_percent = metric is not SQUARED_ERROR
    return _Measure(subject, "%" if is_percent else "", is_percent)


def _general_measure(result: RepairResult) -> _Measure:
    if result.general_text:
        return _Measure("The loss on general text", " bits per token", is_percent=False)
    tasks = listed([PurePath(name).name for name in result.config.probes])
    return _Measure(f"The accuracy of last-layer probes for {tasks}", "%", is_percent=True)


def _gain(result: RepairResult) -> str:
    return _task_measure(result).describe_shift(result.gain["dev"])


def _forgetting(result: RepairResult) -> str:
    return _general_measure(result).describe_shift(result.forgetting["dev"])


def _share(value: float | None, interval: Interval = None) -> str:
    """Return a share in whole percent, with any interval in brackets."""
    if value is None:
        return "an unknown share"
    text = f"{round(100 * value)}%"
    if interval:
        text += f" (95% interval: {round(100 * interval[0])}% to {round(100 * interval[1])}%)"
    return text.replace("-", "−")


def _headline(result: RepairResult) -> str:
    """Return what the repair keeps and recovers, or why there is none, on one line."""
    chosen = result.chosen
    if chosen is None:
        return result.verdict.replace("_", " ")
    return result.marked(
        f"keeps {_share(chosen.kept)} of the gain, undoes {_share(chosen.recovered)} of the "
        "forgetting"
    )


def _next_step(result: RepairResult, saved: Path | None) -> NextStep:
    """Return the step that checks the saved checkpoint, or that tries again with a lower `keep`."""
    config, base = result.config, result.base_model
    if saved is None and result.candidates:
        keys = {"keep": round(_LOWER_KEEP * config.keep, 2) or config.keep}
        return repeat_step("allow candidates that keep less of the gain", "repair", keys)
    if saved is None:
        return report_step(result)
    repaired = ModelOptions(str(saved), trust_remote_code=config.model.trust_remote_code)
    purpose = "see how the repaired model still differs from the base"
    if result.general_text:
        text_keys = {"text": config.text, "plain_text": config.plain_text or None}
        return pair_step(purpose, "diff", result, base, repaired, text_keys)
    return study_step(purpose, result, base, repaired)


def _candidates_caption(tried: Sequence[Outcome]) -> str:
    """Say what the table of candidates shows, and what each family in it does."""
    families = dict.fromkeys(outcome.family for outcome in tried)
    opening = "The candidates on dev, which is the half of the rows that chooses the starred one."
    return " ".join([opening, *(_FAMILIES[family] for family in families)])


def _in_order(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Sort outcomes by family, and within one by their setting."""
    families = [outcome.family for outcome in outcomes]
    return sorted(outcomes, key=lambda outcome: (families.index(outcome.family), outcome.setting))


def _outcomes_table(result: RepairResult, caption: str, outcomes: Sequence[Outcome]) -> Table:
    """Return a row for each outcome, with a star on the one that was chosen.

    Intervals would not fit a terminal's width. The finding, the CSV files and the report have them.
    """
    task, general = _task_measure(result), _general_measure(result)
    chosen = result.chosen and result.chosen.description
    rows = [
        [
            f"*{outcome.family}" if outcome.description == chosen else outcome.family,
            numbered("block", outcome.setting)
            if isinstance(outcome.setting, list)
            else f"{outcome.setting:g}",
            "–" if outcome.kept is None else _share(outcome.kept),
            "–" if outcome.recovered is None else _share(outcome.recovered),
            task.number(outcome.task_score),
            general.number(outcome.general_score),
        ]
        for outcome in outcomes
    ]
    header = ["candidate", "setting", "gain kept", "forgetting undone"]
    header += [f"task ({task.unit.strip() or 'error'})", f"general ({general.unit.strip()})"]
    return text_table("outcomes", header, rows, caption)


def _main_scores(result: RepairResult) -> list[Score]:
    """Return the held-out shares of the repair and the best scale, and the scores behind them."""
    if result.chosen is None:
        scores = [Score("test", name, None) for name in ("kept", "recovered")]
    else:
        scores = _shares("test", result.chosen, is_headline=True)
        scores.append(Score("test", "task_score", result.chosen.task_score))
        scores.append(Score("test", "general_score", result.chosen.general_score))
    if result.best_scale:
        scores += _shares("best_scale/test", result.best_scale)
    for name, shifts in (("task_score", result.gain), ("general_score", result.forgetting)):
        for split, shift in shifts.items():
            scores.append(Score(f"base/{split}", name, shift.base))
            scores.append(Score(f"tuned/{split}", name, shift.tuned))
    return scores


def _scores_on_dev(outcomes: Sequence[Outcome]) -> list[Score]:
    return [
        replace(score, site=outcome.description)
        for outcome in outcomes
        for score in _shares("dev", outcome)
    ]


def _shares(group: str, outcome: Outcome, is_headline: bool = False) -> list[Score]:
    return [
        Score(group, "kept", outcome.kept, is_headline, outcome.kept_interval),
        Score(group, "recovered", outcome.recovered, is_headline, outcome.recovered_interval),
    ]
