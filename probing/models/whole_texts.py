"""Whole texts reach the tokenizer as they were typed: alone, in pairs, or inside a template."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from probing.data.example import Span
from probing.errors import ProbingError
from probing.models.alignment import Aligner
from probing.models.pooled import Part, PieceIds, PooledText
from probing.terminal import Notes

Texts = tuple[str, ...]
"""One text, or a pair."""

_SLOTS = ("{text}", "{text2}")
_SLOT = re.compile(r"(\{text2?\})")
_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Template:
    """What a model reads around a text."""

    segments: Sequence[str]
    """Its own text and its slots, in turn."""
    is_chat: bool = False
    """Then it writes its own special tokens."""
    trims: bool = False

    @classmethod
    def of(cls, given: str, aligner: Aligner, texts: int) -> Self:
        """`given` is `model.template`, for records of one text or two."""
        slots = _SLOTS[:texts]
        found = cls._of_chat(aligner, slots) if given == "chat" else cls(_SLOT.split(given))
        if set(found.segments[1::2]) != set(slots):
            raise ProbingError(
                f"model.template must hold {' and '.join(slots)}, and no other slot, since each "
                f"record has {'a pair of texts' if texts == 2 else 'one text'}. Or write chat."
            )
        return found

    @classmethod
    def _of_chat(cls, aligner: Aligner, slots: Sequence[str]) -> Self:
        chat = aligner.chat
        if chat is None:
            raise ProbingError(
                "model.template=chat, but this model's tokenizer has no chat template. Use a chat "
                "model, or write a template of your own with {text} in it."
            )
        if chat.prompt is None:
            raise ProbingError(
                f"The chat template of {chat.model} fails on one user's turn ({chat.failure}). "
                "Write model.template yourself, with {text} in it."
            )
        prompt = chat.prompt.replace(_SLOTS[0], " ".join(slots))
        return cls(_SLOT.split(prompt), is_chat=True, trims=chat.trims)

    def around_words(self, aligner: Aligner) -> Aligner:
        """For targets that are spans or words."""
        if len(self.segments) != 3:
            raise ProbingError("For spans and words, model.template must hold {text} just once.")
        before, _, after = self.segments
        opening, closing = (_parsed(aligner, x) for x in (before.removesuffix(" "), after))
        prefix, suffix = self._specials(aligner, opening, closing)
        return aligner.within(
            prefix + opening, closing + suffix, before.endswith(" "), self.is_chat
        )

    def fill(self, aligner: Aligner, texts: Texts) -> tuple[PieceIds, list[Span]]:
        """The input, and the pieces of each slot in it."""
        typed = dict(zip(_SLOTS, map(str.strip, texts) if self.trims else texts, strict=False))
        segments = [typed[x] if at % 2 else x for at, x in enumerate(self.segments)]
        ids, spans = _by_offsets(aligner, segments) or _one_by_one(aligner, segments)
        prefix, suffix = self._specials(aligner, ids, ids)
        return prefix + ids + suffix, [(a + len(prefix), b + len(prefix)) for a, b in spans]

    def _specials(self, aligner: Aligner, start: PieceIds, end: PieceIds) -> tuple[PieceIds, ...]:
        """Those that the template does not write itself."""
        prefix, suffix = ((), ()) if self.is_chat else (aligner.prefix, aligner.suffix)
        has_prefix, has_suffix = start[: len(prefix)] == prefix, end[-len(suffix) :] == suffix
        return () if has_prefix else prefix, () if has_suffix else suffix


def _parsed(aligner: Aligner, text: str) -> PieceIds:
    """A template's special tokens are meant as such."""
    encoded = aligner.tokenizer(text, add_special_tokens=False, split_special_tokens=False)
    return tuple(encoded.input_ids)


def _by_offsets(aligner: Aligner, segments: Sequence[str]) -> tuple[PieceIds, list[Span]] | None:
    """None without offsets, or if a text spells a special token, which must stay plain text."""
    if not aligner.tokenizer.is_fast:
        return None
    encoded = aligner.tokenizer(
        "".join(segments),
        add_special_tokens=False,
        split_special_tokens=False,
        return_offsets_mapping=True,
        verbose=False,
    )
    ids, spans = tuple(encoded.input_ids), []
    for at in range(1, len(segments), 2):
        start = sum(map(len, segments[:at]))
        end = start + len(segments[at])
        own = [n for n, (a, b) in enumerate(encoded.offset_mapping) if a < end and b > start]
        if not own or aligner.holds_special(ids[own[0] : own[-1] + 1]):
            return None
        spans.append((own[0], own[-1] + 1))
    return ids, spans


def _one_by_one(aligner: Aligner, segments: Sequence[str]) -> tuple[PieceIds, list[Span]]:
    ids, spans = tuple[int, ...](), []
    for before, text in zip(segments[::2], segments[1::2], strict=False):
        ids += _parsed(aligner, before.removesuffix(" "))
        own = aligner.pieces([" " * before.endswith(" ") + text])[0] or (aligner.unknown,)
        spans.append((len(ids), len(ids) + len(own)))
        ids += own
    return ids + _parsed(aligner, segments[-1]), spans


class WholeTexts:
    """Finds the pieces that stand for each text: its own, unless the pooler picks one."""

    def __init__(self, aligner: Aligner, template: str | None, texts: int, notes: Notes) -> None:
        self._aligner = aligner
        self._template = None if template is None else Template.of(template, aligner, texts)
        self._joining = None
        if texts == 2 and not aligner.pairs.middle:
            self._joining = Template.of(" ".join(_SLOTS), aligner, texts)
        if self._joining and template is None:
            notes.add(
                "joined_pairs",
                "this tokenizer puts nothing between the texts of a pair, so a space joins them. "
                "model.template can set them apart.",
            )
        if texts == 2 and template == "chat":
            notes.add(
                "pair_in_one_turn",
                "both texts of each pair went into the user's turn, with a space between them. To "
                "place them otherwise, write a model.template with {text} and {text2}.",
            )
        self.long = self.blank = self.unknown = self.pieces = 0
        """Counts of texts that need windows or have no pieces, and of their pieces."""

    def parts(self, texts: Sequence[Texts], pooler: str | None) -> Iterator[list[Part]]:
        """For each text."""
        unknown = self._aligner.tokenizer.unk_token_id
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            for ids, spans in self._encode(texts[first : first + _TEXTS_AT_ONCE]):
                self.long += len(ids) > self._aligner.max_length
                self.pieces += len(ids)
                self.unknown += sum(max(x, ~x) == unknown for x in ids)
                yield _picked(self._windows(ids, spans), pooler)

    def pooled(self, texts: Sequence[Texts], pooler: str) -> list[PooledText]:
        """For each text."""
        return [PooledText(tuple(of), pooler == "max") for of in self.parts(texts, pooler)]

    def _encode(self, records: Sequence[Texts]) -> Iterator[tuple[PieceIds, list[Span]]]:
        """Yield each record's input, and the span of each of its texts in it."""
        templates = list(map(self._template_for, records))
        bare = [texts for texts, template in zip(records, templates, strict=True) if not template]
        tokens = iter(self._aligner.pieces([text for texts in bare for text in texts]))
        for texts, template in zip(records, templates, strict=True):
            if template:
                yield template.fill(self._aligner, texts)
            else:
                yield self._with_special_tokens([next(tokens) for _ in texts])

    def _template_for(self, texts: Texts) -> Template | None:
        """A text that has been through the chat template does not go through it again."""
        template = self._template
        if template and template.is_chat and self._aligner.is_rendered(texts[0]):
            template = None
        return template or self._joining

    def _with_special_tokens(self, texts: list[PieceIds]) -> tuple[PieceIds, list[Span]]:
        aligner = self._aligner
        self.blank += texts.count(())
        filled = [ids or (aligner.unknown,) for ids in texts]
        if len(filled) == 1:
            prefix, suffix = aligner.frame(filled[0])
            ids, starts = prefix + filled[0] + suffix, [len(prefix)]
        else:
            ids, *starts = aligner.pairs.join(*filled)
        return ids, [(start, start + len(x)) for start, x in zip(starts, filled, strict=True)]

    def _windows(self, ids: PieceIds, spans: Sequence[Span]) -> list[Part]:
        """They overlap by half, and each piece comes from the one in whose middle it lies."""
        if len(ids) <= self._aligner.max_length:
            return [(ids, start, end) for start, end in spans]
        first, last = spans[0][0], spans[-1][1]
        room = self._aligner.room_beside(first + len(ids) - last)
        starts = [*range(first, last - room, room // 2), last - room]
        edges = [first, *((a + room + b) // 2 for a, b in pairwise(starts)), last]
        parts = []
        for start, (low, high) in zip(starts, pairwise(edges), strict=True):
            window, shift = ids[:first] + ids[start : start + room] + ids[last:], first - start
            own = ((max(a, low), min(b, high)) for a, b in spans)
            parts += [(window, a + shift, b + shift) for a, b in own if a < b]
        return parts


def _picked(parts: list[Part], pooler: str | None) -> list[Part]:
    (opening, start, _), (closing, _, end) = parts[0], parts[-1]
    match pooler:
        case "first":
            return [(opening, start, start + 1)]
        case "last":
            return [(closing, end - 1, end)]
        case "end":
            return [(closing, len(closing) - 1, len(closing))]
        case "cls":
            return [(ids, 0, 1) for ids in dict.fromkeys(ids for ids, _, _ in parts)]
    return parts
