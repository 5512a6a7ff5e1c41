"""The heads that need no iteration, and the ranking of coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from probing.probes.convex.design import Design


@dataclass(frozen=True)
class Solution:
    """R scores, each linear in the standardised vector."""

    weights: Tensor  # [D, R]
    bias: Tensor  # [R]
    penalty: float | None = None
    objective: float | None = None
    """What was minimised, in scikit-learn's scaling."""
    steps: int = 0
    converged: bool = True


def ridge(x: Design, targets: Tensor, alphas: Sequence[float]) -> Iterator[Solution]:
    """One eigendecomposition serves every alpha. Classes are the numbers -1 and 1."""
    values, vectors = x.spectrum
    cross, mean = x.cross(targets), targets.sum(dim=0, dtype=torch.float64) / x.rows
    squares = (targets * targets).sum(dtype=torch.float64) - x.rows * mean.square().sum()
    if targets.dtype == torch.bool:
        cross, mean, squares = 2 * cross, 2 * mean - 1, 4 * squares
    projected = vectors.T @ cross
    for alpha in alphas:
        shrunk = projected / (values + alpha)[:, None]
        yield Solution(vectors @ shrunk, mean, alpha, float(squares - (shrunk * projected).sum()))


def mean_difference(x: Design, gold: Tensor, are_exclusive: bool) -> Solution:
    """Each column against the rest, with the boundary midway; or the nearest class's mean."""
    own, rest = _means(x.cross(gold), gold)
    if are_exclusive:
        return Solution(own, -own.square().sum(dim=0) / 2)
    return Solution(own - rest, -((own - rest) * (own + rest)).sum(dim=0) / 2)


def ranking(cross: Tensor, gold: Tensor, are_exclusive: bool) -> Tensor:
    """The coordinates, best first, by how far apart the classes' means lie; ties by index.

    For numbers, that is by their correlation. `cross` is `Design.cross(gold)`.
    """
    if gold.dtype != torch.bool:
        merits = cross.abs().sum(dim=1)
    elif are_exclusive:
        means = _means(cross, gold)[0].sort(dim=1).values
        classes = means.shape[1]  # In order, each is added or taken away a known number of times.
        merits = means @ torch.arange(1 - classes, classes, 2).to(means)
    else:
        merits = torch.sub(*_means(cross, gold)).abs().sum(dim=1)
    return merits.argsort(descending=True, stable=True)


def _means(sums: Tensor, gold: Tensor) -> tuple[Tensor, Tensor]:
    """[D, R] each: of the rows that have each column's label, and of the others."""
    counts = gold.sum(dim=0)
    return sums / counts, -sums / (len(gold) - counts)
