"""The bracket columns of CoNLL-2012 and its relatives: roles, entities and coreference."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from probing.data import limits
from probing.data.example import Span, Target
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

EMPTY_CELLS = ("-", "_", "")
_STAR_CELL = re.compile(r"((?:\([^()*]+)*)\*?(\)*)")
_MENTION_MARK = re.compile(r"(\(?)([^()|]+)(\)?)\|?")


def labelled_spans(file: TextFile, column: Sequence[Line]) -> list[tuple[Span, str]]:
    """Read cells such as `(ARG0*`, `*`, `*)` and `(PERSON)`."""
    spans = []
    opened: list[tuple[int, int, str]] = []
    for index, (number, cell) in enumerate(column):
        if cell == "*" or cell in EMPTY_CELLS:
            continue
        if not (found := _STAR_CELL.fullmatch(cell)):
            raise file.error(number, f"{quoted(cell)} is not a cell like (ARG0*, * or *).")
        opened += [(number, index, label) for label in found[1].split("(")[1:]]
        for _ in found[2]:
            if not opened:
                raise file.error(number, f"{quoted(cell)} closes a span that was never opened.")
            _, start, label = opened.pop()
            spans.append(((start, index + 1), label))
    if opened:
        number, _, label = opened[-1]
        raise file.error(number, f"the {label} span opened here is never closed. End it with *).")
    return spans


def role_targets(file: TextFile, column: Sequence[Line]) -> tuple[Target, ...]:
    """One predicate's arguments: span1 is the predicate. V and C-V are never labels."""
    spans = labelled_spans(file, column)
    predicates = [span for span, label in spans if label == "V"]
    arguments = [(span, label) for span, label in spans if label not in ("V", "C-V")]
    if arguments and not predicates:
        number = column[arguments[0][0][0]][0]
        raise file.error(number, "this argument's column has no predicate. Mark one with (V*).")
    return tuple(Target(predicates[0], span, (label,)) for span, label in arguments)


def mentions(file: TextFile, column: Sequence[Line]) -> list[tuple[Span, str]]:
    """Read a document's cells such as `(1|(2)`, `(1(2)` and `1)` into spans and chain names."""
    spans = []
    opened: defaultdict[str, list[int]] = defaultdict(list)
    for index, (number, cell) in enumerate(column):
        if cell in EMPTY_CELLS:
            continue
        marks = _MENTION_MARK.findall(cell)
        if _MENTION_MARK.sub("", cell) or not all(left or right for left, _, right in marks):
            raise file.error(number, f"{quoted(cell)} is not a mention mark like (1, 1) or (1).")
        for left, chain, right in marks:
            if left:
                opened[chain].append(index)
            if right and not opened[chain]:
                raise file.error(number, f"{quoted(cell)} closes a mention that was never opened.")
            if right:
                spans.append(((opened[chain].pop(), index + 1), chain))
    for chain, starts in opened.items():
        if starts:
            cause = f"the mention of {chain} opened here is never closed. End it with {chain})."
            raise file.error(column[starts[0]][0], cause)
    return spans


def by_sentence(
    spans: Iterable[tuple[Span, str]], lengths: Sequence[int]
) -> tuple[list[list[tuple[Span, str]]], int]:
    """Share a document's spans among its sentences; also count those that cross a boundary."""
    places = [(sentence, word) for sentence, n in enumerate(lengths) for word in range(n)]
    shared: list[list[tuple[Span, str]]] = [[] for _ in lengths]
    crossing = 0
    for (start, end), label in sorted(spans):
        (sentence, first), (last_sentence, last) = places[start], places[end - 1]
        if sentence == last_sentence:
            shared[sentence].append(((first, last + 1), label))
        else:
            crossing += 1
    return shared, crossing


def mention_pairs(file: TextFile, line: int, spans: list[tuple[Span, str]]) -> Iterator[Target]:
    """Each pair of a sentence's mentions, once. As in jiant, a span of two chains is two."""
    if len(spans) > limits.MENTIONS_IN_A_SENTENCE:
        cause = f"the sentence has over {limits.MENTIONS_IN_A_SENTENCE:,} mentions."
        raise file.error(line, f"{cause} Put a blank line between sentences.")
    for (first, chain), (second, other_chain) in combinations(sorted(set(spans)), 2):
        yield Target(first, second, ("1" if chain == other_chain else "0",))
