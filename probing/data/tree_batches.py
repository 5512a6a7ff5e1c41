"""A split's trees as arrays, and the batches of them that a structural probe reads.

A batch is padded in groups of sentences of similar length. Shapes: N words in all, and in one
group B sentences of up to W words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probing.data.batches import Indices, SpanBatch, gather_spans, rows_of
from probing.transfer import sent

_WORD_PAIRS_IN_A_GROUP = 2**16


@dataclass(frozen=True)
class WordBatch:
    """The words of some sentences, and where each stands in the padded groups."""

    words: SpanBatch
    slots: Sequence[Tensor]  # For each group [B, W]: which of the distinct words stands there.


@dataclass(frozen=True)
class TreeBatch:
    """Some whole trees with their gold values, and the tokens of their words."""

    tokens: Indices  # The numbers of the tokens.
    spans: WordBatch
    records: Sequence[Indices]  # For each group [B]: its sentences' numbers in the split.
    lengths: Sequence[Tensor]  # For each group [B]
    gold: Sequence[Tensor]  # For each group: distances [B, W, W] or depths [B, W].

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on the device."""

        def moved(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [sent(tensor, device) for tensor in tensors]

        words = WordBatch(self.spans.words.to(device), moved(self.spans.slots))
        return type(self)(self.tokens, words, self.records, moved(self.lengths), moved(self.gold))


@dataclass(frozen=True)
class TreeTable:
    """The N words of a split as targets, tree after tree."""

    spans: Indices  # [N, 1, 2] in tokens.
    record: Indices  # [N] each word's tree.
    gold: Sequence[NDArray[np.int16]]  # For each tree: distances [W, W] or depths [W].
    whole_records: ClassVar[bool] = True

    @classmethod
    def from_trees(cls, spans: Sequence[Indices], gold: Sequence[NDArray[np.int16]]) -> Self:
        """Return the table of some trees, given the spans [W, 2] of each tree's words."""
        record = np.repeat(np.arange(len(spans)), [len(tree_spans) for tree_spans in spans])
        return cls(np.concatenate(spans)[:, None], record, gold)

    @property
    def sentence(self) -> Indices:  # [N]
        """Each word's sentence, which is its tree."""
        return self.record

    @property
    def placed(self) -> Indices:
        """All the words, since each has a place in the encoder's inputs."""
        return np.arange(len(self.record))

    def tokens_at(self, numbers: Indices) -> Indices:
        """Return the numbers as they are, since no word is joined from several windows."""
        return numbers

    def batch(self, targets: Indices) -> TreeBatch:
        """Return the batch of these words, which must make up whole trees."""
        tokens, (words,) = gather_spans(self.spans[targets])
        trees, first_words, sizes = np.unique(
            self.record[targets], return_index=True, return_counts=True
        )
        distinct_word_of = rows_of(torch.arange(words.count), words.span_of_target)  # [N]
        slots, records, lengths, gold = [], [], [], []
        for group in _groups_by_length(sizes):
            # Padding repeats a sentence's last word. The loss leaves it out.
            positions = np.minimum(np.arange(sizes[group[0]]), sizes[group, None] - 1)  # [B, W]
            slots.append(distinct_word_of[first_words[group, None] + positions])
            records.append(trees[group])
            lengths.append(torch.from_numpy(sizes[group]))
            gold.append(_padded([self.gold[tree] for tree in trees[group]]))
        return TreeBatch(tokens, WordBatch(words, slots), records, lengths, gold)


def _groups_by_length(sizes: Indices) -> Iterator[Indices]:
    """Yield groups of sentences, longest first, so that one long sentence pads few others."""
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        count = max(1, _WORD_PAIRS_IN_A_GROUP // sizes[order[0]] ** 2)
        yield order[:count]
        order = order[count:]


def _padded(longest_first: Sequence[NDArray[np.int16]]) -> Tensor:
    """Stack depths [W] or distances [W, W], padded with zeros to the size of the first."""
    padded = np.zeros((len(longest_first), *longest_first[0].shape), dtype=np.float32)
    for row, values in zip(padded, longest_first, strict=True):
        row[tuple(slice(size) for size in values.shape)] = values
    return torch.from_numpy(padded)
