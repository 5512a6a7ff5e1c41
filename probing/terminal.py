"""What the user sees while a command runs: messages, notes, plain tables and progress bars."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

# Control characters, and those that reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 30


def _escaped(text: str) -> str:
    r"""Replace each character that could control the terminal by its escape, such as `\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class _EscapingConsole(Console):
    """A console on which the user's labels and paths cannot act as control sequences."""

    def print(self, *objects: Any, **options: Any) -> None:
        escaped = (_escaped(item) if isinstance(item, str) else item for item in objects)
        super().print(*escaped, **options)


# Markup is off, since labels, words and paths such as "[SEP]" are the user's text.
_PLAIN_TEXT: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
results = _EscapingConsole(**_PLAIN_TEXT, soft_wrap=True)
"""Standard output, for what a command was run for."""
messages = _EscapingConsole(**_PLAIN_TEXT, soft_wrap=True, stderr=True)
"""Standard error, for progress, notes and errors."""


@dataclass(frozen=True)
class Note:
    """One thing that a run skipped, substituted or guessed, and how often it did so."""

    kind: str
    count: int
    message: str


class Notes:
    """Collects a run's notes for its record, and prints each one when it is first added."""

    def __init__(self, silent: bool = False, about: str = "") -> None:
        """Start with no notes. `about` names the task, where several print notes together."""
        self.entries: list[Note] = []
        self._silent = silent
        self._opening = f"Note on {about}" if about else "Note"

    def add(self, kind: str, message: str, count: int = 1) -> None:
        """Keep and print a note, unless its count is 0 or the same note was added before."""
        note = Note(kind, count, message)
        if count and note not in self.entries:
            self.entries.append(note)
            if not self._silent:
                messages.print(f"{self._opening}: {message}", style="yellow")

    def say(self, message: str) -> None:
        """Print a message that the record does not keep."""
        if not self._silent:
            messages.print(message)


def shown_score(score: float | None) -> str:
    """Return a score to four decimal places, or "undefined" for None."""
    return "undefined" if score is None else f"{score:.4f}"


def shown_interval(ends: Sequence[float] | None) -> str:
    """Return an interval as "low to high" to three decimal places, or a dash if there is none."""
    return f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else "-"


def shown_time(seconds: float) -> str:
    """Return a duration roughly, in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print rows of plain text as a table on standard output."""
    columns = (Column(Text(_escaped(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(_escaped(cell)) for cell in row))
    results.print(table, soft_wrap=False)


Update = Callable[[float, float, str], None]
"""Reports progress. It takes the work done so far, the total work, and a short status."""


@contextmanager
def progress(title: str) -> Iterator[Update]:
    """Show a progress bar with the time left, and yield the function that updates it.

    Where standard error is no terminal, a line is printed now and then in place of the bar.
    """
    if not messages.is_terminal:
        yield _progress_as_lines(title)
        return
    columns = (
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=messages, refresh_per_second=2) as bar:
        task = bar.add_task("", total=None)

        def update(done: float, total: float, status: str) -> None:
            bar.update(task, completed=done, total=total, description=status)

        yield update


def _progress_as_lines(title: str) -> Update:
    """Print the title, and return an update function that prints at most two lines a minute."""
    messages.print(title)
    started = last_printed = time.monotonic()

    def update(done: float, total: float, status: str) -> None:
        nonlocal last_printed
        now = time.monotonic()
        if done and now - last_printed >= _SECONDS_BETWEEN_LOG_LINES:
            last_printed = now
            time_left = timedelta(seconds=round((now - started) * (total - done) / done))
            messages.print(f"  {done / total:.0%}, about {time_left} left  {status}")

    return update
