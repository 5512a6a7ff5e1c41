"""Draw the tokens on which two models are compared, and find them in each model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from probing.analyses.similarity.settings import SimilaritySettings
from probing.data.batches import Indices
from probing.data.example import Example, Text
from probing.data.units import copy_key, find_units
from probing.errors import ProbingError
from probing.metrics.similarity import FEWEST_ROWS
from probing.models.alignment import AlignedWords, Aligner
from probing.models.placement import Sequences, align_words, place_pair, place_words
from probing.models.pooled import PieceIds
from probing.terminal import Notes

_GROUPS = 10
_FEWEST_TOKENS_IN_A_GROUP = 20

Aligned = list[list[AlignedWords]]
"""For each of the two models, one text or the two of a pair."""


@dataclass(frozen=True)
class Side:
    """The sample in one model's inputs."""

    sequences: list[PieceIds]
    spans: Indices  # [n, 2]: the pieces of each sampled token.


@dataclass(frozen=True)
class TokenSample:
    """The same tokens in both models, in independent groups."""

    unit: str
    sides: list[Side]
    groups: list[Indices]
    texts: int


def draw_sample(
    texts: Sequence[Text],
    aligners: Sequence[Aligner],
    settings: SimilaritySettings,
    notes: Notes,
    skip: int = 0,
    documents: Sequence[str | None] = (),
) -> TokenSample:
    """The first `skip` tokens of each text are never drawn. `documents` has one for each text."""
    draws = np.random.default_rng(settings.seed)
    candidates = _candidates(texts, settings, draws)
    fitting = _align(candidates, aligners, notes)
    candidates = [text for text, fit in zip(candidates, fitting, strict=True) if fit is not None]
    aligned = [text for text in fitting if text is not None]
    unit = "piece" if settings.unit == "auto" and _split_alike(aligned, aligners) else "word"
    sizes = np.array(
        [
            sum(len(p.ids) if unit == "piece" else p.words for p in text[0]) - skip
            for text in aligned
        ]
    )
    if sizes.sum() < FEWEST_ROWS:
        raise ProbingError(f"text={settings.text} has under {FEWEST_ROWS} {unit}s. Give more text.")
    if (settings.sample_size or 0) > sizes.sum():
        message = f"there are only {sizes.sum():,} {unit}s to draw from, so all are compared."
        notes.add("few_tokens", message)
    drawn = _draw(sizes, settings, draws)
    sides = []
    for model, aligner in enumerate(aligners):
        inputs = Sequences(aligner)
        spans = [
            _place(aligned[text][model], inputs, unit)[at + skip] for text, at in drawn.items()
        ]
        sides.append(Side(inputs.sequences, np.concatenate(spans)))
    document_of = dict(zip(texts, documents, strict=False))
    unit_of = _units([candidates[text] for text in drawn], document_of)
    return TokenSample(unit, sides, _groups(unit_of, list(map(len, drawn.values()))), len(drawn))


def _candidates(
    texts: Sequence[Text], settings: SimilaritySettings, draws: np.random.Generator
) -> list[Text]:
    """In random order, and no more than can be needed: a word has at least one piece."""
    shuffled = [texts[number] for number in draws.permutation(len(texts))]
    if settings.sample_size is None:
        return shuffled
    words = np.cumsum([sum(map(len, text)) - 1 for text in shuffled])
    return shuffled[: int(np.searchsorted(words, settings.pool * settings.sample_size)) + 1]


def _align(
    texts: Sequence[Text], aligners: Sequence[Aligner], notes: Notes
) -> list[Aligned | None]:
    """Align each text in both models. A pair that does not fit gives None."""
    parts = [part for text in texts for part in text]
    of_models = [iter(align_words(parts, aligner, notes)) for aligner in aligners]
    aligned = [[list(islice(of, len(text))) for of in of_models] for text in texts]
    fitting = [text if len(text[0]) == 1 else _fit_pair(text, aligners) for text in aligned]
    cut = sum(after not in (before, None) for before, after in zip(aligned, fitting, strict=True))
    message = f"{cut:,} pairs do not fit one input, so their longer text loses its last words."
    notes.add("cut_pairs", message, cut)
    message = f"{fitting.count(None):,} pairs are left out, since not even their first words fit."
    notes.add("skipped_pairs", message, fitting.count(None))
    return fitting


def _fit_pair(pair: Aligned, aligners: Sequence[Aligner]) -> Aligned | None:
    """Both models must read the same words."""
    words = [part.words for part in pair[0]]
    for (first, second), aligner in zip(pair, aligners, strict=True):
        room = aligner.max_length - aligner.pairs.specials
        while first.starts[words[0]] + second.starts[words[1]] > room:
            words[words[1] >= words[0]] -= 1
    if not all(words):
        return None
    return [[part.first_words(n) for part, n in zip(of, words, strict=True)] for of in pair]


def _split_alike(aligned: Sequence[Aligned], aligners: Sequence[Aligner]) -> bool:
    """The same pieces, whatever their ids."""
    ids: set[tuple[int, int]] = set()
    for a, b in (parts for text in aligned for parts in zip(*text, strict=True)):
        if a.starts != b.starts:
            return False
        ids.update(zip(a.ids, b.ids, strict=True))
    first, second = (
        aligner.tokenizer.convert_ids_to_tokens([pair[model] for pair in ids])
        for model, aligner in enumerate(aligners)
    )
    return bool(first == second)


def _draw(
    sizes: Indices, settings: SimilaritySettings, draws: np.random.Generator
) -> dict[int, Indices]:
    """For each sampled text, the places of its sampled tokens."""
    ends = sizes.cumsum()
    wanted = min(settings.sample_size or ends[-1], ends[-1])
    # Tokens from all over a large text would have all of it encoded.
    pool = ends[min(int(np.searchsorted(ends, settings.pool * wanted)), len(ends) - 1)]
    tokens = np.sort(draws.choice(pool, wanted, replace=False))
    texts, firsts = np.unique(np.searchsorted(ends, tokens, side="right"), return_index=True)
    return {
        int(text): of_text - (ends[text] - sizes[text])
        for text, of_text in zip(texts, np.split(tokens, firsts[1:]), strict=True)
    }


def _place(parts: Sequence[AlignedWords], inputs: Sequences, unit: str) -> Indices:
    words = (
        place_words(parts[0], inputs) if len(parts) == 1 else place_pair(parts[0], parts[1], inputs)
    )
    if unit == "word":
        return words
    pieces = np.array([piece for start, end in words.tolist() for piece in range(start, end)])
    return np.column_stack([pieces, pieces + 1])


def _units(texts: Sequence[Text], document_of: Mapping[Text, str | None]) -> list[int]:
    """Return each text's independent unit.

    Pairs with the same longer text, such as the questions of one paragraph, share most of their
    tokens. So they count as a group.
    """
    rows = []
    for text in texts:
        parts = tuple(" ".join(words) for words in text)
        group = copy_key(max(parts, key=len)) if len(parts) == 2 else None
        rows.append(Example.from_texts(parts, document=document_of.get(text), group=group))
    return find_units(rows).unit_of


def _groups(unit_of: Sequence[int], tokens: Sequence[int]) -> list[Indices]:
    """Return the rows of each group. The texts of a unit go to one group."""
    count = max(1, min(_GROUPS, max(unit_of) + 1, sum(tokens) // _FEWEST_TOKENS_IN_A_GROUP))
    group_of_row = np.repeat(np.array(unit_of) % count, tokens)
    return [np.flatnonzero(group_of_row == group) for group in range(count)]
