"""Parse the lines of a CoNLL-U file into sentences of words, whichever columns it has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import mode
from typing import NamedTuple

from probing.data.reading import Reading, first_rows
from probing.data.task import Task
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
FEWEST_COLUMNS = COLUMNS.index("DEPREL") + 1
"""A file with fewer columns must declare them."""
ROW_START = re.compile(r"\s*\d+([-.]\d+)?\s")
DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*)")

_USED_COLUMNS = ("ID", "FORM", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_COMMENT = re.compile(r"#\s*(?P<key>newdoc|sent_id)[^=]*=?\s*(?P<value>.*)")
_NAME_THE_COLUMNS = "Name them in order, as in 'task.conllu_columns=[ID,FORM,UPOS,HEAD,DEPREL]'."


class Word(NamedTuple):
    """A row's line number, and those of its cells that some task reads."""

    line: int
    form: str
    upos: str
    xpos: str
    feats: str
    head: str
    deprel: str


@dataclass(frozen=True)
class Sentence:
    """A sentence's words, and the ids that the file's comments give it."""

    words: list[Word]
    sent_id: str | None
    document: str | None

    @property
    def forms(self) -> tuple[str, ...]:
        """The words as they are written."""
        return tuple(word.form for word in self.words)


@dataclass(frozen=True)
class RowLayout:
    """The columns that every row has. Unless they were declared, more may follow."""

    names: Sequence[str] = COLUMNS
    is_declared: bool = False


def word_lines(head: list[str]) -> list[str]:
    """Return the lines that are neither blank nor comments."""
    return [line for line in head if line.strip() and not line.lstrip().startswith("#")]


def needs_heads(task: Task) -> bool:
    """Tell whether the task's targets are dependency arcs."""
    return task.name == "dependencies" or task.is_tree


def declared_columns(head: list[str], task: Task) -> list[str] | None:
    """Return the columns that the user or the file's `# global.columns` comment names, if any."""
    in_comments = (match[1].split() for match in map(DECLARATION.match, head) if match)
    names = task.conllu_columns or next(in_comments, None)
    return [name.upper().removesuffix("TAG") for name in names] if names else None


def find_layout(file: TextFile, reading: Reading) -> RowLayout:
    """Return the file's columns, and refuse undeclared ones that cannot be CoNLL-U's."""
    head = file.head()
    names = declared_columns(head, reading.task)
    if names:
        for needed in ["FORM", "HEAD"] if needs_heads(reading.task) else ["FORM"]:
            if needed not in names:
                raise file.error(
                    None,
                    f"its columns ({' '.join(names)}) lack {needed}, which "
                    f"task={reading.task.name} needs. {_NAME_THE_COLUMNS}",
                )
        return RowLayout(names, is_declared=True)

    rows = [_split_cells(line) for line in word_lines(head)]
    column_count = mode([len(cells) for cells in rows] or [len(COLUMNS)])
    fills_more_columns = any(cell.strip() for cells in rows for cell in cells[len(COLUMNS) :])
    if column_count == len(COLUMNS) or (column_count > len(COLUMNS) and not fills_more_columns):
        return RowLayout()
    if not _starts_like_conllu(rows, column_count):
        cause = f"its {column_count} columns are not those of CoNLL-U. {_NAME_THE_COLUMNS}"
        raise file.error(None, f"{cause} {first_rows(rows)}")
    reading.count(
        "conllu_columns",
        f"the rows have {column_count} columns, whose first are taken for CoNLL-U's; "
        "task.conllu_columns names others.",
    )
    return RowLayout(COLUMNS[:column_count])


def read_sentences(file: TextFile, layout: RowLayout | None = None) -> Iterator[Sentence]:
    """Yield each sentence. Multiword ranges (`1-2`) and empty nodes (`1.1`) are not words."""
    layout = layout or RowLayout()
    # A column that the file lacks is read from a `_` that is put after each row.
    positions = [layout.names.index(name) if name in layout.names else -1 for name in _USED_COLUMNS]
    pick_used_cells = itemgetter(*positions)
    document = None
    for block in file.blocks():
        sent_id = None
        lines = []
        for number, line in block:
            if not line.lstrip().startswith("#"):
                lines.append((number, line))
                continue
            comment = _COMMENT.match(line.strip())
            if comment and comment["key"] == "newdoc":
                document = comment["value"] or f"{file.path.name}:{number}"
            elif comment:
                sent_id = comment["value"]
        words: list[Word] = []
        for number, cells in _split_rows(file, lines, layout):
            word_id, *values = pick_used_cells([*cells, "_"])
            if word_id == str(len(words) + 1) or "ID" not in layout.names:
                words.append(Word(number, *values))
            elif not _RANGE_OR_EMPTY_NODE.fullmatch(word_id):
                raise file.error(
                    number,
                    f"the ID is {quoted(word_id)} where {len(words) + 1} is due. "
                    "Number the words from 1, and put a blank line between sentences.",
                )
        if words:
            yield Sentence(words, sent_id, document)


def _starts_like_conllu(rows: list[list[str]], column_count: int) -> bool:
    """Tell whether rows with an unusual number of columns have HEAD and DEPREL in their places.

    CoNLL-2009, for one, has other columns there, and its HEAD where CoNLL-U has DEPS.
    """
    if column_count < FEWEST_COLUMNS:
        return False
    arcs = [cells[6:8] for cells in rows if len(cells) == column_count]
    if any(not re.fullmatch(r"\d+|_", head) or relation.isdecimal() for head, relation in arcs):
        return False
    has_heads_in_deps = all(len(cells) > 8 and cells[8].isdecimal() for cells in rows)
    return not has_heads_in_deps


def _split_cells(line: str) -> list[str]:
    """Split a line at its tabs, or at any whitespace if it has none."""
    if "\t" not in line:
        return line.split()
    return [cell.strip(" ") or cell for cell in line.split("\t")]  # A word may be a space.


def _split_rows(
    file: TextFile, lines: list[Line], layout: RowLayout
) -> list[tuple[int, list[str]]]:
    """Split a sentence's lines into cells, and refuse a row with too few or too many.

    A stray tab or space shifts a row's cells, so further columns must be in all of the rows.
    """
    rows = [(number, _split_cells(line)) for number, line in lines]
    needed = len(layout.names)
    shortest = min((len(cells) for _, cells in rows if cells[0].isdecimal()), default=needed)
    for (number, cells), (_, line) in zip(rows, lines, strict=True):
        allowed = needed if layout.is_declared or "\t" not in line else max(needed, shortest)
        if len(cells) < needed or any(cell.strip() for cell in cells[allowed:]):
            raise file.error(
                number,
                f"a CoNLL-U row here has {allowed} tab-separated columns, and this has "
                f"{len(cells)}. Write _ in an empty one.",
            )
    return rows
