"""Write tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probing import atomic
from probing.reporting.summary import Summary
from probing.reporting.table import Row, columns_of

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BYTE_ORDER_MARK = "\ufeff"


def write_tables(summary: Summary) -> None:
    """Write each of a run's tables that has any values into the run's folder."""
    for table in (*summary.tables, *summary.csv_only_tables):
        if table.values:
            write_csv(summary.run.folder / f"{table.name}.csv", table.values)


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write rows as CSV in UTF-8, with the byte order mark from which Excel knows the encoding."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns_of(rows))
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _without_formula(value) for column, value in row.items()})
    atomic.write_text(path, _BYTE_ORDER_MARK + text.getvalue())


def _without_formula(value: Any) -> Any:
    """Put an apostrophe before a text such as `=1+1`, which a spreadsheet would run otherwise."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
