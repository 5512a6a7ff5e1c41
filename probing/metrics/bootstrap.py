"""Scores and paired differences, with the error that comes from sentences and from seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from probing.metrics.intervals import Estimate

REPLICATES = 1000

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Resampled:
    """One run's score, and the same on each resample of its sentences."""

    score: float
    replicates: Values
    sentences: int
    """How many of them count in the score."""

    @classmethod
    def of_ratio(cls, parts: Any, wholes: Any) -> Self:
        """The sum of parts [n] over the sum of wholes; for [n, G], the mean of G such ratios."""
        parts, wholes = (np.asarray(x, float).reshape(len(x), -1) for x in (parts, wholes))
        above, below = np.split(_weights(len(parts)) @ np.hstack([parts, wholes]), 2, axis=1)
        ratios = above / np.where(below > 0, below, 1)
        scores = ratios.sum(axis=1) / np.maximum((below > 0).sum(axis=1), 1)
        return cls(float(scores[0]), scores[1:], int(wholes.any(axis=1).sum()))

    def __sub__(self, other: Self) -> Self:
        """Runs on the same sentences have the same resamples, so the difference is paired."""
        sentences = min(self.sentences, other.sentences)
        return type(self)(self.score - other.score, self.replicates - other.replicates, sentences)


def estimate(runs: Sequence[Resampled]) -> Estimate:
    """The mean over the runs, one for each seed.

    Resampling a few seeds would under-cover, so their variance enters a t interval instead.
    """
    scores = np.array([run.score for run in runs])
    replicates = np.stack([run.replicates for run in runs])  # [seeds, replicates]
    seeds, sentences = len(runs), min(run.sentences for run in runs)
    if sentences < 2:
        return Estimate(float(scores.mean()))
    parts = [(replicates.mean(axis=0).var(ddof=1) * sentences / (sentences - 1), sentences - 1)]
    if seeds > 1:
        # Seeds also differ by chance on these sentences, which the resamples already hold.
        by_chance = (replicates - replicates.mean(axis=0)).var(axis=1).sum() / (seeds - 1)
        parts.append((max(0, scores.var(ddof=1) - by_chance) / seeds, seeds - 1))
    return Estimate(float(scores.mean()), tuple(parts))


@lru_cache(maxsize=8)
def _weights(sentences: int) -> Values:
    """How often each resample holds each sentence. Row 0 is the data itself."""
    draws, weights = np.random.default_rng(0), np.ones((REPLICATES + 1, sentences))
    for row in weights[1:]:
        row[:] = np.bincount(draws.integers(sentences, size=sentences), minlength=sentences)
    return weights
