"""Find a row's span in its text: from offsets, from a cell of two numbers, or from its word."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import pairwise

from probing.data.example import Span, span_fault
from probing.data.tables.columns import plain_name
from probing.errors import quoted

# This matches [2, 3] and 2:3, but not 2-3, by which people mean that both ends are included.
_TWO_NUMBERS = re.compile(r"[\[(]?\s*(-?\d+(?:\.0)?)(?:\s*[,;:]\s*|\s+)(-?\d+(?:\.0)?)\s*[\])]?")
_WHOLE_NUMBER = re.compile(r"(?P<digits>[-+]?\d{1,18})(?:[.,](?P<zeros>0*))?")
_UNSPACED_SCRIPTS = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_WORD = re.compile(r"\S+")


class BadRow(Exception):
    """Says what is wrong with a row. The code that catches it adds the file and the line."""


def read_span(text: str, cells: Mapping[str, str], suffix: str, inclusive_end: bool) -> Span | None:
    """Return the span that the cells give, in characters of the text, or None if they give none.

    `cells` holds the row's cells by role, and `suffix` is `2` for the second span. A word beside
    two offsets checks them, and a word beside a start gives the end.
    """
    word = cells.get(f"word{suffix}")
    has_end = f"end{suffix}" in cells or f"char_end{suffix}" in cells
    if word is not None and not word.strip() and not has_end:
        raise BadRow("the target word is empty. Fill it in, or remove the row.")
    span = _span_from_characters(text, cells, suffix, inclusive_end)
    if span is None:
        span = _span_from_words(text, cells, suffix, inclusive_end)
    if word is None:
        return span
    if span is None:
        return _only_occurrence(text, word, suffix)
    covered = text[span[0] : span[1]]
    if plain_name(word) != plain_name(covered):
        raise BadRow(
            f"the span holds {quoted(covered)}, but the row's word is {quoted(word)}. Correct the "
            f"offsets, or set task.columns.word{suffix}=none if its column does not quote the text."
        )
    return span


def find_occurrences(text: str, word: str) -> list[Span]:
    """Return the places where the word or phrase stands whole in the text.

    Letter case is ignored only if the word does not occur as typed.
    """
    pattern = r"\s+".join(map(re.escape, word.split()))
    if not pattern:
        return []
    for flags in (re.NOFLAG, re.IGNORECASE):
        whole = [
            match.span()
            for match in re.finditer(pattern, text, flags)
            if not is_inside_a_word(text, match.start()) and not is_inside_a_word(text, match.end())
        ]
        if whole:
            # Where a script needs no spaces but the text has them, they settle it.
            spaced = {
                match.span() for match in re.finditer(rf"(?<!\w){pattern}(?!\w)", text, flags)
            }
            return [span for span in whole if span in spaced] or whole
    return []


def word_spans(text: str, cuts: list[int]) -> list[Span]:
    """Return the character span of each word. Words end at whitespace and at each of `cuts`."""
    return [
        match.span()
        for start, end in pairwise([0, *cuts, len(text)])
        for match in _WORD.finditer(text, start, end)
    ]


def is_inside_a_word(text: str, offset: int) -> bool:
    """Tell whether the offset lies between two letters or digits.

    In scripts that are written without spaces, a word may end anywhere, so it never does.
    """
    return 0 < offset < len(text) and all(map(_continues_a_word, text[offset - 1 : offset + 1]))


def _continues_a_word(character: str) -> bool:
    """Return whether this is a word character of a script that puts spaces between words."""
    is_word_character = character == "_" or unicodedata.category(character)[0] in "LMN"
    return is_word_character and not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _span_from_characters(
    text: str, cells: Mapping[str, str], suffix: str, inclusive_end: bool
) -> Span | None:
    """Return the span that the row's character offsets give, if it has such."""
    word_length = len(cells.get(f"word{suffix}", "").strip())
    span = _read_offsets(cells, "char_", suffix, word_length, inclusive_end)
    if span is None:
        return None
    fault = span_fault(span, len(text), "characters")
    if fault:
        raise BadRow(fault + _inclusive_end_advice(inclusive_end))
    if not text[span[0] : span[1]].strip():
        raise BadRow(f"the span [{span[0]}, {span[1]}) holds only spaces. Check the offsets.")
    return span


def _span_from_words(
    text: str, cells: Mapping[str, str], suffix: str, inclusive_end: bool
) -> Span | None:
    """Return the span, in characters, that the row's word offsets give, if it has such."""
    word_count = len(cells.get(f"word{suffix}", "").split())
    offsets = _read_offsets(cells, "", suffix, word_count, inclusive_end)
    if offsets is None:
        return None
    words = word_spans(text, [])
    fault = span_fault(offsets, len(words))
    if fault:
        raise BadRow(
            f"{fault}{_inclusive_end_advice(inclusive_end)} For character offsets, name the "
            "columns char_start and char_end, or char_span."
        )
    start, end = offsets
    return words[start][0], words[end - 1][1]


def _inclusive_end_advice(inclusive_end: bool) -> str:
    return "" if inclusive_end else " If it is, set task.inclusive_end=true."


def _read_offsets(
    cells: Mapping[str, str], prefix: str, suffix: str, default_length: int, inclusive_end: bool
) -> Span | None:
    """Return the half-open offsets in the cells whose roles have this prefix and suffix."""
    start, end, both = (cells.get(f"{prefix}{role}{suffix}") for role in ("start", "end", "span"))
    if both is not None:
        numbers = _TWO_NUMBERS.fullmatch(both.strip())
        if not numbers:
            raise BadRow(f"the span {quoted(both)} is not two whole numbers, such as [0, 1].")
        start, end = numbers.groups()
    if start is None:
        return None
    first = _parse_offset(start)
    if end is None:
        return first, first + default_length
    last = _parse_offset(end)
    return first, (last + 1 if inclusive_end else last)


def _parse_offset(cell: str) -> int:
    number = _WHOLE_NUMBER.fullmatch(cell.strip())
    if not number or number["zeros"] == "000":  # 1.000 may be one or a thousand.
        raise BadRow(f"the offset {quoted(cell)} is not a plain whole number. Correct it.")
    return int(number["digits"])


def _only_occurrence(text: str, word: str, suffix: str) -> Span:
    """Return the word's place in the text, and refuse a word that has none or several."""
    occurrences = find_occurrences(text, word)
    if len(occurrences) != 1:
        raise BadRow(
            f"the target word {quoted(word)} stands {len(occurrences)} times in the text. Give its "
            f"place in a column named char_start{suffix}, or set task.columns.word{suffix}=none if "
            "the column does not mark a span."
        )
    return occurrences[0]
