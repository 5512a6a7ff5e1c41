"""How a column of tags marks its targets."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from probing.data.example import Target
from probing.data.reading import Reading
from probing.data.tables import missing
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

_PREFIXED = re.compile(r"(?P<place>[BIESLUM])(?:[-_](?P<type>.+)|(?<=[BI]))", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<type>.+)[-_](?P<place>[BIESLUM])", re.IGNORECASE)
_OUTSIDE = ("O", "o", "0", "_", "-", "")
_FEW_TAGS = 3
_TITLES = {"iob": "chunk tags", "suffix": "suffix tags", "io": "IO tags", "plain": "plain tags"}


@dataclass(frozen=True)
class Scheme:
    """One of `task.tag_scheme`'s values, and the tags that mark no target."""

    name: str
    outside: frozenset[str]

    @property
    def title(self) -> str:
        return _TITLES[self.name]

    def targets(self, file: TextFile, tags: Sequence[Line]) -> Iterator[Target]:
        """Of a sentence's lines."""
        for number, tag in (line for line in tags if self._mark(line[1]) is None):
            raise file.error(
                number,
                f"{quoted(tag)} is not a chunk tag like the others. Write O, or B-, I-, E- or S- "
                "and a type. If it stands for O, name it with task.outside_tag; if the line is a "
                "header, set task.columns.header=true; if each tag is a class, set "
                "task.tag_scheme=plain.",
            )
        return self.chunks([tag for _, tag in tags])

    def chunks(self, tags: Sequence[str]) -> Iterator[Target]:
        """One rule reads all schemes: I, M, E and L continue an open chunk of their own type."""
        start, kind, outside = 0, None, ("O", "")
        for index, (place, label) in enumerate(
            [*(self._mark(x) or outside for x in tags), outside]
        ):
            if kind is not None and not (place in "IMEL" and label == kind):
                yield Target((start, index), None, (kind,))
                kind = None
            if place != "O" and kind is None:
                start, kind = index, label
            if place in "ELSU":
                yield Target((start, index + 1), None, (label,))
                kind = None

    def _mark(self, tag: str) -> tuple[str, str] | None:
        """The word's place in its chunk, as a letter, and the chunk's type."""
        if tag.strip() in self.outside:
            return "O", ""
        if self.name in ("io", "plain"):
            return "I" if self.name == "io" else "S", tag
        if found := (_PREFIXED if self.name == "iob" else _SUFFIXED).fullmatch(tag):
            return found["place"].upper(), found["type"] or "chunk"
        return None


def is_chunk_tag(tag: str) -> bool:
    """Whether the tag could stand in a column of chunk tags."""
    return tag in _OUTSIDE or bool(_PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag))


def tagged(tags: Counter[str]) -> int:
    """How many words have a tag that is no spelling of O."""
    return sum(count for tag, count in tags.items() if tag.strip() not in _OUTSIDE)


def types(tags: Counter[str]) -> set[str]:
    """The types of a column's chunks."""
    found = (_PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag) for tag in tags)
    return {match["type"] for match in found if match and match["type"]}


def marked_scheme(tags: Counter[str]) -> str | None:
    """`iob` or `suffix`, if the tags say where chunks start. A stray tag is refused later."""
    inside = {tag for tag in tags if tag.strip() not in _OUTSIDE}
    upper = [tag for tag in inside if tag[0].isupper() and _PREFIXED.fullmatch(tag)]
    is_typed = any(tag[1:2] == "-" or tag[:2] in ("B_", "I_") for tag in upper)
    if is_typed and tags["O"] + sum(tags[tag] for tag in upper) > tags.total() / 2:
        return "iob"
    # Beside other labels, such as grades or PER, a bare B, I or O is a plain tag.
    if tags and (set(tags) <= {"B", "I", "O"} or inside in ({"B", "I"}, {"b", "i"})):
        return "iob"
    for name, pattern in (("iob", _PREFIXED), ("suffix", _SUFFIXED)):
        found = [match for tag in inside if (match := pattern.fullmatch(tag)) and match["type"]]
        begun, continued = ({m["type"] for m in found if m["place"].upper() == x} for x in "BI")
        strays, has_outside = len(inside) - len(found), len(inside) < len(tags)
        if begun & continued and strays <= len(found):
            return name
        if name == "iob":  # One other tag may be O by another name.
            if (begun and strays + has_outside <= 1) or (continued and not strays):
                return name
        elif begun and not strays and "O" in tags:  # class_A and class_B are plain tags.
            return name
    return None


def choose(file: TextFile, column: Sequence[str], position: int, reading: Reading) -> Scheme:
    """The scheme that the user named, or else the one that the tags and the task suggest."""
    task, tags = reading.task, Counter(column)
    spellings = [tag for tag in _OUTSIDE if tag in tags]
    outside = task.outside_tag
    if outside is None and spellings:
        outside = "O" if "O" in tags else max(spellings, key=tags.__getitem__)
    name = task.tag_scheme
    if name == "auto":
        name = _guess(file, tags, position, outside is not None, reading)
    empty = {"", *task.empty_tags}
    if name in ("io", "plain"):
        empty |= _missing_tags(file, tags.keys() - empty - {task.outside_tag}, reading)
        untagged = sum(count for tag, count in tags.items() if tag.strip() in empty)
        message = "{n} words have no tag, so they are no targets; task.empty_tags says which."
        reading.count("untagged_words", message, untagged)
    if name == "plain":
        outside = task.outside_tag or ("O" if task.name == "entities" else None)
    elif outside not in (None, "O", task.outside_tag) and not (name == "io" and outside in empty):
        message = f"the tag {quoted(outside)} is taken for O; task.outside_tag names another."
        reading.count("outside_tag", message)
    marks_nothing = empty if name in ("io", "plain") else {"O"}
    return Scheme(name, frozenset(marks_nothing | ({outside} if outside is not None else set())))


def _missing_tags(file: TextFile, tags: Collection[str], reading: Reading) -> set[str]:
    """Return the tags that stand for a missing value. For `NA` as a class, the user must say."""
    task, missing_labels = reading.task, reading.task.columns.missing_labels
    placeholders = [tag for tag in missing.placeholders_among(tags) if tag not in _OUTSIDE]
    if placeholders and missing_labels is None and reading.needs_labels and not task.is_regression:
        raise file.error(None, missing.question(placeholders, "task.columns"))
    return {tag for tag in tags if missing.is_missing(tag, missing_labels, task.is_regression)}


def _guess(
    file: TextFile, tags: Counter[str], position: int, has_outside: bool, reading: Reading
) -> str:
    task, name = reading.task, marked_scheme(tags)
    if task.name == "pos":
        if name == "iob":
            cause = f"column {position} holds chunk tags. Use task=entities, choose "
            raise file.error(None, cause + "task.columns.label=N, or set task.tag_scheme=plain.")
        return "plain"
    # A small dev file may hold only O, or no O at all.
    if not (name and types(tags)) and (first := reading.choices.get("tag scheme")):
        return str(first)
    if name is None and task.name == "entities":
        ((commonest, count),) = tags.most_common(1)
        if all(map(str.isdecimal, tags)):
            cause = f"column {position} holds numbers, which do not say where an entity starts. "
            cause += "Write the tags' names, such as B-PER and O, or set task.tag_scheme=io."
            raise file.error(None, cause)
        if not has_outside and count > max(tags.total() / 2, _FEW_TAGS):
            raise file.error(
                None,
                f"no word has the tag O, and most have {quoted(commonest)}. If that marks no "
                "entity, name it with task.outside_tag; if a class, set task.tag_scheme=plain.",
            )
        name = "io" if has_outside else None
    if name == "io":
        message = "the tags do not say where an entity starts, so neighbours with one tag are one "
        reading.count("io_tags", message + "target. task.tag_scheme=plain makes each word one.")
    elif name is None:
        message = "the tags are not IOB or BIOES, so each word is one target"
        message += ", also those tagged O" if "O" in tags and not task.outside_tag else ""
        reading.count("plain_tags", message + ". task.tag_scheme=io joins neighbours, without O.")
    if tagged(tags) and name in (None, "io"):
        reading.choices["tag scheme"] = name or "plain"
    return name or "plain"
