"""What the user sees while a command runs: messages, notes and progress."""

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

# Control characters, and those that reverse the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _escaped(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class _Console(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*(_escaped(x) if isinstance(x, str) else x for x in objects), **options)


# Markup is off: labels, words and paths such as "[SEP]" are the user's text.
results = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_SECONDS_BETWEEN_LOG_LINES = 30
_BAR_WIDTH = 16


@dataclass(frozen=True)
class Note:
    """One thing that a run skipped, substituted or guessed, and how often."""

    kind: str
    count: int
    message: str


class Notes:
    """Whatever a run skipped, substituted or windowed: counted, said once, kept in the record."""

    def __init__(self, silent: bool = False, about: str = "") -> None:
        """`about` names the task, where the notes of several are printed together."""
        self._silent, self._opening = silent, f"Note on {about}" if about else "Note"
        self.entries: list[Note] = []

    def add(self, kind: str, message: str, count: int = 1) -> None:
        entry = Note(kind, count, message)
        if count and entry not in self.entries:
            self.entries.append(entry)
            if not self._silent:
                messages.print(f"{self._opening}: {message}", style="yellow")

    def say(self, message: str) -> None:
        """Without keeping it."""
        if not self._silent:
            messages.print(message)


def shown_score(score: float | None) -> str:
    """To four places."""
    return "undefined" if score is None else f"{score:.4f}"


def shown_interval(ends: Sequence[float] | None) -> str:
    """To three places."""
    return f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else "-"


def shown_bars(scores: Sequence[float | None], floor: float | None) -> list[str]:
    """A curve on its side: from the floor, or from the lowest score, to the highest."""
    known = [score for score in scores if score is not None]
    low, high = min([*known, *([] if floor is None else [floor])], default=0), max(known, default=0)
    mark, step = "#" if results.options.ascii_only else "█", (high - low) / _BAR_WIDTH or 1
    return ["" if score is None else mark * round((score - low) / step) for score in scores]


def shown_time(seconds: float) -> str:
    """Roughly, in the unit that suits it."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Its cells are plain text."""
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(_escaped(cell)) for cell in row))
    results.print(table, soft_wrap=False)


Update = Callable[[float, float, str], None]
"""Takes the work done, the work in all, and a short status."""


@contextmanager
def progress(title: str) -> Iterator[Update]:
    """A bar with the time left; in a log file, a line now and then."""
    if not messages.is_terminal:
        yield _log_lines(title)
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
        yield lambda done, total, status: bar.update(
            task, completed=done, total=total, description=status
        )


def _log_lines(title: str) -> Update:
    messages.print(title)
    start = last = time.monotonic()

    def update(done: float, total: float, status: str) -> None:
        nonlocal last
        now = time.monotonic()
        if done and now - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = now
            left = timedelta(seconds=round((now - start) * (total - done) / done))
            messages.print(f"  {done / total:.0%}, about {left} left  {status}")

    return update
