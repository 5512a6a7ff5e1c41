"""Test whether a probe's scores follow the labels, or are shown not to.

A weak probe's lead in loss is about half as many standard errors as its AUROC's lead over chance,
and a heavily penalised probe has none whatever it reads. So this goes by ranks.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from probing.analyses.intervene.measurements import Gap, Readability
from probing.analyses.intervene.targets import AMPLE_UNITS_A_DIMENSION, count_units
from probing.data.batches import TargetTable
from probing.data.units import FEW_UNITS
from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import Metric, Resampled
from probing.metrics.outcomes import AUROC, RANK_CORRELATION

# A property counts as absent if its score is shown to lie within this margin of chance.
_AUROC_MARGIN = 0.05
_CORRELATION_MARGIN = 0.1
_FEWEST_UNITS_OF_A_LABEL = 4


def readability_of(
    scores: NDArray[np.floating], test: TargetTable, training_units_a_dimension: float
) -> Readability:
    """Test a probe's `scores` [N, K] against chance, by the mean over the labels."""
    scores = scores[test.placed]
    test = test.subset(test.placed)
    gold = test.output_gold.toarray()  # [N, K]
    if gold.dtype == bool:
        metric, chance, margin = AUROC, 0.5, _AUROC_MARGIN
        units_by_label = [_units_on_rarer_side(test, has_label) for has_label in gold.T]
    else:
        metric, chance, margin = RANK_CORRELATION, 0.0, _CORRELATION_MARGIN
        units_by_label = [count_units(test)]

    # Resampling a label's two or three units would make its score look certain.
    labels = [k for k, units in enumerate(units_by_label) if units >= _FEWEST_UNITS_OF_A_LABEL]
    by_label = [_resample(metric, gold[:, k], scores[:, k], test) for k in labels]
    if not by_label or not np.isfinite(by_label[0].score):
        return Readability(metric.title, None, Gap.from_estimate(Estimate(0.0)), None)

    score = float(np.mean([label.score for label in by_label]))
    replicates = np.ma.masked_invalid([label.replicates for label in by_label]).mean(axis=0)
    # Two classes are one piece of evidence, since each is the other's complement.
    are_two_classes = gold.shape[1] == 2 and (gold[:, 0] != gold[:, 1]).all()
    units = units_by_label[0] if are_two_classes else sum(units_by_label[k] for k in labels)
    mean = Resampled(score, replicates.filled(np.nan), min(units, count_units(test)))
    above_chance = replace(over_seeds([mean]), value=score - chance)

    can_show_absence = (
        training_units_a_dimension >= AMPLE_UNITS_A_DIMENSION and min(units_by_label) >= FEW_UNITS
    )
    return Readability(
        metric.title, score, Gap.from_estimate(above_chance), margin if can_show_absence else None
    )


def _units_on_rarer_side(table: TargetTable, has_label: NDArray[np.bool_]) -> int:
    """Count the units with a label and the units without it, and return the smaller number."""
    return min(len(np.unique(table.unit[rows])) for rows in (has_label, ~has_label))


def _resample(
    metric: Metric, gold: NDArray[np.generic], scores: NDArray[np.floating], test: TargetTable
) -> Resampled:
    """Return one label's metric, with its bootstrap replicates over the test units."""
    _, unit, sizes = np.unique(test.unit, return_inverse=True, return_counts=True)
    return Resampled.from_counts(
        metric, {"unit": unit, "targets": sizes, "gold": gold, "score": scores}
    )
