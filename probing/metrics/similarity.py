"""RSA and linear CKA from sums over rows, so that no n x n matrix is needed.

Each score is term(X, Y) / sqrt(term(X, X) term(Y, Y)), and each term comes from one matrix of
sums, extended(X).T @ extended(Y), which can be added up over any number of rows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_ROWS = 4
_ROUNDING = 1e-12


class Terms(NamedTuple):
    """The numerators of RSA, CKA and debiased CKA."""

    covariance: float
    """The covariance of the two kernels' entries off the diagonal. On unit rows, it gives RSA."""
    hsic: float
    unbiased_hsic: float


def extended(rows: Tensor) -> Tensor:
    """Return each row followed by its squared norm and by 1: [n, D + 2], in float64."""
    rows = rows.double()
    norms = rows.square().sum(dim=1, keepdim=True)
    return torch.cat([rows, norms, torch.ones_like(norms)], dim=1)


def terms(sums: Tensor) -> Terms:
    """Return the three terms from extended(X).T @ extended(Y).

    K and L are the linear kernels of X and Y, and K0 and L0 the same with a zero diagonal.
    """
    cross = sums[:-2, :-2]  # X.T @ Y
    sum_x, sum_y = sums[:-2, -1], sums[-1, :-2]
    (diagonal_products, trace_k), (trace_l, n) = sums[-2:, -2:].tolist()
    products = float(torch.linalg.matrix_norm(cross)) ** 2  # The sum of K * L.
    row_products = float(sum_x @ cross @ sum_y)  # The sum of K @ L.
    sum_k, sum_l = float(sum_x @ sum_x), float(sum_y @ sum_y)
    hsic = products - 2 * row_products / n + sum_k * sum_l / n**2

    # The same three sums for K0 and L0.
    products0 = products - diagonal_products
    through_diagonals = float(sum_x @ sums[:-2, -2] + sum_y @ sums[-2, :-2])
    row_products0 = row_products - through_diagonals + diagonal_products
    totals0 = (sum_k - trace_k) * (sum_l - trace_l)
    covariance = products0 - totals0 / (n * (n - 1))
    unbiased_hsic = 0.0
    if n > 2:
        unbiased_hsic = products0 + totals0 / ((n - 1) * (n - 2)) - 2 * row_products0 / (n - 2)

    values = (covariance, hsic, unbiased_hsic)
    return Terms(*(0.0 if abs(value) <= _ROUNDING * products else value for value in values))


def normalised(xy: float, xx: float, yy: float) -> float | None:
    """Return xy / sqrt(xx * yy), or None if all of a model's vectors are equally similar."""
    return max(-1.0, min(1.0, xy / math.sqrt(xx * yy))) if xx > 0 and yy > 0 else None
