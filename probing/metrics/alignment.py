"""How well one space maps onto another: Procrustes, canonical correlations and neighbours.

X [n, D] and Y [n, E] hold the same n tokens. Independent noise scores far from 0 in all of these
when n is not much larger than the width, so each score comes with that of shuffled rows.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 10
_SVCCA_VARIANCE = 0.99
# Stored vectors are rounded to 16 bits, which fills the direction that a LayerNorm leaves empty.
_SMALLEST_VARIANCE = 1e-5
_ROWS_AT_ONCE = 1024

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Rotation:
    """The turn and shift that brings one model's vectors closest to another's."""

    source_mean: Tensor
    matrix: Tensor
    target_mean: Tensor

    @classmethod
    def fit(cls, source: Tensor, target: Tensor) -> Self:
        """From paired rows. It needs more of them than the vectors have coordinates."""
        (y, y_mean), (x, x_mean) = _centred(source), _centred(target)
        u, _, vt = torch.linalg.svd(y.T @ x)
        return cls(*(part.to(source.dtype) for part in (y_mean, u @ vt, x_mean)))

    def __call__(self, vectors: Tensor) -> Tensor:
        source, matrix, target = (x.to(vectors.device) for x in vars(self).values())
        return torch.addmm(target, vectors - source, matrix)


def alignment_scores(x: Tensor, y: Tensor, *, seed: int = 0) -> Scores:
    """`procrustes`, `svcca`, `pwcca` and `neighbour_overlap`, each also with `_floor`."""
    first, second = _Space(x), _Space(y)
    shuffled = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed)).to(x.device)
    floors = _compare(first, second, shuffled)
    scores = _compare(first, second, torch.arange(len(x), device=x.device))
    return scores | {f"{name}_floor": floor for name, floor in floors.items()}


class _Space:
    def __init__(self, rows: Tensor) -> None:
        centred, _ = _centred(rows)
        squares, axes = (part.flip(-1) for part in torch.linalg.eigh(centred.T @ centred))
        self.varies = bool(centred.norm() > 1e-6 * rows.norm())
        self.norm = float(centred.norm())
        kept = int((squares > _SMALLEST_VARIANCE * squares.quantile(0.5).clamp(min=0)).sum())
        kept = min(kept, int((squares > 1e-13 * squares[0]).sum()))
        self.lengths, self.axes = squares[:kept].sqrt(), axes[:, :kept]
        self.basis = centred @ (self.axes / self.lengths)  # Orthonormal columns.
        self.main = int((squares.cumsum(0) < _SVCCA_VARIANCE * squares.sum()).sum()) + 1
        self.neighbours = _neighbours(rows)


def _compare(x: _Space, y: _Space, order: Tensor) -> Scores:
    """With Y's rows in that order."""
    if not (x.varies and y.varies):
        return dict.fromkeys(("procrustes", "svcca", "pwcca", "neighbour_overlap"))
    cross = x.basis.T @ y.basis[order]
    nuclear = torch.linalg.svdvals(x.lengths[:, None] * cross * y.lengths).sum()
    variates, correlations, _ = torch.linalg.svd(cross, full_matrices=False)
    weights = ((variates.T * x.lengths) @ x.axes.T).abs().sum(dim=1)
    theirs = order.argsort()[y.neighbours[order]]
    shared = (x.neighbours[:, :, None] == theirs[:, None]).any(dim=2)
    return {
        "procrustes": math.sqrt(max(0.0, 2 - 2 * float(nuclear) / (x.norm * y.norm))),
        "svcca": float(torch.linalg.svdvals(cross[: x.main, : y.main]).clamp(max=1).mean()),
        "pwcca": float(weights @ correlations.clamp(max=1) / weights.sum()),
        "neighbour_overlap": float(shared.double().mean()),
    }


def _centred(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean = (rows := rows.double()).mean(dim=0)
    return rows - mean, mean


def _neighbours(rows: Tensor) -> Tensor:
    """[n, k] by cosine. Copies of a token tie at layer 0, and then the earlier ones count."""
    units, found = F.normalize(rows.double(), dim=1), []
    ties = 1e-13 * torch.arange(len(rows), device=rows.device, dtype=torch.float64)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        cosines = torch.addmm(-ties, units[first : first + _ROWS_AT_ONCE], units.T)
        cosines.diagonal(first).fill_(-torch.inf)
        found.append(cosines.topk(min(NEIGHBOURS, len(rows) - 1), dim=1).indices)
    return torch.cat(found)
