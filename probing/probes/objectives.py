"""Objectives: the loss that a head learns by, how its outputs are read, and its metrics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probing.data.batches import TargetTable
from probing.metrics.edge import THRESHOLD, EdgeCounts, ratio
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import (
    ACCURACY,
    F1,
    F1_ALL_LABELS,
    LOSS,
    PRECISION,
    RECALL,
    Metric,
    Resampled,
)
from probing.metrics.outcomes import AUROC, OF_CLASSES, OF_NUMBERS, PAIR_ACCURACY, R2, are_pairs

_CELLS_AT_ONCE = 2**21
_MOST_RESAMPLED_SCORES = 100_000
_COUNTED = (F1, PRECISION, RECALL, F1_ALL_LABELS, ACCURACY)


@dataclass(frozen=True)
class Scored:
    """A probe's decisions on a split, and how good they are."""

    table: TargetTable
    probabilities: Tensor  # [N, K]: 0 for an unplaced target; in a regression, the predictions.
    predicted: Tensor  # [N, K]
    counts: EdgeCounts | None
    loss: float
    outcomes: dict[str, Any]
    """The gold and predicted value of each target, as metrics/outcomes.py reads them."""
    measured: Sequence[Metric]
    """The metrics that are defined for these targets, besides the loss."""

    @cached_property
    def by_unit(self) -> dict[str, Any]:
        """The counts for each sentence, from which the metrics are computed and resampled."""
        sentences = self.table.sentence
        counts: dict[str, Any] = {"targets": np.bincount(sentences)}
        if self.table.fold is not None:
            counts["fold"] = self.table.fold
        if self.counts:
            counts |= self.counts.by_sentence(torch.from_numpy(sentences), len(counts["targets"]))
        return counts | self.outcomes | {"unit_of": self.table.unit_of_sentence}

    def value(self, metric: Metric) -> float | None:
        """Return the metric's score, or None if it is undefined on this split."""
        if metric is LOSS:
            return self.loss
        if self.counts and metric in _COUNTED:
            return self.counts.metrics()[metric.name]
        return metric.compute(self.by_unit) if metric in self.measured else None

    def metrics(self) -> dict[str, float | None]:
        """Return every score by its name, with the loss."""
        return dict(self._metrics)

    def intervals(self, metrics: Sequence[Metric]) -> dict[str, list[float] | None]:
        """Return the 95% interval of each metric.

        AUROC over many classes and targets gets none, since that would cost more than the probe.
        """
        scores = self.outcomes.get("score", self.table.sentence)
        is_slow = scores.ndim > 1 and scores.size > _MOST_RESAMPLED_SCORES
        metrics = [metric for metric in metrics if not (is_slow and metric is AUROC)]
        return intervals_of(metrics, {"": self.by_unit})[""]

    def merit(self, metric: Metric) -> tuple[float, float]:
        """Return a key that ranks probes by the metric and then by the loss. Higher is better."""
        score = self.value(metric)
        return -np.inf if score is None else metric.oriented(score), -self.loss

    @cached_property
    def _metrics(self) -> dict[str, float | None]:
        return {metric.name: self.value(metric) for metric in (*self.measured, LOSS)}


class Objective(ABC):
    """What a probe predicts, the loss that it learns by, and how its logits are scored."""

    name: ClassVar[str]
    threshold: ClassVar[float | None] = None
    headline: Metric

    @property
    @abstractmethod
    def curves(self) -> Sequence[Metric]:
        """The metrics that each check of dev logs."""

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        """Return the mean loss of the targets."""
        return self.losses(logits, gold).mean()

    @abstractmethod
    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        """Return each target's loss [N]."""

    @abstractmethod
    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        """Return the gradient of each target's loss in its logits [N, K]."""

    @abstractmethod
    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        """Return each target's codelength in bits [N], or in a regression its squared error."""

    def _counts_in_loss(self, table: TargetTable) -> Tensor:
        """Return which targets [N] the loss is averaged over."""
        return _is_placed(table)

    def mean_cost(self, logits: Tensor, table: TargetTable) -> Resampled:
        """Return the mean of the targets' bits or squared errors, with its bootstrap resamples."""
        gold = torch.from_numpy(table.output_gold.toarray())
        counted = self._counts_in_loss(table)
        sums = {"cost": self._costs(logits.double(), gold.double()) * counted, "targets": counted}
        counts = {key: np.bincount(table.sentence, values.numpy()) for key, values in sums.items()}
        counts["unit_of"] = table.unit_of_sentence
        return Resampled.from_counts(
            Metric.ratio("cost", "cost", lambda totals: totals["cost"]), counts
        )

    @abstractmethod
    def logits_of(self, means: Tensor) -> Tensor:
        """Return the logits that predict these means of the gold columns."""

    @abstractmethod
    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """Score the logits [N, K] against the table. The rows of unplaced targets are not read."""


@dataclass(frozen=True)
class Numbers(Objective):
    """Regression on one number, which is standardised by train's mean and deviation (`units`)."""

    name = "squared_error"

    units: tuple[float, float]
    headline: Metric = R2

    @property
    def curves(self) -> Sequence[Metric]:
        return self.headline, LOSS

    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        return (logits - gold).square()[:, 0]

    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        return 2 * (logits - gold)

    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        return self.losses(logits, gold)

    def logits_of(self, means: Tensor) -> Tensor:
        return means

    def values(self, logits: Tensor) -> Tensor:
        """Return the predictions in the data's own units."""
        mean, deviation = self.units
        return logits.double() * deviation + mean

    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """Score the predictions. A target that no window holds is given train's mean."""
        logits = logits.double() * _is_placed(table)[:, None]
        gold = table.gold.toarray()
        outcomes = {"unit": table.sentence, "gold": gold[:, 0], "score": logits[:, 0].numpy()}
        loss = float(self.loss(logits, torch.from_numpy(gold)))
        values = self.values(logits)
        return Scored(table, values, values, None, loss, outcomes, OF_NUMBERS)


@dataclass(frozen=True)
class OverLabels(Objective):
    """Classification, with one output for each of a task's labels."""

    scored: Tensor  # [all labels]: which of them count in F1.
    multi_label: bool
    headline: Metric = F1

    @property
    def curves(self) -> Sequence[Metric]:
        return list(dict.fromkeys((self.headline, F1, ACCURACY, LOSS)))

    @staticmethod
    @abstractmethod
    def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return each label's probability, and whether it is predicted."""

    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """Score the decisions. A target that no window holds gets no label, and so is a miss."""
        placed = _is_placed(table)
        probabilities, predicted = self.decide(logits)
        probabilities *= placed[:, None]
        predicted &= placed[:, None]
        counts, loss = self._count(logits, predicted, table)
        if self.multi_label:
            return Scored(table, probabilities, predicted, counts, loss, {}, _COUNTED)

        is_binary = table.outputs == 2
        ranking_scores = logits.diff(dim=1)[:, 0] * placed if is_binary else probabilities
        no_label = len(self.scored)
        outcomes = {
            "unit": table.sentence,
            "gold": table.gold.indices,
            "predicted": logits.argmax(dim=1).where(placed, no_label).numpy(),
            "score": ranking_scores.numpy(),
        }
        measured = [*_COUNTED, *OF_CLASSES]
        if not (is_binary and are_pairs(table.sentence, table.gold.indices)):
            measured.remove(PAIR_ACCURACY)
        return Scored(table, probabilities, predicted, counts, loss, outcomes, tuple(measured))

    def _count(
        self, logits: Tensor, predicted: Tensor, table: TargetTable
    ) -> tuple[EdgeCounts, float]:
        """Return the hits and misses, and the mean loss. Gold is made dense a chunk at a time."""
        placed = _is_placed(table)
        chunk_counts = []
        total_loss = 0.0
        chunk_size = max(1, _CELLS_AT_ONCE // len(self.scored))
        for start in range(0, len(table), chunk_size):
            rows = slice(start, start + chunk_size)
            gold = torch.from_numpy(table.gold[rows].toarray())
            is_placed = placed[rows]
            # Labels that train lacks have no output, so they are never predicted.
            decided = F.pad(predicted[rows], (0, len(self.scored) - table.outputs))
            if self.multi_label:
                correct = (decided == gold).all(dim=1)
            else:
                correct = gold.gather(1, logits[rows].argmax(dim=1, keepdim=True)).squeeze(1)
            chunk_counts.append(
                EdgeCounts.from_decisions(decided, gold, correct & is_placed, self.scored)
            )
            if is_placed.any():
                placed_gold = gold[is_placed, : table.outputs].to(logits.dtype)
                mean_loss = self.loss(logits[rows][is_placed], placed_gold)
                total_loss += float(mean_loss) * int(is_placed.sum())
        loss = ratio(total_loss, int(self._counts_in_loss(table).sum()))
        return EdgeCounts.joined(chunk_counts), loss


class LabelSets(OverLabels):
    """Classification by a sigmoid for each label, as in jiant: a target may get none or several."""

    name = "sigmoid"
    threshold = THRESHOLD

    @staticmethod
    def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
        return logits.sigmoid(), logits >= 0

    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, gold, reduction="none").mean(dim=1)

    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        return logits.sigmoid().sub_(gold).div_(gold.shape[1])

    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        return self.losses(logits, gold) * gold.shape[1] / math.log(2)

    def logits_of(self, means: Tensor) -> Tensor:
        return means.logit()


class Classes(OverLabels):
    """Classification by a softmax over the labels."""

    name = "softmax"

    @staticmethod
    def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
        best = logits.argmax(dim=1, keepdim=True)
        return logits.softmax(dim=1), torch.arange(logits.shape[1]) == best

    def _counts_in_loss(self, table: TargetTable) -> Tensor:
        """Leave out labels that train lacks: with no output, their loss of 0 would look certain."""
        return _is_placed(table) & torch.from_numpy(table.output_gold.sum(axis=1) > 0)

    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        return F.cross_entropy(logits, gold, reduction="none")

    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        return logits.softmax(dim=1).mul_(gold.sum(dim=1, keepdim=True)).sub_(gold)

    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        return self.losses(logits, gold) / math.log(2)

    def logits_of(self, means: Tensor) -> Tensor:
        return means.log()


OBJECTIVES: dict[str, type[OverLabels]] = {kind.name: kind for kind in (LabelSets, Classes)}


def _is_placed(table: TargetTable) -> Tensor:
    """Return which targets [N] fit into one of the model's windows."""
    return torch.from_numpy(table.spans[:, 0, 0] >= 0)
