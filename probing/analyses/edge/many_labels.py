"""Linear models for the text baselines whose cost stays low with hundreds of labels.

A logistic regression on a bag of words keeps some twenty copies of a weight for every word and
label. These keep one number for every row and label at most.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Scores = NDArray[np.float32]
Scorer = Callable[[Any], Scores]
"""A fitted model, which turns features [N, D] into a score for each label [N, K]."""

RIDGE_PENALTY = 1.0
_STEPS = 8  # On rows of unit length, further steps no longer move the accuracy.
_LABELS_AT_ONCE = 64
_VARIANCE_FLOOR = 1e-3
_LOG_GAINS = (-5.0, 7.0)


def sparse_ridge(features: Any, gold: Any) -> Scorer:
    """Regress each label on sparse rows of unit length, such as tf-idf.

    `gold` is sparse [N, K]. The scores estimate each label's probability.
    """
    features = features.astype(np.float32)
    gold = gold.astype(np.float32).tocsc()
    transposed = features.T.tocsr()
    prior = np.asarray(gold.mean(axis=0), dtype=np.float32).ravel()
    starts = range(0, len(prior), _LABELS_AT_ONCE)
    blocks = [slice(start, start + _LABELS_AT_ONCE) for start in starts]
    coefficients = [
        _solve_dual(features, transposed, gold[:, block].toarray(order="C") - prior[block])
        for block in blocks
    ]

    def scores(rows: Any) -> Scores:
        rows = rows.astype(np.float32)
        return np.hstack([rows @ (transposed @ block) for block in coefficients]) + prior

    return scores


def _solve_dual(features: Any, transposed: Any, targets: Scores) -> Scores:
    """Solve (X X' + penalty I) A = targets by conjugate gradients, all columns in one product.

    scipy's solver takes one column at a time, which is many times slower.
    """
    solution = np.zeros_like(targets)  # [N, K]
    residual = targets.copy()
    direction = targets.copy()
    error = _column_products(residual, residual)  # [K]
    tiny = np.finfo(np.float32).tiny
    for _ in range(_STEPS):
        image = features @ (transposed @ direction) + RIDGE_PENALTY * direction
        step = error / (_column_products(direction, image) + tiny)
        solution += step * direction
        residual -= step * image
        previous_error = error
        error = _column_products(residual, residual)
        direction *= error / (previous_error + tiny)
        direction += residual
    return solution


def _column_products(first: Scores, second: Scores) -> Scores:
    """Return the dot product of each pair of columns: [K]."""
    return np.einsum("nk,nk->k", first, second)


def linear_discriminant(features: NDArray[np.float64], gold: Any) -> Scorer:
    """Fit Gaussian classes with one covariance to a few standardised features.

    The scores are log-probabilities, up to a constant for each row. Unlike scikit-learn's, it
    keeps a feature that is constant within each class, which is the most telling kind.
    """
    gold = gold.astype(float)
    sizes = np.asarray(gold.sum(axis=0)).ravel()  # [K]
    means = gold.T @ features / np.maximum(sizes, 1)[:, None]  # [K, D]
    spread = features - gold @ means
    covariance = spread.T @ spread / len(spread) + _VARIANCE_FLOOR * np.eye(features.shape[1])
    weights = np.linalg.solve(covariance, means.T)  # [D, K]
    bias = np.log(np.maximum(sizes, 1)) - np.einsum("kd,dk->k", means, weights) / 2
    return lambda rows: (rows @ weights + bias).astype(np.float32)


def best_gain(scores: Scores, classes: NDArray[np.int64]) -> float:
    """Return the factor on the scores whose softmax gives these classes the least loss."""
    if not len(classes):
        return 1.0
    scores = scores - scores.max(axis=1, keepdims=True)
    mean_gold_score = float(scores[np.arange(len(classes)), classes].mean())

    def loss(log_gain: float) -> float:
        gain = float(np.exp(log_gain))
        return float(np.log(np.exp(gain * scores).sum(axis=1)).mean()) - gain * mean_gold_score

    best = optimize.minimize_scalar(loss, bounds=_LOG_GAINS, options={"xatol": 0.05})
    return float(np.exp(best.x))


def class_shares(scores: Scores, gain: float, is_trained: NDArray[np.bool_]) -> Scores:
    """Return the softmax of the scores, over the classes that train has."""
    return special.softmax(np.where(is_trained, gain * scores, -np.inf), axis=1)
