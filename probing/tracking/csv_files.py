"""Tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from pathlib import Path
from typing import Any

from probing import atomic
from probing.runs.result import Rows

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def columns_of(rows: Rows) -> list[str]:
    """In the order of the fullest row."""
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))


def write_csv(path: Path, rows: Rows) -> None:
    """In UTF-8, with the mark that makes Excel read it so."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns_of(rows))
    writer.writeheader()
    writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)
    atomic.write_text(path, "\ufeff" + text.getvalue())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run the label `=1+1` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
