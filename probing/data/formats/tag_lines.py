"""Parse a file of tag columns into a grid of cells, without its comments, header and quotes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from probing.data.formats import conllu_rows, tag_schemes
from probing.data.reading import Reading, first_rows
from probing.data.tables.columns import plain_name
from probing.data.task import Task
from probing.data.text_file import TextFile
from probing.errors import ProbingError

WORD_HEADERS = {"word", "words", "token", "tokens", "text", "form"}

_TAG_HEADER = re.compile(r"\w*(tag|label)s?|ner|[ux]?pos")
_DOCUMENT_START = re.compile(r'\s*"?-DOCSTART-|# newdoc\b')
_COMMENT = re.compile(r"# \S")
_KEYED_COMMENT = re.compile(r"# [\w.-]+ ?[:=]")
_WORD_ID = re.compile(r"\d+([-.]\d+)?")
_QUOTED_CELL = re.compile(r'"(?:[^"]|""|(?<=\\)")*"')

Row = tuple[int, list[str]]
"""A word's line number and its cells."""
TaggedSentence = tuple[str | None, list[Row]]
"""The name of a sentence's document, and its rows."""


@dataclass
class TagGrid:
    """A file's cells, both by sentence and by column. Every row has a cell for each column."""

    file: TextFile
    names: list[str]
    """The columns' names, or an empty list if they have none."""
    sentences: list[TaggedSentence]
    columns: list[list[str]]
    is_numbered: bool
    """Whether the first column holds the words' numbers."""

    @property
    def content_columns(self) -> range:
        """The positions of the columns that may hold words or tags."""
        return range(1 if self.is_numbered else 0, len(self.columns))

    def error(self, cause: str) -> ProbingError:
        """Return an error that shows the file's first rows, so that the user can choose."""
        rows = (cells for _, rows in self.sentences for _, cells in rows)
        return self.file.error(None, f"{cause} {first_rows(rows)}")


def read_grid(file: TextFile, reading: Reading) -> TagGrid | None:
    """Return the file's grid, or None if it holds no words."""
    sentences = list(_read_sentences(file, reading))
    rows = [row for _, sentence_rows in sentences for row in sentence_rows]
    if not rows:
        return None
    all_cells = [cells for _, cells in rows]
    _unquote_rows(all_cells, reading)
    names = all_cells[0] if _has_header(all_cells, reading.task) else []
    rows = [(number, cells) for number, cells in rows if cells != names]  # A header may repeat.
    _count_comments(len(all_cells) - len(rows), reading)
    if not rows:
        return None

    column_count = max(2, count_columns([cells for _, cells in rows]))
    first_column = [cells[0] for _, cells in rows]
    is_numbered = column_count > 2 and are_word_ids(first_column)
    if is_numbered and any(map(str.isdecimal, first_column)):
        rows = [(number, cells) for number, cells in rows if cells[0].isdecimal()]
        message = "{n} rows are ranges or empty nodes, which are not words."
        reading.count("range_rows", message, len(first_column) - len(rows))
    for number, cells in rows:
        if len(cells) < column_count or _filled_length(cells) > column_count:
            raise file.error(
                number,
                f"the line has {_filled_length(cells)} columns where the others have "
                f"{column_count}. Give each word its tag, with tabs between columns.",
            )
    if not names and is_numbered:
        usual = conllu_rows.COLUMNS if column_count >= len(conllu_rows.COLUMNS) else ()
        names = list(conllu_rows.declared_columns(file.head(), reading.task) or usual)
    columns = [[cells[column] for _, cells in rows] for column in range(column_count)]
    sentences = _keep_lines(sentences, {number for number, _ in rows})
    return TagGrid(file, names[:column_count], sentences, columns, is_numbered)


def head_rows(head: list[str]) -> list[list[str]]:
    """Split a file's first lines into cells, leaving out those that may be comments."""
    has_tabs = _has_tabs(head)
    return [_split_cells(line, has_tabs) for line in _word_lines(head)]


def head_columns(head: list[str]) -> list[list[str]]:
    """Return the columns of a file's first lines. A cell that a row lacks is blank."""
    rows = head_rows(head)
    if not rows:
        return []
    columns = []
    for column in range(max(2, count_columns(rows))):
        columns.append([_unquote(row[column]) if column < len(row) else "" for row in rows])
    return columns


def count_columns(rows: Sequence[list[str]]) -> int:
    """Return a typical row's length, without the blank columns that a spreadsheet may add."""
    return min(int(median(map(len, rows))), max(map(_filled_length, rows)))


def are_word_ids(cells: Sequence[str]) -> bool:
    """Tell whether all the cells are word numbers as CoNLL-U writes them: `3`, `3-4` or `3.1`."""
    return all(map(_WORD_ID.fullmatch, cells))


def _split_cells(line: str, has_tabs: bool) -> list[str]:
    """Split a line at its tabs, or, if it has none, at its spaces.

    A tab at the line's edge marks a blank cell only in a file with tabs between its columns.
    """
    if "\t" in (line if has_tabs else line.strip(" \t")):
        return [cell.strip(" ") or cell for cell in line.rstrip(" ").split("\t")]
    return re.split(" +", line.strip(" \t"))


def _filled_length(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return max((position for position, cell in enumerate(cells, 1) if cell.strip(" ")), default=0)


def _word_lines(head: list[str]) -> list[str]:
    """Return the lines that are not blank, comments or document markers."""
    return [line for line in head if line.strip() and not line.startswith(("#", "-DOC"))]


def _has_tabs(head: list[str]) -> bool:
    return any("\t" in line.strip(" \t") for line in _word_lines(head))


def _read_sentences(file: TextFile, reading: Reading) -> Iterator[TaggedSentence]:
    """Yield the rows of each sentence, without comments and the marks of a new document."""
    head = file.head()
    has_tabs = _has_tabs(head)
    sample = head_rows(head)
    column_count = max(2, count_columns(sample)) if sample else 0
    first_cells = [cells[0] for cells in sample[1:]]  # The first row may be a header.
    is_numbered = bool(first_cells) and column_count > 2 and are_word_ids(first_cells)
    document = None
    for block in file.blocks():
        rows: list[Row] = []
        for number, line in block:
            if _DOCUMENT_START.match(line):
                if rows:
                    yield document, rows
                document = f"{file.path.name}:{number}"
                rows = []
            elif _is_comment(line, column_count, has_tabs, is_numbered):
                _count_comments(1, reading)
            else:
                rows.append((number, _split_cells(line, has_tabs)))
        if rows:
            yield document, rows


def _keep_lines(sentences: list[TaggedSentence], line_numbers: set[int]) -> list[TaggedSentence]:
    """Return the sentences with only these lines, and without any that become empty."""
    kept = []
    for document, rows in sentences:
        rows = [(number, cells) for number, cells in rows if number in line_numbers]
        if rows:
            kept.append((document, rows))
    return kept


def _is_comment(line: str, column_count: int, has_tabs: bool, is_numbered: bool) -> bool:
    """Tell whether the line is a comment. A word may start with # too, but then tags follow it."""
    if not line.startswith("#"):
        return False
    cells = _split_cells(line, has_tabs)
    length = _filled_length(cells)
    if length == 1 or (is_numbered and cells[0].split()[0] == "#") or _KEYED_COMMENT.match(line):
        return True
    if _COMMENT.match(line):
        return length != column_count or cells[0] != "#"
    return cells[0] == "#" and length > column_count


def _count_comments(lines: int, reading: Reading) -> None:
    reading.count("comment_lines", "{n} header or comment lines are not words.", lines)


def _unquote(cell: str) -> str:
    """Remove the quotes around a cell, and undo the escapes of those inside it."""
    if cell.startswith('"') and _QUOTED_CELL.fullmatch(cell):
        return re.sub(r'["\\]"', '"', cell[1:-1])
    return cell


def _unquote_rows(rows: list[list[str]], reading: Reading) -> None:
    """Unquote the cells in place, if the file was saved with quotes around cells.

    R quotes every cell, and a spreadsheet those that hold a quote. A lone quote is a word.
    """
    with_quotes = [cell for cells in rows for cell in cells if '"' in cell]
    is_quoted = reading.task.columns.quoted
    if is_quoted is None:
        is_from_r = all('"' in "".join(cells) for cells in rows)
        is_from_spreadsheet = '""""' in with_quotes
        are_enclosed = all(map(_QUOTED_CELL.fullmatch, with_quotes))
        is_quoted = are_enclosed and (is_from_r or is_from_spreadsheet)
    if is_quoted and with_quotes:
        message = "{n} cells lose the quotes around them; task.columns.quoted=false keeps them."
        reading.count("quoted_cells", message, len(with_quotes))
        for cells in rows:
            cells[:] = map(_unquote, cells)


def _has_header(rows: list[list[str]], task: Task) -> bool:
    """Tell whether the first row names the columns."""
    if task.columns.header is not None:
        return task.columns.header
    names = set(map(plain_name, rows[0]))
    for choice in (task.columns.text, task.columns.label):
        if choice and not str(choice).isdecimal() and plain_name(choice) in names:
            return True
    if not names & WORD_HEADERS:
        return False
    if any(map(_TAG_HEADER.fullmatch, names)):
        return True
    # A name that we do not know is still a header if it stands over chunk tags and is none.
    for column, name in enumerate(rows[0]):
        below = [row[column] for row in rows[1:] if column < len(row)]
        is_a_tag = name in below or tag_schemes.is_chunk_tag(name)
        if not is_a_tag and tag_schemes.has_typed_chunks(below):
            return True
    return False
