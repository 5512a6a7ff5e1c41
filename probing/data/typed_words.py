"""Words that remember the text that they were cut from."""

from collections.abc import Sequence
from typing import Self


class TypedWords(tuple[str, ...]):
    """A text cut at its whitespace. A rendered conversation needs its line breaks back."""

    text: str

    @classmethod
    def of(cls, text: str) -> Self:
        words = cls(text.split())
        words.text = text
        return words


def text_of(words: Sequence[str]) -> str:
    """Return the text as it was typed if that is known, and otherwise the words with spaces."""
    return words.text if isinstance(words, TypedWords) else " ".join(words)
