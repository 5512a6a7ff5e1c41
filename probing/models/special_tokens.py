"""Find the special tokens that a tokenizer puts around one text, and around a pair."""

from dataclasses import dataclass
from typing import Any

from probing.models.inputs import TokenIds, in_second_segment

Frame = tuple[TokenIds, TokenIds]
"""The tokens that stand before and after a text in the model's input."""

_TRIAL_TEXT = "a"


@dataclass(frozen=True)
class PairFrame:
    """The special tokens before, between and after the two texts of a pair."""

    prefix: TokenIds
    middle: TokenIds
    suffix: TokenIds
    marks_second: bool
    """Whether the second text's tokens have a segment embedding of their own."""

    @property
    def special_token_count(self) -> int:
        """The number of special tokens in a pair's input."""
        return len(self.prefix) + len(self.middle) + len(self.suffix)

    def join(self, first: TokenIds, second: TokenIds) -> tuple[TokenIds, int, int]:
        """Return the pair's input, and the position at which each text starts in it."""
        if self.marks_second:
            second = tuple(map(in_second_segment, second))
        opening = self.prefix + first + self.middle
        return opening + second + self.suffix, len(self.prefix), len(opening)


def find_frame(tokenizer: Any) -> Frame:
    """Return what the tokenizer puts before and after one text."""
    encoded = tokenizer(_TRIAL_TEXT)
    ids = tuple(encoded["input_ids"])
    text = _positions_of_texts(tokenizer, encoded)[0]
    return ids[: text[0]], ids[text[-1] + 1 :]


def find_pair_frame(tokenizer: Any, has_segments: bool) -> PairFrame:
    """Return what the tokenizer puts around a pair, for a model with or without segment ids."""
    encoded = tokenizer(_TRIAL_TEXT, _TRIAL_TEXT, return_token_type_ids=True)
    is_marked = [has_segments and segment == 1 for segment in encoded["token_type_ids"]]
    ids = tuple(
        in_second_segment(token) if marked else token
        for token, marked in zip(encoded["input_ids"], is_marked, strict=True)
    )
    first, second = _positions_of_texts(tokenizer, encoded)
    return PairFrame(
        prefix=ids[: first[0]],
        middle=ids[first[-1] + 1 : second[0]],
        suffix=ids[second[-1] + 1 :],
        marks_second=is_marked[second[0]],
    )


def _positions_of_texts(tokenizer: Any, encoded: Any) -> list[list[int]]:
    """Return the positions of the tokens of each trial text, in an encoding of one or two."""
    if tokenizer.is_fast:
        owners = encoded.sequence_ids()
        return [[at for at, owner in enumerate(owners) if owner == text] for text in (0, 1)]
    ids = encoded["input_ids"]
    text_ids = tokenizer(_TRIAL_TEXT, add_special_tokens=False)["input_ids"]
    starts = [at for at in range(len(ids)) if ids[at : at + len(text_ids)] == text_ids]
    return [list(range(start, start + len(text_ids))) for start in starts]
