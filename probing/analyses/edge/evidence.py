"""What an edge run's stored intervals show: against its baselines, and on other models."""

from dataclasses import replace
from typing import TYPE_CHECKING

from probing.analyses.edge.optional_results import KEPT_WITHIN, MOSTLY, Attempt, Case, Transfer
from probing.metrics.metric import ACCURACY, F1, Metric
from probing.metrics.outcomes import HEADLINES
from probing.metrics.verdicts import FEWEST_UNITS, usable_margin
from probing.runs.leads import BaselineCheck, Lead

if TYPE_CHECKING:
    from probing.analyses.edge.result import EdgeResult, FittedEdgeProbe

_TEXT_BASELINES = {"length": "length alone", "bag_of_words": "a bag of words"}
_SAME_LOSS = 1e-4


def baseline_checks(result: "EdgeResult") -> list[BaselineCheck]:
    """Return the check against the majority, and then those against the text alone."""
    baselines, split = result.baselines or {}, result.split
    if not baselines:
        return []
    metrics = _compared_metrics(result)

    def lead(name: str, metric: Metric) -> Lead:
        if name == "majority" and metric is F1 and "commonest_scored" in baselines:
            name = "commonest_scored"  # An unscored majority has an F1 of 0, which guessing beats.
        score = result.metrics[split].get(metric.name) or 0
        layer_scores = [probe.metrics[split].get(metric.name) or 0 for probe in result.probes]
        return Lead(
            metric,
            score,
            baselines[name].metrics[split].get(metric.name) or 0,
            baselines[name].gap_intervals[split].get(metric.name),
            max(score, *layer_scores),
        )

    titles = {"majority": "the mean" if result.scoring.units else "the majority"} | _TEXT_BASELINES
    return [
        BaselineCheck(
            baseline=title,
            leads=[lead(name, metric) for metric in metrics],
            split=split,
            units=result.scored_units,
            trials=result.scored_trials,
            candidates=_candidates(result) if split == "dev" else 1,
            has_one_class=_has_one_class(result),
            is_converged=result.is_converged,
            reads_text=name in _TEXT_BASELINES,
        )
        for name, title in titles.items()
        if name in baselines
    ]


def _compared_metrics(result: "EdgeResult") -> list[Metric]:
    """F1 at a threshold also rewards confidence, so a gain in accuracy counts as much."""
    headline, scores = HEADLINES[result.scoring.headline], result.metrics[result.split]
    if ACCURACY.name not in scores:
        return [headline]
    if scores.get(headline.name) is None:
        return [ACCURACY]
    return [F1, ACCURACY] if headline is F1 else [headline]


def _candidates(result: "EdgeResult") -> int:
    """Count the layers, penalties and checkpoints among which dev chose."""
    probes: list[FittedEdgeProbe] = list(result.layers or [result])
    return sum(
        max(1, len(probe.convex.penalties if probe.convex else probe.training.history))
        for probe in probes
    )


def _has_one_class(result: "EdgeResult") -> bool:
    supports = [label.support for label in result.per_label[result.split].values() if label.support]
    return supports == [result.data.targets[result.split]]


def supported_transfers(result: "EdgeResult") -> list[Transfer] | None:
    """Return the transfers, each with a case that says no more than its intervals show."""
    if result.transfer is None:
        return None
    entries = []
    for number, entry in enumerate(result.transfer):
        if entry.attempts:
            probe = result.probes[number % len(result.probes)]
            entry = replace(entry, case=_supported_case(result, probe, entry))  # type: ignore[arg-type]
        entries.append(entry)
    return entries


def _supported_case(result: "EdgeResult", probe: "FittedEdgeProbe", entry: Transfer) -> Case | None:
    """`transfer.case_of` goes by the changes that show. Here the rest must be ruled out."""
    assert entry.attempts
    split, units, metric = result.split, result.scored_units, HEADLINES[result.scoring.headline]
    score, baseline = probe.metrics[split].get(metric.name), result.reference_score(metric)
    if score is None or baseline is None or units < FEWEST_UNITS or _has_one_class(result):
        return Case.OPEN
    lead, as_is, refitted = score - baseline, entry.attempts["as_is"], entry.attempts["refitted"]
    home_loss, trials = probe.metrics[split]["loss"] or 0, result.scored_trials

    def keeps_the_lead(attempt: Attempt) -> bool:
        # The same loss means the same outputs, which agree by more than luck however few they are.
        is_same = abs((attempt.metrics["loss"] or 0) - home_loss) <= _SAME_LOSS * home_loss
        margin = KEPT_WITHIN * lead if is_same else usable_margin(trials, KEPT_WITHIN * lead)
        return attempt.gap_interval is not None and attempt.gap_interval[0] > -margin

    def falls_by(attempt: Attempt, loss: float) -> bool:
        return attempt.gap_interval is not None and attempt.gap_interval[1] < -loss

    match entry.case:
        case Case.ABSENT:
            ends = (probe.intervals or {}).get(split, {}).get(metric.name)
            if not (ends and refitted.gap_interval and result.is_converged):
                return Case.OPEN
            largest_lead = entry.lead_interval[1] if entry.lead_interval else ends[1] - baseline
            largest_lead += max(0, refitted.gap_interval[1])
            return Case.ABSENT if largest_lead < usable_margin(trials) else Case.OPEN
        case Case.LOST:
            is_lost = result.is_converged and falls_by(refitted, MOSTLY * lead)
            return Case.LOST if is_lost else Case.WEAKENED
        case Case.KEPT:
            return Case.KEPT if keeps_the_lead(as_is) else Case.OPEN
        case Case.MOVED | Case.RESHAPED | Case.MOVED_OR_RESHAPED:
            mapped = entry.attempts.get("mapped")
            if not keeps_the_lead(refitted):
                return Case.OPEN
            if mapped and entry.case is Case.MOVED and keeps_the_lead(mapped):
                return Case.MOVED
            least_loss = min(-MOSTLY * as_is.gap, KEPT_WITHIN * lead)
            if mapped and entry.case is Case.RESHAPED and falls_by(mapped, least_loss):
                return Case.RESHAPED
            return Case.MOVED_OR_RESHAPED
    return entry.case
