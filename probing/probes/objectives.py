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
    probabilities: Tensor  # [N, K]; all 0 for a target that no window holds. Or the numbers.
    predicted: Tensor  # [N, K]
    counts: EdgeCounts | None
    loss: float
    outcomes: dict[str, Any]
    """For each target. See metrics/outcomes.py."""
    measured: Sequence[Metric]
    """Those that it has, besides the loss."""

    @cached_property
    def by_unit(self) -> dict[str, Any]:
        """What its metrics are computed from, and resampled."""
        unit, fold = self.table.sentence, self.table.fold
        found = {"targets": np.bincount(unit)} | ({} if fold is None else {"fold": fold})
        if self.counts:
            found |= self.counts.by_sentence(torch.from_numpy(unit), len(found["targets"]))
        return found | self.outcomes | {"unit_of": self.table.unit_of_sentence}

    def value(self, metric: Metric) -> float | None:
        """None where it is undefined."""
        if metric is LOSS:
            return self.loss
        if self.counts and metric in _COUNTED:
            return self.counts.metrics()[metric.name]
        return metric.of(self.by_unit) if metric in self.measured else None

    def metrics(self) -> dict[str, float | None]:
        return dict(self._metrics)

    def intervals(self, metrics: Sequence[Metric]) -> dict[str, list[float] | None]:
        """AUROC over many classes and words would take longer to resample than the probe to fit."""
        scores = self.outcomes.get("score", self.table.sentence)
        is_slow = scores.ndim > 1 and scores.size > _MOST_RESAMPLED_SCORES
        metrics = [metric for metric in metrics if not (is_slow and metric is AUROC)]
        return intervals_of(metrics, {"": self.by_unit})[""]

    def merit(self, metric: Metric) -> tuple[float, float]:
        """Higher is better: by the metric, and then by the loss."""
        score = self.value(metric)
        return -np.inf if score is None else metric.oriented(score), -self.loss

    @cached_property
    def _metrics(self) -> dict[str, float | None]:
        return {metric.name: self.value(metric) for metric in (*self.measured, LOSS)}


class Objective(ABC):
    """What a probe is to predict."""

    name: ClassVar[str]
    threshold: ClassVar[float | None] = None
    headline: Metric

    @property
    @abstractmethod
    def curves(self) -> Sequence[Metric]:
        """What each check of dev logs."""

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        return self.losses(logits, gold).mean()

    @abstractmethod
    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        """[N]: each target's."""

    @abstractmethod
    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        """[N, K]: of each target's loss."""

    @abstractmethod
    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        """[N]: each target's bits; for numbers, its squared error."""

    def _with_cost(self, table: TargetTable) -> Tensor:
        """[N]: the targets over which a loss is averaged."""
        return _placed(table)

    def mean_cost(self, logits: Tensor, table: TargetTable) -> Resampled:
        gold, counted = torch.from_numpy(table.output_gold.toarray()), self._with_cost(table)
        sums = {"cost": self._costs(logits.double(), gold.double()) * counted, "targets": counted}
        counts = {key: np.bincount(table.sentence, x.numpy()) for key, x in sums.items()}
        counts["unit_of"] = table.unit_of_sentence
        return Resampled.of(Metric.ratio("cost", "cost", lambda of: of["cost"]), counts)

    @abstractmethod
    def logits_of(self, means: Tensor) -> Tensor:
        """The outputs that predict these means of gold's columns."""

    @abstractmethod
    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """`logits` has a row for each target; the rows of unplaced targets are not read."""


@dataclass(frozen=True)
class Numbers(Objective):
    """One real number, learned in units of train's deviation about its mean."""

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
        """In the data's own units."""
        return logits.double() * self.units[1] + self.units[0]

    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        """An unplaced target is given the mean."""
        logits, gold = logits.double() * _placed(table)[:, None], table.gold.toarray()
        outcomes = {"unit": table.sentence, "gold": gold[:, 0], "score": logits[:, 0].numpy()}
        loss, values = float(self.loss(logits, torch.from_numpy(gold))), self.values(logits)
        return Scored(table, values, values, None, loss, outcomes, OF_NUMBERS)


@dataclass(frozen=True)
class OverLabels(Objective):
    """An output for each of a task's labels."""

    scored: Tensor  # [all labels]: which of them count in F1.
    multi_label: bool
    headline: Metric = F1

    @property
    def curves(self) -> Sequence[Metric]:
        return list(dict.fromkeys((self.headline, F1, ACCURACY, LOSS)))

    @staticmethod
    @abstractmethod
    def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each label's probability, and whether it is predicted."""

    def score(self, logits: Tensor, table: TargetTable) -> Scored:
        placed = _placed(table)
        probabilities, predicted = self.decide(logits)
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
                mean = self.loss(logits[rows][known], gold[known, : table.outputs].to(logits.dtype))
                loss += float(mean) * count
        counts, loss = EdgeCounts.joined(parts), ratio(loss, int(self._with_cost(table).sum()))
        if self.multi_label:
            return Scored(table, probabilities, predicted, counts, loss, {}, _COUNTED)
        is_binary = table.outputs == 2
        outcomes = {
            "unit": table.sentence,
            "gold": table.gold.indices,
            "predicted": logits.argmax(dim=1).where(placed, len(self.scored)).numpy(),
            "score": (logits.diff(dim=1)[:, 0] * placed if is_binary else probabilities).numpy(),
        }
        has_pairs = is_binary and are_pairs(table.sentence, table.gold.indices)
        further = [metric for metric in OF_CLASSES if metric is not PAIR_ACCURACY or has_pairs]
        return Scored(
            table, probabilities, predicted, counts, loss, outcomes, (*_COUNTED, *further)
        )


class LabelSets(OverLabels):
    """A sigmoid for each label, as in jiant, so a target may get none or several."""

    name, threshold = "sigmoid", THRESHOLD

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
    """One distribution over the labels."""

    name = "softmax"

    @staticmethod
    def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
        best = logits.argmax(dim=1, keepdim=True)
        return logits.softmax(dim=1), torch.arange(logits.shape[1]) == best

    def _with_cost(self, table: TargetTable) -> Tensor:
        """A label that train lacks has no output. Its loss of 0 would pass for certainty."""
        return _placed(table) & torch.from_numpy(table.output_gold.sum(axis=1) > 0)

    def losses(self, logits: Tensor, gold: Tensor) -> Tensor:
        return F.cross_entropy(logits, gold, reduction="none")

    def gradients(self, logits: Tensor, gold: Tensor) -> Tensor:
        return logits.softmax(dim=1).mul_(gold.sum(dim=1, keepdim=True)).sub_(gold)

    def _costs(self, logits: Tensor, gold: Tensor) -> Tensor:
        return self.losses(logits, gold) / math.log(2)

    def logits_of(self, means: Tensor) -> Tensor:
        return means.log()


OBJECTIVES: dict[str, type[OverLabels]] = {kind.name: kind for kind in (LabelSets, Classes)}


def _placed(table: TargetTable) -> Tensor:
    return torch.from_numpy(table.spans[:, 0, 0] >= 0)
