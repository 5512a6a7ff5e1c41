"""Set an edit's effect on the model's behaviour against the effects of its controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from probing.analyses.intervene.edits import Edits
from probing.analyses.intervene.measurements import Arms, Curve, Dose, Gap
from probing.analyses.intervene.result import CONTROLS, LABEL_LOG_ODDS, LABEL_PROBABILITY
from probing.data.units import FEW_UNITS
from probing.metrics.behaviour import ACCURACY, AGREEMENT, BITS, COSINE, KL_BITS, SQUARED_ERROR
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import Counts, Metric, Resampled
from probing.metrics.verdicts import usable_margin
from probing.models.affine_edits import Edit

# Changes of behaviour below these margins count as none.
_MARGINS = {BITS.name: 0.05, LABEL_LOG_ODDS.name: 0.1, COSINE.name: 0.001}
_RELATIVE_MARGIN = 0.02


def dose_of(
    edits: Edits,
    intact: Counts,
    counts: Sequence[Counts],
    metric: Metric,
    edit_share: Callable[[Edit], float],
) -> Dose:
    """Measure one size of the edit against its controls.

    `counts` are those of `edits.all()`, and `edit_share` tells how large an edit is.
    """
    steers_an_output = LABEL_PROBABILITY.name in intact
    if steers_an_output:  # A positive gap is a move in the direction of the strength.
        judged_by = LABEL_LOG_ODDS
        sign = 1.0 if edits.amount >= 0 else -1.0
    else:  # A positive gap is harm.
        judged_by = metric
        sign = -metric.oriented(1)
    return Dose(
        amount=edits.amount,
        behaviour=_arms(metric, intact, counts),
        gaps=_gaps(judged_by, counts, sign),
        edit_share=Arms(
            intact=0.0,
            edited=edit_share(edits.edited),
            random=fmean(map(edit_share, edits.random)),
            shuffled=fmean(map(edit_share, edits.shuffled)),
        ),
        kl_bits=_arms(KL_BITS, intact, counts) if KL_BITS.name in intact else None,
        label_probability=_arms(LABEL_PROBABILITY, intact, counts) if steers_an_output else None,
        change=_gap(judged_by, counts[0], [intact], sign),
        margin=_margin(judged_by, intact),
    )


def curve_of(intact: Counts, by_strength: Mapping[float, Sequence[Counts]]) -> Curve | None:
    """Measure the slope of a classifier's log-odds over all strengths, against the controls'.

    Dividing by the strength keeps a saturated dose from outweighing the others. A push that works
    alike in both directions, as damage does, cancels between opposite strengths.
    """
    strengths = [strength for strength in by_strength if strength]
    key = LABEL_LOG_ODDS.name
    if key not in intact or len(strengths) < 2:
        return None
    slopes = []
    for edit_counts in zip(*(by_strength[strength] for strength in strengths), strict=True):
        changes = np.array([counts[key] - intact[key] for counts in edit_counts])
        slope = np.mean(changes / np.array(strengths)[:, None], axis=0)  # [units]
        slopes.append({**intact, key: slope})
    no_slope = {**intact, key: np.zeros_like(intact[key])}
    return Curve(_arms(LABEL_LOG_ODDS, no_slope, slopes), _gaps(LABEL_LOG_ODDS, slopes, 1))


def _by_control(counts: Sequence[Counts]) -> dict[str, Sequence[Counts]]:
    """Pick out each control's draws, which follow the real edit's counts in equal numbers."""
    draws = len(counts) // 2
    return dict(zip(CONTROLS, (counts[1 : 1 + draws], counts[1 + draws :]), strict=True))


def _arms(metric: Metric, intact: Counts, counts: Sequence[Counts]) -> Arms:
    """Return one measure of the intact model, under the edit, and under each control."""

    def mean_score(draws: Sequence[Counts]) -> float:
        return fmean(metric.compute(draw) or 0 for draw in draws)

    controls = {name: mean_score(draws) for name, draws in _by_control(counts).items()}
    return Arms(intact=mean_score([intact]), edited=mean_score(counts[:1]), **controls)


def _gaps(metric: Metric, counts: Sequence[Counts], sign: float) -> dict[str, Gap]:
    """Return the real edit's gap to each control."""
    return {
        name: _gap(metric, counts[0], draws, sign) for name, draws in _by_control(counts).items()
    }


def _gap(metric: Metric, edited: Counts, draws: Sequence[Counts], sign: float) -> Gap:
    """Return how far the edited model's score lies from the mean of the draws, times `sign`.

    An edit that means nothing is one more draw, so it varies as one draw does and not as their
    mean. The variance from the draws is widened for that.
    """
    edited_score = Resampled.from_counts(metric, edited)
    gap = over_seeds([edited_score - Resampled.from_counts(metric, draw) for draw in draws])
    from_texts, from_draws = gap.variances[:1], gap.variances[1:]
    widened = tuple((variance * (len(draws) + 1), degrees) for variance, degrees in from_draws)
    return Gap.from_estimate(replace(gap, value=sign * gap.value, variances=from_texts + widened))


def _margin(metric: Metric, intact: Counts) -> float | None:
    """Return the change that counts as none, or None if these texts could not show it."""
    score = Resampled.from_counts(metric, intact)
    if score.units < FEW_UNITS:
        return None
    if metric in (ACCURACY, AGREEMENT):
        margin = usable_margin(score.units, _RELATIVE_MARGIN)
        return margin if margin > 0 else None
    if metric is SQUARED_ERROR:
        return _RELATIVE_MARGIN * score.score
    return _MARGINS.get(metric.name)  # A scorer's output has no scale to measure against.
