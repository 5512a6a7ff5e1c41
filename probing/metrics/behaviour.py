"""What is measured of a model's output: against the labels, and against the intact model's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from probing.metrics.metric import Counts, Metric


def _mean(name: str, title: str, over: str, worst: float = 0.0, best: float = 1.0) -> Metric:
    ratio = Metric.ratio(name, title, lambda counts: counts[name], lambda counts: counts[over])
    return Metric(name, title, ratio.weighted, ratio.sizes, worst, best)


ACCURACY = _mean("accuracy", "accuracy", "targets")
F1 = _mean("f1", "F1", "f1_wholes")
UAS = _mean("uas", "UAS", "targets")
BITS = _mean("bits", "bits a token", "targets", math.inf, 0)
SQUARED_ERROR = _mean("squared_error", "squared error", "targets", math.inf, 0)
KL_BITS = _mean("kl_bits", "KL (bits)", "decisions", math.inf, 0)
COSINE = _mean("cosine", "cosine", "decisions", -1)
DISTANCE = _mean("distance", "mean absolute change", "decisions", math.inf, 0)
AGREEMENT = _mean("agreement", "agreement", "decisions")

SCORES = (BITS, SQUARED_ERROR, F1, ACCURACY, UAS)
"""These need labels, or a text to predict. The first that a head has is its headline."""
CHANGES = (KL_BITS, COSINE, DISTANCE, AGREEMENT)
"""These need only the intact model."""
MEASURES = {metric.name: metric for metric in (*SCORES, *CHANGES)}

_TITLES = {("parser", "accuracy"): "LAS", ("answer", "accuracy"): "exact match"}


def title_of(metric: Metric, head: str) -> str:
    """As that kind of model's users call it."""
    return _TITLES.get((head, metric.name), metric.title)


def measured(counts: Counts) -> list[Metric]:
    """Those that these counts define."""
    return [x for x in MEASURES.values() if x.name in counts and np.any(x.sizes(counts))]


def by_group(counts: Mapping[str, Any], groups: Any) -> dict[str, Any]:
    """The windows of a text, and the texts of a group, are resampled together."""
    group = np.unique(groups, return_inverse=True)[1]
    return {key: np.bincount(group, values) for key, values in counts.items()}
