"""A split's targets as arrays, and the batches of them that a probe reads.

The tokens of all the encoder's inputs are numbered in one sequence, and a span is a range of those
numbers. A span's members are its tokens. Shapes: N targets, S distinct spans, M members,
T tokens, K labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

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
"""The table of a transfer source is named by this prefix, followed by the source."""
JOINED = 2**36
"""A span that no one window holds gets token numbers from here on. See `tokens_at`."""

_MEMBERS_IN_A_PART = 2**15


@dataclass(frozen=True)
class SpanBatch:
    """The S distinct first (or second) spans of a batch's targets, with their M members.

    Indices that would count 0, 1, 2, ... through all the rows are None; see `rows_of`.
    """

    tokens: Tensor | None  # Which of the batch's tokens lie in any of these spans.
    members: Tensor | None  # [M] indices into `tokens`, span after span.
    span_of_member: Tensor  # [M]
    span_of_target: Tensor | None  # [N]
    count: int  # S
    parts: Sequence[tuple[slice, slice]]
    """The members and the spans of each part that is small enough to pool at once."""

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on the device."""

        def moved(indices: Tensor | None) -> Tensor | None:
            return None if indices is None else sent(indices, device)

        return type(self)(
            moved(self.tokens),
            moved(self.members),
            sent(self.span_of_member, device),
            moved(self.span_of_target),
            self.count,
            self.parts,
        )


def rows_of(vectors: Tensor, indices: Tensor | None) -> Tensor:
    """Return these rows of a tensor. None stands for all of them, in order."""
    return vectors if indices is None else vectors.index_select(0, indices)


@dataclass(frozen=True)
class TargetBatch:
    """Some targets with their gold labels, and the tokens that their spans cover."""

    targets: Indices  # [N] their numbers in the split.
    tokens: Indices  # [T] the numbers of the tokens that lie inside a span.
    spans: Sequence[SpanBatch]  # The targets' first spans, and their second ones if they have two.
    gold: Tensor  # [N, K]

    def to(self, device: torch.device) -> Self:
        """Return the batch with its tensors on the device."""
        if device.type == "cpu":
            return self
        spans = [span.to(device) for span in self.spans]
        return type(self)(self.targets, self.tokens, spans, sent(self.gold, device))


@dataclass(frozen=True)
class TargetTable:
    """The N targets of a split as arrays, in the order of its examples."""

    spans: Indices  # [N, spans, 2] in tokens; negative if no window holds the target.
    gold: sparse.csr_array  # [N, all labels]; the probe's K labels come first.
    record: Indices  # [N] each target's example.
    sentence: Indices  # [N]
    outputs: int  # K
    joined: Indices | None = None
    """The tokens that the numbers from JOINED on stand for."""
    fold: Indices | None = None  # [N]
    """Under cross-validation, the fold whose probe scores each target."""
    unit_numbers: Indices | None = None  # [N]
    """Each target's independent unit, or None if each sentence is a unit. Read it as `unit`."""
    whole_records: ClassVar[bool] = False

    @classmethod
    def from_classes(
        cls, split: Split, spans: Indices, labels: Sequence[str], outputs: int
    ) -> Self:
        """Return the table of a split whose labels are classes, with a gold column for each."""
        column_of = {label: column for column, label in enumerate(labels)}
        targets = [target for example in split.examples for target in example.targets]
        columns = [column_of[label] for target in targets for label in target.labels]
        row_starts = np.cumsum([0, *(len(target.labels) for target in targets)])
        cells = (np.ones(len(columns), dtype=bool), np.array(columns, dtype=np.int64), row_starts)
        gold = sparse.csr_array(cells, shape=(len(targets), len(labels)))
        return cls._with_gold(split, spans, gold, outputs)

    @classmethod
    def from_numbers(cls, split: Split, spans: Indices, mean: float, deviation: float) -> Self:
        """Return the table of a regression, whose one gold column holds standardised numbers."""
        column = (_numbers(split)[:, None] - mean) / deviation
        return cls._with_gold(split, spans, sparse.csr_array(column), 1)

    @classmethod
    def _with_gold(cls, split: Split, spans: Indices, gold: sparse.csr_array, outputs: int) -> Self:
        """Return the table of these targets, with each one's example, sentence and unit added."""
        target_counts = [len(example.targets) for example in split.examples]
        record = np.repeat(np.arange(len(target_counts)), target_counts)
        sentence = np.array(split.sentence_of)[record]
        unit = np.array(split.unit_of)[record]
        return cls(spans, gold, record, sentence, outputs, unit_numbers=unit)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def unit(self) -> Indices:  # [N]
        """Each target's independent unit. Each sentence lies within one."""
        return self.sentence if self.unit_numbers is None else self.unit_numbers

    @property
    def unit_of_sentence(self) -> Indices:
        """Each sentence's unit, with which counts per sentence can be resampled by unit."""
        units = np.full(self.sentence.max() + 1, self.unit[0])  # Without targets, any unit will do.
        units[self.sentence] = self.unit
        return units

    @property
    def placed(self) -> Indices:
        """The targets that have a place in the encoder's inputs, and so can be read."""
        return np.flatnonzero(self.spans[:, 0, 0] >= 0)

    @property
    def output_gold(self) -> sparse.csr_array:  # [N, K]
        """The gold labels, without the columns of those that the probe cannot predict."""
        return self.gold[:, : self.outputs]

    def tokens_at(self, numbers: Indices) -> Indices:
        """Return the encoder's tokens that these numbers from the table's spans stand for."""
        return tokens_at(numbers, self.joined)

    def subset(self, targets: Indices) -> Self:
        """Return a table of only these targets, without folds."""
        return replace(
            self,
            spans=self.spans[targets],
            gold=self.gold[targets],
            record=self.record[targets],
            sentence=self.sentence[targets],
            unit_numbers=self.unit[targets],
            fold=None,
        )

    def prior(self) -> NDArray[np.float64]:  # [K]
        """Return each label's share, smoothed so that none is 0 or 1; or the numbers' mean."""
        placed = self.placed
        sums = self.gold[placed].sum(axis=0)[: self.outputs]
        return (sums + 0.5) / (len(placed) + 1) if self.gold.dtype == bool else sums / len(placed)

    def with_rows_of(self, other: Self) -> Self:
        """Return a table with the other's targets appended, to learn from both.

        The numbers of examples, sentences and units are kept, so the two tables' may coincide.
        """
        return replace(
            self,
            spans=np.concatenate([self.spans, other.spans]),
            gold=sparse.vstack([self.gold, other.gold], "csr"),
            record=np.concatenate([self.record, other.record]),
            sentence=np.concatenate([self.sentence, other.sentence]),
            unit_numbers=np.concatenate([self.unit, other.unit]),
        )

    def targets_in_sentences(self, sentences: Sequence[int]) -> Indices:
        """Return the targets that lie in these sentences, such as one part of a fold."""
        return np.flatnonzero(np.isin(self.sentence, sentences))

    def batch(self, targets: Indices) -> TargetBatch:
        """Return the batch of these targets."""
        tokens, spans = gather_spans(self.spans[targets])
        # scipy's own indexing of rows takes several times as long as this.
        row_starts = self.gold.indptr
        cells, rows = expand_spans(np.column_stack([row_starts[targets], row_starts[targets + 1]]))
        gold = np.zeros((len(targets), self.gold.shape[1]), dtype=np.float32)
        gold[rows, self.gold.indices[cells]] = self.gold.data[cells]
        gold = np.ascontiguousarray(gold[:, : self.outputs])  # [N, K]
        return TargetBatch(targets, self.tokens_at(tokens), spans, torch.from_numpy(gold))


def all_splits(corpus: Corpus) -> dict[str, Split]:
    """Return the corpus's splits, followed by its transfer data."""
    transfer = {TRANSFER + source: split for source, split in corpus.transfer.items()}
    return {**corpus.splits, **transfer}


def gold_labels(corpus: Corpus) -> list[str]:
    """Return the label of each gold column. Those that only transfer data has come last."""
    if corpus.task.is_regression:
        return list(corpus.all_labels)
    in_transfer = {label for split in corpus.transfer.values() for label in split.label_counts}
    return corpus.all_labels + sorted(in_transfer - set(corpus.all_labels))


def mean_and_deviation(corpus: Corpus) -> tuple[float, float]:
    """Return the mean and the standard deviation of train's numbers, which standardise them."""
    numbers = _numbers(corpus.splits["train"])
    return float(numbers.mean()), float(numbers.std()) or 1.0


def tables_of(
    corpus: Corpus, spans: Mapping[str, Indices], joined: Indices | None = None
) -> dict[str, TargetTable]:
    """Return the table of each of `all_splits`, given its targets' spans in tokens."""
    labels = gold_labels(corpus)
    tables = {}
    for name, split in all_splits(corpus).items():
        if corpus.task.is_regression:
            table = TargetTable.from_numbers(split, spans[name], *mean_and_deviation(corpus))
        else:
            table = TargetTable.from_classes(split, spans[name], labels, len(corpus.labels))
        tables[name] = replace(table, joined=joined)
    if corpus.folds:
        fold_of_target = np.empty(len(tables["test"]), dtype=np.int64)
        for number, fold in enumerate(corpus.folds):
            fold_of_target[tables["test"].targets_in_sentences(fold.test)] = number
        tables["test"] = replace(tables["test"], fold=fold_of_target)
    return tables


def _numbers(split: Split) -> NDArray[np.float64]:
    """Return the number that each target of a regression has as its label."""
    targets = (target for example in split.examples for target in example.targets)
    return np.array([float(target.labels[0]) for target in targets])


def single_token_spans(tokens: Indices) -> Indices:
    """Return the spans [N, 1, 2] of targets that each consist of one of these tokens [N]."""
    return np.column_stack([tokens, tokens + 1])[:, None]


def tokens_at(numbers: Indices, joined: Indices | None) -> Indices:
    """Return the encoder's tokens that a span's numbers stand for.

    A number below JOINED is the token itself. A span whose tokens are scattered over several
    windows counts on from JOINED, through the list `joined`.
    """
    if joined is None:
        return numbers
    return np.where(numbers < JOINED, numbers, joined[np.maximum(numbers - JOINED, 0)])


def expand_spans(spans: Indices) -> tuple[Indices, Indices]:
    """Return the member tokens [M] of these spans [S, 2], and each member's span [M]."""
    starts, lengths = spans[:, 0], spans[:, 1] - spans[:, 0]
    span_of_member = np.repeat(np.arange(len(starts)), lengths)
    shift = starts - (np.cumsum(lengths) - lengths)
    return np.arange(len(span_of_member)) + shift[span_of_member], span_of_member


def gather_spans(spans: Indices) -> tuple[Indices, list[SpanBatch]]:
    """Return the tokens [T] inside these spans [N, spans, 2], and the spans as indices into them.

    There is one `SpanBatch` for the targets' first spans, and one for their second spans.
    """
    distinct = [_distinct_spans(column) for column in spans.transpose(1, 0, 2)]
    all_tokens = np.concatenate([column.tokens for column in distinct])
    tokens, indices = np.unique(all_tokens, return_inverse=True)
    batches = []
    start = 0
    for column in distinct:
        end = start + len(column.tokens)
        count = int(column.span_of_member[-1]) + 1
        batches.append(
            SpanBatch(
                tokens=_unless_all_rows(indices[start:end], len(tokens)),
                members=_unless_all_rows(column.members, len(column.tokens)),
                span_of_member=torch.from_numpy(column.span_of_member),
                span_of_target=_unless_all_rows(column.span_of_target, count),
                count=count,
                parts=_parts(column.span_of_member, count),
            )
        )
        start = end
    return tokens, batches


class _DistinctSpans(NamedTuple):
    """The distinct spans among the first (or second) spans of some targets."""

    tokens: Indices  # The distinct tokens in them, sorted.
    members: Indices  # [M] indices into `tokens`.
    span_of_member: Indices  # [M]
    span_of_target: Indices  # [N]


def _distinct_spans(spans: Indices) -> _DistinctSpans:
    """Find the distinct ones among these spans [N, 2], so that each is pooled only once."""
    lengths = spans[:, 1] - spans[:, 0]
    keys = spans[:, 0] * (lengths.max() + 1) + lengths
    _, first, span_of_target = np.unique(keys, return_index=True, return_inverse=True)
    member_tokens, span_of_member = expand_spans(spans[first])
    tokens, members = np.unique(member_tokens, return_inverse=True)
    return _DistinctSpans(tokens, members, span_of_member, span_of_target)


def _unless_all_rows(indices: Indices, rows: int) -> Tensor | None:
    """Return the indices as a tensor, or None if they select all the rows in order."""
    is_all = len(indices) == rows and (indices[1:] > indices[:-1]).all()
    return None if is_all else torch.from_numpy(indices)


def _parts(span_of_member: Indices, count: int) -> list[tuple[slice, slice]]:
    """Divide whole spans into parts of bounded size. Return the members and spans of each."""
    span_edges = [*dict.fromkeys(span_of_member[::_MEMBERS_IN_A_PART].tolist()), count]
    member_edges = np.searchsorted(span_of_member, span_edges).tolist()
    return [
        (slice(*members), slice(*spans))
        for members, spans in zip(pairwise(member_edges), pairwise(span_edges), strict=True)
    ]
