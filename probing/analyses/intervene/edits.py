"""One layer's edits: erasing, steering or fixing neurons, each with its controls."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probing.analyses.intervene.settings import Intervention
from probing.analyses.intervene.targets import Targets, shuffled_rows
from probing.models.states import MASK, Affine, Edit
from probing.probes.convex.closed_form import ranking
from probing.probes.leace import Moments
from probing.probes.vectors import TargetVectors
from probing.store.features import Features


@dataclass(frozen=True)
class Edits:
    """Of one size."""

    amount: float
    edited: Edit
    random: list[Edit]
    shuffled: list[Edit]

    def all(self) -> list[Edit]:
        return [self.edited, *self.random, *self.shuffled]


class Fitter:
    """Fits any layer's edits, from one pass over its vectors."""

    def __init__(
        self, options: Intervention, targets: Targets, is_multi_label: bool, seed: int
    ) -> None:
        self._options, self._targets, self._seed = options, targets, seed
        self._is_multi_label = is_multi_label
        kinds = [targets.probed] if options.name == "steer" else targets.fitted
        self._vectors = {
            kind: TargetVectors((x := targets.fitted[kind]).spans, x.joined, targets.poolers[kind])
            for kind in kinds
        }

    def moments(self, features: Features, layer: int) -> dict[str, Moments]:
        """By kind of position. Kinds with the same rows get the same shuffles."""
        moments = {}
        for kind, vectors in self._vectors.items():
            table, draws = self._targets.fitted[kind], np.random.default_rng(self._seed)
            shuffles = [shuffled_rows(table, draws) for _ in range(self._options.draws)]
            blocks = vectors.blocks(features, [layer])
            moments[kind] = Moments.of(blocks, table.output_gold, shuffles, self._options.shrinkage)
        return moments

    def erasers(self, moments: Mapping[str, Moments], layer: int) -> Iterator[Edits]:
        """A random subspace is removed about the mean. Both controls have the eraser's rank."""
        real = {kind: of.eraser(rank=self._options.rank) for kind, of in moments.items()}
        most = max(eraser.rank for eraser in real.values())

        def random(basis: Tensor) -> Edit:
            return {k: Affine.removing(x.mean, basis[:, : x.rank]) for k, x in real.items()}

        yield Edits(
            real[self._targets.probed].rank,
            real,
            [random(torch.linalg.qr(x).Q) for x in self._normal(moments, layer, most)],
            [{k: x.eraser(n, real[k].rank) for k, x in moments.items()} for n in self._shuffles],
        )

    def steerings(
        self, moments: Mapping[str, Moments], layer: int, column: int, weights: Tensor | None
    ) -> Iterator[Edits]:
        """Strength 1 moves the other targets' mean to the label's, along a probe's `weights`.

        For numbers, it is the move that goes with one deviation of them.
        """
        of = moments[self._targets.probed]
        # Classes' means lie the covariance over the label's variance apart. Numbers have 1.
        move = of.crosses[0][:, column] / of.label_covariance[column, column]
        if weights is not None:
            move = (move @ (unit := _unit(weights))) * unit
        random = [_unit(x[:, 0]) * move.norm() for x in self._normal(moments, layer, 1)]
        # Shuffled means differ most where the vectors do, which in a classifier is along its label.
        noises, along = [of.crosses[n][:, column] for n in self._shuffles], _unit(move)
        shuffled = [_unit(x - (x @ along) * along) * move.norm() for x in noises]
        for strength in self._options.amounts:
            yield _edits(
                strength,
                lambda x, c=strength: dict.fromkeys(
                    [*self._targets.fitted, MASK], Affine.adding(c * x)
                ),
                move,
                random,
                shuffled,
            )

    def neurons(self, moments: Mapping[str, Moments], layer: int) -> Iterator[Edits]:
        """The coordinates are ranked as for `head.neurons`, and each gets its mean."""
        of, table = moments[self._targets.probed], self._targets.fitted[self._targets.probed]
        gold, spread = torch.from_numpy(table.output_gold.toarray()), of.covariance.diag().sqrt()
        varies = (gold != gold[0]).any(dim=0)
        scale = torch.where(spread > 0, of.rows / spread, 0)[:, None]
        real, *shuffled = (
            ranking((cross * scale)[:, varies], gold[:, varies], not self._is_multi_label)
            for cross in of.crosses
        )
        random = [x[:, 0].argsort() for x in self._normal(moments, layer, 1)]
        axes = torch.eye(len(spread), dtype=torch.float64)

        def fixed(order: Tensor, count: int) -> Edit:
            return {k: Affine.removing(x.mean, axes[:, order[:count]]) for k, x in moments.items()}

        for count in self._options.amounts:
            yield _edits(count, lambda x, n=count: fixed(x, n), real, random, shuffled)

    @property
    def _shuffles(self) -> range:
        return range(1, self._options.draws + 1)

    def _normal(self, moments: Mapping[str, Moments], layer: int, columns: int) -> list[Tensor]:
        """[D, columns] for each draw. A layer's are the same whichever others are run."""
        draws, width = (
            np.random.default_rng([self._seed, layer]),
            len(moments[self._targets.probed].mean),
        )
        return list(torch.from_numpy(draws.normal(size=(self._options.draws, width, columns))))


def _edits(
    amount: float,
    edit: Callable[..., Edit],
    real: Tensor,
    random: list[Tensor],
    shuffled: list[Tensor],
) -> Edits:
    return Edits(amount, edit(real), list(map(edit, random)), list(map(edit, shuffled)))


def _unit(vector: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vector, dim=0, eps=1e-30)
