"""Measures of a model's own output: against the labels, and against the intact model's output.

Each is a ratio of two counts that a task head gives for every example. `targets` counts the
predictions that have a label, and `decisions` counts all predictions.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from probing.metrics.metric import Counts, Metric


def _mean(name: str, title: str, over: str, worst: float = 0.0, best: float = 1.0) -> Metric:
    """Define the measure that divides the count `name` by the count `over`."""
    ratio = Metric.ratio(name, title, lambda counts: counts[name], lambda counts: counts[over])
    return Metric(name, title, ratio.weighted, ratio.sizes, worst, best)


ACCURACY = _mean("accuracy", "accuracy", "targets")
F1 = _mean("f1", "F1", "f1_denominator")
UAS = _mean("uas", "UAS", "targets")
BITS = _mean("bits", "bits a token", "targets", worst=math.inf, best=0)
SQUARED_ERROR = _mean("squared_error", "squared error", "targets", worst=math.inf, best=0)
KL_BITS = _mean("kl_bits", "KL (bits)", "decisions", worst=math.inf, best=0)
COSINE = _mean("cosine", "cosine", "decisions", worst=-1)
DISTANCE = _mean("distance", "mean absolute change", "decisions", worst=math.inf, best=0)
AGREEMENT = _mean("agreement", "agreement", "decisions")

SCORES = (BITS, SQUARED_ERROR, F1, ACCURACY, UAS)
"""These need labels, or a text to predict. The first one that a head has is its headline."""
CHANGES = (KL_BITS, COSINE, DISTANCE, AGREEMENT)
"""These need no labels, since they compare an edited model with the intact one."""
MEASURES = {metric.name: metric for metric in (*SCORES, *CHANGES)}

_TITLES_BY_HEAD = {("parser", "accuracy"): "LAS", ("answer", "accuracy"): "exact match"}


def title_of(metric: Metric, head: str) -> str:
    """Return the name that a measure usually has for this kind of head."""
    return _TITLES_BY_HEAD.get((head, metric.name), metric.title)


def available_measures(counts: Counts) -> list[Metric]:
    """Return the measures that can be computed from these counts, the headline first."""
    return [
        metric
        for metric in MEASURES.values()
        if metric.name in counts and np.any(metric.sizes(counts))
    ]


def sum_by_unit(counts: Mapping[str, Any], units: Any) -> dict[str, Any]:
    """Add up the counts of the examples in each independent unit, which is resampled whole."""
    _, unit_numbers = np.unique(units, return_inverse=True)
    return {key: np.bincount(unit_numbers, values) for key, values in counts.items()}
