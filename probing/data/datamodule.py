"""The LightningDataModule of a probe, and how its targets are grouped into batches."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pytorch_lightning as pl

from probing.data.batches import JOINED, Indices, expand_spans

_TARGETS_IN_AN_EVALUATION_BATCH = 1024
_TOKENS_IN_AN_EVALUATION_BATCH = 4096
_JOINED_TOKENS_IN_A_BATCH = 2**14  # A usual batch of very long texts would not fit in memory.
_BUCKET_WINDOW = 10_000

# These three decide whether it pays to compute only a sample of each batch's targets.
_FEWEST_SAMPLED_BATCHES = 200
_BUNDLES_TRIED = 500
_MOST_GROWTH_OF_A_STEP = 1.5


class BatchableTable(Protocol):
    """The N targets of a split, which can be batched: labelled spans, or the words of trees."""

    whole_records: ClassVar[bool]
    """Whether a batch must hold all the targets of an example, or none."""

    @property
    def spans(self) -> Indices:  # [N, spans, 2]
        """Each target's spans, in tokens."""

    @property
    def record(self) -> Indices:  # [N]
        """Each target's example."""

    @property
    def sentence(self) -> Indices:  # [N]
        """Each target's sentence."""

    @property
    def placed(self) -> Indices:
        """The targets that have a place in the encoder's inputs."""

    def tokens_at(self, numbers: Indices) -> Indices:
        """Return the encoder's tokens that these numbers from the spans stand for."""

    def batch(self, targets: Indices) -> Any:
        """Return the batch of these targets."""


T = TypeVar("T", bound=BatchableTable)


@dataclass(frozen=True)
class Batching:
    """How training targets are grouped into batches."""

    size: int
    unit: str = "sentence"
    """What `size` counts: `sentence` or `record`."""
    min_targets: int = 0
    """The size grows until a batch holds this many targets on average."""
    by_length: bool = False
    """Whether a batch holds sentences of similar length, as in jiant."""
    sample_share: float = 1.0
    """A step computes this share of a batch's targets. The batch is larger by as much."""


class TrainingBatches:
    """Batches for epoch after epoch without end, in an order that the seed alone decides.

    The targets of one sentence, or of one record, form a bundle, which a batch takes whole.
    """

    def __init__(
        self, table: BatchableTable, targets: Indices, batching: Batching, seed: int
    ) -> None:
        self.table = table
        self._seed = seed
        self._by_length = batching.by_length
        bundle_of = (table.sentence if batching.unit == "sentence" else table.record)[targets]
        order = np.argsort(bundle_of, kind="stable")
        self._bundles = np.split(targets[order], np.flatnonzero(np.diff(bundle_of[order])) + 1)
        bundles = len(self._bundles)

        size = max(batching.size, round(batching.min_targets * bundles / len(targets)))
        self.sample_share = batching.sample_share if self._is_worth_sampling(size, batching) else 1
        steps_by_size = math.ceil(bundles / round(size / self.sample_share))
        starts, ends = table.spans[targets, 0].T
        joined_tokens = (ends - starts)[starts >= JOINED].sum()
        steps_by_memory = min(math.ceil(joined_tokens / _JOINED_TOKENS_IN_A_BATCH), bundles)
        self.steps_per_epoch = max(steps_by_size, steps_by_memory)

    @property
    def steps_worth_a_plain_epoch(self) -> int:
        """How many steps learn about as much as one epoch without sampling.

        A sampled step gets about twice as far as a plain one that computes as many targets.
        """
        return round(self.steps_per_epoch * max(1, 1 / (2 * self.sample_share)))

    def __iter__(self) -> Iterator[Any]:
        return map(self.table.batch, self.targets())

    def targets(self) -> Iterator[Indices]:
        """Yield the numbers of each batch's targets."""
        generator = np.random.default_rng(self._seed)
        while True:
            order = generator.permutation(len(self._bundles))
            if self._by_length:
                order = self._bucketed(order)
            batches = np.array_split(order, self.steps_per_epoch)
            for index in generator.permutation(len(batches)):
                numbers = np.sort(batches[index]).tolist()  # Then most spans are in order already.
                yield np.concatenate([self._bundles[number] for number in numbers])

    def _is_worth_sampling(self, size: int, batching: Batching) -> bool:
        """Tell whether computing only a share of the targets saves about as much work.

        It does not in a small corpus, nor where nested spans keep most tokens in use anyway.
        """
        share, bundles = batching.sample_share, self._bundles
        if share == 1 or self.table.whole_records or len(bundles) < size * _FEWEST_SAMPLED_BATCHES:
            return False
        tried = np.concatenate(bundles[:: max(1, len(bundles) // _BUNDLES_TRIED)])
        sampled = tried[np.random.default_rng(0).random(len(tried)) < share]
        return self._tokens_in(sampled) <= _MOST_GROWTH_OF_A_STEP * share * self._tokens_in(tried)

    def _tokens_in(self, targets: Indices) -> int:
        """Count the tokens that a probe projects for these targets: for each span, once."""
        columns = self.table.spans[targets].transpose(1, 0, 2)  # [spans, N, 2]
        return sum(len(np.unique(expand_spans(spans)[0])) for spans in columns)

    def _bucketed(self, order: Indices) -> Indices:
        """Sort each 10,000 bundles by length, as jiant does. Length is the range of the spans."""
        lengths = np.array([np.ptp(self.table.spans[self._bundles[number]]) for number in order])
        return order[np.lexsort((lengths, np.arange(len(order)) // _BUCKET_WINDOW))]


class EvaluationBatches:
    """Batches of bounded size that hold each of some targets once, in order."""

    def __init__(self, table: BatchableTable, targets: Indices) -> None:
        self._table = table
        spans = table.spans[targets]
        tokens = (spans[:, :, 1] - spans[:, :, 0]).sum(axis=1)  # [N]
        share_of_a_batch = np.maximum(
            tokens / _TOKENS_IN_AN_EVALUATION_BATCH, 1 / _TARGETS_IN_AN_EVALUATION_BATCH
        )
        starts = np.flatnonzero(np.diff(share_of_a_batch.cumsum().astype(int))) + 1
        if table.whole_records:  # Move each start back to the first target of its example.
            record = table.record[targets]
            starts = np.setdiff1d(np.searchsorted(record, record[starts]), [0])
        self._batches = np.split(targets, starts) if len(targets) else []

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return map(self._table.batch, self._batches)


class ProbeDataModule(pl.LightningDataModule, Generic[T]):
    """Serves a probe endless batches of train, and the batches of dev in order."""

    def __init__(self, train: T, dev: T, batching: Batching, seed: int) -> None:
        super().__init__()
        self.train = train
        self.dev = dev
        self.training_batches = TrainingBatches(train, train.placed, batching, seed)
        self.chunks: Iterable[Any] = ()
        """The training batches with their activations, a few at a time. Fitting sets this."""

    def train_dataloader(self) -> Iterable[Any]:
        return self.chunks

    def val_dataloader(self) -> EvaluationBatches:
        return EvaluationBatches(self.dev, self.dev.placed)
