"""Read the sheets of an Excel or OpenDocument workbook as grids of text."""

import re
import zipfile
import zlib

from probing.data import limits
from probing.data.tables.cells import as_written
from probing.data.tables.grid import TextRow
from probing.data.text_file import TextFile
from probing.errors import first_line

ZIP_SIGNATURE = b"PK\x03\x04"
OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_sheets(file: TextFile) -> dict[str, list[TextRow]]:
    """Return the numbered rows of each sheet, by the sheet's name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if file.signature == ZIP_SIGNATURE:
            _refuse_huge_sheets(file)
        with file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            values = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, *_ZIP_ERRORS) as error:
        raise file.error(
            None,
            f"this is a zip archive or a damaged Excel workbook ({first_line(error)}). "
            "Unpack it, or save it again as .xlsx without a password.",
        ) from error
    return {
        name: [(number, list(map(_cell_as_text, row))) for number, row in enumerate(rows, 1)]
        for name, rows in values.items()
    }


def _refuse_huge_sheets(file: TextFile) -> None:
    """Refuse a sheet with a stray cell far away, since it is loaded as one full rectangle."""
    with zipfile.ZipFile(file.path) as archive:
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            with archive.open(name) as sheet:
                last_cell = _LAST_CELL.search(sheet.read(4096))
            if last_cell is None:
                continue
            column, row = (part.decode() for part in last_cell.groups())
            if _column_number(column) * int(row) > limits.SHEET_CELLS:
                raise file.error(
                    None,
                    f"a sheet reaches the cell {column}{row}, over the limit of "
                    f"{limits.SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV UTF-8.",
                )


def _column_number(letters: str) -> int:
    """Return the number of a sheet's column: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _cell_as_text(value: object) -> str:
    """Return the cell as a spreadsheet would save it in a CSV file."""
    return str(value).upper() if isinstance(value, bool) else as_written(value)
