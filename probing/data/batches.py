"""Targets as arrays, and the batches that a probe reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from probing.data.splits import Split

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SpanBatch:
    """The S distinct first (or second) spans of a batch, which have M members in all."""

    pieces: Tensor  # The batch's pieces that lie in any of these spans.
    members: Tensor  # [M] indices into `pieces`, span after span.
    span_of_member: Tensor  # [M]
    span_of_target: Tensor  # [N]
    count: int

    def to(self, device: torch.device) -> Self:
        tensors = (self.pieces, self.members, self.span_of_member, self.span_of_target)
        pieces, members, span_of_member, span_of_target = (t.to(device) for t in tensors)
        return type(self)(pieces, members, span_of_member, span_of_target, self.count)


@dataclass(frozen=True)
class Batch:
    targets: Indices  # [N] their numbers in the split.
    pieces: Indices  # [T] only those that lie inside a span.
    spans: Sequence[SpanBatch]
    gold: Tensor  # [N, K]

    def to(self, device: torch.device) -> Self:
        spans = [span.to(device) for span in self.spans]
        return type(self)(self.targets, self.pieces, spans, self.gold.to(device))


@dataclass(frozen=True)
class TargetTable:
    """A split's N targets, in the order of its records."""

    spans: Indices  # [N, spans, 2] in pieces; negative if no window holds the target.
    gold: sparse.csr_array  # [N, all labels]: the probe's K labels come first.
    record: Indices  # [N]
    sentence: Indices  # [N]
    outputs: int  # K
    whole_records: ClassVar[bool] = False

    @classmethod
    def of(cls, split: Split, spans: Indices, labels: Sequence[str], outputs: int) -> Self:
        number = {label: index for index, label in enumerate(labels)}
        targets = [target for example in split.examples for target in example.targets]
        columns = np.array([number[x] for target in targets for x in target.labels], dtype=np.int64)
        ends = np.cumsum([0, *(len(target.labels) for target in targets)])
        ones = np.ones(len(columns), dtype=bool)
        gold = sparse.csr_array((ones, columns, ends), shape=(len(targets), len(labels)))
        sizes = [len(example.targets) for example in split.examples]
        record = np.repeat(np.arange(len(sizes)), sizes)
        return cls(spans, gold, record, np.array(split.sentence_of)[record], outputs)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def placed(self) -> Indices:
        return np.flatnonzero(self.spans[:, 0, 0] >= 0)

    def subset(self, targets: Indices) -> Self:
        parts = (self.spans, self.gold, self.record, self.sentence)
        spans, gold, record, sentence = (part[targets] for part in parts)
        return type(self)(spans, gold, record, sentence, self.outputs)

    def batch(self, targets: Indices) -> Batch:
        pieces, spans = gather_spans(self.spans[targets])
        gold = self.gold[targets].toarray()[:, : self.outputs].astype(np.float32)
        return Batch(targets, pieces, spans, torch.from_numpy(gold))


def gather_spans(spans: Indices) -> tuple[Indices, list[SpanBatch]]:
    """The pieces that lie inside these spans [N, spans, 2], and the spans as places among them."""
    expanded = [_expand(of_place) for of_place in spans.transpose(1, 0, 2)]
    pieces = np.unique(np.concatenate([members for members, _, _ in expanded]))
    gathered = []
    for members, span_of_member, span_of_target in expanded:
        own, members = np.unique(members, return_inverse=True)
        arrays = (np.searchsorted(pieces, own), members, span_of_member, span_of_target)
        a, b, c, d = map(torch.from_numpy, arrays)
        gathered.append(SpanBatch(a, b, c, d, int(span_of_member[-1]) + 1))
    return pieces, gathered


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
