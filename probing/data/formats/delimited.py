"""The header and rows of a CSV or TSV file, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from probing.data import limits
from probing.data.formats.reading import Reading
from probing.data.text_file import Line, TextFile

_DELIMITERS = "\t,;|"
_LINES_BEFORE_HEADER = 30
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def plain_name(name: str) -> str:
    """`Char Start`, `char-start` and `CHAR_START` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_header(lines: list[str], fits: Callable[[list[str]], bool]) -> Header | None:
    """The first line that, cut at some delimiter, holds the wanted names. Titles may precede it."""
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for delimiter in _DELIMITERS:
            if delimiter in line and len(line) < csv.field_size_limit():
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if fits([plain_name(name) for name in names]):
                    return Header(number, delimiter, [name.strip() for name in names])
    return None


def rows(file: TextFile, header: Header, reading: Reading) -> Iterator[Row]:
    """Rows as wide as the header, without the blank ones."""
    lines = list(file.lines())
    titles = sum(bool(line.strip(f' "{_DELIMITERS}')) for _, line in lines[: header.line - 1])
    reading.count("title_rows", "{n} lines above a table's header are not data.", titles)
    body, width = lines[header.line :], len(header.names)
    named_width = max(index for index, name in enumerate(header.names, 1) if name)
    names = [plain_name(name) for name in header.names]
    for number, cells in _split(file, body, header):
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[named_width:]):
            raise file.error(
                number,
                f"the row has {len(cells)} cells, but the header names {named_width}. "
                f"Put quotes around a text that holds {header.delimiter!r}.",
            )
        cells = [*cells, *[""] * width][:width]
        if [plain_name(cell) for cell in cells] == names:
            reading.count("repeated_headers", "{n} repeated header rows are not data.")
        else:
            yield number, cells


def _split(file: TextFile, body: list[Line], header: Header) -> Iterator[Row]:
    if header.delimiter == "\t" and _quotes_are_text(body, len(header.names)):
        yield from ((number, line.split("\t")) for number, line in body)
        return
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    # In "a, b, c" the spaces belong to the delimiter; elsewhere they count in character offsets.
    padded = all(f"{header.delimiter} " in line for _, line in body if line.strip())
    reader = csv.reader(
        (line + "\n" for _, line in body),
        delimiter=header.delimiter,
        skipinitialspace=padded and _header_is_padded(file, header),
        strict=True,
    )
    number = header.line + 1
    try:
        for cells in reader:
            yield number, cells
            number = header.line + 1 + reader.line_num
    except csv.Error as error:
        cause = f"the quotes do not pair up ({error})."
        advice = 'Put a text that holds " in quotes, and double each " inside it.'
        raise file.error(number, f"{cause} {advice}") from error


def _header_is_padded(file: TextFile, header: Header) -> bool:
    _, line = next(islice(file.lines(), header.line - 1, None))
    return f"{header.delimiter} " in line


def _quotes_are_text(body: list[Line], width: int) -> bool:
    """Scripts write TSV without quoting, where an opening quote would swallow the next rows."""
    split = [line.split("\t") for _, line in body if line.strip()]
    stray = any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for row in split for cell in row)
    return stray and all(len(row) == width for row in split)
