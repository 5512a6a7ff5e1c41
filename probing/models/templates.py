"""Put texts into `model.template`, and find each text's tokens in the result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from probing.data.example import Span
from probing.errors import ProbingError
from probing.models.alignment import Aligner
from probing.models.inputs import TokenIds
from probing.models.special_tokens import Frame

Texts = tuple[str, ...]
"""One text, or a pair."""

SLOTS = ("{text}", "{text2}")
_SLOT = re.compile(r"(\{text2?\})")


@dataclass(frozen=True)
class Template:
    """What a model reads around a text or a pair."""

    segments: Sequence[str]
    """Fixed text and slots in turn. The first and the last are fixed text, and may be empty."""
    is_chat: bool = False
    """A chat template writes all its special tokens itself."""
    trims: bool = False
    """Whether it strips the whitespace around each text."""

    def around_words(self, aligner: Aligner) -> Aligner:
        """Return an aligner that puts this template around each window of words."""
        if len(self.segments) != 3:
            raise ProbingError("For spans and words, model.template must hold {text} just once.")
        before, _, after = self.segments
        opening = _tokenize_fixed_text(aligner, before.removesuffix(" "))
        closing = _tokenize_fixed_text(aligner, after)
        prefix, suffix = self._missing_special_tokens(aligner, opening, closing)
        return aligner.within(
            prefix + opening, closing + suffix, before.endswith(" "), self.is_chat
        )

    def fill(self, aligner: Aligner, texts: Texts) -> tuple[TokenIds, list[Span]]:
        """Return the model's input for these texts, and the span of tokens of each slot in it."""
        fillers = dict(zip(SLOTS, map(str.strip, texts) if self.trims else texts, strict=False))
        segments = list(self.segments)
        segments[1::2] = [fillers[slot] for slot in segments[1::2]]
        ids, spans = _tokenize_whole(aligner, segments) or _tokenize_apart(aligner, segments)
        prefix, suffix = self._missing_special_tokens(aligner, ids, ids)
        shifted = [(start + len(prefix), end + len(prefix)) for start, end in spans]
        return prefix + ids + suffix, shifted

    def _missing_special_tokens(
        self, aligner: Aligner, opening: TokenIds, closing: TokenIds
    ) -> Frame:
        """Return the tokenizer's special tokens that the template does not write itself."""
        if self.is_chat:
            return (), ()
        prefix, suffix = aligner.prefix, aligner.suffix
        has_prefix = opening[: len(prefix)] == prefix
        has_suffix = closing[-len(suffix) :] == suffix
        return () if has_prefix else prefix, () if has_suffix else suffix


def parse_template(setting: str, aligner: Aligner, texts: int) -> Template:
    """Return the template that `model.template` names, for examples of one text or two."""
    slots = SLOTS[:texts]
    if setting == "chat":
        template = _chat_template(aligner, slots)
    else:
        template = Template(_SLOT.split(setting))
    if set(template.segments[1::2]) != set(slots):
        raise ProbingError(
            f"model.template must hold {' and '.join(slots)}, and no other slot, since each "
            f"record has {'a pair of texts' if texts == 2 else 'one text'}. Or write chat."
        )
    return template


def _chat_template(aligner: Aligner, slots: Sequence[str]) -> Template:
    """Return the chat template's prompt, with all the slots in the user's one turn."""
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
    prompt = chat.prompt.replace(SLOTS[0], " ".join(slots))
    return Template(_SLOT.split(prompt), is_chat=True, trims=chat.trims)


def _tokenize_fixed_text(aligner: Aligner, text: str) -> TokenIds:
    """Tokenise a template's fixed text, in which a special token's spelling means that token."""
    encoded = aligner.tokenizer(text, add_special_tokens=False, split_special_tokens=False)
    return tuple(encoded.input_ids)


def _tokenize_whole(
    aligner: Aligner, segments: Sequence[str]
) -> tuple[TokenIds, list[Span]] | None:
    """Tokenise the filled template as one string, and find the slots by character offsets.

    Return None if the tokenizer gives no offsets, if a text has no tokens, or if it spells a
    special token, which must stay plain text.
    """
    if not aligner.tokenizer.is_fast:
        return None
    encoded = aligner.tokenizer(
        "".join(segments),
        add_special_tokens=False,
        split_special_tokens=False,
        return_offsets_mapping=True,
        verbose=False,
    )
    ids = tuple(encoded.input_ids)
    spans = []
    for slot in range(1, len(segments), 2):
        start = sum(map(len, segments[:slot]))
        end = start + len(segments[slot])
        overlapping = [
            position
            for position, (token_start, token_end) in enumerate(encoded.offset_mapping)
            if token_start < end and token_end > start
        ]
        if not overlapping or aligner.holds_special(ids[overlapping[0] : overlapping[-1] + 1]):
            return None
        spans.append((overlapping[0], overlapping[-1] + 1))
    return ids, spans


def _tokenize_apart(aligner: Aligner, segments: Sequence[str]) -> tuple[TokenIds, list[Span]]:
    """Tokenise each segment alone. A space before a slot goes with the slot's text."""
    ids: TokenIds = ()
    spans = []
    for before, text in zip(segments[::2], segments[1::2], strict=False):
        ids += _tokenize_fixed_text(aligner, before.removesuffix(" "))
        spaced = f" {text}" if before.endswith(" ") else text
        text_ids = aligner.tokenize([spaced])[0] or (aligner.unknown,)
        spans.append((len(ids), len(ids) + len(text_ids)))
        ids += text_ids
    return ids + _tokenize_fixed_text(aligner, segments[-1]), spans
