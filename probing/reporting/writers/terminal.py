"""Print a run's summary in the terminal."""

from probing.reporting.summary import Summary
from probing.reporting.table import Cell, Table
from probing.terminal import print_table, results

_FULL_BAR = 16  # Characters.


def print_summary(summary: Summary) -> None:
    """Print what ends a run: its title, its tables and findings, its cautions and its folder."""
    run = summary.run
    results.print(f"\n{run.result.title}", style="bold")
    results.print(f"Corpus: {run.result.data.description}")
    for part in (*summary.display, *summary.findings):
        if isinstance(part, Table):
            _print_table(part)
        else:
            results.print(part)
    for warning in summary.warnings:
        results.print(f"Caution: {warning}", style="yellow")
    if run.was_stored:
        results.print(
            "This run had finished before, so nothing was computed; force=true repeats it."
        )
    results.print(f"Results: {run.folder}")


def cell_text(cell: Cell, bar_character: str = "█") -> str:
    """Return a cell as one line of plain text, with any bar drawn in characters."""
    if cell.bar is not None:
        return bar_character * round(cell.bar * _FULL_BAR)
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def _print_table(table: Table) -> None:
    """Print a table under its title and its caption, if it has them."""
    for heading in (table.title, table.caption):
        if heading:
            results.print(heading)
    bar_character = "#" if results.options.ascii_only else "█"
    rows = [[cell_text(cell, bar_character) for cell in row] for row in table.rows]
    print_table(table.header, rows)
