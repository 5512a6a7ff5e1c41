"""Read the bracket columns of CoNLL-2012 and its relatives: roles, entities and coreference."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from probing.data import limits
from probing.data.example import Span, Target
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

LabelledSpan = tuple[Span, str]
"""A span of words with its label, or, for a mention, with the name of its chain."""

EMPTY_CELLS = ("-", "_", "")
_STAR_CELL = re.compile(r"(?P<openings>(?:\([^()*]+)*)\*?(?P<closings>\)*)")
_MENTION_MARK = re.compile(r"(\(?)([^()|]+)(\)?)\|?")


def labelled_spans(file: TextFile, column: Sequence[Line]) -> list[LabelledSpan]:
    """Return the spans of a column with cells such as `(ARG0*`, `*`, `*)` and `(PERSON)`."""
    spans = []
    open_spans: list[tuple[int, int, str]] = []  # Each one's line, first word and label.
    for index, (number, cell) in enumerate(column):
        if cell == "*" or cell in EMPTY_CELLS:
            continue
        marks = _STAR_CELL.fullmatch(cell)
        if not marks:
            raise file.error(number, f"{quoted(cell)} is not a cell like (ARG0*, * or *).")
        open_spans += [(number, index, label) for label in marks["openings"].split("(")[1:]]
        for _ in marks["closings"]:
            if not open_spans:
                raise file.error(number, f"{quoted(cell)} closes a span that was never opened.")
            _, start, label = open_spans.pop()
            spans.append(((start, index + 1), label))
    if open_spans:
        number, _, label = open_spans[-1]
        raise file.error(number, f"the {label} span opened here is never closed. End it with *).")
    return spans


def role_targets(file: TextFile, column: Sequence[Line]) -> tuple[Target, ...]:
    """Return a target for each argument in one predicate's column.

    span1 is the predicate and span2 the argument. V and C-V are never labels.
    """
    spans = labelled_spans(file, column)
    predicates = [span for span, label in spans if label == "V"]
    arguments = [(span, label) for span, label in spans if label not in ("V", "C-V")]
    if arguments and not predicates:
        (start, _), _ = arguments[0]
        number, _ = column[start]
        raise file.error(number, "this argument's column has no predicate. Mark one with (V*).")
    return tuple(Target(predicates[0], span, (label,)) for span, label in arguments)


def mentions(file: TextFile, column: Sequence[Line]) -> list[LabelledSpan]:
    """Return the mentions of a document's column with cells such as `(1|(2)`, `(1(2)` and `1)`."""
    spans = []
    open_starts: defaultdict[str, list[int]] = defaultdict(list)
    for index, (number, cell) in enumerate(column):
        if cell in EMPTY_CELLS:
            continue
        marks = _MENTION_MARK.findall(cell)
        if _MENTION_MARK.sub("", cell) or not all(opens or closes for opens, _, closes in marks):
            raise file.error(number, f"{quoted(cell)} is not a mention mark like (1, 1) or (1).")
        for opens, chain, closes in marks:
            if opens:
                open_starts[chain].append(index)
            if closes and not open_starts[chain]:
                raise file.error(number, f"{quoted(cell)} closes a mention that was never opened.")
            if closes:
                spans.append(((open_starts[chain].pop(), index + 1), chain))
    for chain, starts in open_starts.items():
        if starts:
            number, _ = column[starts[0]]
            cause = f"the mention of {chain} opened here is never closed. End it with {chain})."
            raise file.error(number, cause)
    return spans


def group_by_sentence(
    spans: Iterable[LabelledSpan], lengths: Sequence[int]
) -> tuple[list[list[LabelledSpan]], int]:
    """Return the spans of each of a document's sentences, and how many cross a boundary.

    `lengths` counts each sentence's words. The returned spans count from their sentence's start.
    """
    places = [(sentence, word) for sentence, count in enumerate(lengths) for word in range(count)]
    sentence_spans: list[list[LabelledSpan]] = [[] for _ in lengths]
    crossing = 0
    for (start, end), label in sorted(spans):
        first_sentence, first_word = places[start]
        last_sentence, last_word = places[end - 1]
        if first_sentence == last_sentence:
            sentence_spans[first_sentence].append(((first_word, last_word + 1), label))
        else:
            crossing += 1
    return sentence_spans, crossing


def mention_pairs(file: TextFile, line: int, spans: list[LabelledSpan]) -> Iterator[Target]:
    """Yield each pair of a sentence's mentions once, labelled `1` if they corefer and else `0`.

    As in jiant, a span that belongs to two chains counts as two mentions.
    """
    if len(spans) > limits.MENTIONS_IN_A_SENTENCE:
        cause = f"the sentence has over {limits.MENTIONS_IN_A_SENTENCE:,} mentions."
        raise file.error(line, f"{cause} Put a blank line between sentences.")
    for (first, chain), (second, other_chain) in combinations(sorted(set(spans)), 2):
        yield Target(first, second, ("1" if chain == other_chain else "0",))
