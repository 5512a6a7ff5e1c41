"""The LightningModule that trains edge probes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from probing.data.batches import Indices, TargetBatch, TargetTable
from probing.data.datamodule import EvaluationBatches, TrainingBatches
from probing.lightning import seed_generators
from probing.metrics.metric import ACCURACY, F1, Metric
from probing.probes.edge import EdgeNetwork
from probing.probes.learner import Learner
from probing.probes.module import Fitting, ProbeModule
from probing.probes.objectives import Objective
from probing.probes.sampling import SAMPLES_ON, Sampler
from probing.store.features import Features

_TARGETS_FOR_THE_MEAN = 4096
_TARGETS_FOR_PERFECT = 1000  # With no error among these, further gains would be below min_gain.


class _LogitTally:
    """Gathers a probe's logits over a split."""

    def __init__(self, objective: Objective, table: TargetTable) -> None:
        self._objective = objective
        self._table = table
        self.logits = torch.zeros(len(table), table.outputs)

    def add(self, output: Tensor, batch: TargetBatch) -> None:
        self.logits[batch.targets] = output.cpu()

    def metrics(self) -> dict[str, float]:
        """Return the scores. One that is undefined, as a constant's correlation is, counts as 0."""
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
        self._objective = objective
        self._dev = dev
        self._samplers: dict[Learner, Sampler] = {}
        stops_when_perfect = (
            fitting.recipe.schedule == "adaptive"
            and len(dev) >= _TARGETS_FOR_PERFECT
            and chosen_by in (F1, ACCURACY)
        )
        for learner in self.learners:
            learner.plateau.trusts_perfect = stops_when_perfect

    def logits(self, table: TargetTable, features: Features | None = None) -> list[Tensor]:
        """Return the logits [N, K] of each probe's best snapshot on the table's targets."""
        tallies = [_LogitTally(self._objective, table) for _ in self.learners]
        self._tally_best(table, tallies, features)
        return [tally.logits for tally in tallies]

    def feed(self, batches: TrainingBatches) -> Generator[Any, None, None]:
        """Return each step's input. Under importance sampling, it is the targets to draw from."""
        if batches.sample_share == 1 or self.features.device.type not in SAMPLES_ON:
            return super().feed(batches)
        sampler = Sampler(len(batches.table.spans), batches.sample_share, self._fitting.seed)
        self._samplers = {learner: deepcopy(sampler) for learner in self.learners}
        return ((batches.table, targets) for targets in batches.targets())

    def _set_gradients(self, active: Sequence[Learner], step: Any, seed: int) -> None:
        if not self._samplers:
            super()._set_gradients(active, step, seed)
            return
        table, targets = step
        fitting = self._fitting
        if len(active) > 1:  # The probes draw overlapping samples, so a live model runs once.
            held = self.features.keep_in_memory(lambda: table.batch(targets).tokens)
            fitting = replace(fitting, features=held)
        for learner in active:
            kept, weights = self._samplers[learner].draw(targets)
            batch = table.batch(kept)
            layers = fitting.read(batch.tokens, learner.probe.view.layers)
            loss_weights = torch.from_numpy(weights).float()
            gradients = self._backpropagate(learner, batch, layers, seed, loss_weights)
            self._samplers[learner].update(kept, gradients.square().sum(dim=1).numpy())

    def backward_pass(
        self, active: Sequence[Learner], batch: TargetBatch, layers: Mapping[int, Tensor], seed: int
    ) -> None:
        weights = torch.full_like(batch.gold[:, 0], 1 / len(batch.gold))
        for learner in active:
            self._backpropagate(learner, batch, layers, seed, weights)

    def _backpropagate(
        self,
        learner: Learner,
        batch: TargetBatch,
        layers: Mapping[int, Tensor],
        seed: int,
        weights: Tensor,
    ) -> Tensor:
        """Set the gradients of the weighted sum of the targets' losses.

        Return the gradient of each target's loss in its logits [N, K].
        """
        seed_generators(seed, self.device)
        logits = learner.probe(layers, batch.spans)
        gradients = self._objective.gradients(logits.detach(), batch.gold)
        learner.note_loss(self._objective.losses(logits.detach(), batch.gold) @ weights)
        logits.backward(gradients * weights[:, None])
        return gradients

    def _dev_tally(self) -> _LogitTally:
        return _LogitTally(self._objective, self._dev)


def centre_inputs(probes: Sequence[EdgeNetwork], fitting: Fitting, train: TargetTable) -> None:
    """Make the probes subtract the mean training vector, which would take many steps to learn."""
    means = _mean_vectors(fitting.read, train, train.placed)
    for probe in probes:
        for layer, mean in probe.means().items():
            mean.copy_(means[layer])


def start_at_prior(probes: Sequence[EdgeNetwork], objective: Objective, train: TargetTable) -> None:
    """Offset the logits so that an untrained probe predicts each label's share of train."""
    for probe in probes:
        probe.logit_offset.copy_(objective.logits_of(torch.from_numpy(train.prior()).float()))


def _mean_vectors(
    read: Callable[[Indices], Mapping[int, Tensor]], table: TargetTable, targets: Indices
) -> dict[int, Tensor]:
    """Return each layer's mean vector [1, D] over the tokens of evenly spaced targets."""
    sums: dict[int, Tensor] = {}
    count = 0
    stride = max(1, len(targets) // _TARGETS_FOR_THE_MEAN)
    for batch in EvaluationBatches(table, targets[::stride]):
        count += len(batch.tokens)
        for layer, vectors in read(batch.tokens).items():
            sums[layer] = vectors.sum(dim=0, keepdim=True) + sums.get(layer, 0)
    return {layer: total / count for layer, total in sums.items()}
