"""Targets as arrays, and the batches that a probe reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from probing.data.corpus import Corpus
from probing.data.splits import Split
from probing.transfer import sent

Indices = NDArray[np.int64]


TRANSFER = "transfer "
"""With a file's name after it, names its table."""
_MEMBERS_IN_A_PART = 2**15
JOINED = 2**36
"""A span that no window holds gets piece numbers from here on, which stand for scattered pieces."""


class LongSpans(NamedTuple):
    """The M' members of a batch's spans that have several pieces."""

    members: Tensor  # [M'] among all the members.
    span: Tensor  # [M']
    firsts: Tensor  # [S] the first member of every span, long or not.


@dataclass(frozen=True)
class SpanBatch:
    """The S distinct first (or second) spans of a batch, which have M members in all.

    Indices that would count 0, 1, 2, ... through all the rows are None; see `rows_of`.
    """

    pieces: Tensor | None  # The batch's pieces that lie in any of these spans.
    members: Tensor | None  # [M] indices into `pieces`, span after span.
    span_of_member: Tensor  # [M]
    span_of_target: Tensor | None  # [N]
    count: int
    parts: Sequence[tuple[slice, slice]]
    """The members and the spans of each part that is small enough to pool at once."""
    long: LongSpans | None = None

    def to(self, device: torch.device) -> Self:
        indices = (self.pieces, self.members, self.span_of_target)
        pieces, members, of_target = (None if t is None else sent(t, device) for t in indices)
        of_member = sent(self.span_of_member, device)
        long = self.long and LongSpans(*(sent(x, device) for x in self.long))
        return type(self)(pieces, members, of_member, of_target, self.count, self.parts, long)


def rows_of(vectors: Tensor, indices: Tensor | None) -> Tensor:
    """None stands for all of them, in order."""
    return vectors if indices is None else vectors.index_select(0, indices)


@dataclass(frozen=True)
class Batch:
    """Some targets, and the pieces that they read."""

    targets: Indices  # [N] their numbers in the split.
    pieces: Indices  # [T] only those that lie inside a span.
    spans: Sequence[SpanBatch]
    gold: Tensor  # [N, K]

    def to(self, device: torch.device) -> Self:
        if device.type == "cpu":
            return self
        spans = [span.to(device) for span in self.spans]
        return type(self)(self.targets, self.pieces, spans, sent(self.gold, device))


@dataclass(frozen=True)
class TargetTable:
    """A split's N targets, in the order of its records."""

    spans: Indices  # [N, spans, 2] in pieces; negative if no window holds the target.
    gold: sparse.csr_array  # [N, all labels]: the probe's K labels come first.
    record: Indices  # [N]
    sentence: Indices  # [N]
    outputs: int  # K
    joined: Indices | None = None
    """The pieces that the numbers from JOINED stand for."""
    fold: Indices | None = None
    """[N] which of several probes scores each target, under cross-validation."""
    unit_numbers: Indices | None = None
    """[N] see `unit`. None if each sentence is a unit."""
    whole_records: ClassVar[bool] = False

    @classmethod
    def of(cls, split: Split, spans: Indices, labels: Sequence[str], outputs: int) -> Self:
        number = {label: index for index, label in enumerate(labels)}
        targets = [target for example in split.examples for target in example.targets]
        columns = np.array([number[x] for target in targets for x in target.labels], dtype=np.int64)
        ends = np.cumsum([0, *(len(target.labels) for target in targets)])
        ones = np.ones(len(columns), dtype=bool)
        gold = sparse.csr_array((ones, columns, ends), shape=(len(targets), len(labels)))
        return cls._with_gold(split, spans, gold, outputs)

    @classmethod
    def of_numbers(cls, split: Split, spans: Indices, units: tuple[float, float]) -> Self:
        """Gold has one column: each number, less the first of `units` and over the second."""
        column = (_numbers(split)[:, None] - units[0]) / units[1]
        return cls._with_gold(split, spans, sparse.csr_array(column), 1)

    @classmethod
    def _with_gold(cls, split: Split, spans: Indices, gold: sparse.csr_array, outputs: int) -> Self:
        sizes = [len(example.targets) for example in split.examples]
        record = np.repeat(np.arange(len(sizes)), sizes)
        sentence, unit = np.array(split.sentence_of)[record], np.array(split.unit_of)[record]
        return cls(spans, gold, record, sentence, outputs, unit_numbers=unit)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def unit(self) -> Indices:
        """[N]: each target's independent unit. Each sentence lies within one."""
        return self.sentence if self.unit_numbers is None else self.unit_numbers

    @property
    def unit_of_sentence(self) -> Indices:
        """What counts for each sentence need, under `unit_of`, to be resampled by unit."""
        units = np.full(self.sentence.max() + 1, self.unit[0])  # Without targets, any unit will do.
        units[self.sentence] = self.unit
        return units

    @property
    def placed(self) -> Indices:
        return np.flatnonzero(self.spans[:, 0, 0] >= 0)

    @property
    def output_gold(self) -> sparse.csr_array:
        """[N, K]: without the labels that the probe cannot give."""
        return self.gold[:, : self.outputs]

    def pieces_at(self, numbers: Indices) -> Indices:
        return pieces_at(numbers, self.joined)

    def subset(self, targets: Indices) -> Self:
        return replace(
            self,
            spans=self.spans[targets],
            gold=self.gold[targets],
            record=self.record[targets],
            sentence=self.sentence[targets],
            unit_numbers=self.unit[targets],
            fold=None,
        )

    def prior(self) -> NDArray[np.float64]:
        """[K]: each label's share, smoothed so that none is 0 or 1; or the numbers' mean."""
        sums, rows = self.gold[self.placed].sum(axis=0)[: self.outputs], len(self.placed)
        return (sums + 0.5) / (rows + 1) if self.gold.dtype == bool else sums / rows

    def with_rows_of(self, other: Self) -> Self:
        """To learn from both. Their units and records are no longer told apart."""
        names = ("spans", "record", "sentence")
        joined: dict[str, Any] = {
            x: np.concatenate([getattr(self, x), getattr(other, x)]) for x in names
        }
        gold = sparse.vstack([self.gold, other.gold], "csr")
        return replace(self, gold=gold, unit_numbers=np.append(self.unit, other.unit), **joined)

    def of_units(self, units: Sequence[int]) -> Indices:
        """The targets of these values of `sentence`, which is how a fold lists its units."""
        return np.flatnonzero(np.isin(self.sentence, units))

    def batch(self, targets: Indices) -> Batch:
        pieces, spans = gather_spans(self.spans[targets])
        # scipy's own indexing of rows takes several times as long.
        ends = self.gold.indptr
        cells, row = expand_spans(np.column_stack([ends[targets], ends[targets + 1]]))
        gold = np.zeros((len(targets), self.gold.shape[1]), dtype=np.float32)
        gold[row, self.gold.indices[cells]] = self.gold.data[cells]
        gold = np.ascontiguousarray(gold[:, : self.outputs])
        return Batch(targets, self.pieces_at(pieces), spans, torch.from_numpy(gold))


def all_splits(corpus: Corpus) -> dict[str, Split]:
    """Its splits, then the files for transfer."""
    return {**corpus.splits, **{TRANSFER + name: x for name, x in corpus.transfer.items()}}


def gold_labels(corpus: Corpus) -> list[str]:
    """Those of a table's columns. The labels that only a file for transfer has come last."""
    further = {label for split in corpus.transfer.values() for label in split.label_counts}
    is_known = corpus.task.is_regression
    return corpus.all_labels + ([] if is_known else sorted(further - set(corpus.all_labels)))


def units_of(corpus: Corpus) -> tuple[float, float]:
    """The mean and the deviation of train's numbers, so that a probe's scale suits any."""
    numbers = _numbers(corpus.splits["train"])
    return float(numbers.mean()), float(numbers.std()) or 1.0


def tables_of(
    corpus: Corpus, spans: Mapping[str, Indices], joined: Indices | None = None
) -> dict[str, TargetTable]:
    """For each of `all_splits`, given where its targets lie."""
    tables, labels = {}, gold_labels(corpus)
    for name, split in all_splits(corpus).items():
        if corpus.task.is_regression:
            table = TargetTable.of_numbers(split, spans[name], units_of(corpus))
        else:
            table = TargetTable.of(split, spans[name], labels, len(corpus.labels))
        tables[name] = replace(table, joined=joined)
    if corpus.folds:
        fold = np.empty(len(tables["test"]), dtype=np.int64)
        for number, of_fold in enumerate(corpus.folds):
            fold[tables["test"].of_units(of_fold.test)] = number
        tables["test"] = replace(tables["test"], fold=fold)
    return tables


def single_pieces(pieces: Indices) -> Indices:
    """The spans [N, 1, 2] of targets that are one vector each."""
    return np.column_stack([pieces, pieces + 1])[:, None]


def _numbers(split: Split) -> NDArray[np.float64]:
    return np.array([float(t.labels[0]) for example in split.examples for t in example.targets])


def pieces_at(numbers: Indices, joined: Indices | None) -> Indices:
    """The encoder's pieces that a span's numbers stand for."""
    if joined is None:
        return numbers
    return np.where(numbers < JOINED, numbers, joined[np.maximum(numbers - JOINED, 0)])


def gather_spans(spans: Indices) -> tuple[Indices, list[SpanBatch]]:
    """The pieces that lie inside these spans [N, spans, 2], and the spans as places among them."""
    expanded = [_expand(of_place) for of_place in spans.transpose(1, 0, 2)]
    distinct = [np.unique(members, return_inverse=True) for members, _, _ in expanded]
    pieces, places = np.unique(np.concatenate([own for own, _ in distinct]), return_inverse=True)
    gathered, at = [], 0
    for (own, members), (_, span_of_member, span_of_target) in zip(distinct, expanded, strict=True):
        count = int(span_of_member[-1]) + 1
        gathered.append(
            SpanBatch(
                _unless_all(places[at : (at := at + len(own))], len(pieces)),
                _unless_all(members, len(own)),
                torch.from_numpy(span_of_member),
                _unless_all(span_of_target, count),
                count,
                _parts(span_of_member, count),
                _long_spans(span_of_member) if len(span_of_member) > count else None,
            )
        )
    return pieces, gathered


def _long_spans(span_of_member: Indices) -> LongSpans:
    lengths = np.bincount(span_of_member)
    members = np.flatnonzero(lengths[span_of_member] > 1)
    parts = members, span_of_member[members], lengths.cumsum() - lengths
    return LongSpans(*map(torch.from_numpy, parts))


def _unless_all(indices: Indices, rows: int) -> Tensor | None:
    is_all = len(indices) == rows and (indices[1:] > indices[:-1]).all()
    return None if is_all else torch.from_numpy(indices)


def _parts(span_of_member: Indices, count: int) -> list[tuple[slice, slice]]:
    spans = [*dict.fromkeys(span_of_member[::_MEMBERS_IN_A_PART].tolist()), count]
    members = np.searchsorted(span_of_member, spans).tolist()
    return [(slice(*a), slice(*b)) for a, b in zip(pairwise(members), pairwise(spans), strict=True)]


def _expand(spans: Indices) -> tuple[Indices, Indices, Indices]:
    """The member pieces of the distinct spans, each member's span, and each target's span."""
    lengths = spans[:, 1] - spans[:, 0]
    keys = spans[:, 0] * (lengths.max() + 1) + lengths
    _, first, span_of_target = np.unique(keys, return_index=True, return_inverse=True)
    return *expand_spans(spans[first]), span_of_target


def expand_spans(spans: Indices) -> tuple[Indices, Indices]:
    """The member pieces of these spans [S, 2], and each member's span."""
    starts, lengths = spans[:, 0], spans[:, 1] - spans[:, 0]
    span_of_member = np.repeat(np.arange(len(starts)), lengths)
    shift = starts - (np.cumsum(lengths) - lengths)
    return np.arange(len(span_of_member)) + shift[span_of_member], span_of_member
