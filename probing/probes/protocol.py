"""The interface that the convex, edge and structural probes share, in the manner of scikit-learn.

A probe is built from its settings alone. `fit` learns one model for each of its views, such as one
for each layer, and all of them share the work of reading activations.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

from probing import tensor_files
from probing.data.batches import TargetTable
from probing.metrics.metric import Metric
from probing.probes.objectives import Objective
from probing.probes.views import View
from probing.store.features import Features

PROBE_FORMAT = 2
"""The version of a probe's file. Format 1 has no tensors of a standardizer."""

TableT = TypeVar("TableT")
OutputT = TypeVar("OutputT", covariant=True)

Tensors = Mapping[str, Tensor]
OnCheck = Callable[[int, dict[str, float]], None]
"""Called at each check of dev, with a view's number and the new point of its curves."""


def ignore_check(view: int, point: dict[str, float]) -> None:
    """Do nothing. This is the `OnCheck` of a fit whose curves are not logged."""


@dataclass(frozen=True)
class Dataset(Generic[TableT]):
    """A table of targets, and the features from which their activations are read on demand."""

    features: Features
    table: TableT


@dataclass(frozen=True, kw_only=True)
class PenaltySearch:
    """The penalties that a convex probe tried, and the one that dev chose."""

    penalty: float | None
    objective: float | None
    """The minimum that the solver reached, in scikit-learn's scaling."""
    penalties: list[float | None]
    dev_scores: list[float | None]
    neurons: list[int] | None
    """The coordinates that the probe reads, best first; None if it reads all."""


@dataclass(frozen=True, kw_only=True)
class ViewFit:
    """What a probe learned on one view, and how the fitting went."""

    view: View
    """The view, with its learned weights if it is a mix of layers."""
    tensors: Tensors
    """All that is needed to predict again."""
    merit: tuple[float, float]
    """The score on dev and then the negated loss, so that higher is better."""
    steps: int
    best_step: int
    shortfall: str | None
    """Why the score may be too low, and what to do about it; None if the fit converged."""
    history: list[dict[str, float]] = field(default_factory=list)
    schedule: Mapping[str, Any] = field(default_factory=dict)
    """For a probe that is trained by steps: the length of an epoch, and when dev was checked."""
    penalty_search: PenaltySearch | None = None

    @property
    def converged(self) -> bool:
        return self.shortfall is None


@dataclass(frozen=True)
class TrainingCost:
    """A rough estimate of what one call of `fit` takes."""

    seconds: float
    passes: float
    """How many times the training data is read."""


class Probe(Protocol[TableT, OutputT]):
    """An estimator that learns to read a property from frozen activations."""

    views: Sequence[View]
    normalize: bool
    """Whether each vector is layer-normalised before the probe reads it."""
    fits: Sequence[ViewFit]
    """One for each view, once `fit` has run."""

    def fit(
        self,
        train: Dataset[TableT],
        dev: Dataset[TableT],
        *,
        title: str = "Training",
        on_check: OnCheck = ignore_check,
        warm_start: Sequence[Tensors] = (),
    ) -> Self:
        """Learn from `train`. `dev` only chooses when to stop, or which penalty to use.

        Both must have the same features. `title` heads the progress bar, and `warm_start` has
        each view's tensors from an earlier fit.
        """

    def logits(self, data: Dataset[TableT]) -> Sequence[OutputT]:
        """Return each view's outputs. The features may be those of another model."""

    def training_cost(
        self, train: TableT, dev: TableT, hidden_size: int, device: torch.device
    ) -> TrainingCost:
        """Estimate what `fit` would take on this device, without reading any activations."""

    def save(self, path: Path, view: int = 0, metadata: Mapping[str, str] | None = None) -> None:
        """Write what was learned on one view to a safetensors file."""
        header = {"format": str(PROBE_FORMAT), "normalized": json.dumps(self.normalize)}
        tensor_files.write(path, self.fits[view].tensors, {**header, **(metadata or {})})

    def clone(self, views: Sequence[View] | None = None) -> Self:
        """Return an unfitted probe with the same settings, on these views or on the same ones."""
        return replace(self, views=views or self.views)  # type: ignore[type-var]

    @property
    def best_view(self) -> int:
        """The number of the view that does best on dev. Of equally good ones, it is the first."""
        return max(range(len(self.fits)), key=lambda view: self.fits[view].merit)


class TargetProbe(Probe[TargetTable, Tensor], Protocol):
    """A probe that predicts labels or a number for each target. Its logits are [N, K]."""

    objective: Objective
    chosen_by: Metric
    """The metric by which dev chooses among snapshots, penalties and views."""
