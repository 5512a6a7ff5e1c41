"""From a convex head's solutions to probes, with an output for each label."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from scipy import optimize
from torch import Tensor

from probing.probes.convex.closed_form import Solution, mean_difference, ranking, ridge
from probing.probes.convex.design import Design
from probing.probes.convex.heads import ConvexHead, Logistic, Ridge
from probing.probes.convex.logistic import logistic

_CALIBRATED_CELLS = 50_000
_TENSORS = ("mean", "deviation", "weights", "bias", "gain", "offset")


@dataclass(frozen=True)
class LinearProbe:
    """Its R scores are (vector - mean) @ weights + bias. Two classes have one, for the second."""

    mean: Tensor  # [D], in float64 like the rest.
    deviation: Tensor  # [D]
    weights: Tensor  # [D, R]
    bias: Tensor  # [R]
    gain: Tensor
    """Turns the scores into logits. It is 1, unless the head gives no probabilities itself."""
    offset: Tensor  # [R]: added to the logits of the labels that train always or never has.

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in _TENSORS}

    @classmethod
    def of_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(*(tensors[name] for name in _TENSORS))

    def outputs(self, scores: Tensor, labels: int) -> Tensor:
        """[N, K], as any head gives them."""
        logits = self.gain * scores + self.offset
        return logits if logits.shape[1] == labels else torch.cat([-logits, logits], dim=1) / 2

    def calibrated(self, scores: Tensor, gold: Tensor, are_exclusive: bool) -> Self:
        """With the gain under which these targets are likeliest. It changes no decision or rank."""
        step = max(1, gold.numel() // _CALIBRATED_CELLS)
        scores, gold = scores[::step], gold[::step].double()
        # As in Platt's scaling, smoothed labels keep it finite where every decision is right.
        smoothing, spread = 2 / (len(gold) + 2), float(scores.square().mean().sqrt()) or 1.0
        gold = gold * (1 - smoothing) + smoothing / (gold.shape[1] if are_exclusive else 2)
        loss = F.cross_entropy if are_exclusive else F.binary_cross_entropy_with_logits

        def cost(log_gain: float) -> float:
            return float(
                loss(self.outputs(scores * math.exp(log_gain) / spread, gold.shape[1]), gold)
            )

        best = optimize.minimize_scalar(cost, bounds=(-7, 7), options={"xatol": 1e-3}).x
        return replace(self, gain=self.gain * math.exp(best) / spread)


def scores_of(probes: Iterable[LinearProbe], blocks: Iterable[Tensor]) -> list[Tensor]:
    """[N, R] for each of some probes of one design, from one pass over the vectors."""
    first, *_ = probes = list(probes)
    weights, centre = torch.cat([probe.weights for probe in probes], dim=1), first.mean.float()
    bias = torch.cat([x.bias for x in probes]) - (first.mean - centre) @ weights
    # With few columns float64 is free, and gives equal vectors equal scores in any batch.
    dtype = torch.float64 if len(first.bias) == 1 else torch.float32
    parts = [(x.to(dtype).sub_(centre.to(x.device)).cpu() @ weights.to(dtype)) for x in blocks]
    return list((torch.cat(parts) + bias).split(len(first.bias), dim=1))


class Labels:
    """Train's gold [N, K] as a solver takes it: without the labels that it always or never has."""

    def __init__(self, gold: Tensor, are_exclusive: bool) -> None:
        self._is_binary = are_exclusive and gold.shape[1] == 2
        self._is_softmax = are_exclusive and not self._is_binary
        gold = gold[:, 1:] if self._is_binary else gold
        self._varies = (gold != gold[0]).any(dim=0)
        # As add-one counts would have it, so that a code never costs infinitely many bits.
        sure = (2 * gold[0].double() - 1) * math.log(len(gold) + 1)
        self._offset = sure * (~self._varies & (gold.dtype == torch.bool))
        self.gold = gold[:, self._varies]
        self.are_exclusive = self._is_softmax

    def ranking(self, x: Design) -> Tensor:
        """The coordinates, best first."""
        return ranking(x.cross(self.gold), self.gold, self.are_exclusive)

    def fit(
        self, head: ConvexHead, x: Design, penalties: list[float], kept: Tensor | None = None
    ) -> Iterator[tuple[LinearProbe, Solution]]:
        """A probe for each penalty. It reads just the `kept` coordinates, if they are given."""
        for solution in self._solve(head, x if kept is None else x.columns(kept), penalties):
            weights = x.mean.new_zeros(x.width, self.gold.shape[1])
            weights[slice(None) if kept is None else kept] = solution.weights
            rows = self._of_all_labels(
                torch.cat([weights * x.factor[:, None], solution.bias[None]])
            )
            parts = (x.mean, x.deviation, rows[:-1], rows[-1], rows.new_ones(()), self._offset)
            yield LinearProbe(*(part.cpu() for part in parts)), solution

    def _solve(self, head: ConvexHead, x: Design, penalties: list[float]) -> Iterable[Solution]:
        if not self.gold.shape[1]:
            none = x.mean.new_zeros(x.width, 0)
            return [Solution(none, none[0], next(iter(penalties), None))]
        if isinstance(head, Logistic):
            return logistic(x, self.gold, self.are_exclusive, penalties)
        if isinstance(head, Ridge):
            return ridge(x, self.gold, penalties)
        return [mean_difference(x, self.gold, self.are_exclusive)]

    def _of_all_labels(self, rows: Tensor) -> Tensor:
        """A class that train lacks gets the others' mean score, and so is never the likeliest."""
        whole = rows.new_zeros(len(rows), len(self._varies))
        if self._is_softmax and rows.shape[1]:
            whole += rows.mean(dim=1, keepdim=True)
        whole[:, self._varies] = rows
        return whole
