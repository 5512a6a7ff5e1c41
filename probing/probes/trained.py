"""What the edge and structural probes share: torch networks that are trained through Lightning."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Generic, Self, TypeVar

import torch
from torch import nn

from probing.data.datamodule import BatchableTable, ProbeDataModule
from probing.metrics.metric import LOSS, Metric
from probing.probes import training
from probing.probes.learner import Learner
from probing.probes.module import Fitting, ProbeModule
from probing.probes.options import USUAL_LOSS_GAIN, USUAL_SCORE_GAIN, Recipe
from probing.probes.protocol import (
    Dataset,
    OnCheck,
    Probe,
    Tensors,
    TrainingCost,
    ViewFit,
    ignore_check,
)
from probing.probes.standardize import PREFIX, Standardizer
from probing.probes.training import Schedule
from probing.probes.views import ProbeNetwork, View

TableT = TypeVar("TableT", bound=BatchableTable)
OutputT = TypeVar("OutputT")
NetworkT = TypeVar("NetworkT", bound=ProbeNetwork)

_USUAL_CHECKS = 13  # With the patience, the middle of the 8 to 29 that the built-in tasks take.


@dataclass(kw_only=True, eq=False)
class TrainedProbe(Probe[TableT, OutputT], Generic[TableT, OutputT, NetworkT]):
    """Trains a network for each view until dev stops improving, and keeps its best snapshot."""

    views: Sequence[View]
    recipe: Recipe
    seed: int
    normalize: bool
    task_name: str
    corpus_name: str
    """With the task's name, it picks the schedule of `recipe=jiant`."""
    batches_by_record: bool = False
    """Whether to batch records whatever the recipe says, since a group may hold half the data."""
    chosen_by: Metric = LOSS
    fits: Sequence[ViewFit] = field(default=(), init=False)

    @abstractmethod
    def _new_network(self, view: View, hidden_sizes: Mapping[int, int]) -> NetworkT:
        """Return an untrained network that reads this view."""

    @abstractmethod
    def _new_module(self, fitting: Fitting, networks: list[NetworkT], dev: TableT) -> ProbeModule:
        """Return the LightningModule that trains these networks, and keep it for `logits`."""

    def _initialize(self, networks: list[NetworkT], fitting: Fitting, train: TableT) -> None:
        """Adapt new networks to the training data before the first step. By default, do nothing."""

    def fit(
        self,
        train: Dataset[TableT],
        dev: Dataset[TableT],
        *,
        title: str = "Training",
        on_check: OnCheck = ignore_check,
        warm_start: Sequence[Tensors] = (),
    ) -> Self:
        """Train all the views' networks side by side, on the same batches."""
        data = self.data_module(train.table, dev.table)
        networks = self.new_networks(train.features.widths())
        if self.recipe.standardize:
            standardizer = Standardizer.fit(train.features, train.table, self.normalize)
        else:
            standardizer = Standardizer(normalize=self.normalize)
        fitting = Fitting(train.features, self.recipe, standardizer, self.seed, on_check)

        if warm_start:
            for network, tensors in zip(networks, warm_start, strict=True):
                load_weights(network, tensors)
        else:
            self._initialize(networks, fitting, train.table)

        module = self._new_module(fitting, networks, dev.table)
        schedule = self._schedule(data)
        training.fit(module, data, schedule, title)
        epoch = data.training_batches.steps_per_epoch
        self.fits = [_fit_of(learner, standardizer, schedule, epoch) for learner in module.learners]
        return self

    def new_networks(self, hidden_sizes: Mapping[int, int]) -> list[NetworkT]:
        """Return an untrained network for each view, given the hidden size of each layer."""
        networks = []
        for view in deepcopy(self.views):
            torch.default_generator.manual_seed(self.seed)  # Each starts as it would alone.
            networks.append(self._new_network(view, hidden_sizes))
        return networks

    def data_module(self, train: TableT, dev: TableT) -> ProbeDataModule[TableT]:
        """Return the LightningDataModule that batches these targets by the recipe."""
        batching = training.batching_of(self.recipe)
        if self.batches_by_record:
            batching = replace(batching, unit="record")
        return ProbeDataModule(train, dev, batching, self.seed)

    def training_cost(
        self, train: TableT, dev: TableT, hidden_size: int, device: torch.device
    ) -> TrainingCost:
        """Time a few steps on made-up activations, and multiply by the usual number of steps."""
        data = self.data_module(train, dev)
        batches = data.training_batches
        schedule = self._schedule(data)

        # Gains fall about as the square of the checks so far, so a higher bar is missed sooner.
        usual_gain = USUAL_LOSS_GAIN if self.chosen_by is LOSS else USUAL_SCORE_GAIN
        checks = _USUAL_CHECKS * min(1.0, usual_gain / (self.recipe.min_gain or usual_gain)) ** 0.5
        steps = min(schedule.max_steps, schedule.check_every * round(checks + self.recipe.patience))
        dev_targets = steps / schedule.check_every * len(dev.placed)

        networks = self.new_networks(self._every_layer(hidden_size))
        middle = networks[len(networks) // 2]
        step_seconds, target_seconds = training.time_steps(middle, batches, hidden_size, device)
        seconds = len(networks) * (steps * step_seconds + dev_targets * target_seconds)
        return TrainingCost(seconds, passes=steps / batches.steps_per_epoch)

    def _every_layer(self, hidden_size: int) -> dict[int, int]:
        """Return this hidden size for each layer that is read, for use before any is encoded."""
        return {layer: hidden_size for view in self.views for layer in view.layers}

    def _schedule(self, data: ProbeDataModule[TableT]) -> Schedule:
        epoch = data.training_batches.steps_worth_a_plain_epoch
        return Schedule.for_recipe(self.recipe, epoch, self.task_name, self.corpus_name)


def load_weights(network: nn.Module, tensors: Tensors) -> None:
    """Load a probe's tensors into its network, leaving out those of its standardizer."""
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(PREFIX)}
    network.load_state_dict(weights)


def _fit_of(
    learner: Learner, standardizer: Standardizer, schedule: Schedule, steps_per_epoch: int
) -> ViewFit:
    """Describe a learner's best snapshot, once its training has ended."""
    network = learner.best()
    shortfall = None
    if not learner.plateau.reached:
        state = "was still improving" if learner.plateau.stale_checks < 2 else "had not settled"
        shortfall = (
            f"training stopped at its cap of {schedule.max_steps:,} steps while dev {state}, "
            "so the score may be too low. Raise recipe.max_steps."
        )
    return ViewFit(
        view=network.view,
        tensors=network.state_dict() | standardizer.tensors(network.view.layers),
        merit=learner.merit,
        steps=learner.steps,
        best_step=learner.best_step,
        shortfall=shortfall,
        history=learner.history,
        schedule={"steps_per_epoch": steps_per_epoch, **asdict(schedule)},
    )
