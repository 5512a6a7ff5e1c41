"""95% intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

LEVEL = 0.95


def half_width(values: Sequence[float]) -> float:
    """Of the t interval for the mean of independent values.

    >>> round(half_width([1, 2, 3]), 6)
    2.484138
    """
    multiplier = stats.t.ppf((1 + LEVEL) / 2, len(values) - 1)
    return float(multiplier * np.std(values, ddof=1) / np.sqrt(len(values)))
