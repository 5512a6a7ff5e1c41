"""Judge from an intervention's measurements whether each layer holds a property, and uses it.

Presence and absence each need evidence of their own. A layer that has neither is undecided.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from probing.analyses.intervene.measurements import Gap, LayerEffects, Verdict, p_beyond
from probing.metrics.intervals import ALPHA, holm

MOST_LEAD_LEFT = 0.5
"""An edit that leaves a fresh probe more of its lead has not removed the property."""


def with_verdicts(layers: Sequence[LayerEffects], intervention: str) -> list[LayerEffects]:
    """Judge the layers together, with Holm's correction of each test over all of them."""

    def passes(test: Callable[[LayerEffects], float]) -> list[bool]:
        return [p < ALPHA for p in holm([test(layer) for layer in layers])]

    readable = passes(_p_readable)
    unreadable = passes(_p_unreadable)
    used = passes(_p_used)
    unchanged = passes(_p_unchanged)
    judged = []
    for index, layer in enumerate(layers):
        if not readable[index]:
            verdict = Verdict.UNREADABLE if unreadable[index] else Verdict.TOO_FEW_ROWS
        elif used[index]:
            verdict = Verdict.USED
        elif misses_the_output(layer) or (intervention != "steer" and not _is_removed(layer)):
            verdict = Verdict.UNTESTED
        else:
            verdict = Verdict.UNUSED if unchanged[index] else Verdict.UNDECIDED
        judged.append(replace(layer, verdict=verdict))
    return judged


def misses_the_output(layer: LayerEffects) -> bool:
    """Return whether the output is exactly the intact model's, as when no edited token is read."""
    if layer.kl_bits:
        return layer.kl_bits.edited == 0
    return layer.behaviour.edited == layer.behaviour.intact


def steers_the_wrong_way(layer: LayerEffects) -> bool:
    """Return whether some strength surely moves the label against its aim, beyond the controls."""
    if layer.curve is None:
        return False
    return any(
        all(gap.interval is not None and gap.interval[1] < 0 for gap in dose.gaps.values())
        for dose in layer.all_doses
    )


def simes(p_values: Sequence[float]) -> float:
    """Return the p-value of any of several related tests showing an effect (Simes 1986).

    >>> simes([0.01, 0.01, 0.6, 0.9])
    0.02
    """
    return min(p * len(p_values) / rank for rank, p in enumerate(sorted(p_values), start=1))


def _is_removed(layer: LayerEffects) -> bool:
    """Return whether the edit is shown to remove the property.

    A check probe that could not read the intact layer cannot show what the edit leaves either.
    """
    return layer.lead.p_above_zero < ALPHA and layer.lead_left <= MOST_LEAD_LEFT


def _p_readable(layer: LayerEffects) -> float:
    """Return the p-value of a probe beating chance on the intact layer."""
    return (layer.readability.above_chance if layer.readability else layer.lead).p_above_zero


def _p_unreadable(layer: LayerEffects) -> float:
    """Return the p-value of a probe staying close to chance on the intact layer."""
    if layer.readability is None:
        return 1.0
    lead = layer.readability.above_chance
    # A score below chance is no evidence against absence.
    return _p_within(replace(lead, value=max(0.0, lead.value)), layer.readability.margin)


def _p_used(layer: LayerEffects) -> float:
    """Return the p-value of the edit doing more than both controls, at any dose.

    The largest dose alone would not do: it may saturate, or break the model in every arm.
    """
    if layer.curve:
        return p_beyond(layer.curve.gaps)
    return simes([p_beyond(dose.gaps) for dose in layer.all_doses])


def _p_unchanged(layer: LayerEffects) -> float:
    """Return the p-value of the model staying close to the intact one, at every dose.

    Matching the controls would not do, since they may harm the model as much as use does.
    """
    doses = [dose for dose in layer.all_doses if dose.amount]
    return max((_p_within(dose.change, dose.margin) for dose in doses), default=1.0)


def _p_within(gap: Gap | None, margin: float | None) -> float:
    """Return the p-value of a gap lying within a margin of 0, or 1 if either is unknown."""
    return 1.0 if gap is None or margin is None else gap.estimate.p_outside(margin)
