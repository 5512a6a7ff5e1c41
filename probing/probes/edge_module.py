"""The LightningModule of edge probes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from probing.data.batches import Batch, Indices, TargetTable
from probing.data.datamodule import EvaluationBatches
from probing.encoder.features import Features
from probing.lightning import seed_generators
from probing.metrics.metric import Metric
from probing.probes import stacking
from probing.probes.edge import EdgeProbe
from probing.probes.module import Fitting, ProbeModule
from probing.probes.objectives import Objective

# On a CPU one probe fills the cores, and a stack only overflows their caches.
_STACKS_ON = ("cuda",)
_TARGETS_FOR_THE_MEAN = 4096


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
        probes: Sequence[EdgeProbe],
        objective: Objective,
        dev: TargetTable,
        chosen_by: Metric,
    ) -> None:
        super().__init__(fitting, probes, chosen_by)
        self._objective, self._dev = objective, dev

    def logits(self, table: TargetTable, features: Features | None = None) -> list[Tensor]:
        """[N, K] of each probe's best snapshot."""
        tallies = [_Logits(self._objective, table) for _ in self.learners]
        self._tally_best(table, tallies, features)
        return [tally.logits for tally in tallies]

    def _outputs(
        self, probes: Sequence[Any], layers: Mapping[int, Tensor], spans: Any, seed: int
    ) -> Iterable[Tensor]:
        if self.device.type in _STACKS_ON and stacking.can_stack(probes, spans):
            seed_generators(seed, self.device)
            return stacking.stacked_logits(probes, layers, spans).unbind()
        return super()._outputs(probes, layers, spans, seed)

    def _loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self._objective.loss(output, batch.gold)

    def _dev_tally(self) -> _Logits:
        return _Logits(self._objective, self._dev)


def centre_inputs(probes: Sequence[EdgeProbe], fitting: Fitting, train: TargetTable) -> None:
    """The projection's bias could learn this shift, but a large mean costs thousands of steps."""
    means = _mean_vectors(fitting.read, train, train.placed)
    for probe in probes:
        for layer, mean in probe.means().items():
            mean.copy_(means[layer])


def start_at_prior(probes: Sequence[EdgeProbe], objective: Objective, train: TargetTable) -> None:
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
