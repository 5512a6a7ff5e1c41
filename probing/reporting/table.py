"""The table type that runs and reports share, and that every writer can write."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
"""One row of unrounded values, by column name."""


@dataclass(frozen=True)
class Cell:
    """One cell of a table, as people see it."""

    text: str
    detail: str = ""
    """Small print that goes with the text, such as an interval or why there is no number."""
    is_strong: bool = False
    is_drawing: bool = False
    """Whether the text is a part of a curve, whose spaces and letter widths matter."""
    shades: Sequence[tuple[str, float]] = ()
    """The text in parts, each with a shade from -1 to 1 that a report's page puts behind it."""


@dataclass(frozen=True)
class Table:
    """A table in two forms: rounded cells for people, and unrounded values for programs.

    The terminal, notebooks, HTML and LaTeX show `header` and `rows`. CSV files and W&B get
    `values`. A table that is only shown, or only exported, leaves the other form empty.
    """

    name: str
    """The stem of its files, and its key in W&B."""
    title: str = ""
    caption: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    values: Sequence[Row] = ()
    """Scores are fractions here, also where the cells show percentages."""
    text_columns: int = 1
    """How many of the leading columns hold text and are aligned left. The rest hold numbers."""
    is_folded: bool = False
    """Whether the report's page hides the table until its title is clicked."""


def text_table(
    name: str, header: Sequence[str], rows: Iterable[Sequence[str | Cell]], caption: str = ""
) -> Table:
    """Return a table that is only shown, from cells that are already formatted."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    return Table(name, caption=caption, header=header, rows=cells)


def plain_table(
    name: str, title: str, caption: str, values: Sequence[Row], is_folded: bool = False
) -> Table:
    """Return a table that shows each value as it is, with floats cut to four digits."""
    header = list(dict.fromkeys(column for row in values for column in row))
    rows = [[plain_cell(row.get(column)) for column in header] for row in values]
    return Table(name, title, caption, header, rows, values, len(header), is_folded)


def plain_cell(value: object) -> Cell:
    """Return a cell that shows a float to four digits, None as empty, and all else as it is."""
    if value is None:
        return Cell("")
    return Cell(f"{value:.4g}" if isinstance(value, float) else str(value))


def columns_of(values: Sequence[Row]) -> list[str]:
    """Return the names of all columns, in the order in which the fullest row has them."""
    fullest_first = sorted(values, key=len, reverse=True)
    return list(dict.fromkeys(column for row in fullest_first for column in row))
