"""Metrics that need each target's outcome: AUROC, MCC, R² and their kin.

Their counts hold, for each of N targets, its sentence (`unit`), its `gold` class or number, the
`predicted` class, and a `score`: a number, a margin for class 1, or each class's probability.
Under cross-validation they hold its `fold` too. Each fold's probe has a scale of its own, so ranks
and correlations are taken within each fold, and averaged.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probing.metrics.metric import ACCURACY, F1, Counts, Metric, Values

KEYS = ("unit", "gold", "predicted", "score")
_CELLS_AT_ONCE = 2**21

Formula = Callable[[Any, Any, Values], Values]
"""From gold [N], scores [N] and the targets' weights [R, N] to the metric [R]; NaN if undefined."""


def _over_targets(formula: Formula, in_folds: bool = True) -> Callable[[Counts, Values], Values]:
    def weighted(counts: Counts, weights: Values) -> Values:
        unit, gold, score = (np.asarray(counts[key]) for key in ("unit", "gold", "score"))
        fold = np.asarray(counts["fold"] if in_folds and "fold" in counts else 0 * unit)
        blocks = np.array_split(weights, 1 + len(weights) * len(unit) // _CELLS_AT_ONCE)
        with np.errstate(invalid="ignore", divide="ignore"):
            found = [
                np.concatenate([formula(gold[of], score[of], x[:, unit[of]]) for x in blocks])
                for of in (fold == number for number in np.unique(fold))
            ]
        return _mean_of_defined(found)

    return weighted


def _mean_of_defined(rows: Any) -> Values:
    defined = np.isfinite(rows)
    with np.errstate(invalid="ignore"):
        return np.where(defined, rows, 0).sum(axis=0) / defined.sum(axis=0)


def _ranks(values: Any, weights: Values) -> Values:
    """[R, N]: the weight below each value, and half of that which ties with it."""
    order = np.argsort(values)
    is_new = np.concatenate([[True], np.diff(values[order]) != 0])
    tied = np.add.reduceat(weights[:, order], np.flatnonzero(is_new), axis=1)
    level = np.empty(len(values), dtype=np.int64)
    level[order] = is_new.cumsum() - 1
    return (tied.cumsum(axis=1) - tied / 2)[:, level]


def _auroc(gold: Any, score: Any, weights: Values) -> Values:
    """With several classes, the mean of each against the rest."""
    columns = np.ascontiguousarray(weights.T)  # [N, R]
    classes = enumerate(score.T) if score.ndim == 2 else [(1, score)]
    return _mean_of_defined([_ordered_pairs(gold == k, x, columns) for k, x in classes])


def _ordered_pairs(is_positive: Any, score: Any, columns: Values) -> Values:
    """Their share. A negative counts half from the first positive that ties, and whole above."""
    from scipy import sparse

    positives = np.flatnonzero(is_positive)
    positives = positives[np.argsort(score[positives])]
    ranked, own = score[positives], score[~is_positive]
    firsts = np.column_stack([ranked.searchsorted(own), ranked.searchsorted(own, "right")]).ravel()
    halves = np.full(len(firsts), 0.5), firsts, np.append(0, 2 * np.cumsum(~is_positive))
    below = (sparse.csc_array(halves, (len(ranked) + 1, len(score))) @ columns).cumsum(axis=0)
    weights = columns[positives]
    return (weights * below[:-1]).sum(axis=0) / (weights.sum(axis=0) * below[-1])


def _centred(values: Any, weights: Values) -> Values:
    values = np.broadcast_to(values, weights.shape)
    # Less one that counts, so that a constant is exactly 0.
    values = values - np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)
    return values - (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1)[:, None]


def _pearson(gold: Any, score: Any, weights: Values) -> Values:
    x, y = _centred(gold, weights), _centred(score, weights)
    xy, xx, yy = ((weights * a * b).sum(axis=1) for a, b in ((x, y), (x, x), (y, y)))
    return (xy / np.sqrt(xx * yy)).clip(-1, 1)


def _spearman(gold: Any, score: Any, weights: Values) -> Values:
    return _pearson(_ranks(gold, weights), _ranks(score, weights), weights)


def _r2(gold: Any, score: Any, weights: Values) -> Values:
    spread = (weights * _centred(gold, weights) ** 2).sum(axis=1)
    return 1 - weights @ (gold - score) ** 2 / spread


def _class_counts(counts: Counts, weights: Values) -> list[Values]:
    """[R, K] each: how often a class is gold, predicted, and both."""
    from scipy import sparse  # Finding a finished run should not wait for it.

    unit, gold, predicted = (np.asarray(counts[key]) for key in ("unit", "gold", "predicted"))
    shape, ones = (weights.shape[1], max(gold.max(), predicted.max()) + 1), np.ones(len(unit))
    cells = ((ones, gold), (ones, predicted), (ones * (gold == predicted), gold))
    return [weights @ sparse.csr_array((x, (unit, label)), shape) for x, label in cells]


def _balanced_accuracy(counts: Counts, weights: Values) -> Values:
    gold, _, right = _class_counts(counts, weights)
    return _mean_of_defined((right / np.where(gold > 0, gold, np.nan)).T)


def _mcc(counts: Counts, weights: Values) -> Values:
    t, p, right = _class_counts(counts, weights)
    n = t.sum(axis=1)
    spreads = (n**2 - (p * p).sum(axis=1)) * (n**2 - (t * t).sum(axis=1))
    return (right.sum(axis=1) * n - (p * t).sum(axis=1)) / np.sqrt(np.where(spreads, spreads, 1))


def _pairs_right(counts: Counts) -> Values:
    signed = np.where(np.asarray(counts["gold"]) == 1, 1, -1) * np.asarray(counts["score"])
    margins = np.bincount(counts["unit"], signed, len(counts["targets"]))
    return (np.sign(margins) + 1) / 2 * _is_pair(counts)


def _is_pair(counts: Counts) -> Values:
    return np.asarray(counts["targets"]) / 2


def are_pairs(unit: Any, gold: Any) -> bool:
    """Whether each unit has one target of class 0, one of class 1, and no other."""
    zeros, ones = (np.sort(unit[gold == label]) for label in (0, 1))
    is_whole = len(np.unique(zeros)) == len(zeros) == len(unit) / 2
    return is_whole and np.array_equal(zeros, ones)


AUROC = Metric("auroc", "AUROC", _over_targets(_auroc), weighs_classes_alike=True)
BALANCED_ACCURACY = Metric(
    "balanced_accuracy", "balanced accuracy", _balanced_accuracy, weighs_classes_alike=True
)
MCC = Metric("mcc", "MCC", _mcc, worst=-1.0, weighs_classes_alike=True)
PAIR_ACCURACY = Metric.ratio("pair_accuracy", "pair accuracy", _pairs_right, _is_pair)
R2 = Metric("r2", "R²", _over_targets(_r2, in_folds=False), worst=-np.inf)
PEARSON = Metric("pearson", "Pearson", _over_targets(_pearson), worst=-1.0)
RANK_CORRELATION = Metric("spearman", "Spearman", _over_targets(_spearman), worst=-1.0)

OF_CLASSES = (AUROC, BALANCED_ACCURACY, MCC, PAIR_ACCURACY)
OF_NUMBERS = (R2, PEARSON, RANK_CORRELATION)
HEADLINES = {metric.name: metric for metric in (F1, ACCURACY, *OF_CLASSES, *OF_NUMBERS)}
"""What an edge probe's record may name as its headline."""
