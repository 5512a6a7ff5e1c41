"""Words that remember the text that they were cut from."""

from collections.abc import Sequence
from typing import Self


class TypedWords(tuple[str, ...]):
    """The words of a text, cut at its whitespace, together with the text as it was typed.

    Words alone would lose the line breaks of a rendered conversation.
    """

    text: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Cut a text into words that remember it."""
        words = cls(text.split())
        words.text = text
        return words


def text_of(words: Sequence[str]) -> str:
    """Return the text as it was typed if that is known, and otherwise the words with spaces."""
    return words.text if isinstance(words, TypedWords) else " ".join(words)
