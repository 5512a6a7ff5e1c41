"""The design matrix: train's vectors, standardised, in memory or read again for each pass."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

CONSTANT_VECTOR = 1e-5
"""Below this share of its size, a vector varies only by its rounding."""
MOST_BYTES = 1_400_000_000
"""A larger matrix is not held."""
MOST_EXACT_CELLS = 2**23  # Up to here float64 costs little.
_CELLS_IN_A_BLOCK = 2**20
_GRAM_BAND = 192
_CONSTANT_COORDINATE = 1e-6  # Below this share of its size, it varies only by its rounding.

Blocks = Callable[[], Iterable[Tensor]]
"""Gives the N vectors in order, some rows [n, D] at a time. They may be overwritten."""


class Design:
    """X [N, D]. Each column has mean 0 and deviation 1 (divisor N); a constant one is all 0."""

    def __init__(self, read: Blocks, rows: int) -> None:
        self._read, self.rows = read, rows
        self._held: Tensor | None = None
        first = next(iter(read()))
        self.width, self.device = first.shape[1], first.device
        cells = rows * self.width
        self.dtype = torch.float64 if cells <= MOST_EXACT_CELLS else torch.float32
        # Sums about a rough centre lose nothing to a large common offset.
        self._centre = first.mean(dim=0)
        if cells * self.dtype.itemsize <= MOST_BYTES:
            self._held = first.new_empty(rows, self.width, dtype=self.dtype)
        sums = first.new_zeros(2, self.width, dtype=torch.float64)
        for at, block in self._centred():
            sums += torch.stack([block.sum(dim=0), block.square().sum(dim=0)])
            if self._held is not None:
                self._held[at] = block
        self._shift, squares = sums / rows
        self.mean = self._centre + self._shift
        self.deviation = (squares - self._shift**2).clamp(min=0).sqrt()
        varies = self.deviation > _CONSTANT_COORDINATE * self.mean.abs()
        varies &= self.deviation.norm() > CONSTANT_VECTOR * self.mean.norm()
        self.factor = torch.where(varies, 1 / self.deviation, 0)
        if self._held is not None:
            for _, block in self.blocks():
                self._standardize(block)

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """One pass over X, in blocks that stay in the processor's cache."""
        if self._held is None:
            return ((at, self._standardize(block)) for at, block in self._centred())
        held, step = self._held, max(256, _CELLS_IN_A_BLOCK // self.width)
        step = step if self.device.type == "cpu" else self.rows
        return ((slice(at, at + step), held[at : at + step]) for at in range(0, self.rows, step))

    def take(self, rows: Tensor) -> Tensor:
        """These rows of X, which are in order."""
        if self._held is not None:
            return self._held[rows]
        parts = (
            x[rows[(at.start <= rows) & (rows < at.stop)] - at.start] for at, x in self.blocks()
        )
        return torch.cat(list(parts))

    def sample(self, rows: Tensor) -> Self:
        """The design of those rows, held in memory and standardised as all of them are."""
        part = copy(self)
        part._held, part.rows = self.take(rows), len(rows)
        part.__dict__.pop("spectrum", None)
        return part

    def columns(self, kept: Tensor) -> Self:
        """The design of those alone."""
        return type(self)(lambda: (block[:, kept] for _, block in self.blocks()), self.rows)

    def cross(self, targets: Tensor) -> Tensor:
        """The transpose of X times `targets` [N, R], in float64."""
        total = self.mean.new_zeros(targets.shape[1], self.width)
        for at, block in self.blocks():
            total += targets[at].to(self.dtype).T @ block
        return total.T

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        """Of the transpose of X times X: the eigenvalues [r] above 0, and their vectors [D, r]."""
        if self.rows < self.width:
            return spectrum_of(self.take(torch.arange(self.rows, device=self.device)))
        return _positive_part(gram(block for _, block in self.blocks()))

    def _centred(self) -> Iterator[tuple[slice, Tensor]]:
        start = 0
        for block in self._read():
            yield slice(start, start := start + len(block)), block.to(self.dtype).sub_(self._centre)

    def _standardize(self, centred: Tensor) -> Tensor:
        return centred.sub_(self._shift.to(self.dtype)).mul_(self.factor.to(self.dtype))


def gram(blocks: Iterable[Tensor]) -> Tensor:
    """The transpose of X times X, in float64. Being symmetric, only half of it is multiplied."""
    total = None
    for block in blocks:
        width = block.shape[1]
        total = block.new_zeros(width, width, dtype=torch.float64) if total is None else total
        for a, b in pairwise([*range(0, width, _GRAM_BAND), width]):
            total[a:b, a:] += block[:, a:b].T @ block[:, a:]
    assert total is not None
    return total.triu() + total.triu(1).T


def spectrum_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """As `Design.spectrum`, through the smaller side of x."""
    if len(x) >= x.shape[1]:
        return _positive_part(gram([x]))
    x = x.double()
    values, vectors = _positive_part(x @ x.T)
    return values, x.T @ (vectors / values.sqrt())


def _positive_part(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    kept = values > 1e-13 * values[-1].clamp(min=0)
    return values[kept], vectors[:, kept]
