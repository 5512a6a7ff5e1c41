"""Open a file of any kind as a table: CSV or TSV, JSONL, a JSON array, Parquet or a workbook."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from probing.data import limits
from probing.data.reading import Reading, first_rows
from probing.data.tables import delimited, grid
from probing.data.tables.columns import Schema, Table
from probing.data.tables.split_column import may_give_splits
from probing.data.text_file import TextFile
from probing.errors import ProbingError, file_error, first_line, quoted

Record = tuple[int, dict[str, Any]]
"""A JSON object, and the line on which it starts."""

_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(r"""\s*(\[\s*)?\{\s*(["'][^"'\n]*["']\s*:|\}|$)|\s*(\[\s*){50}""")
_JSON_SPACE = re.compile(r"\s*")
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def is_binary(file: TextFile) -> bool:
    """Whether the file is Parquet or a workbook."""
    return file.signature in (_PARQUET, _ZIP, _OLD_EXCEL)


def is_json(file: TextFile) -> bool:
    """Whether the file starts with a JSON object, or with an array of them."""
    return bool(_JSON_START.match(file.start()))


def is_array(file: TextFile) -> bool:
    """Whether a JSON file is one array, and not an object on each line."""
    return file.start().lstrip().startswith("[")


def recognise(file: TextFile, schema: Schema, reading: Reading) -> bool:
    """Whether the file names the columns that the schema needs."""
    if not is_binary(file) and not is_json(file):
        return delimited.find_header(file.head(), schema) is not None
    with suppress(ProbingError):
        return bool(open_table(file, schema, Reading(reading.task)))
    return False


def open_table(file: TextFile, schema: Schema, reading: Reading) -> Table:
    """The schema tells the header from the titles above it."""
    if file.signature == _PARQUET:
        return _of_parquet(file, schema, reading)
    if is_binary(file):
        return _of_workbook(file, schema, reading)
    if is_json(file):
        return _of_json(file, schema, reading)
    head = file.head()
    if not any(line.strip() for line in head):
        raise file.error(None, "the file is empty. Give one that holds examples.")
    if (found := delimited.find_header(head, schema)) is None:
        raise missing_columns_error(file.path, 1, head, schema, reading)
    return delimited.read(file, *found, schema, reading)


def objects(file: TextFile) -> Iterator[Record]:
    """The objects of a JSONL file, or of a JSON array."""
    for number, value in _array_items(file) if is_array(file) else _json_lines(file):
        if not isinstance(value, dict):
            cause = f"this is not a JSON object, but {quoted(value)}. Write each row as one."
            raise file.error(number, cause)
        yield number, value


def _json_lines(file: TextFile) -> Iterator[tuple[int, object]]:
    for number, line in file.lines():
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = f"this is not a JSON object ({_json_fault(error)})."
                raise file.error(number, f"{cause} Write one whole on each line.") from None


def _array_items(file: TextFile) -> Iterator[tuple[int, object]]:
    """Item by item, since json.loads would not say on which line each stands."""
    text = "\n".join(line for _, line in replace(file, longest_line=limits.JSON_CHARACTERS).lines())
    decoder, number, counted = json.JSONDecoder(), 1, 0

    def after_spaces(at: int) -> int:
        return spaces.end() if (spaces := _JSON_SPACE.match(text, at)) else at

    at, due = after_spaces(0), "["
    try:
        while text.startswith(due, at):
            start, due = after_spaces(at + 1), ","
            number, counted = number + text.count("\n", counted, start), start
            value, end = decoder.raw_decode(text, start)
            yield number, value
            at = after_spaces(end)
        if text[at:].rstrip() != "]":
            raise json.JSONDecodeError("Expecting ',' or the last ']'", text, at)
    except (ValueError, RecursionError) as error:
        cause = (
            f"broken JSON ({_json_fault(error)}). Give one array of objects, or one on each line."
        )
        raise file.error(getattr(error, "lineno", number), cause) from None


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg}, column {error.colno}"
    return "it is nested too deep" if isinstance(error, RecursionError) else "a number is too long"


def _of_json(file: TextFile, schema: Schema, reading: Reading) -> Table:
    """The first object decides which keys are read."""
    records = objects(file)
    line, first = next(records)
    if not schema.fits(names := list(first)):
        raise missing_columns_error(file.path, line, [names], schema, reading)
    known = set(names)
    schema.roles(str(file.path), line, names)  # Refuses keys that do not fit, before any row.

    def rows() -> Iterator[tuple[int, list[object]]]:
        for number, record in chain([(line, first)], records):
            if new := sorted(record.keys() - known):
                known.update(new)
                message = f"keys that the first row lacks are not used: {quoted(new)}."
                reading.count("unused_columns", message)
            yield number, [record.get(name) for name in names]

    return Table(str(file.path), line, names, rows())


def _of_parquet(file: TextFile, schema: Schema, reading: Reading) -> Table:
    """A row's line is its number, from 1."""
    import pyarrow  # Slow to import, and seldom needed.
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file.path) as source:
            names = source.schema_arrow.names
            if not schema.fits(names):
                raise missing_columns_error(file.path, None, [names], schema, reading)
            # The others may hold images or vectors.
            used = set(schema.roles(str(file.path), None, names).values())
            used |= {at for at, name in enumerate(names) if _may_give_splits(source, name)}
            table = source.read([names[at] for at in used], use_threads=False)
        columns = [
            table[name].to_pylist() if at in used else [None] * len(table)
            for at, name in enumerate(names)
        ]
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = f"this Parquet file cannot be read ({first_line(error)}). Copy or save it again."
        raise file.error(None, cause) from error
    return Table(str(file.path), None, names, enumerate(zip(*columns, strict=True), 1))


def _may_give_splits(parquet_file: Any, name: str) -> bool:
    from pyarrow import types

    schema = parquet_file.schema_arrow
    if schema.names.count(name) > 1:
        return False
    kind, first_cell = schema.field(name).type, None
    if types.is_string(kind) or types.is_large_string(kind) or types.is_dictionary(kind):
        for batch in islice(parquet_file.iter_batches(1, columns=[name], use_threads=False), 1):
            first_cell = batch.column(0)[0].as_py()
    return may_give_splits(name, first_cell)


def _of_workbook(file: TextFile, schema: Schema, reading: Reading) -> Table:
    sheets, wanted = _sheets(file), schema.layout.sheet
    if wanted is not None:
        if wanted not in sheets:
            cause = f"it has no sheet {quoted(wanted)}. Set {schema.key}.sheet to one of: "
            raise file.error(None, f"{cause}{', '.join(sheets)}.")
        sheets = {wanted: sheets[wanted]}
    headers = {name: grid.find_header(rows[:400], schema) for name, rows in sheets.items()}
    tables = {name: header for name, header in headers.items() if header}
    if not tables:
        rows = (cells for of_sheet in sheets.values() for _, cells in of_sheet if any(cells))
        raise missing_columns_error(file.path, None, rows, schema, reading)
    if len(tables) > 1:
        cause = f"the sheets {quoted(list(tables), 120)} each hold a table."
        raise file.error(None, f"{cause} Choose one with {schema.key}.sheet=NAME.")
    ((name, header),) = tables.items()
    reading.describe(f"sheet {quoted(name)}")
    above = sheets[name][: max(header.line - 1, 0)]
    grid.count_titles(sum(any(cells) for _, cells in above), reading)
    return grid.table_of(str(file.path), header, sheets[name][header.line :], schema, reading)


def _sheets(file: TextFile) -> dict[str, list[grid.Cells]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if file.signature == _ZIP:
            _refuse_huge_sheets(file)
        with file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            found = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, *_ZIP_FAULTS) as error:
        raise file.error(
            None,
            f"this is a zip archive or a damaged Excel workbook ({first_line(error)}). "
            "Unpack it, or save it again as .xlsx without a password.",
        ) from error
    return {
        name: [(number, list(map(_shown, row))) for number, row in enumerate(rows, 1)]
        for name, rows in found.items()
    }


def _refuse_huge_sheets(file: TextFile) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away would use up memory."""
    with zipfile.ZipFile(file.path) as archive:
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                last = _LAST_CELL.search(sheet.read(4096))
            if last is None:
                continue
            columns = sum((x - 64) * 26**power for power, x in enumerate(reversed(last[1])))
            if columns * int(last[2]) > limits.SHEET_CELLS:
                raise file.error(
                    None,
                    f"a sheet reaches the cell {(last[1] + last[2]).decode()}, over the limit of "
                    f"{limits.SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV UTF-8.",
                )


def _shown(value: object) -> str:
    """As the cell would be saved in a CSV file. A sheet holds every number as a float."""
    if isinstance(value, bool):
        return str(value).upper()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def missing_columns_error(
    source: Path | str, line: int | None, rows: Iterable[object], schema: Schema, reading: Reading
) -> ProbingError:
    """The refusal of a table that lacks the needed columns."""
    advice = "Name yours with " + " and ".join(f"{schema.key}.{x}=NAME" for x in schema.needed)
    advice += f" (for pairs, also {schema.key}.text2=NAME)" * ("text" in schema.needed)
    advice += "; without a header, give their positions from 1."
    if reading.words_only:
        advice = "Rename its columns."
    wanted = " and ".join(quoted(schema.given.get(role, role)) for role in schema.needed)
    cause = f"it does not have the column{'s' * (len(schema.needed) > 1)} {wanted}."
    return file_error(source, line, f"{cause} {advice} {first_rows(rows)}")
