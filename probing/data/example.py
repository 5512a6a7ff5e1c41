"""What every reader yields: a list of words, with labelled half-open word spans."""

from dataclasses import dataclass, field
from typing import Any, Self

from probing.errors import ProbingError, file_error

Span = tuple[int, int]

GOOD, BAD = "good", "bad"
"""The labels of a minimal pair's texts."""


class FrameName(str):
    """The source of examples from a table in memory, which has rows where a file has lines."""

    def error(self, row: int, cause: str) -> ProbingError:
        return file_error(place_of(self, row), None, cause)


def place_of(source: str, line: int | None) -> str:
    """For a message."""
    unit = "row" if isinstance(source, FrameName) else "line"
    return f"{source}, {unit} {line}" if line else str(source)


@dataclass(frozen=True, slots=True)
class Target:
    """One span, two spans or the whole text, with its labels."""

    span1: Span
    span2: Span | None
    labels: tuple[str, ...]
    extra: dict[str, Any] | None = field(default=None, compare=False)
    """Other keys of a jiant target. They are written back with the predictions."""
    whole_text: bool = False

    @classmethod
    def of_text(cls, words: int, labels: tuple[str, ...]) -> Self:
        """A target that is a whole text of so many words. Its one span covers them all."""
        return cls((0, words), None, labels, whole_text=True)

    @property
    def spans(self) -> tuple[Span, ...]:
        return (self.span1,) if self.span2 is None else (self.span1, self.span2)


@dataclass(frozen=True, slots=True)
class Example:
    """One record. A sentence may have several: SRL has one for each predicate."""

    words: tuple[str, ...]
    targets: tuple[Target, ...]
    source: str = field(default="", compare=False)
    line: int | None = field(default=None, compare=False)
    document: str | None = field(default=None, compare=False)
    sentence_id: str | None = field(default=None, compare=False)
    """Equal for the records of one sentence, where the format says which those are."""
    extra: dict[str, Any] | None = field(default=None, compare=False)
    split: str | None = field(default=None, compare=False)
    """Where a table's own column puts it."""
    texts: tuple[str, ...] = ()
    """Of a whole-text target: the text as it was typed, or the two of a pair."""
    group: str | None = field(default=None, compare=False)
    """Equal for the records that are one unit in splits, cuts and resampling."""
    row: int | None = field(default=None, compare=False)
    """Its place among its file's records, from 0."""
    unit: int | None = field(default=None, compare=False)
    """Set by a cut, so that the parts are resampled by the units that they were cut by."""

    @property
    def place(self) -> str:
        return place_of(self.source, self.line)

    @property
    def letters(self) -> str:
        """Equal for copies of a sentence, whatever their letter case and their cut into words."""
        return "".join("".join(self.words).split()).casefold()

    @property
    def has_own_spelling(self) -> bool:
        """Whether `texts` says more than the words do: a pair's boundary, or typed whitespace."""
        return self.texts not in ((), (" ".join(self.words),))

    def error(self, cause: str) -> ProbingError:
        return file_error(self.place, None, cause)


def span_fault(span: Span, length: int, unit: str = "words") -> str | None:
    """Why this is no span of a text of that length, if it is none."""
    start, end = span
    rule = "Spans count from 0, and the end is not included."
    if start < 0:
        return f"the span [{start}, {end}) starts before the text. {rule}"
    if end < start:
        return f"the span [{start}, {end}) is reversed. Put the start first."
    if end == start:
        return f"the span [{start}, {end}) is empty. {rule}"
    if end > length:
        return f"the span [{start}, {end}) ends past the text's {length} {unit}. {rule}"
    return None
