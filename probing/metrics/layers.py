"""Where in an encoder a task is solved (Tenney, Das and Pavlick 2019)."""

import math
from collections.abc import Sequence
from itertools import pairwise

# Below this gain from the first layer to the last, the expected layer is mostly noise.
_SMALLEST_GAIN = 0.01


def centre_of_gravity(weights: Sequence[float]) -> float:
    """Return the mean layer under these weights, which start at layer 0.

    >>> centre_of_gravity([0.25, 0.25, 0.5])
    1.25
    """
    return sum(layer * weight for layer, weight in enumerate(weights))


def kl_from_uniform(values: Sequence[float]) -> float | None:
    """Return the bits by which the values, as a distribution, differ from the uniform one.

    Negative values count as 0. If none is positive, the result is None.
    """
    positive = [value for value in values if value > 0]
    shares = [value / sum(positive) for value in positive]
    return sum(share * math.log2(share * len(values)) for share in shares) if shares else None


def differential_scores(cumulative: Sequence[float]) -> list[float]:
    """Return what each layer from 1 adds to the score of the layers below it."""
    return [after - before for before, after in pairwise(cumulative)]


def expected_layer(cumulative: Sequence[float]) -> float | None:
    """Return the mean layer at which a cumulative score gains.

    It is None if the curve hardly rises, or if its dips put the result outside the model.
    """
    gain = cumulative[-1] - cumulative[0]
    if gain < _SMALLEST_GAIN:
        return None
    layer = centre_of_gravity([0, *differential_scores(cumulative)]) / gain
    return layer if 0 <= round(layer, 9) <= len(cumulative) - 1 else None
