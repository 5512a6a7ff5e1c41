"""Whether a probe's test scores follow the labels, or are shown not to.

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

_AUROC_MARGIN, _CORRELATION_MARGIN = 0.05, 0.1
_FEWEST_UNITS_OF_A_LABEL = 4


def readability_of(
    scores: NDArray[np.floating], test: TargetTable, training_units_a_dimension: float
) -> Readability:
    """Test a probe's `scores` [N, K] against chance, by the mean over the labels."""
    scores, test = scores[test.placed], test.subset(test.placed)
    gold = test.output_gold.toarray()
    if gold.dtype == bool:
        metric, chance, margin = AUROC, 0.5, _AUROC_MARGIN
        units = [min(_units(test, column), _units(test, ~column)) for column in gold.T]
    else:
        metric, chance, margin = RANK_CORRELATION, 0.0, _CORRELATION_MARGIN
        units = [count_units(test)]
    # Resampling a label's two or three units would make its score look certain.
    columns = [k for k, count in enumerate(units) if count >= _FEWEST_UNITS_OF_A_LABEL]
    by_label = [_resampled(metric, gold[:, k], scores[:, k], test) for k in columns]
    if not by_label or not np.isfinite(by_label[0].score):
        return Readability(metric.title, None, Gap.from_estimate(Estimate(0.0)), None)

    score = float(np.mean([label.score for label in by_label]))
    replicates = np.ma.masked_invalid([label.replicates for label in by_label]).mean(axis=0)
    are_opposites = gold.shape[1] == 2 and (gold[:, 0] != gold[:, 1]).all()
    evidence = units[0] if are_opposites else sum(units[k] for k in columns)
    mean = Resampled(score, replicates.filled(np.nan), min(evidence, count_units(test)))
    above_chance = replace(over_seeds([mean]), value=score - chance)
    is_ample = training_units_a_dimension >= AMPLE_UNITS_A_DIMENSION and min(units) >= FEW_UNITS
    return Readability(
        metric.title, score, Gap.from_estimate(above_chance), margin if is_ample else None
    )


def _units(table: TargetTable, rows: NDArray[np.bool_]) -> int:
    return len(np.unique(table.unit[rows]))


def _resampled(
    metric: Metric, gold: NDArray[np.generic], scores: NDArray[np.floating], test: TargetTable
) -> Resampled:
    _, unit, sizes = np.unique(test.unit, return_inverse=True, return_counts=True)
    return Resampled.of(metric, {"unit": unit, "targets": sizes, "gold": gold, "score": scores})
