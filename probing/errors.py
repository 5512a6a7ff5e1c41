"""The errors that a user can mend. Commands print them without a traceback."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path


class ProbingError(Exception):
    """Says what is wrong and what to do about it."""


class Inapplicable(ProbingError):
    """An analysis does not suit these models. A study goes on without it."""


def file_error(path: Path | str, line: int | None, cause: str) -> ProbingError:
    """With the file and, if it is known, the line."""
    place = f"{path}, line {line}" if line else f"{path}"
    return ProbingError(f"{place}: {cause}")


def refuse_newer(path: Path, found: int, newest: int) -> None:
    """A format that this release does not know."""
    if found > newest:
        cause = f"it has format {found}, and this release reads up to {newest}."
        raise file_error(path, None, f"{cause} Upgrade to open it.")


def one_of(key: str, value: str, options: tuple[str, ...]) -> None:
    """Refuse any other value of the key."""
    if value not in options:
        raise ProbingError(f"{key}={value} is not one of: {', '.join(options)}.")


def first_line(error: BaseException) -> str:
    """A library's error, cut to what fits inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def quoted(text: object, limit: int = 60) -> str:
    """A piece of the user's input, short enough for a message."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """
    >>> numbered("block", [3]), numbered("layer", [0, 1, 2, 5])
    ('block 3', 'layers 0-2, 5')
    """
    runs = ([x for _, x in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    shown = ", ".join(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)
    return f"{noun}{'s' * (len(numbers) > 1)} {shown}"
