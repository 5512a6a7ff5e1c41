"""sources.json, beside a record: from which paths, and when, commands last asked for that run."""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from probing import atomic
from probing.runs.result import Setup, as_record
from probing.runs.sources import Source

FILE_NAME = "sources.json"
FORMAT = 1


@dataclass(frozen=True)
class Use:
    """A command that computed a run or found it. Equal content may come from several paths."""

    time: float
    directory: str
    """The working directory, from which relative paths start."""
    directory_from_run: str
    """The same, relative to the run's folder, for a project that is moved as a whole."""
    sources: list[Source]
    setup: dict[str, Any]
    """What this command called the models and the data."""

    @classmethod
    def now(cls, setup: Setup, sources: list[Source], folder: Path) -> "Use":
        """Return the use that this process is making of the run in `folder`."""
        names = as_record(setup)
        del names["versions"]
        directory = Path.cwd()
        try:
            from_run = os.path.relpath(directory, folder.absolute())
        except ValueError:  # They are on different drives.
            from_run = str(directory)
        return cls(time.time(), str(directory), from_run, sources, names)

    def locate(self, source: Source, folder: Path) -> Path:
        """Return where to look for a source of the run that now lies in `folder`."""
        path = Path(source.path).expanduser()
        moved = Path(os.path.normpath(folder.absolute() / self.directory_from_run / path))
        return moved if moved.exists() else Path(os.path.normpath(self.directory / path))


@dataclass(frozen=True)
class _SourcesFile:
    """The content of sources.json."""

    format: int
    uses: list[Use]


def read(folder: Path) -> list[Use]:
    """Return a run's uses, first the one that its record describes. Without the file, none."""
    try:
        stored = msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=_SourcesFile)
    except (OSError, ValueError, RecursionError):  # The run's command writes it again.
        return []
    return stored.uses if stored.format <= FORMAT else []


def write_computed(use: Use, folder: Path, staged: Path) -> None:
    """Stage the use that computed a run, ahead of any that an overwritten result had."""
    _write(staged, [use, *(other for other in read(folder) if not _is_repeat(use, other))])


def write_found(use: Use, folder: Path) -> None:
    """Record that a command asked for a stored run, which shows its sources to be current."""
    uses = read(folder)
    for number, earlier in enumerate(uses):
        if _is_repeat(use, earlier):
            uses[number] = replace(use, setup=earlier.setup)
            break
    else:
        uses.append(use)
    _write(folder, uses)


def _is_repeat(use: Use, other: Use) -> bool:
    """Return whether two uses read the same sources from the same working directory."""
    return (use.directory, use.sources) == (other.directory, other.sources)


def _write(folder: Path, uses: list[Use]) -> None:
    """Replace the file in a run's folder that lists its uses."""
    atomic.write_text(folder / FILE_NAME, msgspec.json.encode(_SourcesFile(FORMAT, uses)).decode())
