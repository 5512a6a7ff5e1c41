"""Judge what became of a property in another model: whether it was kept, moved or lost.

There the probe is scored as it is, after a Procrustes map, and refitted. The case follows from
which of these three attempts still work.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probing.analyses.edge.optional_results import KEPT_WITHIN, MOSTLY, Attempt, Case
from probing.metrics.intervals import ALPHA, Estimate, holm, over_seeds
from probing.metrics.metric import Metric, Resampled
from probing.probes.objectives import Scored

_LEAST_CHANGE = 0.01


@dataclass(frozen=True)
class Judgement:
    """What became of one view's property in another model."""

    attempts: dict[str, Attempt]
    case: Case
    lead: Estimate
    """How far the probe's score on its own model lies above the majority baseline's."""


def judge_views(
    metric: Metric,
    at_home: Sequence[Scored],
    majority: Scored,
    attempts_by_view: Sequence[Mapping[str, Scored]],
) -> list[Judgement]:
    """Judge each view. All the views of one model are one family for Holm's correction."""
    gaps_by_view = []
    for attempts, home in zip(attempts_by_view, at_home, strict=True):
        gaps_by_view.append({name: _gap(metric, attempts[name], home) for name in attempts})
    gap_p_values = iter(holm([gap.p_zero for gaps in gaps_by_view for gap in gaps.values()]))
    leads = [_gap(metric, home, majority) for home in at_home]
    lead_p_values = holm([lead.p_zero for lead in leads])

    judgements = []
    for view, gaps in enumerate(gaps_by_view):
        changed, records = {}, {}
        for name, gap in gaps.items():
            changed[name] = next(gap_p_values) < ALPHA and abs(gap.value) > _LEAST_CHANGE
            records[name] = Attempt(attempts_by_view[view][name].metrics(), gap.value, gap.ends)
        shown_lead = max(leads[view].value, 0) if lead_p_values[view] < ALPHA else 0
        judgements.append(Judgement(records, case_of(shown_lead, gaps, changed), leads[view]))
    return judgements


def case_of(lead: float, gaps: Mapping[str, Estimate], changed: Mapping[str, bool]) -> Case:
    """Return the case, given each attempt's gap from the probe's score on its own model.

    That score lies `lead` above the baseline; `lead` is 0 unless it is beyond chance. `changed`
    says whether each gap is beyond chance. `evidence.supported_transfers` later withdraws a case
    that its intervals do not show.
    """
    as_is, refitted, mapped = gaps["as_is"], gaps["refitted"], gaps.get("mapped")
    if changed["refitted"] and refitted.value > 0:
        return Case.GAINED
    if not lead:
        return Case.ABSENT
    if changed["refitted"]:
        return Case.LOST if refitted.value < -MOSTLY * lead else Case.WEAKENED

    tolerated_drop = -KEPT_WITHIN * lead
    if not (changed["as_is"] and as_is.value < 0):
        return Case.KEPT if as_is.interval[0] > tolerated_drop else Case.OPEN
    if refitted.interval[0] <= tolerated_drop:  # No loss is shown, but none is ruled out.
        return Case.OPEN
    if mapped and mapped.value > max(MOSTLY * as_is.value, tolerated_drop):
        return Case.MOVED
    if refitted.value > MOSTLY * as_is.value:
        return Case.RESHAPED if mapped else Case.MOVED_OR_RESHAPED
    return Case.OPEN


def _gap(metric: Metric, first: Scored, second: Scored) -> Estimate:
    """Return the first score less the second, paired by unit; 0 if either is undefined."""
    if first.value(metric) is None or second.value(metric) is None:
        return Estimate(0.0)
    return over_seeds(
        [
            Resampled.from_counts(metric, first.by_unit)
            - Resampled.from_counts(metric, second.by_unit)
        ]
    )
