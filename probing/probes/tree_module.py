"""The LightningModule of structural probes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from probing.data.tree_batches import TreeBatch, TreeTable
from probing.metrics.trees import Values
from probing.probes.module import Fitting, ProbeModule
from probing.probes.structural import StructuralProbe, sentence_losses


class _Loss:
    def __init__(self) -> None:
        self._losses: list[Tensor] = []

    def add(self, output: list[Tensor], batch: TreeBatch) -> None:
        self._losses.append(sentence_losses(output, batch.gold, batch.lengths))

    def metrics(self) -> dict[str, float]:
        return {"loss": float(torch.cat(self._losses).mean())}


class _Predictions(_Loss):
    def __init__(self) -> None:
        super().__init__()
        self.of_tree: dict[int, Values] = {}

    def add(self, output: list[Tensor], batch: TreeBatch) -> None:
        super().add(output, batch)
        for group, records, lengths in zip(output, batch.records, batch.lengths, strict=True):
            for values, tree, n in zip(group.cpu().numpy(), records, lengths.tolist(), strict=True):
                self.of_tree[tree] = values[(slice(n),) * values.ndim].copy()


class TreeProbeModule(ProbeModule):
    """As in the reference, dev loss decides when to stop and which snapshot is kept."""

    def __init__(self, fitting: Fitting, probes: Sequence[StructuralProbe]) -> None:
        super().__init__(fitting, probes, by_loss=True)

    def evaluate(self, table: TreeTable) -> list[tuple[list[Values], float]]:
        """For each probe's best snapshot: each tree's distances or depths, and the loss."""
        tallies = [_Predictions() for _ in self.learners]
        self._tally_best(table, tallies)
        return [
            ([tally.of_tree[tree] for tree in range(len(table.gold))], tally.metrics()["loss"])
            for tally in tallies
        ]

    def _loss(self, output: list[Tensor], batch: TreeBatch) -> Tensor:
        return sentence_losses(output, batch.gold, batch.lengths).mean()

    def _dev_tally(self) -> _Loss:
        return _Loss()
