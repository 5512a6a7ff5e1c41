"""One or two texts and a label, as a table (GLUE, TaxiNLI, a spreadsheet) or JSONL (MultiNLI)."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from probing.data.formats import delimited
from probing.data.formats.delimited import Header, plain_name
from probing.data.formats.reading import Reading
from probing.data.text_file import TextFile, is_text
from probing.errors import ProbingError, quoted

# For each role, the names that are taken for it, the likeliest first.
_NAMES = {
    "text": (
        *("sentence1", "premise", "prem", "text1", "texta", "question1", "question"),
        *("sentence", "text"),
    ),
    "text2": (
        *("sentence2", "hypothesis", "hyp", "text2", "textb", "textpair", "question2"),
        *("sentence", "passage"),
    ),
    "label": ("goldlabel", "label", "class", "isduplicate"),
    "genre": ("genre",),
}
_NO_CONSENSUS = "-"


@dataclass
class TextColumns:
    """A table's headers or a JSON object's keys, where they are not the usual ones."""

    text: str | None = None
    text2: str | None = None
    label: str | None = None


@dataclass(frozen=True, slots=True)
class LabelledText:
    texts: tuple[str, ...]
    label: str
    genre: str | None = field(default=None, compare=False)
    source: str = field(default="", compare=False)
    line: int | None = field(default=None, compare=False)


def recognise(head: list[str]) -> bool:
    if (record := _first_object(head)) is not None:
        return _has_text_and_label(list(record), TextColumns())
    return _find_header(head, TextColumns()) is not None


def read(
    file: TextFile, reading: Reading, columns: TextColumns | None = None
) -> Iterator[LabelledText]:
    head, columns = file.head(), columns or TextColumns()
    if not any(line.strip() for line in head):
        raise file.error(None, "the file is empty. Give one that holds examples.")
    is_json = "".join("".join(head[:3]).split()).startswith(("{", "[{"))
    rows = _objects(file, reading, columns) if is_json else _rows(file, head, reading, columns)
    for number, cells in rows:
        label = reading.composed(cells["label"].strip())
        given = (cells[role].strip() for role in ("text", "text2") if role in cells)
        texts = tuple(map(reading.composed, given))
        if not label:
            cause = "the label is empty. Give the row one, or write - to skip it."
            raise file.error(number, cause)
        if label == _NO_CONSENSUS:
            reading.count("no_consensus", "{n} rows are skipped, because their label is '-'.")
        elif not all(texts):
            reading.count("empty_texts", "{n} rows are skipped, because a text is empty.")
        else:
            genre = cells.get("genre", "").strip() or None
            yield LabelledText(texts, label, genre, str(file.path), number)


def _roles(names: Sequence[str], columns: TextColumns) -> dict[str, int]:
    plain, found = list(map(plain_name, names)), dict[str, int]()
    named = {plain_name(given) for given in vars(columns).values() if given}
    for role, usual in _NAMES.items():
        given = getattr(columns, role, None)
        for name in [plain_name(given)] if given else [n for n in usual if n not in named]:
            if name in plain and plain.index(name) not in found.values():
                found[role] = plain.index(name)
                break
    return found


def _has_text_and_label(names: Sequence[str], columns: TextColumns) -> bool:
    needed = {"text", "label", *(["text2"] if columns.text2 else [])}
    return needed <= _roles(names, columns).keys()


def _find_header(head: list[str], columns: TextColumns) -> Header | None:
    return delimited.find_header(head, lambda names: _has_text_and_label(names, columns))


def _unknown_names(file: TextFile, line: int, found: object) -> ProbingError:
    return file.error(
        line,
        f"{quoted(found, 120)} does not name a text and a label. Name yours with "
        "downstream.columns.text=NAME, downstream.columns.label=NAME and, for pairs, "
        "downstream.columns.text2=NAME.",
    )


def _note_columns(names: Sequence[str], roles: Mapping[str, int], reading: Reading) -> None:
    message = ", ".join(f"{role} from {quoted(names[at])}" for role, at in roles.items())
    unused = [name for at, name in enumerate(names) if name and at not in roles.values()]
    if unused and "text2" not in roles:
        message += f", and no second text; downstream.columns.text2 can take {quoted(unused, 90)}"
    reading.count("columns", f"the table gives {message}.")


def _rows(
    file: TextFile, head: list[str], reading: Reading, columns: TextColumns
) -> Iterator[tuple[int, Mapping[str, str]]]:
    if (header := _find_header(head, columns)) is None:
        raise _unknown_names(file, 1, head[0])
    roles = _roles(header.names, columns)
    _note_columns(header.names, roles, reading)
    for number, cells in delimited.rows(
        file, header, max(roles.values()) + 1, roles["label"], reading
    ):
        yield number, {role: cells[at] for role, at in roles.items()}


def _first_object(head: list[str]) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError, StopIteration):
        record = json.loads(next(line for line in head if line.strip()))
        return record if isinstance(record, dict) else None
    return None


def _objects(
    file: TextFile, reading: Reading, columns: TextColumns
) -> Iterator[tuple[int, Mapping[str, str]]]:
    """The first object decides which keys are read."""
    keys: dict[str, str] = {}
    for number, line in file.lines():
        if not line.strip():
            continue
        if (record := _first_object([line])) is None:
            raise file.error(number, "this is not a JSON object. Write one whole on each line.")
        if not keys:
            if not _has_text_and_label(list(record), columns):
                raise _unknown_names(file, number, list(record))
            names, roles = list(record), _roles(list(record), columns)
            _note_columns(names, roles, reading)
            keys = {role: names[at] for role, at in roles.items()}
        cells = {role: record.get(key) for role, key in keys.items() if role != "genre"}
        for role, value in cells.items():
            if not (is_text(value) or (role == "label" and isinstance(value, int))):
                cause = f"'{keys[role]}' is {quoted(value)}. Give every line a string there."
                raise file.error(number, cause)
        cells["genre"] = record.get(keys.get("genre", "")) or ""
        yield number, {role: str(value) for role, value in cells.items()}
