"""The LightningDataModule of a probe."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pytorch_lightning as pl

from probing.data.batches import JOINED, Indices, expand_spans

_EVALUATION_TARGETS = 1024
_EVALUATION_PIECES = 4096
_BUCKET_WINDOW = 10_000
_FEWEST_SAMPLED_BATCHES, _UNITS_TRIED, _MOST_GROWTH_OF_A_STEP = 200, 500, 1.5
_JOINED_PIECES_IN_A_BATCH = 2**14  # A usual batch of very long texts would not fit in memory.


class Table(Protocol):
    """A split's N targets: labelled spans, or the words of trees."""

    whole_records: ClassVar[bool]
    """Whether a batch must hold all the targets of a record, or none."""

    @property
    def spans(self) -> Indices: ...  # [N, spans, 2]

    @property
    def record(self) -> Indices: ...  # [N]

    @property
    def sentence(self) -> Indices: ...  # [N]

    @property
    def placed(self) -> Indices: ...

    def pieces_at(self, numbers: Indices) -> Indices: ...

    def batch(self, targets: Indices) -> Any: ...


T = TypeVar("T", bound=Table)


@dataclass(frozen=True)
class Batching:
    """How training targets are grouped."""

    size: int
    unit: str = "sentence"
    """`sentence` or `record`."""
    min_targets: int = 0
    """Units are added until a batch holds this many targets on average."""
    by_length: bool = False
    sample_share: float = 1.0
    """Of a batch's targets, a step computes this share. The batch is larger by as much."""


class TrainingBatches:
    """Epoch after epoch without end, in an order that the seed alone decides."""

    def __init__(self, table: Table, targets: Indices, batching: Batching, seed: int) -> None:
        self.table, self._seed, self._by_length = table, seed, batching.by_length
        unit = (table.sentence if batching.unit == "sentence" else table.record)[targets]
        order = np.argsort(unit, kind="stable")
        self._units = np.split(targets[order], np.flatnonzero(np.diff(unit[order])) + 1)
        size = max(batching.size, round(batching.min_targets * len(self._units) / len(targets)))
        self.sample_share = batching.sample_share if self._is_worth_sampling(size, batching) else 1
        size = round(size / self.sample_share)
        starts, ends = table.spans[targets, 0].T
        least = math.ceil((ends - starts)[starts >= JOINED].sum() / _JOINED_PIECES_IN_A_BATCH)
        self.steps_per_epoch = max(math.ceil(len(self._units) / size), min(least, len(self._units)))

    @property
    def steps_of_a_plain_epochs_gain(self) -> int:
        """A sampled step gets about twice as far as a plain one of its size."""
        return round(self.steps_per_epoch * max(1, 1 / (2 * self.sample_share)))

    def __iter__(self) -> Iterator[Any]:
        return map(self.table.batch, self.targets())

    def targets(self) -> Iterator[Indices]:
        """Each batch's, by their numbers."""
        draws = np.random.default_rng(self._seed)
        while True:
            order = draws.permutation(len(self._units))
            if self._by_length:
                order = self._bucketed(order)
            batches = np.array_split(order, self.steps_per_epoch)
            for index in draws.permutation(len(batches)):
                units = np.sort(batches[index]).tolist()  # So most spans are in order already.
                yield np.concatenate([self._units[unit] for unit in units])

    def _is_worth_sampling(self, size: int, batching: Batching) -> bool:
        """Not in a small corpus, nor where nested spans keep most pieces in use anyway."""
        share, table = batching.sample_share, self.table
        if share == 1 or table.whole_records or len(self._units) < size * _FEWEST_SAMPLED_BATCHES:
            return False
        some = np.concatenate(self._units[:: max(1, len(self._units) // _UNITS_TRIED)])
        kept = some[np.random.default_rng(0).random(len(some)) < share]

        def projected(targets: Indices) -> int:
            places = table.spans[targets].transpose(1, 0, 2)
            return sum(len(np.unique(expand_spans(spans)[0])) for spans in places)

        return projected(kept) <= _MOST_GROWTH_OF_A_STEP * share * projected(some)

    def _bucketed(self, order: Indices) -> Indices:
        """jiant sorts each 10,000 records by length; ours is the range that the targets cover."""
        lengths = np.array([np.ptp(self.table.spans[self._units[unit]]) for unit in order])
        return order[np.lexsort((lengths, np.arange(len(order)) // _BUCKET_WINDOW))]


class EvaluationBatches:
    """Each of these targets once, in batches of bounded size."""

    def __init__(self, table: Table, targets: Indices) -> None:
        self._table = table
        spans = table.spans[targets]
        pieces = (spans[:, :, 1] - spans[:, :, 0]).sum(axis=1)
        load = np.maximum(pieces / _EVALUATION_PIECES, 1 / _EVALUATION_TARGETS)
        ends = np.flatnonzero(np.diff(load.cumsum().astype(int))) + 1
        if table.whole_records:
            record = table.record[targets]
            ends = np.setdiff1d(np.searchsorted(record, record[ends]), [0])
        self._batches = np.split(targets, ends) if len(targets) else []

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return map(self._table.batch, self._batches)


class ProbeDataModule(pl.LightningDataModule, Generic[T]):
    """Endless batches of train, and dev in order."""

    def __init__(self, train: T, dev: T, batching: Batching, seed: int) -> None:
        super().__init__()
        self.train, self.dev = train, dev
        self.training_batches = TrainingBatches(train, train.placed, batching, seed)
        self.chunks: Iterable[Any] = ()
        """The training batches with their features, a few at a time. Fitting sets it."""

    def train_dataloader(self) -> Iterable[Any]:
        return self.chunks

    def val_dataloader(self) -> EvaluationBatches:
        return EvaluationBatches(self.dev, self.dev.placed)
