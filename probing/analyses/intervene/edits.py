"""Fit one layer's edits: erasing, steering or fixing neurons, each with its two controls."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probing.analyses.intervene.settings import Intervention
from probing.analyses.intervene.targets import Targets, shuffled_rows
from probing.models.affine_edits import MASK, Affine, Edit
from probing.probes.convex.closed_form import ranking
from probing.probes.leace import Moments
from probing.probes.vectors import TargetVectors
from probing.store.features import Features

MomentsByKind = Mapping[str, Moments]
"""The moments of one layer's activations and labels, for each kind of position."""


@dataclass(frozen=True)
class Edits:
    """An edit, and several draws of each control that are of the same size."""

    amount: float
    """The size: a rank, a strength, or a number of neurons."""
    edited: Edit
    random: list[Edit]
    """Along random directions."""
    shuffled: list[Edit]
    """Fitted as the real edit is, but to shuffled labels."""

    def all(self) -> list[Edit]:
        """Return the real edit, then the random ones, and then the shuffled ones."""
        return [self.edited, *self.random, *self.shuffled]


class Fitter:
    """Fits the edits of any layer, from one pass over its activations."""

    def __init__(
        self, options: Intervention, targets: Targets, is_multi_label: bool, seed: int
    ) -> None:
        self._options = options
        self._targets = targets
        self._is_multi_label = is_multi_label
        self._seed = seed

    def moments(self, features: Features, layer: int) -> dict[str, Moments]:
        """Compute the moments that a layer's edits are made from, for each kind of position.

        Kinds with the same rows get the same shuffles.
        """
        targets, options = self._targets, self._options
        kinds = [targets.probed] if options.name == "steer" else list(targets.fitted)
        moments = {}
        for kind in kinds:
            table = targets.fitted[kind]
            rng = np.random.default_rng(self._seed)
            shuffles = [shuffled_rows(table, rng) for _ in range(options.draws)]
            vectors = TargetVectors(table.spans, table.joined, targets.poolers[kind])
            blocks = vectors.blocks(features, [layer])
            moments[kind] = Moments.from_blocks(
                blocks, table.output_gold, shuffles, options.shrinkage
            )
        return moments

    def erasers(self, moments: MomentsByKind, layer: int) -> Iterator[Edits]:
        """Yield the LEACE eraser with its controls, which both have the eraser's rank.

        The random control removes a random subspace about the mean.
        """
        erasers = {kind: moments[kind].eraser(rank=self._options.rank) for kind in moments}

        def remove_subspace(basis: Tensor) -> Edit:
            return {
                kind: Affine.removing(eraser.mean, basis[:, : eraser.rank])
                for kind, eraser in erasers.items()
            }

        def erase_shuffle(shuffle: int) -> Edit:
            return {kind: moments[kind].eraser(shuffle, erasers[kind].rank) for kind in moments}

        highest_rank = max(eraser.rank for eraser in erasers.values())
        matrices = self._random_matrices(moments, layer, highest_rank)
        yield Edits(
            amount=erasers[self._targets.probed].rank,
            edited=erasers,
            random=[remove_subspace(torch.linalg.qr(matrix).Q) for matrix in matrices],
            shuffled=[erase_shuffle(number) for number in range(1, self._options.draws + 1)],
        )

    def steerings(
        self, moments: MomentsByKind, layer: int, column: int, probe_weights: Tensor | None
    ) -> Iterator[Edits]:
        """Yield, for each strength, the shift towards the label in `column` with its controls.

        Strength 1 moves the other targets' mean to the label's mean. For numbers, it is the move
        that goes with one standard deviation. With `probe_weights`, only the part of the move
        along them is made.
        """
        probed = moments[self._targets.probed]
        real_cross, *shuffled_crosses = probed.crosses
        # Two classes' means lie the covariance over the label's variance apart. Numbers have 1.
        move = real_cross[:, column] / probed.label_covariance[column, column]  # [D]
        if probe_weights is not None:
            probe_direction = _normalized(probe_weights)
            move = (move @ probe_direction) * probe_direction
        direction, length = _normalized(move), move.norm()

        matrices = self._random_matrices(moments, layer, 1)
        random_moves = [_normalized(matrix[:, 0]) * length for matrix in matrices]
        shuffled_moves = []
        for cross in shuffled_crosses:
            # Shuffled means differ most where the activations do, which in a classifier is along
            # its label. So the part along the real move is taken out.
            noise = cross[:, column]
            shuffled_moves.append(_normalized(noise - (noise @ direction) * direction) * length)

        def add(shift: Tensor) -> Edit:
            return dict.fromkeys([*self._targets.fitted, MASK], Affine.adding(shift))

        for strength in self._options.amounts:
            yield Edits(
                amount=strength,
                edited=add(strength * move),
                random=[add(strength * other) for other in random_moves],
                shuffled=[add(strength * other) for other in shuffled_moves],
            )

    def neurons(self, moments: MomentsByKind, layer: int) -> Iterator[Edits]:
        """Yield, for each count, the edit that sets the top neurons to their means, with controls.

        The neurons are ranked as for `head.neurons`.
        """
        probed = moments[self._targets.probed]
        gold = torch.from_numpy(self._targets.fitted[self._targets.probed].output_gold.toarray())
        varies = (gold != gold[0]).any(dim=0)  # [K]
        deviations = probed.covariance.diag().sqrt()  # [D]
        scale = torch.where(deviations > 0, probed.rows / deviations, 0)[:, None]
        real_order, *shuffled_orders = (
            ranking((cross * scale)[:, varies], gold[:, varies], not self._is_multi_label)
            for cross in probed.crosses
        )
        matrices = self._random_matrices(moments, layer, 1)
        random_orders = [matrix[:, 0].argsort() for matrix in matrices]
        axes = torch.eye(len(deviations), dtype=torch.float64)

        def fix(neurons: Tensor) -> Edit:
            return {kind: Affine.removing(moments[kind].mean, axes[:, neurons]) for kind in moments}

        for count in self._options.amounts:
            yield Edits(
                amount=count,
                edited=fix(real_order[:count]),
                random=[fix(order[:count]) for order in random_orders],
                shuffled=[fix(order[:count]) for order in shuffled_orders],
            )

    def _random_matrices(self, moments: MomentsByKind, layer: int, columns: int) -> list[Tensor]:
        """Draw a Gaussian matrix [D, columns] for each random control.

        A layer's matrices are the same whichever other layers are run.
        """
        rng = np.random.default_rng([self._seed, layer])
        hidden_size = len(moments[self._targets.probed].mean)
        return list(torch.from_numpy(rng.normal(size=(self._options.draws, hidden_size, columns))))


def _normalized(vector: Tensor) -> Tensor:
    """Return the vector scaled to length 1. A zero vector stays zero."""
    return torch.nn.functional.normalize(vector, dim=0, eps=1e-30)
