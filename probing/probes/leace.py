"""LEACE (Belrose et al. 2023): the least edit after which no linear probe reads a concept.

With S the covariance of X, W = (S^1/2)^+ and U a basis of the columns of W Cov(X, Z), it is

    r(x) = x - W^+ U U^T W (x - mean)
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probing.data.batches import Indices
from probing.models.states import Affine
from probing.probes.convex.design import CONSTANT_VECTOR, MOST_EXACT_CELLS, gram

_SMALLEST_VARIANCE, _SMALLEST_CORRELATION = 1e-12, 1e-6


@dataclass(frozen=True)
class Moments:
    """Of X [n, D] and of labels Z [n, K], in float64 and with divisor n."""

    rows: int
    mean: Tensor  # [D]
    covariance: Tensor  # [D, D]
    crosses: list[Tensor]
    """[D, K]: the covariance of X with Z, and then with each shuffle of it."""
    label_covariance: Tensor  # [K, K]
    shrinks: bool = True

    @classmethod
    def of(
        cls,
        blocks: Iterable[Tensor],
        labels: sparse.csr_array,
        shuffles: Sequence[Indices] = (),
        shrinks: bool = True,
    ) -> Self:
        """From one pass over the rows of X, in order."""
        rows, z = labels.shape[0], labels.astype(np.float64)
        columns = sparse.hstack([np.ones((rows, 1)), z, *(z[x] for x in shuffles)], "csr")
        centre: Tensor | None = None
        sums = torch.zeros((), dtype=torch.float64)

        def centred() -> Iterator[Tensor]:
            """Sums about a rough centre lose nothing to a large common offset."""
            nonlocal centre, sums
            start = 0
            for block in blocks:
                block = block.double() if rows * block.shape[1] <= MOST_EXACT_CELLS else block
                centre = block.mean(dim=0) if centre is None else centre
                block, own = block - centre, columns[start : (start := start + len(block))]
                values = block.cpu().numpy()
                sums = sums + torch.from_numpy(own.astype(values.dtype).T @ values).double()
                yield block

        squares = gram(centred()).cpu() / rows
        assert centre is not None
        shift, label_mean = sums[0] / rows, torch.from_numpy(z.sum(axis=0)) / rows
        crosses = (sums[1:].T / rows).split(z.shape[1], dim=1)
        return cls(
            rows,
            centre.cpu() + shift,
            squares - shift.outer(shift),
            [cross - shift.outer(label_mean) for cross in crosses],
            torch.from_numpy((z.T @ z).toarray()) / rows - label_mean.outer(label_mean),
            shrinks,
        )

    @property
    def variance(self) -> float:
        """Summed over the coordinates."""
        total = float(self.covariance.trace())
        return total if total > (CONSTANT_VECTOR * float(self.mean.norm())) ** 2 else 0.0

    def eraser(self, shuffle: int = 0, rank: int | None = None) -> Affine:
        """Of the labels, or of a shuffle from 1. A lower `rank` takes the most readable."""
        axes, deviations = self._whitening
        # With Z whitened too, a rare class weighs as much as a common one, and so is not cut off.
        whitened = axes.T @ self.crosses[shuffle] @ self._label_whitening / deviations[:, None]
        u, correlations, _ = torch.linalg.svd(whitened, full_matrices=False)
        u = u[:, correlations > _SMALLEST_CORRELATION][:, :rank]
        return Affine.removing(self.mean, axes / deviations @ u, axes * deviations @ u)

    def edit_share(self, edit: Affine) -> float:
        """The mean squared edit, over the variance. Equal rank is not equal size."""
        removed = (edit.read.T @ self.covariance @ edit.read * (edit.write.T @ edit.write)).sum()
        return float(removed + edit.shift.square().sum()) / self.variance if self.variance else 0.0

    @cached_property
    def _whitening(self) -> tuple[Tensor, Tensor]:
        """The axes [D, r] along which X varies, and its deviation along each."""
        values, axes = torch.linalg.eigh(self.covariance)
        if self.shrinks and self.variance:  # Towards a sphere, as Bodnar et al. (2014) do.
            spread = float((values - values.mean()).square().sum())
            kept = max(0.0, 1 - self.variance**2 / self.rows / spread) if spread else 0.0
            values = kept * values + (1 - kept) * values.mean()
        varies = (values > _SMALLEST_VARIANCE * values[-1]) & bool(self.variance)
        return axes[:, varies], values[varies].sqrt()

    @cached_property
    def _label_whitening(self) -> Tensor:
        values, axes = torch.linalg.eigh(self.label_covariance)
        varies = values > _SMALLEST_VARIANCE * max(1.0, float(values[-1]))
        return axes[:, varies] / values[varies].sqrt()
