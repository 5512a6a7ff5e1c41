"""Stop `data.limit` where the start of the user's file is unlike the rest, as in a sorted file."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from probing.data import numbers
from probing.data.example import Example
from probing.data.splits import count_labels
from probing.errors import ProbingError, quoted

_LEAST_SHARE_OF_A_LABEL = 0.02
# In a sorted file of many classes, each class is rare, but most of them are lost.
_LEAST_SHARE_OF_RARE_LABELS = 0.5
_LARGEST_SHIFT_IN_DEVIATIONS = 0.5


def check_limit(
    whole: Iterable[Example],
    kept: Iterable[Example],
    limit: int | None,
    name: str,
    is_regression: bool = False,
) -> None:
    """Refuse a `data.limit` that changes what a score would be about.

    `whole` and `kept` are the examples before and after the limit, and `name` is what the message
    calls them. Without a limit, nothing is checked.
    """
    if not limit:
        return
    describe_change = _shifted_mean if is_regression else _lost_labels
    change = describe_change(count_labels(whole), count_labels(kept))
    if change:
        raise ProbingError(
            f"data.limit={limit} keeps only the start of {name}, which {change}. The file may be "
            f"sorted. Use data.subsample={limit} in its place, which draws at random."
        )


def _lost_labels(whole: Counter[str], kept: Counter[str]) -> str | None:
    """Say which labels the limit drops, or return None if it drops only a few rare ones."""
    lost = Counter({label: count for label, count in whole.items() if label not in kept})
    if not lost:
        return None
    lost_share = lost.total() / whole.total()
    if (
        len(kept) < 2
        or max(lost.values()) / whole.total() >= _LEAST_SHARE_OF_A_LABEL
        or lost_share >= _LEAST_SHARE_OF_RARE_LABELS
    ):
        names = quoted([label for label, _ in lost.most_common()])
        return f"drops the labels {names} ({lost_share:.0%} of the targets)"
    return None


def _shifted_mean(whole: Counter[str], kept: Counter[str]) -> str | None:
    """Say how far the limit moves the mean of the numbers, or return None if it moves little."""
    all_values, kept_values = _numeric_values(whole), _numeric_values(kept)
    if not len(kept_values) or all_values.min() == all_values.max():
        return None
    deviations = abs(kept_values.mean() - all_values.mean()) / all_values.std()
    if deviations <= _LARGEST_SHIFT_IN_DEVIATIONS:
        return None
    return (
        f"moves the mean from {all_values.mean():.4g} to {kept_values.mean():.4g}, "
        f"by {deviations:.1f} standard deviations"
    )


def _numeric_values(counts: Counter[str]) -> NDArray[np.float64]:
    """Return the labels that are numbers, each as often as it was counted."""
    return np.array([float(label) for label in counts.elements() if numbers.is_number(label)])
