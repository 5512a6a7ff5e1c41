"""Metrics that need each target's outcome: AUROC, MCC, R² and their kin.

Their counts hold, for each of N targets, its sentence (`unit`), its `gold` class or number, the
`predicted` class, and a `score`: a number, a margin for class 1, or each class's probability.
Under cross-validation they hold its `fold` too. Each fold's probe has a scale of its own, so ranks
and correlations are taken within each fold, and averaged.

Every function scores R bootstrap resamples at once, each given as a row of weights.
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
    """Turn a formula over weighted targets into a metric over weighted sentences."""

    def weighted(counts: Counts, weights: Values) -> Values:
        sentence, gold, score = (np.asarray(counts[key]) for key in ("unit", "gold", "score"))
        has_folds = in_folds and "fold" in counts
        fold = np.asarray(counts["fold"]) if has_folds else np.zeros_like(sentence)
        blocks = np.array_split(weights, 1 + len(weights) * len(sentence) // _CELLS_AT_ONCE)
        by_fold = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for number in np.unique(fold):
                rows = fold == number
                parts = [
                    formula(gold[rows], score[rows], block[:, sentence[rows]]) for block in blocks
                ]
                by_fold.append(np.concatenate(parts))
        return _mean_of_defined(by_fold)

    return weighted


def _mean_of_defined(rows: Any) -> Values:
    """Return each column's mean over its finite entries, or NaN if it has none."""
    defined = np.isfinite(rows)
    with np.errstate(invalid="ignore"):
        return np.where(defined, rows, 0).sum(axis=0) / defined.sum(axis=0)


def _ranks(values: Any, weights: Values) -> Values:
    """Return weighted ranks [R, N]: the weight below each value, plus half of that which ties."""
    order = np.argsort(values)
    is_new = np.concatenate([[True], np.diff(values[order]) != 0])
    tied = np.add.reduceat(weights[:, order], np.flatnonzero(is_new), axis=1)
    level = np.empty(len(values), dtype=np.int64)
    level[order] = is_new.cumsum() - 1
    return (tied.cumsum(axis=1) - tied / 2)[:, level]


def _auroc(gold: Any, score: Any, weights: Values) -> Values:
    """Return the AUROC. With several classes, it is the mean of each against the rest."""
    columns = np.ascontiguousarray(weights.T)  # [N, R]
    classes = enumerate(score.T) if score.ndim == 2 else [(1, score)]
    return _mean_of_defined(
        [_binary_auroc(gold == label, label_score, columns) for label, label_score in classes]
    )


def _binary_auroc(is_positive: Any, score: Any, weights: Values) -> Values:
    """Return the weighted share of pairs in which a positive outscores a negative.

    A tie counts half. Here `weights` is [N, R].
    """
    from scipy import sparse

    positives = np.flatnonzero(is_positive)
    positives = positives[np.argsort(score[positives])]
    ranked = score[positives]
    negative_scores = score[~is_positive]
    # Each negative adds half its weight from the first positive that ties with it, and the other
    # half from the first positive above it.
    first_tied = ranked.searchsorted(negative_scores)
    first_above = ranked.searchsorted(negative_scores, "right")
    row_indices = np.column_stack([first_tied, first_above]).ravel()
    column_starts = np.append(0, 2 * np.cumsum(~is_positive))
    halves = sparse.csc_array(
        (np.full(len(row_indices), 0.5), row_indices, column_starts), (len(ranked) + 1, len(score))
    )
    below = (halves @ weights).cumsum(axis=0)  # Its last row is the weight of all negatives.
    positive_weights = weights[positives]
    all_pairs = positive_weights.sum(axis=0) * below[-1]
    return (positive_weights * below[:-1]).sum(axis=0) / all_pairs


def _centred(values: Any, weights: Values) -> Values:
    """Return the values less their weighted mean [R, N]."""
    values = np.broadcast_to(values, weights.shape)
    # Subtracting one of the values first makes a constant exactly 0.
    values = values - np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)
    return values - (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1)[:, None]


def _pearson(gold: Any, score: Any, weights: Values) -> Values:
    """Return the weighted Pearson correlation."""
    x, y = _centred(gold, weights), _centred(score, weights)
    xy, xx, yy = ((weights * a * b).sum(axis=1) for a, b in ((x, y), (x, x), (y, y)))
    return (xy / np.sqrt(xx * yy)).clip(-1, 1)


def _spearman(gold: Any, score: Any, weights: Values) -> Values:
    """Return the weighted rank correlation."""
    return _pearson(_ranks(gold, weights), _ranks(score, weights), weights)


def _r2(gold: Any, score: Any, weights: Values) -> Values:
    """Return the share of gold's variance that the scores explain."""
    spread = (weights * _centred(gold, weights) ** 2).sum(axis=1)
    return 1 - weights @ (gold - score) ** 2 / spread


def _class_counts(counts: Counts, weights: Values) -> list[Values]:
    """Return how often each class is gold, is predicted, and is both: [R, K] each."""
    from scipy import sparse  # Finding a finished run should not wait for it.

    unit, gold, predicted = (np.asarray(counts[key]) for key in ("unit", "gold", "predicted"))
    shape = (weights.shape[1], max(gold.max(), predicted.max()) + 1)
    ones = np.ones(len(unit))
    cells = ((ones, gold), (ones, predicted), (ones * (gold == predicted), gold))
    return [weights @ sparse.csr_array((values, (unit, label)), shape) for values, label in cells]


def _balanced_accuracy(counts: Counts, weights: Values) -> Values:
    """Return the mean recall of the classes that occur."""
    gold, _, right = _class_counts(counts, weights)
    return _mean_of_defined((right / np.where(gold > 0, gold, np.nan)).T)


def _mcc(counts: Counts, weights: Values) -> Values:
    """Return Matthews' correlation coefficient, or 0 if gold or the predictions are constant."""
    gold, predicted, right = _class_counts(counts, weights)
    n = gold.sum(axis=1)
    covariance = right.sum(axis=1) * n - (predicted * gold).sum(axis=1)
    variances = (n**2 - (predicted * predicted).sum(axis=1)) * (n**2 - (gold * gold).sum(axis=1))
    return covariance / np.sqrt(np.where(variances, variances, 1))


def _pairs_right(counts: Counts) -> Values:
    """Return for each minimal pair 1 if its positive scores higher, 0.5 for a tie, or else 0."""
    signed = np.where(np.asarray(counts["gold"]) == 1, 1, -1) * np.asarray(counts["score"])
    margins = np.bincount(counts["unit"], signed, len(counts["targets"]))
    return (np.sign(margins) + 1) / 2 * _pair_counts(counts)


def _pair_counts(counts: Counts) -> Values:
    """Return how many pairs each sentence holds: 1, or 0 if it has no targets."""
    return np.asarray(counts["targets"]) / 2


def are_pairs(unit: Any, gold: Any) -> bool:
    """Return whether each unit has one target of class 0, one of class 1, and no other."""
    zeros, ones = (np.sort(unit[gold == label]) for label in (0, 1))
    is_whole = len(np.unique(zeros)) == len(zeros) == len(unit) / 2
    return is_whole and np.array_equal(zeros, ones)


AUROC = Metric("auroc", "AUROC", _over_targets(_auroc), weighs_classes_alike=True)
BALANCED_ACCURACY = Metric(
    "balanced_accuracy", "balanced accuracy", _balanced_accuracy, weighs_classes_alike=True
)
MCC = Metric("mcc", "MCC", _mcc, worst=-1.0, weighs_classes_alike=True)
PAIR_ACCURACY = Metric.ratio("pair_accuracy", "pair accuracy", _pairs_right, _pair_counts)
R2 = Metric("r2", "R²", _over_targets(_r2, in_folds=False), worst=-np.inf)
PEARSON = Metric("pearson", "Pearson", _over_targets(_pearson), worst=-1.0)
RANK_CORRELATION = Metric("spearman", "Spearman", _over_targets(_spearman), worst=-1.0)

OF_CLASSES = (AUROC, BALANCED_ACCURACY, MCC, PAIR_ACCURACY)
OF_NUMBERS = (R2, PEARSON, RANK_CORRELATION)
HEADLINES = {metric.name: metric for metric in (F1, ACCURACY, *OF_CLASSES, *OF_NUMBERS)}
"""What an edge probe's record may name as its headline."""
