"""The LightningModule of edge probes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from probing.data.batches import Batch, TargetTable
from probing.lightning import seed_generators
from probing.probes import offsets, stacking
from probing.probes.edge import EdgeProbe
from probing.probes.module import Fitting, ProbeModule
from probing.probes.scoring import Scored, Scorer

# On a CPU one probe fills the cores, and a stack only overflows their caches.
_STACKS_ON = ("cuda",)


class _Logits:
    def __init__(self, scorer: Scorer, table: TargetTable) -> None:
        self._scorer, self._table = scorer, table
        self._logits = torch.zeros(len(table), table.outputs)

    def add(self, output: Tensor, batch: Batch) -> None:
        self._logits[batch.targets] = output.cpu()

    def scored(self) -> Scored:
        return self._scorer.score(self._logits, self._table)

    def metrics(self) -> dict[str, float]:
        return self.scored().metrics()


class EdgeProbeModule(ProbeModule):
    def __init__(
        self,
        fitting: Fitting,
        probes: Sequence[EdgeProbe],
        scorer: Scorer,
        train: TargetTable,
        dev: TargetTable,
        fresh: bool = True,
    ) -> None:
        if fresh:
            _set_offsets(fitting, probes, scorer, train)
        super().__init__(fitting, probes, by_loss=scorer.coding)
        self._scorer, self._dev = scorer, dev

    def evaluate(self, table: TargetTable) -> list[Scored]:
        """Score each probe's best snapshot."""
        tallies = [_Logits(self._scorer, table) for _ in self.learners]
        self._tally_best(table, tallies)
        return [tally.scored() for tally in tallies]

    def _outputs(
        self, probes: Sequence[Any], layers: Mapping[int, Tensor], spans: Any, seed: int
    ) -> Iterable[Tensor]:
        if self.device.type in _STACKS_ON and stacking.can_stack(probes, spans):
            seed_generators(seed, self.device)
            return stacking.stacked_logits(probes, layers, spans).unbind()
        return super()._outputs(probes, layers, spans, seed)

    def _loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self._scorer.loss(output, batch.gold)

    def _dev_tally(self) -> _Logits:
        return _Logits(self._scorer, self._dev)


def _set_offsets(
    fitting: Fitting, probes: Sequence[EdgeProbe], scorer: Scorer, train: TargetTable
) -> None:
    if fitting.recipe.center_inputs:
        means = offsets.mean_vectors(fitting.read, train, train.placed)
        for probe in probes:
            for layer, mean in probe.means().items():
                mean.copy_(means[layer])
    if fitting.recipe.prior_bias or scorer.coding:
        shares = offsets.label_shares(train, train.placed)
        for probe in probes:
            probe.logit_offset.copy_(scorer.logits_of(shares))
    if scorer.coding:  # Random logits would cost bits that the frequencies do not.
        for weight in (weight for probe in probes for weight in probe.output_weights()):
            nn.init.zeros_(weight)
