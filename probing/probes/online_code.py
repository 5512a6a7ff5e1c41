"""The online code of Voita and Titov (2020), which measures a minimum description length (MDL).

The training set is cut into blocks. Each block's labels are coded by a probe that has learned only
from the blocks before it, and the first block is sent in the uniform code.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from probing.data.batches import TargetTable
from probing.errors import ProbingError
from probing.probes.protocol import Dataset, TargetProbe, Tensors, ViewFit

_STRICT_STOPPING_SHARE = 0.1
# Small prefixes check dev very often, so they stop on a fixed sample of a large dev set.
_MOST_STOPPING_TARGETS = 5000


@dataclass(frozen=True)
class Transmission:
    """The training targets in the order in which they are sent, and where the blocks end."""

    table: TargetTable
    """Its `sentence` column holds each sentence's position in that order."""
    cuts: Sequence[int]
    """The size of each prefix, in sentences. The last is the whole table."""
    multi_label: bool
    by_unit: bool = False
    """Whether a "sentence" here is a whole unit, such as a document with its copies."""

    def between(self, first: int, end: int) -> TargetTable:
        """Return the targets of the sentences from `first` up to, but without, `end`."""
        place = self.table.sentence
        return self.table.subset(np.flatnonzero((first <= place) & (place < end)))

    @property
    def first_block(self) -> TargetTable:
        """The targets that are sent in the uniform code, before any probe has been fitted."""
        return self.between(0, self.cuts[0])

    @property
    def loss_terms(self) -> int:
        """The number of terms that a target's loss averages: one for each sigmoid, or else 1."""
        return self.table.outputs if self.multi_label else 1

    def uniform_bits(self, targets: int) -> float:
        """Return the bits that this many targets cost when all labellings are equally likely."""
        labels = self.table.outputs
        return targets * (float(labels) if self.multi_label else math.log2(labels))

    def frequency_bits(self) -> float:
        """Return the codelength if each block is coded by the add-one label counts before it.

        This baseline shows how well imbalanced classes compress without any model.
        """
        bits = self.uniform_bits(len(self.first_block))
        for start, end in pairwise(self.cuts):
            prefix = self.between(0, start)
            block = self.between(start, end)
            outcomes = 2 if self.multi_label else prefix.outputs
            shares = (prefix.output_gold.sum(axis=0) + 1) / (len(prefix) + outcomes)  # [K]
            counts = block.output_gold.sum(axis=0)  # [K]
            bits -= float(counts @ np.log2(shares))
            if self.multi_label:
                bits -= float((len(block) - counts) @ np.log2(1 - shares))
        return bits

    def probe_bits(self, probe: TargetProbe, data: Dataset[TargetTable]) -> list[float]:
        """Return the bits that these targets cost under each `View` of a fitted probe.

        A target whose spans fit in no window of the model is sent in the uniform code.
        """
        placed = len(data.table.placed)
        unplaced_bits = self.uniform_bits(len(data.table) - placed)
        terms = placed * self.loss_terms
        losses = [probe.objective.score(logits, data.table).loss for logits in probe.logits(data)]
        return [unplaced_bits + loss * terms / math.log(2) for loss in losses]


def shuffle_sentences(table: TargetTable, seed: int) -> TargetTable:
    """Shuffle a table's sentences, and number them anew. The model has no say in the order."""
    _, sentence = np.unique(table.sentence, return_inverse=True)
    place = np.random.default_rng(seed).permutation(sentence.max() + 1)[sentence]
    return replace(table, sentence=place).subset(np.argsort(place, kind="stable"))


@dataclass(frozen=True)
class CodedBlock:
    """One block of targets, as coded by a probe that was fitted on the sentences before it.

    Each list has an entry for each of the probe's views, such as one for each layer.
    """

    seen_sentences: int
    targets: int
    bits: list[float]
    dev_metrics: list[dict[str, float | None]]
    fits: Sequence[ViewFit]


def online_code(
    probe: TargetProbe,
    transmission: Transmission,
    dev: Dataset[TargetTable],
    *,
    strict: bool = False,
    warm_start: bool = False,
    blocks_done: int = 0,
    last_tensors: Sequence[Tensors] = (),
) -> Iterator[CodedBlock]:
    """Fit a clone of the probe on each prefix, and yield the block after it as soon as it is coded.

    The training activations come from the features of `dev`. Under `strict`, the end of each
    prefix, and not dev, says when to stop. Under `warm_start`, each probe starts from the one
    before it. An interrupted code resumes after `blocks_done` blocks, from `last_tensors`.
    """
    cuts = transmission.cuts
    # Blocks are numbered from 1, and the first needs no probe.
    for number, (start, end) in enumerate(pairwise(cuts[blocks_done:]), start=blocks_done + 2):
        train, stopping = _prefix_tables(transmission, start, dev.table, strict)
        fitted = probe.clone().fit(
            Dataset(dev.features, train),
            Dataset(dev.features, stopping),
            title=f"MDL block {number} of {len(cuts)}: {start:,} sentences",
            warm_start=last_tensors,
        )
        if warm_start:
            last_tensors = [fit.tensors for fit in fitted.fits]

        block = transmission.between(start, end)
        bits = transmission.probe_bits(fitted, Dataset(dev.features, block))
        dev_metrics = [
            probe.objective.score(logits, dev.table).metrics() for logits in fitted.logits(dev)
        ]
        yield CodedBlock(start, len(block), bits, dev_metrics, fitted.fits)


def _prefix_tables(
    transmission: Transmission, sentences: int, dev: TargetTable, strict: bool
) -> tuple[TargetTable, TargetTable]:
    """Return the targets that a prefix's probe learns from, and those that say when to stop."""
    if strict:
        boundary = sentences - max(1, round(_STRICT_STOPPING_SHARE * sentences))
        train = transmission.between(0, boundary)
        stopping = transmission.between(boundary, sentences)
    else:
        train = transmission.between(0, sentences)
        sample = np.random.default_rng(0).permutation(dev.placed)[:_MOST_STOPPING_TARGETS]
        stopping = dev.subset(np.sort(sample))
    if not (len(train.placed) and len(stopping.placed)):
        raise ProbingError(
            f"The first {sentences} sentences have too few targets that fit a window. "
            "Make the first MDL cut larger."
        )
    if transmission.by_unit:  # Otherwise a batch would hold whole documents.
        train = replace(train, sentence=train.record)
    return train, stopping
