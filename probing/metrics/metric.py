"""Metrics as values: each knows its name, its direction, and how it is resampled."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

REPLICATES = 1000
_MOST_CACHED_UNITS = 5000  # The resamples of a larger split are drawn anew, a few at a time.
# Under cross-validation each of two units helps to score the other. Resampling sees only one of
# those two effects, which at chance is half of the variance.
_FOLDS_WIDENING = 2**0.5
_SPEARMAN_LENGTHS = range(5, 51)

Values = NDArray[np.float64]
Counts = Mapping[str, Any]
"""What a split's scores are computed from, for each of its n sentences or examples.

`unit_of` [n] gives the independent unit of each. Without it, each is a unit of its own.
"""


@dataclass(frozen=True)
class Metric:
    """A score of a split. Training, intervals and reports need to know no more of it."""

    name: str
    title: str
    weighted: Callable[[Counts, Values], Values] | None = None
    """The score [R] under each row of weights [R, n] on the sentences; None if not resampled."""
    sizes: Callable[[Counts], Any] = lambda counts: counts["targets"]
    """How much of each sentence [n] counts in the score."""
    worst: float = 0.0
    best: float = 1.0
    weighs_classes_alike: bool = False
    """Whether a rare class counts as much as a common one, and so limits the precision."""

    @classmethod
    def ratio(
        cls,
        name: str,
        title: str,
        parts: Callable[[Counts], Any],
        wholes: Callable[[Counts], Any] = lambda counts: counts["targets"],
        worst: float = 0.0,
    ) -> Self:
        """Return the metric that divides the sum of `parts` [n] by the sum of `wholes` [n].

        If they have G columns, it is the mean of the G ratios that are defined.
        """

        def weighted(counts: Counts, weights: Values) -> Values:
            columns = np.column_stack([parts(counts), wholes(counts)])
            numerators, denominators = np.split(weights @ columns, 2, axis=1)
            ratios = numerators / np.where(denominators > 0, denominators, 1)
            return ratios.sum(axis=1) / np.maximum((denominators > 0).sum(axis=1), 1)

        def sizes(counts: Counts) -> Values:
            return np.column_stack([wholes(counts)]).sum(axis=1)

        return cls(name, title, weighted, sizes, worst)

    @classmethod
    def share(cls, name: str, title: str, key: str | None = None) -> Self:
        """Return the metric that is the share of right targets, counted under `key` or `name`."""
        return cls.ratio(name, title, lambda counts: counts[key or name])

    def compute(self, counts: Counts) -> float | None:
        """Return the score of these counts, or None if it is undefined."""
        assert self.weighted, f"{self.name} has no counts"
        score = float(self.weighted(counts, np.ones((1, len(self.sizes(counts)))))[0])
        return score if np.isfinite(score) else None

    def oriented(self, score: float) -> float:
        """Return the score with its sign such that higher is better."""
        return score if self.best > self.worst else -score


def _f1_denominators(counts: Counts) -> Any:
    """Return 2 TP + FP + FN for each sentence."""
    return np.sum([counts[key] for key in ("tp", "tp", "fp", "fn")], axis=0)


def _length_indicators(counts: Counts) -> Any:
    """Return for each sentence a one-hot row of its length, if Spearman counts that length."""
    return np.array(counts["words"])[:, None] == np.array(_SPEARMAN_LENGTHS)


LOSS = Metric("loss", "loss", worst=np.inf, best=0.0)
F1 = Metric.ratio("f1", "F1", lambda counts: 2 * np.array(counts["tp"]), _f1_denominators)
PRECISION = Metric.ratio(
    "precision", "precision", itemgetter("tp"), lambda counts: np.add(counts["tp"], counts["fp"])
)
RECALL = Metric.ratio(
    "recall", "recall", itemgetter("tp"), lambda counts: np.add(counts["tp"], counts["fn"])
)
F1_ALL_LABELS = Metric.ratio(
    "f1_all_labels",
    "F1, all labels",
    lambda counts: 2 * np.array(counts["tp_all"]),
    lambda counts: 2 * np.array(counts["tp_all"]) + counts["errors_all"],
)
ACCURACY = Metric.share("accuracy", "accuracy", "correct")
UUAS = Metric.share("uuas", "UUAS", "correct")
ROOT_ACCURACY = Metric.share("root_accuracy", "root accuracy", "correct")
SPEARMAN = Metric.ratio(
    "spearman",
    "Spearman",
    lambda counts: _length_indicators(counts) * np.array(counts["spearman"])[:, None],
    _length_indicators,
    worst=-1.0,
)
"""The mean within each length from 5 to 50 words, then over the lengths that occur."""


@dataclass(frozen=True)
class Resampled:
    """One run's score, and the same on each resample of its independent units."""

    score: float
    replicates: Values
    """NaN where the score is undefined, as AUROC is for one class."""
    units: int
    """How many independent units count in the score."""
    bounds: tuple[float, float] | None = None
    """The lowest and highest value that the score can take. Most differences have none."""
    effective_units: float = math.inf
    """How many units of one size would be as precise, if that is fewer than `units`."""

    @classmethod
    def from_counts(cls, metric: Metric, counts: Counts) -> Self:
        """Score the counts, and each bootstrap resample of their units."""
        assert metric.weighted, f"{metric.name} has no counts"
        sizes = np.asarray(metric.sizes(counts))
        _, unit_of = np.unique(counts.get("unit_of", np.arange(len(sizes))), return_inverse=True)
        blocks = [metric.weighted(counts, weights) for weights in _sentence_weights(unit_of)]
        scores = np.concatenate(blocks)
        low, high = sorted((metric.worst, metric.best))
        if "fold" in counts:
            scores = scores[0] + _FOLDS_WIDENING * (scores - scores[0])
        units = int(np.count_nonzero(np.bincount(unit_of, sizes)))
        effective = _effective_units(metric, counts, unit_of) if "unit_of" in counts else math.inf
        return cls(float(scores[0]), scores[1:], units, (low, high), effective)

    def __sub__(self, other: Self) -> Self:
        """Return the paired difference. Runs on the same units have the same resamples."""
        return type(self)(
            self.score - other.score,
            self.replicates - other.replicates,
            min(self.units, other.units),
            self._bounds_less(other),
            min(self.effective_units, other.effective_units),
        )

    def _bounds_less(self, other: Self) -> tuple[float, float] | None:
        """Return the bounds of the lead over a fixed level, such as the majority's AUROC of 0.5.

        That lead is the score itself, shifted, and so must have the score's own interval.
        """
        if self.bounds is None or self.score == other.score:
            return None
        low, high = self.bounds
        is_fixed = np.allclose(other.replicates[np.isfinite(other.replicates)], other.score)
        # A score at a bound is alike in all resamples too, but other units could change it.
        if not (is_fixed and -math.inf < low < other.score < high < math.inf):
            return None
        return low - other.score, high - other.score


def _effective_units(metric: Metric, counts: Counts, unit_of: NDArray[np.int64]) -> float:
    """Return Kish's effective sample size, since a few large units decide most of a score.

    A score that compares classes is as precise as the smaller of two classes allows. More classes
    are dealt into two halves by size, so that many small ones add up.
    """

    def kish(sizes: Any) -> float:
        return float(sizes.sum() ** 2 / max(1, (sizes**2).sum()))

    if not metric.weighs_classes_alike:
        return kish(np.bincount(unit_of, metric.sizes(counts)))
    gold = np.asarray(counts["gold"])
    unit_of_target = unit_of[counts["unit"]]
    by_size = np.argsort(np.bincount(gold))
    halves = by_size[::2], by_size[1::2]
    effective = [kish(np.bincount(unit_of_target[np.isin(gold, half)])) for half in halves]
    return min(size for size in effective if size)


def _sentence_weights(unit_of: NDArray[np.int64]) -> Iterator[Values]:
    """Give each sentence the weight of its unit, in blocks of rows that fit in memory."""
    units = int(unit_of.max()) + 1
    rows = max(1, _MOST_CACHED_UNITS * (REPLICATES + 1) // len(unit_of))
    for weights in (
        _cached_unit_weights(units) if units <= _MOST_CACHED_UNITS else _unit_weights(units)
    ):
        for first in range(0, len(weights), rows):
            yield weights[first : first + rows].take(unit_of, axis=1)


def _unit_weights(units: int) -> Iterator[Values]:
    """Yield how often each resample holds each unit, in blocks. Row 0 is the data itself."""
    rng = np.random.default_rng(0)
    rows = max(1, _MOST_CACHED_UNITS * (REPLICATES + 1) // units)
    for first in range(0, REPLICATES + 1, rows):
        weights = np.ones((min(rows, REPLICATES + 1 - first), units))
        resamples = weights[1:] if first == 0 else weights
        for row in resamples:
            row[:] = np.bincount(rng.integers(units, size=units), minlength=units)
        yield weights


@lru_cache(maxsize=8)
def _cached_unit_weights(units: int) -> list[Values]:
    """Return the blocks of `_unit_weights`, which every metric of a split needs again."""
    return list(_unit_weights(units))
