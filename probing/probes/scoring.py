"""From a split's logits to decisions, counts and loss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from probing.data.batches import TargetTable
from probing.metrics.edge import EdgeCounts, ratio

_CELLS_AT_ONCE = 2**21


def decide(logits: Tensor, softmax: bool) -> tuple[Tensor, Tensor]:
    """Each label's probability, and whether it is predicted."""
    if not softmax:
        return logits.sigmoid(), logits >= 0
    best = logits.argmax(dim=1, keepdim=True)
    return logits.softmax(dim=1), torch.arange(logits.shape[1]) == best


@dataclass(frozen=True)
class Scored:
    probabilities: Tensor  # [N, K]; all 0 for a target that no window holds.
    predicted: Tensor  # [N, K]
    counts: EdgeCounts
    loss: float

    def metrics(self) -> dict[str, float]:
        return {**self.counts.metrics(), "loss": self.loss}


@dataclass(frozen=True)
class Scorer:
    scored: Tensor  # [all labels]: which of them count in the headline F1.
    multi_label: bool
    coding: bool = False
    """For a code, the outputs must be a distribution, and a probe is as good as its loss."""

    @property
    def softmax(self) -> bool:
        return self.coding and not self.multi_label

    def logits_of(self, shares: Tensor) -> Tensor:
        return shares.log() if self.softmax else shares.logit()

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        if self.softmax:
            return F.cross_entropy(logits, gold)
        return F.binary_cross_entropy_with_logits(logits, gold)

    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """`logits` has a row for each target; the rows of unplaced targets are not read."""
        placed = torch.zeros(len(table), dtype=torch.bool)
        placed[table.placed] = True
        probabilities, predicted = decide(logits, self.softmax)
        probabilities *= placed[:, None]
        predicted &= placed[:, None]
        parts, loss = [], 0.0
        step = max(1, _CELLS_AT_ONCE // len(self.scored))
        for rows in (slice(start, start + step) for start in range(0, len(table), step)):
            gold, known = torch.from_numpy(table.gold[rows].toarray()), placed[rows]
            # Labels that train lacks have no output, so they are never predicted.
            decided = F.pad(predicted[rows], (0, len(self.scored) - table.outputs))
            if self.multi_label:
                correct = (decided == gold).all(dim=1)
            else:
                correct = gold.gather(1, logits[rows].argmax(dim=1, keepdim=True)).squeeze(1)
            parts.append(EdgeCounts.of(decided, gold, correct & known, self.scored))
            if count := int(known.sum()):
                mean = self.loss(logits[rows][known], gold[known, : table.outputs].float())
                loss += float(mean) * count
        return Scored(
            probabilities, predicted, EdgeCounts.joined(parts), ratio(loss, int(placed.sum()))
        )
