"""Make the user's text safe to show, in a terminal, on a page or in a figure."""

import re

# Control characters but tab and newline, those that set the direction of text, and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    r"""Replace each character that could control what shows the text by its escape.

    >>> print(printable("a\x1b[0m\u202eb"))
    a\x1b[0m\u202eb
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
