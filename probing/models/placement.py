"""Place targets and words on the pieces of the encoder's inputs, through windows if need be."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from probing.data.batches import (
    JOINED,
    Indices,
    TargetTable,
    all_splits,
    expand_spans,
    single_pieces,
    tables_of,
)
from probing.data.corpus import Corpus
from probing.data.example import Example, Span
from probing.errors import ProbingError
from probing.models.alignment import AlignedWords, Aligner
from probing.models.pooled import Input, Part, PieceIds
from probing.models.whole_texts import Template, Texts, WholeTexts
from probing.terminal import Notes

UNPLACED = -1
_NAMED_IN_A_NOTE = 10
_WORRYING_UNKNOWN_SHARE = 0.02

Placed = tuple[Sequence[Input], Indices | None, dict[str, Indices]]
"""The inputs, the pieces that the numbers from JOINED stand for, and each split's spans."""


def place_targets(
    corpus: Corpus,
    aligner: Aligner,
    notes: Notes,
    template: str | None = None,
    pooler: str | None = None,
) -> tuple[Sequence[Input], dict[str, TargetTable]]:
    """Each distinct input once, and each split's targets on their pieces."""
    inputs, joined, spans = place_examples(corpus, aligner, notes, template, pooler)
    return inputs, tables_of(corpus, spans, joined)


def place_examples(
    corpus: Corpus, aligner: Aligner, notes: Notes, template: str | None, pooler: str | None
) -> Placed:
    """Under a fixed `pooler`, each whole text is pooled as it is encoded, and is one piece."""
    splits = all_splits(corpus).items()
    examples = {name: [e for e in split.examples if e.targets] for name, split in splits}
    if corpus.texts:
        texts = WholeTexts(aligner, template, corpus.texts, notes)
        return _place_texts(examples, texts, aligner, pooler, notes)
    return _place_spans(examples, framed(aligner, template), corpus, notes)


def framed(aligner: Aligner, template: str | None) -> Aligner:
    """For words, which may stand inside `model.template`."""
    return aligner if template is None else Template.of(template, aligner, 1).around_words(aligner)


def _place_spans(
    examples: Mapping[str, list[Example]], aligner: Aligner, corpus: Corpus, notes: Notes
) -> Placed:
    texts = list(dict.fromkeys(e.words for of_split in examples.values() for e in of_split))
    aligned = dict(zip(texts, aligner.align(texts), strict=True))
    inputs = Sequences(aligner)
    spans = {}
    for name, of_split in examples.items():
        rows = (row for e in of_split for row in inputs.place(aligned[e.words], _edges(e)))
        spans[name] = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, corpus.spans, 2)
        _note_unplaced(name, of_split, spans[name], aligner.capacity, notes)
    note_alignment(list(aligned.values()), aligner, notes)
    _note_pooled(sum(int((of[:, 0, 0] >= JOINED).sum()) for of in spans.values()), notes)
    return inputs.sequences, inputs.joined, spans


def _place_texts(
    examples: Mapping[str, list[Example]],
    texts: WholeTexts,
    aligner: Aligner,
    pooler: str | None,
    notes: Notes,
) -> Placed:
    distinct = list(dict.fromkeys(e.texts for of_split in examples.values() for e in of_split))
    inputs, joined, places = place_texts(distinct, texts, aligner, pooler)
    number = {text: n for n, text in enumerate(distinct)}
    _note_pooled(texts.long, notes)
    message = f"{texts.blank:,} texts have no pieces in this tokenizer, and stand as its unknown "
    notes.add("words_without_pieces", message + "token.", texts.blank)
    _note_unknown(max(texts.unknown - texts.blank, 0), texts.pieces, notes)
    return inputs, joined, {x: places[[number[e.texts] for e in of]] for x, of in examples.items()}


def place_texts(
    typed: Sequence[Texts], texts: WholeTexts, aligner: Aligner, pooler: str | None
) -> tuple[Sequence[Input], Indices | None, Indices]:
    """The inputs, the pieces from JOINED, and each text's one span [N, 1, 2]."""
    if pooler is None:
        inputs = Sequences(aligner)
        spans = np.array([[inputs.place_parts(parts)] for parts in texts.parts(typed, None)])
        return inputs.sequences, inputs.joined, spans
    number: dict[Input, int] = {}
    rows = np.array([number.setdefault(x, len(number)) for x in texts.pooled(typed, pooler)])
    return list(number), None, single_pieces(rows)


def _note_pooled(targets: int, notes: Notes) -> None:
    message = f"{targets:,} targets are longer than a window, and are pooled over several."
    notes.add("pooled_windows", message, targets)


class Sequences:
    """Gathers the encoder's distinct inputs, and numbers their pieces one after another."""

    def __init__(self, aligner: Aligner) -> None:
        self.aligner = aligner
        self._first_piece: dict[PieceIds, int] = {}
        self._pieces = 0
        self._joined = array("q")

    @property
    def sequences(self) -> list[PieceIds]:
        return list(self._first_piece)

    @property
    def joined(self) -> Indices | None:
        """The pieces that the numbers from JOINED stand for."""
        return np.array(self._joined, dtype=np.int64) if self._joined else None

    def add(self, sequence: PieceIds) -> int:
        """The number of its first piece."""
        if sequence not in self._first_piece:
            self._first_piece[sequence] = self._pieces
            self._pieces += len(sequence)
        return self._first_piece[sequence]

    def place(self, text: AlignedWords, targets: Iterable[Sequence[int]]) -> list[list[int]]:
        """Each target's span edges, from words to pieces. Two spans must share a window."""
        capacity, whole = self.aligner.capacity, (0, text.words)
        windows = Windows(text.starts, capacity) if len(text.ids) > capacity else None
        shifts: dict[Span, int] = {}
        rows = []
        for edges in targets:
            window = windows.holding(min(edges), max(edges)) if windows else whole
            if window is None:
                rows.append(
                    self._join(text, *edges) if len(edges) == 2 else [UNPLACED] * len(edges)
                )
                continue
            if window not in shifts:
                shifts[window] = self._add_window(text, window)
            rows.append([text.starts[edge] + shifts[window] for edge in edges])
        return rows

    def _join(self, text: AlignedWords, first: int, end: int) -> list[int]:
        """Each word comes from the window that suits it. Unspaced text is cut into shorter ones."""
        step = max(1, self.aligner.capacity // 4)
        starts = [at for a, b in pairwise(text.starts) for at in range(a, b, step)]
        first, end = (bisect_left(starts, text.starts[word]) for word in (first, end))
        cut = replace(text, starts=[*starts, len(text.ids)])
        words = self.place(cut, [(word, word + 1) for word in range(first, end)])
        return self._joined_span(words)

    def place_parts(self, parts: Sequence[Part]) -> list[int]:
        """The one span that stands for the pieces of them all."""
        spans = [[self.add(ids) + edge for edge in edges] for ids, *edges in parts]
        return spans[0] if len(spans) == 1 else self._joined_span(spans)

    def _joined_span(self, spans: Sequence[Sequence[int]]) -> list[int]:
        start = JOINED + len(self._joined)
        self._joined.extend(expand_spans(np.array(spans))[0].tolist())
        return [start, JOINED + len(self._joined)]

    def _add_window(self, text: AlignedWords, window: Span) -> int:
        """What turns a piece's place in the text into its number among all the inputs' pieces."""
        start, end = text.starts[window[0]], text.starts[window[1]]
        prefix, suffix = self.aligner.frame(text.ids)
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
    """Say what was windowed, substituted or unknown."""
    long = sum(len(text.ids) > aligner.capacity for text in texts)
    message = f"{long:,} texts have over {aligner.capacity} pieces, and go through windows."
    notes.add("windowed_texts", message, long)
    blank = sum(text.substituted for text in texts)
    message = f"{blank:,} words have no pieces in this tokenizer, and stand as its unknown token."
    notes.add("words_without_pieces", message, blank)
    _note_unknown(sum(map(aligner.count_unknown, texts)), sum(len(x.ids) for x in texts), notes)


def _note_unknown(unknown: int, total: int, notes: Notes) -> None:
    message = f"{unknown:,} of {total:,} pieces are unknown to the tokenizer."
    if unknown > _WORRYING_UNKNOWN_SHARE * total:
        message += " Is this model made for the language?"
    notes.add("unknown_pieces", message, unknown)


class Windows:
    """Windows that overlap by half. They depend on the words alone, so tasks share features."""

    def __init__(self, starts: Sequence[int], capacity: int) -> None:
        self._starts, self._capacity = starts, capacity
        self._words = len(starts) - 1
        self.regular: list[Span] = []
        first = 0
        while first < self._words:
            end = self._end_from(first)
            if end == self._words:
                self.regular.append((self._first_until(end), end))
                break
            self.regular.append((first, end))
            first = max(first + 1, min(end, bisect_left(starts, starts[first] + capacity // 2)))

    def holding(self, first: int, end: int) -> Span | None:
        """The window that gives these words the most context on their poorer side, if any can."""
        starts = self._starts
        spare = self._capacity - (starts[end] - starts[first])
        if spare < 0:
            return None
        fitting = [(a, b) for a, b in self.regular if a <= first and end <= b]
        if fitting:
            return max(
                fitting, key=lambda w: min(starts[first] - starts[w[0]], starts[w[1]] - starts[end])
            )
        last = self._end_from(bisect_left(starts, starts[first] - spare // 2))
        return self._first_until(last), last

    def _end_from(self, first: int) -> int:
        return bisect_right(self._starts, self._starts[first] + self._capacity) - 1

    def _first_until(self, end: int) -> int:
        return bisect_left(self._starts, self._starts[end] - self._capacity)


WordSpans = NDArray[np.int64]
"""[W, 2]: the half-open span of each word among the pieces of all the inputs."""


def align_words(
    texts: Sequence[Sequence[str]], aligner: Aligner, notes: Notes
) -> list[AlignedWords]:
    """Every word must get a vector, so one that is longer than a window loses its end."""
    aligned = aligner.align(texts)
    note_alignment(aligned, aligner, notes)
    fitting = [text.with_words_cut_to(aligner.capacity) for text in aligned]
    cut = sum(after is not before for before, after in zip(aligned, fitting, strict=True))
    message = f"{cut:,} texts have a word of over {aligner.capacity} pieces, whose end is not read."
    notes.add("cut_words", message, cut)
    return fitting


def place_words(text: AlignedWords, inputs: Sequences) -> WordSpans:
    """Each in the window that suits it."""
    words = [(word, word + 1) for word in range(text.words)]
    return np.array(inputs.place(text, words), dtype=np.int64)


def place_pair(first: AlignedWords, second: AlignedWords, inputs: Sequences) -> WordSpans:
    """The words of both texts, which must fit one input together."""
    sequence, *offsets = inputs.aligner.pairs.join(first.ids, second.ids)
    start = inputs.add(sequence)
    edges = [
        start + at + np.array(t.starts) for t, at in zip((first, second), offsets, strict=True)
    ]
    return np.concatenate([np.column_stack([of_text[:-1], of_text[1:]]) for of_text in edges])
