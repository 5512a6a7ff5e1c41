"""Place every target of a corpus on the pieces of the encoder's inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from probing.data.corpus import Corpus
from probing.data.example import Example, Span
from probing.encoder.alignment import AlignedWords, Aligner
from probing.encoder.forward import PieceIds
from probing.encoder.windows import Windows
from probing.errors import ProbingError
from probing.terminal import Notes

UNPLACED = -1
_NAMED_IN_A_NOTE = 10
_WORRYING_UNKNOWN_SHARE = 0.02


@dataclass(frozen=True)
class Placement:
    sequences: list[PieceIds]
    """Each distinct input once. Their pieces are numbered one after another from 0."""
    spans: dict[str, NDArray[np.int64]]
    """For each split, half-open piece spans [N, spans, 2]; UNPLACED if no window holds one."""

    @property
    def pieces(self) -> int:
        return sum(map(len, self.sequences))


def place_targets(corpus: Corpus, aligner: Aligner, notes: Notes) -> Placement:
    examples = {name: [e for e in s.examples if e.targets] for name, s in corpus.splits.items()}
    texts = list(dict.fromkeys(e.words for of_split in examples.values() for e in of_split))
    aligned = dict(zip(texts, aligner.align(texts), strict=True))
    inputs = Inputs(aligner)
    spans = {}
    for name, of_split in examples.items():
        rows = (row for e in of_split for row in inputs.place(aligned[e.words], _edges(e)))
        spans[name] = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, corpus.spans, 2)
        _note_unplaced(name, of_split, spans[name], aligner.capacity, notes)
    note_alignment(list(aligned.values()), aligner, notes)
    return Placement(inputs.sequences, spans)


class Inputs:
    """Gathers the encoder's distinct inputs, and numbers their pieces one after another."""

    def __init__(self, aligner: Aligner) -> None:
        self.aligner = aligner
        self._first_piece: dict[PieceIds, int] = {}
        self._pieces = 0

    @property
    def sequences(self) -> list[PieceIds]:
        return list(self._first_piece)

    def add(self, sequence: PieceIds) -> int:
        """The number of its first piece."""
        if sequence not in self._first_piece:
            self._first_piece[sequence] = self._pieces
            self._pieces += len(sequence)
        return self._first_piece[sequence]

    def place(self, text: AlignedWords, targets: Iterable[Sequence[int]]) -> list[list[int]]:
        """Each target's span edges, from words to pieces, all in one window."""
        capacity, whole = self.aligner.capacity, (0, text.words)
        windows = Windows(text.starts, capacity) if len(text.ids) > capacity else None
        shifts: dict[Span, int] = {}
        rows = []
        for edges in targets:
            window = windows.holding(min(edges), max(edges)) if windows else whole
            if window is None:
                rows.append([UNPLACED] * len(edges))
                continue
            if window not in shifts:
                shifts[window] = self._add_window(text, window)
            rows.append([text.starts[edge] + shifts[window] for edge in edges])
        return rows

    def _add_window(self, text: AlignedWords, window: Span) -> int:
        """What turns a piece's place in the text into its number among all the inputs' pieces."""
        start, end = text.starts[window[0]], text.starts[window[1]]
        prefix, suffix = self.aligner.prefix, self.aligner.suffix
        return self.add(prefix + text.ids[start:end] + suffix) + len(prefix) - start


def _edges(example: Example) -> list[list[int]]:
    return [[edge for span in target.spans for edge in span] for target in example.targets]


def _note_unplaced(
    name: str, examples: list[Example], spans: NDArray[np.int64], capacity: int, notes: Notes
) -> None:
    unplaced = np.flatnonzero(spans[:, 0, 0] == UNPLACED)
    if not len(unplaced):
        return
    targets = [(example, target) for example in examples for target in example.targets]
    named = "; ".join(
        f"{example.place}, words " + " and ".join(f"[{a}, {b})" for a, b in target.spans)
        for example, target in (targets[index] for index in unplaced[:_NAMED_IN_A_NOTE])
    )
    named += "; and more" if len(unplaced) > _NAMED_IN_A_NOTE else ""
    fact = f"{len(unplaced):,} {name} targets reach over more than the model's {capacity} pieces"
    if len(unplaced) == len(targets):
        raise ProbingError(f"All {fact} ({named}). Shorten the spans, or use a longer model.")
    outcome = "are not trained on" if name == "train" else "are scored as misses"
    notes.add("unplaced_targets", f"{fact}, and {outcome}: {named}.", len(unplaced))


def note_alignment(texts: list[AlignedWords], aligner: Aligner, notes: Notes) -> None:
    long = sum(len(text.ids) > aligner.capacity for text in texts)
    message = f"{long:,} texts have over {aligner.capacity} pieces, and go through windows."
    notes.add("windowed_texts", message, long)
    blank = sum(text.substituted for text in texts)
    message = f"{blank:,} words have no pieces in this tokenizer, and stand as its unknown token."
    notes.add("words_without_pieces", message, blank)
    unknown, total = sum(map(aligner.count_unknown, texts)), sum(len(text.ids) for text in texts)
    advice = " Is this model made for the language?" * (unknown > _WORRYING_UNKNOWN_SHARE * total)
    message = f"{unknown:,} of {total:,} pieces are unknown to the tokenizer.{advice}"
    notes.add("unknown_pieces", message, unknown)
