"""Place every word of some texts, or of pairs of texts, on the pieces of the encoder's inputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probing.encoder.alignment import AlignedWords, Aligner
from probing.encoder.placement import Inputs, note_alignment
from probing.terminal import Notes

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


def place_words(text: AlignedWords, inputs: Inputs) -> WordSpans:
    words = [(word, word + 1) for word in range(text.words)]
    return np.array(inputs.place(text, words), dtype=np.int64)


def place_pair(first: AlignedWords, second: AlignedWords, inputs: Inputs) -> WordSpans:
    """The words of both texts, which must fit one input together."""
    sequence, *offsets = inputs.aligner.pairs.join(first.ids, second.ids)
    start = inputs.add(sequence)
    edges = [
        start + at + np.array(t.starts) for t, at in zip((first, second), offsets, strict=True)
    ]
    return np.concatenate([np.column_stack([of_text[:-1], of_text[1:]]) for of_text in edges])
