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
from probing.probes.dense import Dense
from probing.probes.learner import Learner
from probing.probes.module import Fitting, ProbeModule
from probing.probes.pooling import MeanPooler
from probing.probes.views import ProbeNetwork, View
from probing.store.features import Features, StoredFeatures


class StructuralNetwork(ProbeNetwork):
    """Predicts the tree distance of two words as ||B(h_i - h_j)||^2, or a depth as ||B h_i||^2.

    A word's vector h is the mean of its tokens.
    """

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
        self.projection = Dense(view.width(widths), rank, bias=False)
        nn.init.uniform_(self.projection.weight, -initial_range, initial_range)
        self.pooler = MeanPooler(view.width(widths))
        self._pairwise = pairwise
        # Centring takes from the vectors the constant part by which B could place the root.
        self.origin = nn.Parameter(torch.zeros(rank)) if has_origin and not pairwise else None

    def forward(self, layers: Mapping[int, Tensor], batch: WordBatch) -> list[Tensor]:
        """Return the distances [B, W, W] or depths [B, W] of each group of sentences."""
        spans = batch.words
        tokens = rows_of(self.view(layers), spans.members)
        word_vectors = self.pooler(tokens, spans.span_of_member, spans.count)
        words = self.projection(word_vectors)  # [words, rank]
        if not self._pairwise:
            depths = (words if self.origin is None else words - self.origin).square().sum(dim=1)
            return [_by_sentence(depths, slots) for slots in batch.slots]
        return [squared_distances(_by_sentence(words, slots)) for slots in batch.slots]


def squared_distances(words: Tensor) -> Tensor:
    """Return the squared distances [B, W, W] between each sentence's words [B, W, rank]."""
    words = words - words[:, :1]  # A large shared offset would cancel badly.
    gram = words @ words.mT
    norms = gram.diagonal(dim1=1, dim2=2)
    return (norms[:, :, None] + norms[:, None, :] - 2 * gram).clamp(min=0)


def sentence_losses(
    predicted: Sequence[Tensor], gold: Sequence[Tensor], lengths: Sequence[Tensor]
) -> Tensor:
    """Return each sentence's mean absolute error over its W x W distances or its W depths.

    Each argument has one padded tensor for each group of sentences of similar length.
    """
    losses = []
    for group_predicted, group_gold, group_lengths in zip(predicted, gold, lengths, strict=True):
        positions = torch.arange(group_gold.shape[1], device=group_lengths.device)
        is_word = positions < group_lengths[:, None]
        word_weights = is_word.float() / group_lengths[:, None]  # [B, W]
        errors = (group_predicted - group_gold).abs()
        if errors.ndim == 3:
            errors = (errors * word_weights[:, None]).sum(dim=2)
        losses.append((errors * word_weights).sum(dim=1))
    return torch.cat(losses)


def _by_sentence(word_values: Tensor, slots: Tensor) -> Tensor:
    """Arrange the words' values in padded sentences. `slots` [B, W] holds each word's index."""
    return word_values.index_select(0, slots.flatten()).unflatten(0, slots.shape)


class _LossTally:
    """Gathers a probe's loss over a split."""

    def __init__(self) -> None:
        self._losses: list[Tensor] = []

    def add(self, output: list[Tensor], batch: TreeBatch) -> None:
        self._losses.append(sentence_losses(output, batch.gold, batch.lengths))

    def metrics(self) -> dict[str, float]:
        return {LOSS.name: float(torch.cat(self._losses).mean())}


class _PredictionTally(_LossTally):
    """Gathers a probe's loss, and its distances or depths for each tree."""

    def __init__(self) -> None:
        super().__init__()
        self.by_tree: dict[int, Values] = {}

    def add(self, output: list[Tensor], batch: TreeBatch) -> None:
        super().add(output, batch)
        for group, trees, lengths in zip(output, batch.records, batch.lengths, strict=True):
            padded_values = group.cpu().numpy()
            for values, tree, length in zip(padded_values, trees, lengths.tolist(), strict=True):
                unpadded = values[:length] if values.ndim == 1 else values[:length, :length]
                self.by_tree[tree] = unpadded.copy()


class TreeProbeModule(ProbeModule):
    """Trains structural probes. As in the paper, dev loss decides when to stop and what to keep."""

    def __init__(self, fitting: Fitting, probes: Sequence[StructuralNetwork]) -> None:
        super().__init__(fitting, probes, LOSS)
        # Probes of one layer each can step in parallel threads. Mixes share one read of the
        # layers, and a model that runs at every step needs all the threads.
        self._steps_in_parallel = (
            len(probes) > 1
            and isinstance(fitting.features, StoredFeatures)
            and fitting.features.device.type == "cpu"
            and all(len(probe.view.layers) == 1 for probe in probes)
        )

    def evaluate(
        self, table: TreeTable, features: Features | None = None
    ) -> list[tuple[list[Values], float]]:
        """Return each tree's distances or depths, and the loss, for each probe's best snapshot."""
        tallies = [_PredictionTally() for _ in self.learners]
        self._tally_best(table, tallies, features)
        return [
            ([tally.by_tree[tree] for tree in range(len(table.gold))], tally.metrics()[LOSS.name])
            for tally in tallies
        ]

    def feed(self, batches: TrainingBatches) -> Generator[Any, None, None]:
        return (batch for batch in batches) if self._steps_in_parallel else super().feed(batches)

    def training_step(self, chunk: Iterable[Any], number: int) -> None:
        """Take a chunk of steps. Threads are safe, since these probes draw no random numbers."""
        workers = min(len(self.active), torch.get_num_threads()) if self._steps_in_parallel else 1
        with sharing_threads(max(1, workers)) as self._pool:
            super().training_step(chunk, number)

    def _set_gradients(self, active: Sequence[Learner], step: Any, seed: int) -> None:
        if not self._steps_in_parallel:
            super()._set_gradients(active, step, seed)
            return

        def set_gradients(learner: Learner) -> None:
            layers = self._fitting.read(step.tokens, learner.probe.view.layers)
            self.backward_pass([learner], step, layers, seed)

        list(self._pool.map(set_gradients, active))

    def backward_pass(
        self, active: Sequence[Learner], batch: TreeBatch, layers: Mapping[int, Tensor], seed: int
    ) -> None:
        for learner in active:
            predicted = learner.probe(layers, batch.spans)
            loss = sentence_losses(predicted, batch.gold, batch.lengths).mean()
            loss.backward()
            learner.note_loss(loss)

    def _dev_tally(self) -> _LossTally:
        return _LossTally()
