"""The tables and sentences of a run that is scored on splits, against a baseline."""

from collections.abc import Mapping, Sequence

from probing.metrics.metric import Metric
from probing.metrics.units import Quantity
from probing.reporting.table import Table, text_table
from probing.runs.leads import Standing
from probing.runs.scored import ScoredResult
from probing.runs.scores import interval_columns


def split_scores_table(
    result: ScoredResult,
    metrics: Sequence[Metric],
    column_name: str,
    targets: Mapping[str, int],
    caption: str,
) -> Table:
    """Return the table that shows each metric on each split beside its interval and baseline.

    `column_name` says what was scored, such as "probe". `targets` has the size of each split.
    The caption should say what the baseline is.
    """
    rows = []
    for split, scores in result.metrics.items():
        for metric in metrics:
            quantity = Quantity.of(metric)
            baseline_score = result.reference_score(metric, split)
            rows.append(
                [
                    split,
                    quantity.heading,
                    quantity.number(scores[metric.name]),
                    quantity.ends((result.intervals or {}).get(split, {}).get(metric.name)),
                    "-" if baseline_score is None else quantity.number(baseline_score),
                    f"{targets[split]:,}",
                ]
            )
    header = ["split", "score", column_name, "95% interval", "baseline", "predictions"]
    return text_table("split_scores", header, rows, caption)


def main_score(result: ScoredResult) -> str:
    """Return the reported score with its interval, such as "test F1 is 91.2% (95% ...)"."""
    metric, split = result.measures[0], result.split
    interval = (result.intervals or {}).get(split, {}).get(metric.name)
    score = Quantity.of(metric).estimate(result.metrics[split][metric.name], interval)
    return f"{split} {metric.title} is {score}"


def headline_of(result: ScoredResult, *extras: str) -> str:
    """Return the reported score and any `extras` on one line, for a list of many jobs."""
    metric = result.measures[0]
    score = Quantity.of(metric).amount(result.metrics[result.split][metric.name])
    parts = [f"{result.split} {metric.title} {score}", *extras]
    if not result.is_converged:  # Only the first job of many prints the note on that.
        parts.append("training cut short")
    line = result.marked(", ".join(parts))
    return f"{line} (not shown to beat the baseline)" if result.is_at_baseline else line


def describe_standing(result: ScoredResult) -> list[str]:
    """Say whether the score beats the main baseline, and name any other that it does not beat."""
    checks = result.baseline_checks()
    if not checks or result.is_generated:
        return []
    main, *others = checks
    lead = main.deciding_lead
    quantity = Quantity.of(lead.metric)
    score = quantity.amount(lead.baseline_score)
    if lead.metric != result.measures[0]:
        score = f"{quantity.title} {quantity.amount(lead.score)} against {score}"
    baseline = f"the baseline ({score})"
    if main.standing is Standing.NO_BETTER:
        return [f"That is no better than {baseline}."]
    if main.standing is Standing.UNDECIDED:
        return [f"That is not shown to beat {baseline}."]
    unbeaten = [check.baseline for check in others if check.standing is not Standing.ABOVE]
    exception = f", but is not shown to beat {' or '.join(unbeaten)}" if unbeaten else ""
    return [f"That clearly beats {baseline}{exception}."]


def metrics_table(result: ScoredResult) -> Table:
    """Return the content of metrics.csv, which has a row for each split."""
    _, baseline = result.reference() or ("", {})
    values = []
    for split, scores in result.metrics.items():
        row = {"split": split, **scores, "corpus": result.data.description}
        for name, interval in (result.intervals or {}).get(split, {}).items():
            row |= interval_columns(name, interval)
        row |= {f"baseline_{name}": score for name, score in baseline.get(split, {}).items()}
        values.append(row)
    return Table("metrics", values=values)
