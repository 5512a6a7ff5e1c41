"""The scores, tables and sentences of a run's token pooling and of its threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from probing.analyses.edge.flagging_results import THRESHOLD_ATTEMPTS, Rates
from probing.analyses.edge.optional_results import Transfer
from probing.analyses.edge.result import EdgeResult, FittedEdgeProbe
from probing.errors import quoted
from probing.metrics.units import Quantity
from probing.probes.token_pooling import Pooling
from probing.reporting.content import percent
from probing.reporting.table import Cell, Row, Table, text_table
from probing.runs.result import Method
from probing.runs.scores import Score, interval_columns

_VERDICTS = {True: "yes", False: "no", None: "undecided"}


def threshold_scores(probe: FittedEdgeProbe) -> list[Score]:
    """Return a probe's threshold and what it attains, if it has one."""
    if probe.threshold is None:
        return []
    rates = probe.threshold.attained
    return [
        Score("threshold", "value", probe.threshold.value),
        Score("threshold", "recall", rates.recall, interval=rates.recall_interval or (None, None)),
        Score("threshold", "fpr", rates.fpr, interval=rates.fpr_interval or (None, None)),
    ]


def describe(result: EdgeResult) -> Iterator[Table | str]:
    """Yield what the terminal and a notebook show of the pooling and the threshold."""
    if result.pooling and result.tokens:
        pooling = Pooling(result.pooling.name, result.pooling.parameter)
        reason = ", which did best on dev" if len(result.config.poolings) > 1 else ""
        yield f"The probe scores each token. A text's score pools them by {pooling}{reason}."
        if result.tokens.poolings:
            splits = list(result.tokens.poolings[0].scores)
            quantity = Quantity.of(result.headline)
            header = ["pooling", *(f"{split} {quantity.heading}" for split in splits)]
            rows = [
                [
                    str(Pooling(tried.name, tried.parameter)),
                    *map(quantity.number, tried.scores.values()),
                ]
                for tried in result.tokens.poolings
            ]
            yield text_table("poolings", header, rows)
    if result.threshold:
        table = threshold_table(result, with_models=False)  # Their rows are too wide.
        caption = "What the threshold flags, with 95% intervals. It is in the probe's own scores."
        yield replace(table, caption=caption)
        for transfer in chosen_transfers(result):
            if transfer.model:
                yield transfer_sentence(result, transfer, result.task_label, transfer.name)


def methods(result: EdgeResult) -> list[Method]:
    """Return the sentence that says how the threshold was set, if there is one."""
    if result.threshold is None:
        return []
    text = (
        f"Thresholds for a false-positive rate of {_asked(result)} were set by the split conformal "
        "rule, on negatives that were held out of training and of every choice"
    )
    return [Method(text)]


def chosen_transfers(result: EdgeResult) -> list[Transfer]:
    """Return what the chosen probe's threshold gives on each other file and model."""
    return [entry for entry in result.transfer or () if entry.is_best_on_dev and entry.threshold]


def threshold_sentence(result: EdgeResult, probe_name: str) -> str:
    """Say what the threshold flags on the split that the run reports."""
    assert result.threshold
    rates = result.threshold.attained
    negative, positive = map(quoted, result.data.labels)
    sentence = (
        f"With a threshold set for {_asked(result)} false positives, {probe_name} flags "
        f"{_rate(rates.recall, rates.recall_interval)} of the {result.split} {positive}, and "
        f"{_rate(rates.fpr, rates.fpr_interval)} of the {negative}."
    )
    if rates.fpr_interval and rates.fpr_interval[0] > result.threshold.fpr:
        sentence += (
            f" That is more than was asked for: the {result.threshold.negatives:,} negatives that "
            f"set the threshold were too few, or unlike those of {result.split}, as in length."
        )
    return sentence


def transfer_sentence(result: EdgeResult, transfer: Transfer, task: str, model: str) -> str:
    """Say whether the threshold holds on another model, and if not, what restores it."""
    assert result.threshold and transfer.threshold
    attempts = transfer.threshold
    before, old = result.threshold.attained, attempts["as_is"]
    threshold = f"the old threshold of the {task} probe"
    verdict = {
        True: f"On {model}, {threshold} still holds",
        False: f"On {model}, {threshold} no longer holds",
        None: f"The {result.split} data are too few to tell whether {threshold} holds on {model}",
    }[old.holds]
    sentence = (
        f"{verdict}: false positives go from {_rate(before.fpr)} to {_rate(old.attained.fpr)}, "
        f"and recall from {_rate(before.recall)} to {_rate(old.attained.recall)}."
    )
    if old.holds:
        return sentence
    for name in ("new_threshold", "refitted"):
        rates, holds = attempts[name].attained, attempts[name].holds
        if holds:
            outcome = "restores it" if old.holds is False else "does as well as before"
        else:
            outcome = "may or may not be enough" if holds is None else "is not enough"
        sentence += (
            f" {THRESHOLD_ATTEMPTS[name].capitalize()} {outcome}, with {_rate(rates.recall)} "
            f"recall at {_rate(rates.fpr)} false positives."
        )
        if holds:
            break
    return sentence


def threshold_table(result: EdgeResult, with_models: bool = True) -> Table:
    """Return the rates on the reported split, by length, and on each other file and model."""
    threshold = result.threshold
    if threshold is None:
        return Table("threshold")
    entries = [(result.split, threshold.value, threshold.attained, "")]
    for rates in threshold.by_length or ():
        shortest, longest = rates.lengths or (0, 0)
        name = f"{result.split}, {shortest:,} to {longest:,} {threshold.length_unit}"
        entries.append((name, threshold.value, rates, ""))
    for transfer in chosen_transfers(result):
        if transfer.model and not with_models:
            continue
        for key, attempt in (transfer.threshold or {}).items():
            name, holds = transfer.name, ""
            if transfer.model:
                name, holds = f"{name}, {THRESHOLD_ATTEMPTS[key]}", _VERDICTS[attempt.holds]
            entries.append((name, attempt.value, attempt.attained, holds))

    header = ["on", "threshold", "positives", "recall (%)", "negatives", "false positives (%)"]
    if result.transfer_models and with_models:
        header.append("holds")
    rows = [_cells(*entry)[: len(header)] for entry in entries]
    return Table("threshold", header=header, rows=rows, values=[_row(*e) for e in entries])


def _cells(name: str, threshold: float, rates: Rates, holds: str) -> list[Cell]:
    def rate_cell(rate: float | None, interval: Sequence[float] | None) -> Cell:
        if rate is None:
            return Cell("–")
        return Cell(percent(rate), " to ".join(map(percent, interval or ())))

    return [
        Cell(name),
        Cell(f"{threshold:.4g}"),
        Cell(f"{rates.positives:,}"),
        rate_cell(rates.recall, rates.recall_interval),
        Cell(f"{rates.negatives:,}"),
        rate_cell(rates.fpr, rates.fpr_interval),
        Cell(holds),
    ]


def _row(name: str, threshold: float, rates: Rates, holds: str) -> Row:
    return {
        "on": name,
        "threshold": threshold,
        "positives": rates.positives,
        "recall": rates.recall,
        **interval_columns("recall", rates.recall_interval),
        "negatives": rates.negatives,
        "fpr": rates.fpr,
        **interval_columns("fpr", rates.fpr_interval),
        "holds": holds or None,
    }


def _asked(result: EdgeResult) -> str:
    assert result.threshold
    return f"{100 * result.threshold.fpr:g}%"


def _rate(rate: float | None, interval: Sequence[float] | None = None) -> str:
    """Return a rate in percent, with its interval if one is given."""
    if rate is None:
        return "an unknown share"
    ends = f" ({' to '.join(map(percent, interval))})" if interval else ""
    return f"{percent(rate)}%{ends}"
