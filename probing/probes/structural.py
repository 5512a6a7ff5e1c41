"""The structural probes of Hewitt and Manning (2019), and their LightningModule."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from probing.data.batches import rows_of
from probing.data.datamodule import TrainingBatches
from probing.data.tree_batches import TreeBatch, TreeTable, WordBatch
from probing.metrics.metric import LOSS
from probing.metrics.trees import Values
from probing.models.hardware import sharing_threads
from probing.probes.learner import Learner
from probing.probes.module import Fitting, ProbeModule
from probing.probes.pooling import MeanPooler
from probing.probes.views import ProbeNetwork, View
from probing.store.features import Features, StoredFeatures


class StructuralNetwork(ProbeNetwork):
    """||B(h_i - h_j)||^2 for distances, or ||B h_i||^2 for depths. h is the mean of the pieces."""

    def __init__(
        self,
        view: View,
        widths: Mapping[int, int],
        rank: int,
        pairwise: bool,
        initial_range: float,
        has_origin: bool = False,
    ) -> None:
        super().__init__(view)
        self.projection = nn.Linear(view.width(widths), rank, bias=False)
        nn.init.uniform_(self.projection.weight, -initial_range, initial_range)
        self.pooler = MeanPooler(view.width(widths))
        self._pairwise = pairwise
        # Centring takes from the vectors the constant part by which B could place the root.
        self.origin = nn.Parameter(torch.zeros(rank)) if has_origin and not pairwise else None

    def forward(self, layers: Mapping[int, Tensor], batch: WordBatch) -> list[Tensor]:
        spans = batch.words
        members = rows_of(self.view(layers), spans.members)
        words = self.projection(
            self.pooler(members, spans.span_of_member, spans.count)
        )  # [S, rank]
        if not self._pairwise:
            depths = (words if self.origin is None else words - self.origin).square().sum(dim=1)
            return [_at(depths, slots) for slots in batch.slots]
        return [squared_distances(_at(words, slots)) for slots in batch.slots]


def squared_distances(words: Tensor) -> Tensor:
    """From [B, W, rank] to [B, W, W], through the Gram matrix."""
    return _SquaredDistances.apply(words)


class _SquaredDistances(torch.autograd.Function):
    """The gradient is one product with a graph Laplacian, where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, words: Tensor) -> Tensor:
        words = words - words[:, :1]  # A large shared offset would cancel badly.
        ctx.save_for_backward(words)
        gram = words @ words.mT
        norms = gram.diagonal(dim1=1, dim2=2)
        return (norms[:, :, None] + norms[:, None, :]).sub_(gram, alpha=2).clamp_(min=0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (words,), weights = ctx.saved_tensors, 2 * (gradients[0] + gradients[0].mT)  # [B, W, W]
        return (weights.sum(dim=2).diag_embed() - weights) @ words


def sentence_losses(
    predicted: Sequence[Tensor], gold: Sequence[Tensor], lengths: Sequence[Tensor]
) -> Tensor:
    """Each sentence's mean absolute error over its own W x W distances or W depths."""
    losses = []
    for of_group, wanted, length in zip(predicted, gold, lengths, strict=True):
        shares = (torch.arange(wanted.shape[1], device=length.device) < length[:, None]).float()
        shares /= length[:, None]  # [B, W]
        errors = (of_group - wanted).abs()
        if errors.ndim == 3:
            errors = (errors * shares[:, None]).sum(dim=2)
        losses.append((errors * shares).sum(dim=1))
    return torch.cat(losses)


def _at(values: Tensor, slots: Tensor) -> Tensor:
    return values.index_select(0, slots.flatten()).unflatten(0, slots.shape)


class _Loss:
    def __init__(self) -> None:
        self._losses: list[Tensor] = []

    def add(self, output: list[Tensor], batch: TreeBatch) -> None:
        self._losses.append(sentence_losses(output, batch.gold, batch.lengths))

    def metrics(self) -> dict[str, float]:
        return {LOSS.name: float(torch.cat(self._losses).mean())}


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

    def __init__(self, fitting: Fitting, probes: Sequence[StructuralNetwork]) -> None:
        super().__init__(fitting, probes, LOSS)
        # Each then reads its own layer. Mixes share one read, and a live encoder needs all threads.
        self._side_by_side = (
            len(probes) > 1
            and isinstance(fitting.features, StoredFeatures)
            and fitting.features.device.type == "cpu"
            and all(len(probe.view.layers) == 1 for probe in probes)
        )

    def evaluate(
        self, table: TreeTable, features: Features | None = None
    ) -> list[tuple[list[Values], float]]:
        """For each probe's best snapshot: each tree's distances or depths, and the loss."""
        tallies = [_Predictions() for _ in self.learners]
        self._tally_best(table, tallies, features)
        return [
            ([tally.of_tree[tree] for tree in range(len(table.gold))], tally.metrics()[LOSS.name])
            for tally in tallies
        ]

    def feed(self, batches: TrainingBatches) -> Generator[Any, None, None]:
        return (batch for batch in batches) if self._side_by_side else super().feed(batches)

    def training_step(self, chunk: Iterable[Any], number: int) -> None:
        """On a CPU, the layers' probes step side by side. They draw no random numbers."""
        workers = min(len(self.active), torch.get_num_threads()) if self._side_by_side else 1
        with sharing_threads(max(1, workers)) as self._pool:
            super().training_step(chunk, number)

    def _learn(self, active: Sequence[Learner], step: Any, seed: int) -> None:
        if not self._side_by_side:
            super()._learn(active, step, seed)
            return

        def learn(learner: Learner) -> None:
            layers = self._fitting.read(step.pieces, learner.probe.view.layers)
            self.backward_pass([learner], step, layers, seed)

        list(self._pool.map(learn, active))

    def backward_pass(
        self, active: Sequence[Learner], batch: TreeBatch, layers: Mapping[int, Tensor], seed: int
    ) -> None:
        for learner in active:
            predicted = learner.probe(layers, batch.spans)
            loss = sentence_losses(predicted, batch.gold, batch.lengths).mean()
            loss.backward()
            learner.note_loss(loss)

    def _dev_tally(self) -> _Loss:
        return _Loss()
