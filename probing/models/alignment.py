"""The one place where words become pieces."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, Self

from probing.data.typed_words import text_of
from probing.errors import ProbingError
from probing.models.architecture import Architecture
from probing.models.chat import ChatTemplate
from probing.models.checkpoint import Checkpoint
from probing.models.pooled import PieceIds, in_second_segment
from probing.models.tokenizer import load_tokenizer, markers_of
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

Frame = tuple[PieceIds, PieceIds]
"""The tokens that stand before and after a text in the model's input."""


class RenderedIds(tuple[int, ...]):
    """The tokens of a text that has been through the chat template, less its start token.

    Such a text brings its own special tokens, so `Aligner.frame` adds only the start token.
    """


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
        flat = type(self.ids)(piece for ids in words for piece in ids)
        return type(self)(flat, [0, *accumulate(map(len, words))], self.substituted)

    def first_words(self, count: int) -> Self:
        return type(self)(
            self.ids[: self.starts[count]], self.starts[: count + 1], self.substituted
        )


class Aligner:
    """Gives words the ids that they have in running text."""

    def __init__(
        self,
        tokenizer: Any,
        max_length: int,
        has_segments: bool = False,
        chat: ChatTemplate | None = None,
    ) -> None:
        self.tokenizer, self.max_length, self._has_segments = tokenizer, max_length, has_segments
        self.chat = chat
        self.prefix, self.suffix = _special_tokens(tokenizer)
        self.capacity = self.room_beside(len(self.prefix) + len(self.suffix))
        stand_ins = (tokenizer.unk_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id, 0)
        self.unknown = next(piece for piece in stand_ins if piece is not None)
        markers = markers_of(tokenizer)
        self._special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id, *markers.values()}
        self._marker = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._known: dict[str, PieceIds] = {}
        self._space, self._first_space = self._space_before_words(), ""
        self._rendered_frame = self._frame_for_rendered_texts()
        self._frame_start = self._rendered_frame[0]  # Unlike the frame, `within` leaves it.

    def reaching(self, max_length: int) -> Self:
        """Return the same aligner, with inputs of at most that many tokens."""
        length = min(max_length, self.max_length)
        return type(self)(self.tokenizer, length, self._has_segments, self.chat)

    def with_chat(self, chat: ChatTemplate | None) -> Self:
        """Return the same aligner with another chat template, or with none."""
        return type(self)(self.tokenizer, self.max_length, self._has_segments, chat)

    def within(
        self, prefix: PieceIds, suffix: PieceIds, after_a_space: bool, is_chat: bool = False
    ) -> Self:
        """Return the same aligner, with these tokens around each input for the special tokens.

        A chat template does not go around a text that has been through it already.
        """
        framed = copy(self)
        framed.prefix, framed.suffix = prefix, suffix
        framed.capacity = self.room_beside(len(prefix) + len(suffix))
        framed._first_space = self._space * after_a_space
        if not is_chat:
            framed._rendered_frame = prefix, suffix
        return framed

    def frame(self, ids: PieceIds) -> Frame:
        """Return what goes around a text, or around any part of it. `ids` are all its tokens."""
        return self._rendered_frame if isinstance(ids, RenderedIds) else (self.prefix, self.suffix)

    def is_rendered(self, text: str) -> bool:
        """Whether the text has been through the chat template already."""
        return self.chat is not None and self.chat.is_rendered(text)

    def missing_chat_tokens(self) -> list[str]:
        """Return the tokens of a borrowed chat template that this tokenizer lacks."""
        added = {token.content for token in self.tokenizer.added_tokens_decoder.values()}
        return [token for token in self.chat.tokens if token not in added] if self.chat else []

    def room_beside(self, pieces: int) -> int:
        """What an input holds of a text, beside so many special tokens or pieces of a template."""
        if self.max_length - pieces < _SHORTEST_WINDOW:
            raise ProbingError(
                f"A max_length of {self.max_length} leaves no room for words. Raise it."
            )
        return self.max_length - pieces

    def pieces(self, texts: list[str]) -> list[PieceIds]:
        """Tokenise each text as it was typed, without its `frame`. A text may have no tokens.

        A special token's spelling is ordinary text, except in a rendered conversation.
        """
        plain = iter(self._plain_pieces([text for text in texts if not self.is_rendered(text)]))
        return [
            self._rendered(text)[0] if self.is_rendered(text) else next(plain) for text in texts
        ]

    def fitted(self, first: PieceIds, second: PieceIds | None = None) -> tuple[PieceIds, bool]:
        """One input, and whether it lost pieces. The longer text loses them first."""
        if second is None:
            prefix, suffix = self.frame(first)
            room = self.room_beside(len(prefix) + len(suffix))
            return prefix + first[:room] + suffix, len(first) > room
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
        """Tokenise lists of words. A rendered conversation is read whole, as it was typed."""
        given = list(sentences)
        spelled = [self._spell(words, self._space, self._first_space) for words in given]
        new = list({word: None for words in spelled for word in words if word not in self._known})
        self._known.update(zip(new, self._plain_pieces(new), strict=True))
        aligned = []
        for sentence, words in zip(given, spelled, strict=True):
            if self.chat and self.is_rendered(text_of(sentence)):
                aligned.append(self._joined(self._rendered_words(sentence), RenderedIds))
            else:
                aligned.append(self._joined([self._known[word] for word in words], tuple))
        return aligned

    def count_unknown(self, aligned: AlignedWords) -> int:
        """The pieces that the vocabulary lacks."""
        return max(aligned.ids.count(self.tokenizer.unk_token_id) - aligned.substituted, 0)

    def _joined(self, words: Sequence[PieceIds], kind: type[PieceIds]) -> AlignedWords:
        """Join the tokens of the words. A word without any stands as the unknown token."""
        filled = [ids or (self.unknown,) for ids in words]
        flat = kind(token for ids in filled for token in ids)
        return AlignedWords(flat, [0, *accumulate(map(len, filled))], words.count(()))

    def _frame_for_rendered_texts(self) -> Frame:
        """Keep the tokenizer's start token only if the template writes it too."""
        if self.chat is None or self.missing_chat_tokens():  # To this model it is ordinary text.
            return self.prefix, self.suffix
        opening = self._parse(self.chat.prompt or self.chat.start_token).input_ids
        writes_prefix = tuple(opening[: len(self.prefix)]) == self.prefix
        return (self.prefix if writes_prefix else ()), ()

    def _parse(self, text: str, **options: Any) -> Any:
        return self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=False, verbose=False, **options
        )

    def _rendered(self, text: str) -> tuple[RenderedIds, list[int]]:
        """Return a rendered text's tokens, and where each ends in it if the tokenizer can tell."""
        encoded = self._parse(text, return_offsets_mapping=self.tokenizer.is_fast)
        start = self._frame_start
        first = len(start) if tuple(encoded.input_ids[: len(start)]) == start else 0
        ends = [end for _, end in encoded.get("offset_mapping", ())]
        return RenderedIds(encoded.input_ids[first:]), ends[first:]

    def _rendered_words(self, sentence: Sequence[str]) -> list[PieceIds]:
        """Share a rendered text's tokens among its words. A line break joins the word before it."""
        if not self.tokenizer.is_fast:
            raise ProbingError(
                "A text holds the chat template's tokens, and this slow tokenizer cannot tell "
                "which word each token belongs to. Name a fast one with model.tokenizer=, or give "
                "the texts without the template."
            )
        text = text_of(sentence)
        ids, token_ends = self._rendered(text)
        word_starts, position = [], 0
        for word in sentence:
            word_starts.append(text.index(word, position))
            position = word_starts[-1] + len(word)
        edges = [0, *(bisect_right(token_ends, start) for start in word_starts[1:]), len(ids)]
        return [ids[start:end] for start, end in pairwise(edges)]

    def _plain_pieces(self, texts: list[str]) -> list[PieceIds]:
        return list(map(self._as_plain_text, self._tokenize(texts)))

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
    chat_source: Checkpoint | None = None,
) -> Aligner:
    """Load the model's tokenizer, with the model's own reach unless `max_length` is given.

    `chat_source` is the checkpoint whose chat template takes the place of the model's own.
    """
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
    chat = ChatTemplate.of(tokenizer, checkpoint.name)
    if chat_source and chat_source.tokenizer_folder != checkpoint.tokenizer_folder:
        lender = load_tokenizer(chat_source, Notes(silent=True))
        borrowed = ChatTemplate.of(lender, chat_source.name)
        chat = borrowed.also_recognising(chat) if borrowed else chat
    return Aligner(tokenizer, max_length, architecture.has_segments, chat)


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
