"""The tables of a run that is scored on splits, with its intervals and its baseline."""

from collections.abc import Mapping, Sequence

from probing.metrics.metric import Metric
from probing.reporting.table import Table, text_table
from probing.runs.scored import ScoredResult
from probing.runs.scores import interval_columns
from probing.terminal import shown_interval, shown_score


def split_scores_table(
    result: ScoredResult, metrics: Sequence[Metric], column_name: str, targets: Mapping[str, int]
) -> Table:
    """Return the table that shows each metric on each split beside its interval and baseline.

    `column_name` says what was scored, such as "probe". `targets` has the size of each split.
    """
    rows = []
    for split, scores in result.metrics.items():
        for metric in metrics:
            baseline_score = result.reference_score(metric, split)
            rows.append(
                [
                    split,
                    metric.title,
                    shown_score(scores[metric.name]),
                    shown_interval((result.intervals or {}).get(split, {}).get(metric.name)),
                    "-" if baseline_score is None else shown_score(baseline_score),
                    f"{targets[split]:,}",
                ]
            )
    baseline_name, _ = result.reference() or ("baseline", None)
    header = ["split", "score", column_name, "95%", baseline_name, "targets"]
    return text_table("split_scores", header, rows)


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
