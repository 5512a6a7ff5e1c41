"""Print a run's summary in the terminal, and the lines with which every command ends."""

from collections.abc import Sequence

from probing.reporting.suggested_command import NextStep
from probing.reporting.summary import Summary
from probing.reporting.table import Cell, Table
from probing.terminal import print_table, results


def print_summary(summary: Summary, typed: Sequence[str] | None = None) -> None:
    """Print a run's tables, and end with its answer, the next command and its folder.

    `typed` has the command's arguments. A job among many has none, and suggests no command.
    """
    run = summary.run
    results.say(f"\n{run.result.title}", style="bold")
    results.say(f"Data: {run.result.data.description}")
    if run.was_stored:
        results.say("This run had finished before, so nothing was computed. force=true repeats it.")
    previous: Table | str | None = None
    for part in summary.explained_display:
        if isinstance(part, Table):
            _print_table(part)
        else:
            results.say(part if isinstance(previous, str) else f"\n{part}")
        previous = part
    for warning in summary.warnings:
        results.say(f"Caution: {warning}", style="yellow")
    results.say(f"\n{' '.join(summary.findings)}\n", style="bold")
    if typed is not None:
        print_next_step(summary.next_step, typed)
    results.print(f"Results: {run.folder}")  # It is the last line, for scripts to read.


def print_next_step(step: NextStep, typed: Sequence[str] = ()) -> None:
    """Print a suggested command on a line of its own, so that it can be copied whole."""
    results.say(f"Next, to {step.purpose}:\n  {step.line(typed)}")


def cell_text(cell: Cell) -> str:
    """Return a cell as one line of plain text."""
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def _print_table(table: Table) -> None:
    """Print a table under its title and its caption, if it has them."""
    results.print()
    if table.title:
        results.say(table.title, style="bold")
    if table.caption:
        results.say(table.caption)
    print_table(table.header, [[cell_text(cell) for cell in row] for row in table.rows])
