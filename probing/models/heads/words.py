"""Encode sentences word by word, for the heads that make a decision for each word."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probing.data.example import Example
from probing.models.alignment import Aligner
from probing.models.heads.head import Encoded
from probing.models.inputs import TokenIds
from probing.models.placement import WordSpans, align_words, window_words
from probing.terminal import Notes


@dataclass(frozen=True, slots=True)
class EncodedSentence(Encoded):
    """A sentence as one input of the model, or as several if it is long."""

    windows: Sequence[TokenIds]
    word_spans: WordSpans
    """[W, 2]: each word's tokens, counted through all the windows."""


def encode_sentences(
    examples: Sequence[Example], aligner: Aligner, notes: Notes
) -> list[EncodedSentence]:
    """Tokenise each example's words, and find the tokens of each word."""
    aligned = align_words([example.words for example in examples], aligner, notes)
    encoded = []
    for index, text in enumerate(aligned):
        windows, word_spans = window_words(text, aligner)
        num_tokens = sum(map(len, windows))
        encoded.append(EncodedSentence(index, examples[index], num_tokens, windows, word_spans))
    return encoded


def join_sentences(sentences: Sequence[EncodedSentence]) -> tuple[list[TokenIds], WordSpans]:
    """Return a batch's windows, and each word's span [W, 2] if they are laid end to end."""
    windows: list[TokenIds] = []
    word_spans = []
    start = 0
    for sentence in sentences:
        windows += sentence.windows
        word_spans.append(sentence.word_spans + start)
        start += sentence.num_tokens
    return windows, np.concatenate(word_spans)
