"""Importance sampling: a step spends little on the targets that the probe already gets right."""

import numpy as np
from numpy.typing import NDArray

from probing.data.batches import Indices

# A GPU computes a whole batch as quickly as a part, and would have to wait for each step's errors.
SAMPLES_ON = ("cpu",)
_LEAST_CHANCE = 0.05  # A target that was easy may become hard, and its weight must stay bounded.


def chances(sizes: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """In proportion to the sizes, but at most 1, with the mean `share`.

    Of all chances with that mean, these give the weighted sum the least variance.

    >>> chances(np.array([1.0, 3.0, 0.0, 100.0]), 0.5).round(2).tolist()
    [0.25, 0.75, 0.05, 1.0]
    """
    ranked, due = np.sort(sizes)[::-1] + np.finfo(np.float32).tiny, share * len(sizes)
    # With the k largest at 1, the rest share what is left. The right k gives the largest factor.
    factor = ((due - np.arange(len(sizes))) / ranked[::-1].cumsum()[::-1]).max()
    return np.clip((sizes + np.finfo(np.float32).tiny) * factor, _LEAST_CHANCE, 1)


class Sampler:
    """Thins one probe's batches. Weights undo the chances, so the expected gradient is the same."""

    def __init__(self, targets: int, share: float, seed: int) -> None:
        self._share, self._draws = share, np.random.default_rng([seed, 1])
        self._squares = np.full(targets, np.nan)

    def draw(self, targets: Indices) -> tuple[Indices, NDArray[np.float64]]:
        """Those that are kept, and their weights in the batch's mean. A new one is always kept."""
        sizes, chance = np.sqrt(self._squares[targets]), np.ones(len(targets))
        if (seen := ~np.isnan(sizes)).any():
            chance[seen] = chances(sizes[seen], self._share)
        # Evenly spaced draws keep the batch's size steady.
        marks = np.floor(np.concatenate([[0], chance.cumsum()]) + self._draws.random())
        kept = np.diff(marks) > 0
        if not kept.any():
            return targets, np.full(len(targets), 1 / len(targets))
        return targets[kept], 1 / (chance[kept] * len(targets))

    def note(self, targets: Indices, squares: NDArray[np.float32]) -> None:
        """Take in each one's squared gradient. Dropout makes it noisy, so it is averaged."""
        before = self._squares[targets]
        self._squares[targets] = np.where(np.isnan(before), squares, (before + squares) / 2)
