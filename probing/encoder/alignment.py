"""The one place where words become pieces."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, Self

from probing.encoder.architecture import Architecture
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.forward import PieceIds, in_second_segment
from probing.encoder.tokenizer import load_tokenizer, markers_of
from probing.errors import ProbingError
from probing.terminal import Notes


@dataclass(frozen=True)
class PairTemplate:
    prefix: PieceIds
    middle: PieceIds
    suffix: PieceIds
    marks_second: bool
    """Whether the second text's pieces have a segment embedding of their own."""

    @classmethod
    def of(cls, tokenizer: Any, has_segments: bool) -> Self:
        encoded = tokenizer("a", "a", return_token_type_ids=True)
        second = [has_segments and kind == 1 for kind in encoded["token_type_ids"]]
        pieces = zip(encoded["input_ids"], second, strict=True)
        ids = tuple(in_second_segment(piece) if marked else piece for piece, marked in pieces)
        a, b = _places_of_texts(tokenizer, encoded)
        return cls(ids[: a[0]], ids[a[-1] + 1 : b[0]], ids[b[-1] + 1 :], second[b[0]])

    @property
    def specials(self) -> int:
        return len(self.prefix) + len(self.middle) + len(self.suffix)

    def join(self, first: PieceIds, second: PieceIds) -> tuple[PieceIds, int, int]:
        """The input, and where each text starts in it."""
        second = tuple(map(in_second_segment, second)) if self.marks_second else second
        opening = self.prefix + first + self.middle
        return opening + second + self.suffix, len(self.prefix), len(opening)


_TRIAL_WORDS = ("Taller", "trees", "sat", "here", ".")
_UNSTATED_LENGTH = 10**6  # Tokenizers report about 1e30 when they do not know.
_FALLBACK_LENGTH = 512
_SHORTEST_WINDOW = 4


@dataclass(frozen=True)
class AlignedWords:
    """Word w has the pieces `ids[starts[w]:starts[w + 1]]`, and always at least one."""

    ids: PieceIds
    starts: Sequence[int]
    substituted: int
    """How many words had no pieces of their own, and stand as the unknown token."""

    @property
    def words(self) -> int:
        return len(self.starts) - 1

    def with_words_cut_to(self, pieces: int) -> Self:
        """Itself, if no word is longer."""
        if len(self.ids) <= pieces or all(b - a <= pieces for a, b in pairwise(self.starts)):
            return self
        words = [self.ids[a : min(b, a + pieces)] for a, b in pairwise(self.starts)]
        flat = tuple(piece for ids in words for piece in ids)
        return type(self)(flat, [0, *accumulate(map(len, words))], self.substituted)

    def first_words(self, count: int) -> Self:
        return type(self)(
            self.ids[: self.starts[count]], self.starts[: count + 1], self.substituted
        )


class Aligner:
    """Gives words the ids that they have in running text."""

    def __init__(self, tokenizer: Any, max_length: int, has_segments: bool = False) -> None:
        self.tokenizer, self.max_length, self._has_segments = tokenizer, max_length, has_segments
        self.prefix, self.suffix = _special_tokens(tokenizer)
        self.capacity = self.room_beside(len(self.prefix) + len(self.suffix))
        stand_ins = (tokenizer.unk_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id, 0)
        self.unknown = next(piece for piece in stand_ins if piece is not None)
        markers = markers_of(tokenizer)
        self._special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id, *markers.values()}
        self._marker = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._known: dict[str, PieceIds] = {}
        self._space, self._first_space = self._space_before_words(), ""

    def reaching(self, max_length: int) -> Self:
        """The same, with inputs of at most that many pieces."""
        return type(self)(self.tokenizer, min(max_length, self.max_length), self._has_segments)

    def within(self, prefix: PieceIds, suffix: PieceIds, after_a_space: bool) -> Self:
        """The same, with these pieces around each input in place of the special tokens."""
        framed = copy(self)
        framed.prefix, framed.suffix = prefix, suffix
        framed.capacity = self.room_beside(len(prefix) + len(suffix))
        framed._first_space = self._space * after_a_space
        return framed

    def room_beside(self, pieces: int) -> int:
        """What an input holds of a text, beside so many special tokens or pieces of a template."""
        if self.max_length - pieces < _SHORTEST_WINDOW:
            raise ProbingError(
                f"A max_length of {self.max_length} leaves no room for words. Raise it."
            )
        return self.max_length - pieces

    def pieces(self, texts: list[str]) -> list[PieceIds]:
        """Of each text as it is, without special tokens. A text may have none."""
        return list(map(self._as_plain_text, self._tokenize(texts)))

    def fitted(self, first: PieceIds, second: PieceIds | None = None) -> tuple[PieceIds, bool]:
        """One input, and whether it lost pieces. The longer text loses them first."""
        if second is None:
            return self.prefix + first[: self.capacity] + self.suffix, len(first) > self.capacity
        room = self.max_length - self.pairs.specials
        kept = first[: max(room - len(second), (room + (len(first) > len(second))) // 2)]
        ids, _, _ = self.pairs.join(kept, second[: room - len(kept)])
        return ids, len(first) + len(second) > room

    def holds_special(self, ids: Iterable[int]) -> bool:
        return not self._special.isdisjoint(ids)

    @cached_property
    def pairs(self) -> PairTemplate:
        return PairTemplate.of(self.tokenizer, self._has_segments)

    def align(self, sentences: Iterable[Sequence[str]]) -> list[AlignedWords]:
        spelled = [self._spell(words, self._space, self._first_space) for words in sentences]
        new = list({word: None for words in spelled for word in words if word not in self._known})
        self._known.update(zip(new, self.pieces(new), strict=True))
        aligned = []
        for words in spelled:
            found = [self._known[word] for word in words]
            pieces = [ids or (self.unknown,) for ids in found]
            flat = tuple(piece for ids in pieces for piece in ids)
            aligned.append(AlignedWords(flat, [0, *accumulate(map(len, pieces))], found.count(())))
        return aligned

    def count_unknown(self, aligned: AlignedWords) -> int:
        """The pieces that the vocabulary lacks."""
        return max(aligned.ids.count(self.tokenizer.unk_token_id) - aligned.substituted, 0)

    @staticmethod
    def _spell(words: Sequence[str], space: str, first: str = "") -> list[str]:
        return [word and (space if index else first) + word for index, word in enumerate(words)]

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        encode = partial(self.tokenizer, add_special_tokens=False, verbose=False)
        return [
            encode(text, split_special_tokens=False).input_ids if self._marker.search(text) else ids
            for text, ids in zip(texts, encode(texts).input_ids, strict=True)
        ]

    def _space_before_words(self) -> str:
        """Byte-level tokenizers need each word's space; a few others add one themselves."""
        running_text = self._tokenize([" ".join(_TRIAL_WORDS)])[0]
        for space in (" ", ""):
            pieces = self._tokenize(self._spell(_TRIAL_WORDS, space))
            if [piece for ids in pieces for piece in ids] == running_text:
                return space
        raise ProbingError(
            "This tokenizer joins pieces across words, so spans cannot be aligned to it. "
            "Use another model."
        )

    def _as_plain_text(self, ids: Sequence[int]) -> PieceIds:
        """XLM-R and T5 read `</s>` as the special token even when told not to: spell it out."""
        if not self.holds_special(ids):
            return tuple(ids)
        plain: list[int] = []
        for piece in ids:
            if piece in self._special:
                spelling = self.tokenizer.convert_ids_to_tokens(piece)
                parts = [*self._pieces_of(spelling[:1]), *self._pieces_of(spelling[1:])]
                plain += [self.unknown if part in self._special else part for part in parts]
            else:
                plain.append(piece)
        return tuple(plain)

    def _pieces_of(self, part: str) -> list[int]:
        if self.tokenizer.is_fast:
            return [token.id for token in self.tokenizer.backend_tokenizer.model.tokenize(part)]
        return self._tokenize([part])[0]


def load_aligner(
    checkpoint: Checkpoint,
    architecture: Architecture,
    max_length: int | None = None,
    notes: Notes | None = None,
) -> Aligner:
    """With the model's own reach, unless `max_length` is given."""
    tokenizer = load_tokenizer(checkpoint, notes or Notes(silent=True), split_special_tokens=True)
    if tokenizer.vocab_size > architecture.vocabulary:
        raise ProbingError(
            f"The tokenizer has {tokenizer.vocab_size:,} pieces but {checkpoint.name} embeds only "
            f"{architecture.vocabulary:,}. Name the model's own with model.tokenizer=."
        )
    if max_length is None:
        stated = (tokenizer.model_max_length, architecture.positions)
        known = [int(length) for length in stated if length and length < _UNSTATED_LENGTH]
        max_length = min(known, default=_FALLBACK_LENGTH)
    elif architecture.positions and max_length > architecture.positions:
        raise ProbingError(
            f"model.max_length={max_length} is too long: "
            f"{checkpoint.name} reads at most {architecture.positions} pieces."
        )
    return Aligner(tokenizer, max_length, architecture.has_segments)


def _special_tokens(tokenizer: Any) -> tuple[PieceIds, PieceIds]:
    """What the tokenizer puts before and after one text."""
    encoded = tokenizer("a")
    ids, (own, *_) = encoded["input_ids"], _places_of_texts(tokenizer, encoded)
    return tuple(ids[: own[0]]), tuple(ids[own[-1] + 1 :])


def _places_of_texts(tokenizer: Any, encoded: Any) -> list[list[int]]:
    """Where the pieces of each "a" lie in an encoding of one or two."""
    if tokenizer.is_fast:
        return [[at for at, of in enumerate(encoded.sequence_ids()) if of == n] for n in (0, 1)]
    ids, own = encoded["input_ids"], tokenizer("a", add_special_tokens=False)["input_ids"]
    starts = [at for at in range(len(ids)) if ids[at : at + len(own)] == own]
    return [list(range(start, start + len(own))) for start in starts]
