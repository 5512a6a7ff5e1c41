"""Independent units: the records that stay together in a cut, a fold and a resample.

Copies of a text, pairs that share a premise or are each other's reverse, the rows of a document
and the members of a group are one unit. `data.units` says which of these links count.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from probing.data.example import Example, Span
from probing.data.formats.squad import Question
from probing.data.tables.examples import LabelledText
from probing.terminal import Notes

Record: TypeAlias = Example | LabelledText | Question

FEW_UNITS = 30
"""A score on fewer independent texts than this says little."""

_FEW_UNITS_OF_SPANS = 8  # A sentence or a document holds many different spans.
_LONGEST_CHAIN = 10
_OTHER_QUOTES = "`\u00b4"


@dataclass(frozen=True)
class Units:
    """The unit of each of some records."""

    unit_of: list[int]
    """Numbered from 0, in the order in which the units first occur."""
    links: tuple[str, ...] = ()
    """Which of `document`, `group` and `premise` joined records. Copies are not listed."""
    moved: int = 0
    """How many records hold a stock phrase, and so left their document or group."""

    @property
    def count(self) -> int:
        return max(self.unit_of, default=-1) + 1

    @property
    def members(self) -> list[list[int]]:
        """The places of each unit's records."""
        members: list[list[int]] = [[] for _ in range(self.count)]
        for index, unit in enumerate(self.unit_of):
            members[unit].append(index)
        return members

    @property
    def name(self) -> str:
        """What a message says that the records are cut by."""
        return " and ".join(self.links) or "sentence"

    @property
    def advice(self) -> str:
        """The keys that would give more units, as sentences to append to a message."""
        advice = ""
        if guessed := [link for link in self.links if link != "group"]:
            shared = " or a ".join(guessed)
            advice += f" If rows that share a {shared} are independent, set data.units=text."
        if "group" in self.links:
            advice += " If a group may be parted, set task.columns.group=none."
        return advice or " If copies of a text are independent, set data.units=row."

    def note_stock_phrases(self, notes: Notes) -> None:
        message = (
            f"{self.moved:,} records repeat a text of another document or group, and stay with "
            "that copy."
        )
        notes.add("repeated_sentences", message, self.moved)


def find_units(records: Sequence[Record], rule: str = "auto", least_documents: int = 2) -> Units:
    """Join the records of one file into units. `rule` is the value of `data.units`.

    Documents count only if at least `least_documents` of them have targets. A file that is one
    document can tell nothing about other documents, so its sentences are its units.
    """
    rows = [_row_of(record) for record in records]
    documents = {row.document for row in rows if row.has_targets} - {None}
    by_document = rule == "auto" and len(documents) >= least_documents
    if not by_document:
        rows = [row._replace(document=None) if row.document else row for row in rows]
    links = ["document"] if by_document else []
    if any(row.group is not None for row in rows):
        links.append("group")

    joined = _DisjointSets(len(rows))
    if rule == "row":
        examples = [record for record in records if isinstance(record, Example)]
        joined.join_equal(sentence_numbers(examples))
        joined.join_equal(row.group for row in rows)
        return Units(joined.numbers(), tuple(links))

    joined.join_equal(row.texts for row in rows)
    if rule == "auto":
        pairs = [row.texts if len(row.texts) == 2 else None for row in rows]
        joined.join_equal(pair and frozenset(pair) for pair in pairs)
        if joined.join_equal(pair and pair[0] for pair in pairs):
            links.append("premise")
    # Half of a minimal pair cannot be scored, so not even a stock phrase leaves a group of two.
    group_sizes = Counter(row.group for row in rows)
    joined.join_equal(row.group if group_sizes[row.group] == 2 else None for row in rows)
    moved = _join_documents_and_groups(rows, joined) if {"document", "group"} & set(links) else 0
    return Units(joined.numbers(), tuple(links), moved)


def note_few_units(name: str, records: Sequence[Record], units: int, notes: Notes) -> None:
    """Caution where a split has enough targets, but too few of them are independent."""
    targets = count_targets(records)
    least = _FEW_UNITS_OF_SPANS if are_spans(records) else FEW_UNITS
    if units < least and targets >= FEW_UNITS:
        notes.add(
            "few_targets",
            f"the {targets:,} targets of {name} lie in only {units} independent unit(s), too few "
            "to say much. A unit is a document, a group, or a text with its copies; data.units "
            "chooses which of them count.",
        )


def count_targets(records: Iterable[Record]) -> int:
    """A classifier's row and a question are one target each."""
    return sum(len(record.targets) if isinstance(record, Example) else 1 for record in records)


def are_spans(records: Iterable[Record]) -> bool:
    """Tell whether the targets are spans of words, and not whole texts."""
    return all(isinstance(record, Example) and not record.texts for record in records)


def are_linked(records: Sequence[Record], others: Sequence[Record], rule: str) -> list[bool]:
    """Tell for each record whether it is of one unit with any of `others`, which is another split.

    Documents and groups link only the rows of one file, since each file may number its own.
    """
    if rule == "row":
        return [False] * len(records)
    other_rows = [_row_of(record) for record in others]
    by_document = len({row.document for row in other_rows} - {None}) > 1

    def keys(record: Record, row: _Row) -> Iterator[Hashable]:
        yield row.texts
        if rule == "auto" and len(row.texts) == 2:
            yield from (frozenset(row.texts), row.texts[0])
        if rule == "auto" and not isinstance(record, Question):
            if by_document and row.document is not None:
                yield "document", record.source, row.document
            if row.group is not None:
                yield "group", record.source, row.group

    seen = {key for pair in zip(others, other_rows, strict=True) for key in keys(*pair)}
    return [not seen.isdisjoint(keys(record, _row_of(record))) for record in records]


def copy_key(text: str) -> str:
    """Equal for texts that differ only in case, in spacing, or in punctuation at either end.

    >>> copy_key('"A fine  film."'), copy_key("a fine film"), copy_key(":)")
    ('afinefilm', 'afinefilm', ':)')
    """
    letters = unicodedata.normalize("NFC", "".join(text.split()).casefold())
    start, end = 0, len(letters)
    while start < end and _is_punctuation(letters[start]):
        start += 1
    while start < end and _is_punctuation(letters[end - 1]):
        end -= 1
    return letters[start:end] or letters


def sentence_numbers(examples: Sequence[Example]) -> Iterator[int]:
    """Records of equal words are one sentence, unless ids or a repeated target part them."""
    latest: dict[object, tuple[int, set[tuple[Span, ...]]]] = {}
    count = 0
    for example in examples:
        key = (example.words, example.texts, example.document, example.sentence_id)
        spans = {target.spans for target in example.targets}
        if key not in latest or (example.sentence_id is None and spans & latest[key][1]):
            latest[key] = (count, set())
            count += 1
        sentence, seen = latest[key]
        seen |= spans
        yield sentence


def renumbered(keys: Iterable[Hashable]) -> list[int]:
    """Number the distinct keys from 0, in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


class _Row(NamedTuple):
    """What can link a record to others."""

    texts: tuple[str, ...]
    document: str | None
    group: str | None
    has_targets: bool = True


def _row_of(record: Record) -> _Row:
    if isinstance(record, Question):  # Its paragraph is its premise.
        return _Row((copy_key(record.context), copy_key(record.text)), record.article or None, None)
    if isinstance(record, LabelledText):
        return _Row(tuple(map(copy_key, record.texts)), record.document, record.group)
    texts = record.texts if len(record.texts) == 2 else ("".join(record.words),)
    return _Row(tuple(map(copy_key, texts)), record.document, record.group, bool(record.targets))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") or character in _OTHER_QUOTES


class _DisjointSets:
    """Union-find over the numbers from 0."""

    def __init__(self, size: int) -> None:
        self._parent = list(range(size))

    def root(self, index: int) -> int:
        parent = self._parent
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    def join_equal(self, keys: Iterable[Hashable | None]) -> bool:
        """Join the places that hold equal keys other than None. Return whether any were apart."""
        first_place: dict[Hashable, int] = {}
        has_joined = False
        for index, key in enumerate(keys):
            if key is not None and (first := first_place.setdefault(key, index)) != index:
                one, other = self.root(index), self.root(first)
                self._parent[one] = other
                has_joined |= one != other
        return has_joined

    def numbers(self) -> list[int]:
        return renumbered(map(self.root, range(len(self._parent))))


def _join_documents_and_groups(rows: Sequence[_Row], joined: _DisjointSets) -> int:
    """Join each collection: a document or a group, or several that have rows in common.

    A text that stands in several collections joins them too, but only into a short chain, or a
    few stock phrases would make one unit of a whole corpus. In a long chain, all the copies of a
    text go to one of their collections. Return how many records that moves.
    """
    collections = _DisjointSets(len(rows))
    collections.join_equal(row.document for row in rows)
    collections.join_equal(row.group for row in rows)
    collection_of = {
        index: collections.root(index)
        for index, row in enumerate(rows)
        if (row.document, row.group) != (None, None)
    }
    text_of = joined.numbers()
    collections.join_equal(text_of)
    chain_of = collections.numbers()

    chain_sizes, chained = Counter(chain_of), defaultdict(set)
    for index, collection in collection_of.items():
        chained[chain_of[index]].add(collection)
    longest = min(_LONGEST_CHAIN, max(2, len(set(collection_of.values())) // 10))

    def is_short(chain: int) -> bool:
        return len(chained[chain]) <= longest and chain_sizes[chain] <= len(rows) / 2

    # By name, so that the order of the rows has no say.
    home_of_text: dict[int, int] = {}
    for index in sorted(collection_of, key=lambda i: (rows[i].document or "", rows[i].group or "")):
        home_of_text.setdefault(text_of[index], collection_of[index])

    homes: list[Hashable | None] = [None] * len(rows)
    moved = 0
    for index, collection in collection_of.items():
        home = collection if is_short(chain_of[index]) else home_of_text[text_of[index]]
        homes[index] = home
        moved += home != collection
    joined.join_equal(homes)
    return moved
