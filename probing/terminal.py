"""What the user sees while a command runs: messages, notes, plain tables and progress bars."""

import re
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from probing.printable import printable

_ASCII_STAND_INS = str.maketrans({"−": "-", "–": "-", "─": "-", "●": "o", "²": "2", "…": "..."})
_NUMBER = re.compile(r"[-+−>* ]*[\d,.]+(e[-+]\d+)?( ?(%|s|min|h|[kMGT]?B))?|[-–]|undefined|")
_COLUMN_GAP = 2
_WIDEST_UNBROKEN_CELL = 24
_WIDEST_UNBROKEN_WORD = 40
_SECONDS_BETWEEN_LOG_LINES = 30

_is_progress_brief = ContextVar("is_progress_brief", default=False)


class _EscapingConsole(Console):
    """A console on which the user's labels and paths cannot act as control sequences."""

    def print(self, *objects: Any, **options: Any) -> None:
        escaped = (self.escaped(item) if isinstance(item, str) else item for item in objects)
        super().print(*escaped, **options)

    def say(self, sentences: str, style: str | None = None) -> None:
        """Print prose, which a terminal gets broken between words and a pipe gets on one line.

        An indented line stays whole, so that the command or the path on it can be copied.
        """
        lines = self.escaped(sentences).split("\n")
        if self.is_terminal:
            wrapper = textwrap.TextWrapper(
                self.width, break_long_words=False, break_on_hyphens=False
            )
            lines = [line if line.startswith(" ") else wrapper.fill(line) for line in lines]
        self.print("\n".join(lines), style=style)

    def escaped(self, text: str) -> str:
        r"""Write control characters, and those that the encoding lacks, as escapes like `\x1b`."""
        text = printable(text)
        if self.options.ascii_only:
            text = text.translate(_ASCII_STAND_INS)
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)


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

    def __init__(
        self, silent: bool = False, about: str = "", is_new: Callable[[str], bool] = bool
    ) -> None:
        """Start with no notes. `about` names the task, where several print notes together.

        `is_new` tells whether a line is yet to be printed, where several jobs may have the same.
        """
        self.entries: list[Note] = []
        self._silent = silent
        self._opening = f"Note on {about}" if about else "Note"
        self._is_new = is_new

    def add(self, kind: str, message: str, count: int = 1) -> None:
        """Keep and print a note, unless its count is 0 or the same note was added before."""
        note = Note(kind, count, message)
        if count and note not in self.entries:
            self.entries.append(note)
            self.say(f"{self._opening}: {message}", style="yellow")

    def say(self, message: str, style: str | None = None) -> None:
        """Print a message that the record does not keep."""
        if not self._silent and self._is_new(message):
            messages.say(message, style)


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
    """Print rows of plain text as a table on standard output.

    Only headings and long texts are wrapped. If the table is still too wide, it is printed in
    parts, each of which repeats the first column.
    """
    first, *others = (_Column.of(texts) for texts in zip(header, *rows, strict=True))
    parts = [[first]]
    for column in others:
        narrowest = sum(each.narrowest + _COLUMN_GAP for each in (*parts[-1], column))
        if narrowest > results.width and len(parts[-1]) > 1:
            parts.append([first])
        parts[-1].append(column)
    for columns in parts:
        if columns is not parts[0]:
            results.print()
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
        for column, width in zip(columns, _fitted_widths(columns), strict=True):
            table.add_column(
                Text(column.heading),
                justify="right" if all(map(_NUMBER.fullmatch, column.cells)) else "left",
                overflow="fold",
                width=width,
            )
        for cells in zip(*(column.cells for column in columns), strict=True):
            table.add_row(*map(Text, cells))
        results.print(table, soft_wrap=False)


@dataclass(frozen=True)
class _Column:
    """The texts of one column of a table, and the widths between which it may be fitted."""

    heading: str
    cells: list[str]
    narrowest: int
    widest: int

    @classmethod
    def of(cls, texts: Sequence[str]) -> "_Column":
        heading, *cells = (results.escaped(text).expandtabs() for text in texts)
        widest_cell = max(map(cell_len, cells), default=0)
        widest_word = max(map(cell_len, " ".join([heading, *cells]).split()), default=1)
        narrowest = max(
            min(widest_cell, _WIDEST_UNBROKEN_CELL), min(widest_word, _WIDEST_UNBROKEN_WORD)
        )
        return cls(heading, cells, narrowest, max(narrowest, widest_cell, cell_len(heading)))


def _fitted_widths(columns: Sequence[_Column]) -> list[int]:
    """Share the terminal's width among the columns. Those that need least more get theirs first."""
    widths = [column.narrowest for column in columns]
    spare = max(0, results.width - sum(widths) - _COLUMN_GAP * len(columns))
    wishes = sorted((column.widest - column.narrowest, i) for i, column in enumerate(columns))
    for served, (wish, index) in enumerate(wishes):
        given = min(wish, spare // (len(columns) - served))
        widths[index] += given
        spare -= given
    return widths


Update = Callable[[float, float, str], None]
"""Reports progress. It takes the work done so far, the total work, and a short status."""


@contextmanager
def brief_progress() -> Iterator[None]:
    """Let only slow steps leave a line in the output, for the many jobs of a study."""
    token = _is_progress_brief.set(True)
    try:
        yield
    finally:
        _is_progress_brief.reset(token)


@contextmanager
def progress(title: str) -> Iterator[Update]:
    """Show a progress bar with the time left, and yield the function that updates it.

    Where standard error is no terminal, a line is printed now and then in place of the bar.
    """
    if not messages.is_terminal:
        yield _progress_as_lines(title)
        return
    columns = (
        TextColumn(messages.escaped(title).replace("{", "{{").replace("}", "}}"), markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    is_brief = _is_progress_brief.get()
    with Progress(*columns, console=messages, refresh_per_second=2, transient=is_brief) as bar:
        task = bar.add_task("", total=None)

        def update(done: float, total: float, status: str) -> None:
            bar.update(task, completed=done, total=total, description=messages.escaped(status))

        yield update


def _progress_as_lines(title: str) -> Update:
    """Print the title, and return an update function that prints at most two lines a minute."""
    is_brief = _is_progress_brief.get()
    if not is_brief:
        messages.print(title)
    opening = f"{title}: " if is_brief else "  "
    started = last_printed = time.monotonic()

    def update(done: float, total: float, status: str) -> None:
        nonlocal last_printed
        now = time.monotonic()
        if done and now - last_printed >= _SECONDS_BETWEEN_LOG_LINES:
            last_printed = now
            time_left = timedelta(seconds=round((now - started) * (total - done) / done))
            messages.print(f"{opening}{done / total:.0%}, about {time_left} left  {status}")

    return update
