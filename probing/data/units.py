"""Independent units: the examples that stay together in a cut, a fold and a resample.

Copies of a text, pairs that share a premise or are each other's reverse, conversations that share
a prompt, the rows of a document and the members of a group are one unit. `data.units` says which
of these links count.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from probing.data.example import Example, Span
from probing.terminal import Notes

FEW_UNITS = 30
"""A score on fewer independent texts than this says little."""

_FEW_UNITS_OF_SPANS = 8  # A sentence or a document holds many different spans.
_LONGEST_CHAIN = 10
_OTHER_QUOTES = "`\u00b4"

Opening = tuple[str, ...]
"""The copy keys of the first of the user's turns in a conversation."""


@dataclass(frozen=True)
class Units:
    """The independent unit of each of some examples, and what joined them."""

    unit_of: list[int]
    """Units are numbered from 0, in the order in which they first occur."""
    links: tuple[str, ...] = ()
    """Which of `document`, `group`, `premise` and `prompt` joined examples, apart from copies."""
    moved: int = 0
    """How many examples hold a stock phrase, and so left their document or group."""

    @property
    def count(self) -> int:
        """How many units there are."""
        return max(self.unit_of, default=-1) + 1

    @property
    def members(self) -> list[list[int]]:
        """The indices of each unit's examples."""
        members: list[list[int]] = [[] for _ in range(self.count)]
        for index, unit in enumerate(self.unit_of):
            members[unit].append(index)
        return members

    @property
    def name(self) -> str:
        """What a message calls a unit, as in "cut by document"."""
        return " and ".join(self.links) or "sentence"

    @property
    def advice(self) -> str:
        """Sentences to append to an error, which name the keys that would give more units."""
        advice = ""
        guessed_links = " or a ".join(link for link in self.links if link != "group")
        if guessed_links:
            advice += f" If rows that share a {guessed_links} are independent, set data.units=text."
        if "group" in self.links:
            advice += " If a group may be parted, set task.columns.group=none."
        return advice or " If copies of a text are independent, set data.units=row."

    def note_stock_phrases(self, notes: Notes) -> None:
        """Note how many examples left their document or group to stay with their copies."""
        message = (
            f"{self.moved:,} records repeat a text of another document or group, and stay with "
            "that copy."
        )
        notes.add("repeated_sentences", message, self.moved)


def find_units(examples: Sequence[Example], rule: str = "auto", least_documents: int = 2) -> Units:
    """Join the examples of one source into units. `rule` is the value of `data.units`.

    Documents count only if at least `least_documents` of them have targets. A file that is one
    document can tell nothing about other documents, so its sentences are its units.
    """
    documents = {example.document for example in examples if example.targets} - {None}
    by_document = rule == "auto" and len(documents) >= least_documents
    rows = [
        _Row(text_keys(example), example.document if by_document else None, example.group)
        for example in examples
    ]
    links = ["document"] if by_document else []
    if any(row.group is not None for row in rows):
        links.append("group")
    has_collections = bool(links)

    units = _DisjointSets(len(rows))
    if rule == "row":
        units.join_equal(sentence_numbers(examples))
        units.join_equal(row.group for row in rows)
        return Units(units.numbers(), tuple(links))

    units.join_equal(row.texts for row in rows)
    if rule == "auto":
        pairs = [row.texts if len(row.texts) == 2 else None for row in rows]
        units.join_equal(frozenset(pair) if pair else None for pair in pairs)
        if units.join_equal(pair[0] if pair else None for pair in pairs):
            links.append("premise")
        if units.join_equal(_openings(examples)):
            links.append("prompt")
    # Half of a minimal pair cannot be scored, so not even a stock phrase leaves a group of two.
    group_sizes = Counter(row.group for row in rows)
    units.join_equal(row.group if group_sizes[row.group] == 2 else None for row in rows)
    moved = _join_documents_and_groups(rows, units) if has_collections else 0
    return Units(units.numbers(), tuple(links), moved)


def are_linked(
    examples: Sequence[Example], others: Sequence[Example], rule: str, ids_per_file: bool
) -> list[bool]:
    """Tell for each example whether it shares a unit with any of `others`, from another split.

    With `ids_per_file`, each file numbers its own documents and groups, so those link only the
    rows of one file.
    """
    if rule == "row":
        return [False] * len(examples)
    by_document = len({other.document for other in others} - {None}) > 1

    openings = _openings([*examples, *others])

    def link_keys(example: Example, opening: Opening | None) -> Iterator[Hashable]:
        texts = text_keys(example)
        yield texts
        if rule != "auto":
            return
        if len(texts) == 2:
            yield frozenset(texts)
            yield texts[0]
        if opening:
            yield "prompt", opening
        scope = example.source if ids_per_file else None
        # Two files of questions may cover one article with different paragraphs.
        if by_document and example.document is not None and not example.is_question:
            document_scope = example.source if _is_named_after_its_file(example) else scope
            yield "document", document_scope, example.document
        if example.group is not None:
            yield "group", scope, example.group

    seen: set[Hashable] = set()
    for other, opening in zip(others, openings[len(examples) :], strict=True):
        seen.update(link_keys(other, opening))
    return [
        not seen.isdisjoint(link_keys(example, opening))
        for example, opening in zip(examples, openings, strict=False)
    ]


def note_few_units(name: str, examples: Sequence[Example], units: int, notes: Notes) -> None:
    """Caution where a split has enough targets, but too few of them are independent."""
    targets = count_targets(examples)
    least = _FEW_UNITS_OF_SPANS if are_spans(examples) else FEW_UNITS
    if units < least and targets >= FEW_UNITS:
        notes.add(
            "few_targets",
            f"the {targets:,} targets of {name} lie in only {units} independent unit(s), too few "
            "to say much. A unit is a document, a group, or a text with its copies; data.units "
            "chooses which of them count.",
        )


def note_few_texts(unit_of: Sequence[int], subject: str, notes: Notes) -> None:
    """Caution where a head is scored on few independent texts. `subject` starts the sentence."""
    count = len(set(unit_of))
    if count < FEW_UNITS:
        message = f"{subject} only {count} independent texts, too few to say much."
        notes.add("few_targets", message + explain_joined_rows(len(unit_of), count))


def explain_joined_rows(rows: int, units: int) -> str:
    """Return sentences to append to a message, if many rows have been joined into few units."""
    if rows <= 2 * units:
        return ""
    return (
        f" These {rows:,} rows count as {units:,}, because rows that share a prompt, a premise, a "
        "document or a group are not independent. If yours are, set data.units=text, or "
        "task.columns.group=none for groups."
    )


def count_targets(examples: Iterable[Example]) -> int:
    """Return how many targets the examples have. A whole text or a question is one target."""
    return sum(len(example.targets) for example in examples)


def are_spans(examples: Iterable[Example]) -> bool:
    """Tell whether the targets are spans of words, and not whole texts."""
    return not any(example.texts for example in examples)


def copy_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or outer punctuation.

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


def text_keys(example: Example) -> tuple[str, ...]:
    """Return the copy key of an example's text, or of each text of a pair, premise first."""
    if example.turns:
        return ("\n".join(f"{turn.role} {copy_key(turn.content)}" for turn in example.turns),)
    if example.is_question:
        return copy_key(example.paragraph), copy_key(example.question)
    if len(example.texts) == 2:
        return tuple(map(copy_key, example.texts))
    return (copy_key("".join(example.words)),)


def sentence_numbers(examples: Sequence[Example]) -> Iterator[int]:
    """Yield the number of each example's sentence.

    Examples with equal words are one sentence, unless their ids differ or a target is repeated.
    """
    latest_sentence: dict[object, tuple[int, set[tuple[Span, ...]]]] = {}
    count = 0
    for example in examples:
        key = (example.words, example.texts, example.turns, example.document, example.sentence_id)
        spans = {target.spans for target in example.targets}
        sentence, seen_spans = latest_sentence.get(key, (count, set()))
        if example.sentence_id is None and spans & seen_spans:
            sentence, seen_spans = count, set()
        if sentence == count:
            latest_sentence[key] = (sentence, seen_spans)
            count += 1
        seen_spans.update(spans)
        yield sentence


def renumbered(keys: Iterable[Hashable]) -> list[int]:
    """Number the distinct keys from 0, in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


class _Row(NamedTuple):
    """What can link an example to others."""

    texts: tuple[str, ...]
    document: str | None
    group: str | None


def _openings(examples: Sequence[Example]) -> list[Opening | None]:
    """Return the copy keys of the user's turns that open each conversation.

    That is the first turn, so that a dialogue's branches and beginnings are joined. But a turn
    such as "Hi", after which users go on in many ways, is a stock phrase: the next counts too.
    """
    prompts = [
        tuple(copy_key(turn.content) for turn in example.turns if turn.role == "user")
        for example in examples
    ]
    most_branches = min(_LONGEST_CHAIN, max(2, len(examples) // 10))
    next_turns: defaultdict[Opening, set[str]] = defaultdict(set)
    for turns in prompts:
        for length in range(1, min(len(turns), _LONGEST_CHAIN)):
            next_turns[turns[:length]].add(turns[length])

    openings: list[Opening | None] = []
    for turns in prompts:
        length = 1
        # Stock turns may follow each other, with the branching only after the last of them.
        for end in range(1, min(len(turns), _LONGEST_CHAIN)):
            if len(next_turns[turns[:end]]) > most_branches:
                length = end + 1
        openings.append(turns[:length] or None)
    return openings


def _is_named_after_its_file(example: Example) -> bool:
    """Tell whether a reader made up the example's document id, as `FILE` or as `FILE:LINE`."""
    file_name = re.sub(r":\d+$", "", example.document or "")
    return f"/{PurePath(example.source).as_posix()}".endswith(f"/{file_name}")


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") or character in _OTHER_QUOTES


class _DisjointSets:
    """A union-find structure over the indices from 0."""

    def __init__(self, size: int) -> None:
        self._parent = list(range(size))

    def root(self, index: int) -> int:
        """Return the index that stands for the set of this one."""
        parent = self._parent
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    def join_equal(self, keys: Iterable[Hashable | None]) -> bool:
        """Join the indices that have equal keys other than None. Return whether any were apart."""
        first_index: dict[Hashable, int] = {}
        has_joined = False
        for index, key in enumerate(keys):
            first = index if key is None else first_index.setdefault(key, index)
            if first != index:
                root, other_root = self.root(index), self.root(first)
                self._parent[root] = other_root
                has_joined |= root != other_root
        return has_joined

    def numbers(self) -> list[int]:
        """Return the number of each index's set, counted in the order of first occurrence."""
        return renumbered(map(self.root, range(len(self._parent))))


def _join_documents_and_groups(rows: Sequence[_Row], units: _DisjointSets) -> int:
    """Join the rows of each collection: a document, a group, or several that share rows.

    A text that stands in several collections joins them too, but only into a short chain, or a
    few stock phrases would make one unit of a whole corpus. In a long chain, all the copies of a
    text go to one of their collections. Return how many rows that moves.
    """
    linked = _DisjointSets(len(rows))
    linked.join_equal(row.document for row in rows)
    linked.join_equal(row.group for row in rows)
    collection_of = {
        index: linked.root(index)
        for index, row in enumerate(rows)
        if row.document is not None or row.group is not None
    }
    text_of = units.numbers()
    linked.join_equal(text_of)
    chain_of = linked.numbers()

    rows_in_chain = Counter(chain_of)
    collections_in_chain = defaultdict(set)
    for index, collection in collection_of.items():
        collections_in_chain[chain_of[index]].add(collection)
    longest = min(_LONGEST_CHAIN, max(2, len(set(collection_of.values())) // 10))

    def is_short(chain: int) -> bool:
        return len(collections_in_chain[chain]) <= longest and rows_in_chain[chain] <= len(rows) / 2

    def collection_name(index: int) -> tuple[str, str]:
        return rows[index].document or "", rows[index].group or ""

    # A text's home is its first collection by name, so that the order of the rows has no say.
    home_of_text: dict[int, int] = {}
    for index in sorted(collection_of, key=collection_name):
        home_of_text.setdefault(text_of[index], collection_of[index])

    homes: list[Hashable | None] = [None] * len(rows)
    moved = 0
    for index, collection in collection_of.items():
        home = collection if is_short(chain_of[index]) else home_of_text[text_of[index]]
        homes[index] = home
        if home != collection:
            moved += 1
    units.join_equal(homes)
    return moved
