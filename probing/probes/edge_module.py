"""The LightningModule of edge probes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from probing.data.batches import Batch, Indices, TargetTable
from probing.data.datamodule import EvaluationBatches, TrainingBatches
from probing.lightning import seed_generators
from probing.metrics.metric import ACCURACY, F1, Metric
from probing.probes import backprop, stacking
from probing.probes.edge import EdgeNetwork
from probing.probes.learner import Learner
from probing.probes.module import Fitting, ProbeModule
from probing.probes.objectives import Objective
from probing.probes.sampling import SAMPLES_ON, Sampler
from probing.store.features import Features

# On a CPU one probe fills the cores, and a stack only overflows their caches.
_STACKS_ON = ("cuda",)
_TARGETS_FOR_THE_MEAN = 4096
_TARGETS_FOR_PERFECT = 1000  # With no error among these, further gains would be below min_gain.


class _Logits:
    def __init__(self, objective: Objective, table: TargetTable) -> None:
        self._objective, self._table = objective, table
        self.logits = torch.zeros(len(table), table.outputs)

    def add(self, output: Tensor, batch: Batch) -> None:
        self.logits[batch.targets] = output.cpu()

    def metrics(self) -> dict[str, float]:
        """An undefined score, such as a constant's correlation, counts as 0."""
        scored = self._objective.score(self.logits, self._table)
        return {metric.name: scored.value(metric) or 0.0 for metric in self._objective.curves}


class EdgeProbeModule(ProbeModule):
    """Trains edge probes by an objective, and scores them."""

    def __init__(
        self,
        fitting: Fitting,
        probes: Sequence[EdgeNetwork],
        objective: Objective,
        dev: TargetTable,
        chosen_by: Metric,
    ) -> None:
        super().__init__(fitting, probes, chosen_by)
        self._objective, self._dev = objective, dev
        self._is_written_out = all(map(backprop.is_written_out, probes))
        self._samplers: dict[Learner, Sampler] = {}
        is_large = fitting.recipe.schedule == "adaptive" and len(dev) >= _TARGETS_FOR_PERFECT
        for learner in self.learners:
            learner.plateau.trusts_perfect = is_large and chosen_by in (F1, ACCURACY)

    def logits(self, table: TargetTable, features: Features | None = None) -> list[Tensor]:
        """[N, K] of each probe's best snapshot."""
        tallies = [_Logits(self._objective, table) for _ in self.learners]
        self._tally_best(table, tallies, features)
        return [tally.logits for tally in tallies]

    def feed(self, batches: TrainingBatches) -> Generator[Any, None, None]:
        if batches.sample_share == 1 or self.features.device.type not in SAMPLES_ON:
            return super().feed(batches)
        sampler = Sampler(len(batches.table.spans), batches.sample_share, self._fitting.seed)
        self._samplers = {learner: deepcopy(sampler) for learner in self.learners}
        return ((batches.table, targets) for targets in batches.targets())

    def _learn(self, active: Sequence[Learner], step: Any, seed: int) -> None:
        if not self._samplers:
            super()._learn(active, step, seed)
            return
        (table, targets), fitting = step, self._fitting
        if len(active) > 1:
            held = self.features.holding(lambda: table.batch(targets).pieces)
            fitting = replace(fitting, features=held)
        for learner in active:
            kept, weights = self._samplers[learner].draw(targets)
            batch = table.batch(kept)
            layers = fitting.read(batch.pieces, learner.probe.view.layers)
            gradients = self._descend(
                learner, batch, layers, seed, torch.from_numpy(weights).float()
            )
            self._samplers[learner].note(kept, gradients.square().sum(dim=1).numpy())

    def backward_pass(
        self, active: Sequence[Learner], batch: Batch, layers: Mapping[int, Tensor], seed: int
    ) -> None:
        probes: list[Any] = [learner.probe for learner in active]
        if self.device.type in _STACKS_ON and stacking.can_stack(probes, batch.spans):
            seed_generators(seed, self.device)
            stacked = stacking.stacked_logits(probes, layers, batch.spans)
            losses = [self._objective.loss(logits, batch.gold) for logits in stacked.unbind()]
            torch.autograd.backward(losses)
            for learner, loss in zip(active, losses, strict=True):
                learner.note_loss(loss)
            return
        weights = torch.full_like(batch.gold[:, 0], 1 / len(batch.gold))
        for learner in active:
            self._descend(learner, batch, layers, seed, weights)

    def _descend(
        self,
        learner: Learner,
        batch: Batch,
        layers: Mapping[int, Tensor],
        seed: int,
        weights: Tensor,
    ) -> Tensor:
        """Set the gradients of the weighted sum of losses. Returns each target's own, [N, K]."""
        probe: Any = learner.probe
        seed_generators(seed, self.device)
        if self._is_written_out and all(len(span.parts) == 1 for span in batch.spans):
            logits, backward = backprop.forward(probe, layers, batch.spans)
        else:
            output = probe(layers, batch.spans)
            logits, backward = output.detach(), output.backward
        gradients = self._objective.gradients(logits, batch.gold)
        learner.note_loss(self._objective.losses(logits, batch.gold) @ weights)
        backward(gradients * weights[:, None])
        return gradients

    def _dev_tally(self) -> _Logits:
        return _Logits(self._objective, self._dev)


def centre_inputs(probes: Sequence[EdgeNetwork], fitting: Fitting, train: TargetTable) -> None:
    """The projection's bias could learn this shift, but a large mean costs thousands of steps."""
    means = _mean_vectors(fitting.read, train, train.placed)
    for probe in probes:
        for layer, mean in probe.means().items():
            mean.copy_(means[layer])


def start_at_prior(probes: Sequence[EdgeNetwork], objective: Objective, train: TargetTable) -> None:
    """Shift the logits to the labels' shares."""
    for probe in probes:
        probe.logit_offset.copy_(objective.logits_of(torch.from_numpy(train.prior()).float()))


def _mean_vectors(
    read: Callable[[Indices], Mapping[int, Tensor]], table: TargetTable, targets: Indices
) -> dict[int, Tensor]:
    """For each layer, the mean [1, D] over the pieces of evenly spaced targets."""
    sums: dict[int, Tensor] = {}
    count = 0
    for batch in EvaluationBatches(
        table, targets[:: max(1, len(targets) // _TARGETS_FOR_THE_MEAN)]
    ):
        count += len(batch.pieces)
        for layer, vectors in read(batch.pieces).items():
            sums[layer] = vectors.sum(dim=0, keepdim=True) + sums.get(layer, 0)
    return {layer: total / count for layer, total in sums.items()}
