"""Importance sampling: a step spends little on the targets that the probe already gets right."""

import numpy as np
from numpy.typing import NDArray

from probing.data.batches import Indices

# A GPU computes a whole batch as quickly as a part, and would have to wait for each step's errors.
SAMPLES_ON = ("cpu",)
# A target that was easy may become hard, and its weight must stay bounded.
_LEAST_PROBABILITY = 0.05


def keep_probabilities(gradient_norms: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """Return probabilities in proportion to the norms, but at most 1, whose mean is `share`.

    Of all probabilities with that mean, these give the weighted sum the least variance.

    >>> keep_probabilities(np.array([1.0, 3.0, 0.0, 100.0]), 0.5).round(2).tolist()
    [0.25, 0.75, 0.05, 1.0]
    """
    norms = gradient_norms + np.finfo(np.float32).tiny
    # With the k largest capped at 1, the rest share what is left. The right k gives the largest
    # factor of proportion.
    left_to_share = share * len(norms) - np.arange(len(norms))
    sum_of_rest = np.sort(norms).cumsum()[::-1]
    factor = (left_to_share / sum_of_rest).max()
    return np.clip(norms * factor, _LEAST_PROBABILITY, 1)


class Sampler:
    """Thins one probe's batches, and weights what it keeps so that the gradient stays unbiased."""

    def __init__(self, target_count: int, share: float, seed: int) -> None:
        self._share = share
        self._rng = np.random.default_rng([seed, 1])
        self._squared_norms = np.full(target_count, np.nan)

    def draw(self, targets: Indices) -> tuple[Indices, NDArray[np.float64]]:
        """Return the targets to keep, and their weights in the batch's mean loss.

        A target that has not been seen before is always kept.
        """
        norms = np.sqrt(self._squared_norms[targets])
        was_seen = ~np.isnan(norms)
        probabilities = np.ones(len(targets))
        if was_seen.any():
            probabilities[was_seen] = keep_probabilities(norms[was_seen], self._share)
        # Systematic sampling, with evenly spaced draws, keeps the batch's size steady.
        marks = np.floor(np.concatenate([[0], probabilities.cumsum()]) + self._rng.random())
        is_kept = np.diff(marks) > 0
        if not is_kept.any():
            return targets, np.full(len(targets), 1 / len(targets))
        return targets[is_kept], 1 / (probabilities[is_kept] * len(targets))

    def update(self, targets: Indices, squared_norms: NDArray[np.float32]) -> None:
        """Record each target's squared gradient norm. Dropout makes it noisy, so it is averaged."""
        earlier = self._squared_norms[targets]
        averaged = (earlier + squared_norms) / 2
        self._squared_norms[targets] = np.where(np.isnan(earlier), squared_norms, averaged)
