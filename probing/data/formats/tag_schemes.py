"""Tag schemes, which say how a column of tags marks its targets.

`iob` has tags such as B-PER (IOB1, IOB2, BIOES or BILOU), and `suffix` has PER-B. In `io`,
neighbours with one tag are one target. In `plain`, each word is a target of its own.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from probing.data.example import Target
from probing.data.reading import Reading
from probing.data.tables import missing
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

# The place is the word's place in its chunk: Begin, Inside, Middle, End, Last, Single or Unit.
_PREFIXED = re.compile(r"(?P<place>[BIESLUM])(?:[-_](?P<type>.+)|(?<=[BI]))", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<type>.+)[-_](?P<place>[BIESLUM])", re.IGNORECASE)
_CONTINUING_PLACES = "IMEL"
_CLOSING_PLACES = "ELSU"
_OUTSIDE = ("O", "")
_SPELLINGS_OF_O = ("O", "o", "0", "_", "-", "")
_TOO_FEW_TO_JUDGE = 3
_TITLES = {"iob": "chunk tags", "suffix": "suffix tags", "io": "IO tags", "plain": "plain tags"}
# The key under which the first file's scheme is kept for the run's other files.
_FIRST_SCHEME = "tag scheme"


@dataclass(frozen=True)
class Scheme:
    """One of `task.tag_scheme`'s values, and the tags that mark no target."""

    name: str
    outside: frozenset[str]

    @property
    def title(self) -> str:
        """What messages call the tags of this scheme."""
        return _TITLES[self.name]

    def targets(self, file: TextFile, tags: Sequence[Line]) -> Iterator[Target]:
        """Return the targets of a sentence's tags, and refuse a tag that is not of this scheme."""
        for number, tag in tags:
            if self._parse(tag) is None:
                raise file.error(
                    number,
                    f"{quoted(tag)} is not a chunk tag like the others. Write O, or B-, I-, E- or "
                    "S- and a type. If it stands for O, name it with task.outside_tag; if the line "
                    "is a header, set task.columns.header=true; if each tag is a class, set "
                    "task.tag_scheme=plain.",
                )
        return self.chunks([tag for _, tag in tags])

    def chunks(self, tags: Sequence[str]) -> Iterator[Target]:
        """Yield the chunks of a sentence's tags. A tag that is not of this scheme counts as O.

        One rule reads all schemes: I, M, E and L continue an open chunk of their own type.
        """
        parsed = [self._parse(tag) or _OUTSIDE for tag in tags]
        start = 0
        open_type = None
        for index, (place, chunk_type) in enumerate([*parsed, _OUTSIDE]):
            continues = place in _CONTINUING_PLACES and chunk_type == open_type
            if open_type is not None and not continues:
                yield Target((start, index), None, (open_type,))
                open_type = None
            if place != "O" and open_type is None:
                start = index
                open_type = chunk_type
            if place in _CLOSING_PLACES:
                yield Target((start, index + 1), None, (chunk_type,))
                open_type = None

    def _parse(self, tag: str) -> tuple[str, str] | None:
        """Return the word's place in its chunk and the chunk's type, or None for a foreign tag."""
        if tag.strip() in self.outside:
            return _OUTSIDE
        if self.name == "io":
            return "I", tag
        if self.name == "plain":
            return "S", tag
        pattern = _PREFIXED if self.name == "iob" else _SUFFIXED
        match = pattern.fullmatch(tag)
        return (match["place"].upper(), match["type"] or "chunk") if match else None


def is_chunk_tag(tag: str) -> bool:
    """Tell whether the tag could stand in a column of chunk tags."""
    return tag in _SPELLINGS_OF_O or bool(_PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag))


def count_tagged(tags: Counter[str]) -> int:
    """Return the number of words whose tag is no spelling of O."""
    return sum(count for tag, count in tags.items() if tag.strip() not in _SPELLINGS_OF_O)


def types(tags: Counter[str]) -> set[str]:
    """Return the types of a column's chunks, such as PER for B-PER."""
    matches = (_PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag) for tag in tags)
    return {match["type"] for match in matches if match and match["type"]}


def has_typed_chunks(column: Sequence[str]) -> bool:
    """Tell whether the column has chunk tags with types, such as B-PER, and not only B and I."""
    tags = Counter(column)
    return bool(marked_scheme(tags) and types(tags))


def marked_scheme(tags: Counter[str]) -> str | None:
    """Return `iob` or `suffix` if the tags mark where chunks start, and otherwise None.

    A few stray tags do not change the answer. They are refused later, with their line.
    """
    inside = {tag for tag in tags if tag.strip() not in _SPELLINGS_OF_O}
    prefixed = [tag for tag in inside if tag[0].isupper() and _PREFIXED.fullmatch(tag)]
    is_typed = any(tag[1:2] == "-" or tag[:2] in ("B_", "I_") for tag in prefixed)
    if is_typed and tags["O"] + sum(tags[tag] for tag in prefixed) > tags.total() / 2:
        return "iob"
    # Beside other labels, such as grades or PER, a bare B, I or O is a plain tag.
    if tags and (set(tags) <= {"B", "I", "O"} or inside in ({"B", "I"}, {"b", "i"})):
        return "iob"
    has_outside = len(inside) < len(tags)
    for name, pattern in (("iob", _PREFIXED), ("suffix", _SUFFIXED)):
        typed = [match for match in map(pattern.fullmatch, inside) if match and match["type"]]
        begun = {match["type"] for match in typed if match["place"].upper() == "B"}
        continued = {match["type"] for match in typed if match["place"].upper() == "I"}
        strays = len(inside) - len(typed)
        if begun & continued and strays <= len(typed):
            return name
        if name == "iob":
            allowed_strays = 0 if has_outside else 1  # That one may be O by another name.
            if (begun and strays <= allowed_strays) or (continued and not strays):
                return name
        elif begun and not strays and "O" in tags:  # class_A and class_B are plain tags.
            return name
    return None


def choose(file: TextFile, column: Sequence[str], position: int, reading: Reading) -> Scheme:
    """Return the scheme that the user named, or else the one that the tags and task suggest.

    `position` is the column's number from 1, for messages.
    """
    task = reading.task
    tags = Counter(column)
    outside_tag = _likeliest_outside_tag(tags) if task.outside_tag is None else task.outside_tag
    name = task.tag_scheme
    if name == "auto":
        name = _guess_scheme(file, tags, position, outside_tag is not None, reading)
    marks_nothing = _blank_tags(file, tags, reading) if name in ("io", "plain") else {"O"}
    if name == "plain":
        outside_tag = task.outside_tag or ("O" if task.name == "entities" else None)
    elif outside_tag not in (None, "O", task.outside_tag, *marks_nothing):
        message = f"the tag {quoted(outside_tag)} is taken for O; task.outside_tag names another."
        reading.count("outside_tag", message)
    if outside_tag is not None:
        marks_nothing.add(outside_tag)
    return Scheme(name, frozenset(marks_nothing))


def _likeliest_outside_tag(tags: Counter[str]) -> str | None:
    """Return O if the column has it, or else its commonest other spelling, if any."""
    if "O" in tags:
        return "O"
    spellings = [tag for tag in _SPELLINGS_OF_O if tag in tags]
    return max(spellings, key=lambda tag: tags[tag], default=None)


def _blank_tags(file: TextFile, tags: Counter[str], reading: Reading) -> set[str]:
    """Return the tags that say that a word is not annotated, and count the words that have one."""
    blank = {"", *reading.task.empty_tags}
    blank |= _missing_tags(file, tags.keys() - blank - {reading.task.outside_tag}, reading)
    untagged = sum(count for tag, count in tags.items() if tag.strip() in blank)
    message = "{n} words have no tag, so they are no targets; task.empty_tags says which."
    reading.count("untagged_words", message, untagged)
    return blank


def _missing_tags(file: TextFile, tags: Collection[str], reading: Reading) -> set[str]:
    """Return the tags that stand for a missing value. For `NA` as a class, the user must say."""
    task = reading.task
    missing_labels = task.columns.missing_labels
    placeholders = [tag for tag in missing.placeholders_among(tags) if tag not in _SPELLINGS_OF_O]
    if placeholders and missing_labels is None and reading.needs_labels and not task.is_regression:
        raise file.error(None, missing.question(placeholders, "task.columns"))
    return {tag for tag in tags if missing.is_missing(tag, missing_labels, task.is_regression)}


def _guess_scheme(
    file: TextFile, tags: Counter[str], position: int, has_outside: bool, reading: Reading
) -> str:
    """Return the name of the scheme that the tags and the task suggest."""
    task = reading.task
    marked = marked_scheme(tags)
    if task.name == "pos":
        if marked == "iob":
            raise file.error(
                None,
                f"column {position} holds chunk tags. Use task=entities, choose "
                "task.columns.label=N, or set task.tag_scheme=plain.",
            )
        return "plain"
    # A small dev file may hold only O, or no O at all, so the first file's scheme holds for it.
    if _FIRST_SCHEME in reading.choices and not (marked and types(tags)):
        return str(reading.choices[_FIRST_SCHEME])
    if marked:
        return marked

    if task.name == "entities":
        _refuse_unclear_entity_tags(file, tags, position, has_outside)
    if task.name == "entities" and has_outside:
        name = "io"
        reading.count(
            "io_tags",
            "the tags do not say where an entity starts, so neighbours with one tag are one "
            "target. task.tag_scheme=plain makes each word one.",
        )
    else:
        name = "plain"
        message = "the tags are not IOB or BIOES, so each word is one target"
        if "O" in tags and not task.outside_tag:
            message += ", also those tagged O"
        reading.count("plain_tags", f"{message}. task.tag_scheme=io joins neighbours, without O.")
    if count_tagged(tags):
        reading.choices[_FIRST_SCHEME] = name
    return name


def _refuse_unclear_entity_tags(
    file: TextFile, tags: Counter[str], position: int, has_outside: bool
) -> None:
    """Refuse entity tags that are bare numbers, or among which an unknown tag may stand for O."""
    if all(map(str.isdecimal, tags)):
        raise file.error(
            None,
            f"column {position} holds numbers, which do not say where an entity starts. "
            "Write the tags' names, such as B-PER and O, or set task.tag_scheme=io.",
        )
    commonest, count = tags.most_common(1)[0]
    if not has_outside and count > max(tags.total() / 2, _TOO_FEW_TO_JUDGE):
        raise file.error(
            None,
            f"no word has the tag O, and most have {quoted(commonest)}. If that marks no "
            "entity, name it with task.outside_tag; if a class, set task.tag_scheme=plain.",
        )
