"""A run's folder: who may write it, and how a result gets into it whole."""

import errno
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from probing.errors import ProbingError
from probing.locking import holding
from probing.runs.record import FILE_NAME

SENT_FILE = "wandb.json"


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turns a failed write into one message."""
    try:
        yield
    except OSError as error:
        if blocking := next((path for path in (folder, *folder.parents) if path.is_file()), None):
            advice = f"{blocking} is a file, not a folder. Choose"
        elif isinstance(error, PermissionError) or error.errno == errno.EROFS:
            advice = "Make it writable, or choose"
        else:
            advice = "Free some space, or choose"
        raise ProbingError(
            f"Results cannot be written to {folder} ({error}). {advice} another output_dir."
        ) from error


@contextmanager
def claim(folder: Path, tables: Sequence[str] = ()) -> Iterator[None]:
    """Two processes with one run: the second waits, and then finds the result."""
    lock = lock_of(folder)
    with ExitStack() as held:
        with writing(folder):
            Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
            waiting = "Waiting for another process that is computing this run"
            held.enter_context(holding(lock, waiting))
            _move_in(folder, tables)  # What a killed run had finished.
        yield


@contextmanager
def staging(folder: Path, tables: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write a result in, which then replaces the one in `folder`."""
    scratch = _hidden(folder, ".staging")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        yield scratch
    except BaseException:
        (scratch / FILE_NAME).unlink(missing_ok=True)  # First, or the rest would pass as whole.
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    with writing(folder):
        _move_in(folder, tables)


def lock_of(folder: Path, purpose: str = "") -> FileLock:
    """That of computing the run, unless another purpose is given."""
    return FileLock(_hidden(folder, ".locks").with_name(f"{folder.name}{purpose}.lock"))


def set_aside(folder: Path) -> Path:
    """Move it to where reports do not look. It may have been changed on purpose."""
    places = (_hidden(folder, ".replaced") / str(number) for number in count(1))
    place = next(place for place in places if not place.exists())
    with writing(folder):
        place.parent.mkdir(parents=True, exist_ok=True)
        return folder.rename(place)


def progress_path(folder: Path) -> Path:
    """Where an unfinished run keeps what it needs to resume."""
    return _hidden(folder, ".progress")


def _move_in(folder: Path, tables: Sequence[str]) -> None:
    """The record is staged last and moved last, so this can be cut off anywhere and repeated."""
    scratch = _hidden(folder, ".staging")
    if not (scratch / FILE_NAME).is_file():
        return
    folder.mkdir(exist_ok=True)
    views = (folder / f"{name}.csv" for name in tables)  # Of the old record.
    for stale in (folder / FILE_NAME, folder / SENT_FILE, *views):
        stale.unlink(missing_ok=True)
    for path in sorted(scratch.iterdir(), key=lambda path: path.name == FILE_NAME):
        if path.is_dir():  # A model's.
            shutil.rmtree(folder / path.name, ignore_errors=True)
        path.replace(folder / path.name)
    scratch.rmdir()
    shutil.rmtree(progress_path(folder), ignore_errors=True)


def _hidden(folder: Path, purpose: str) -> Path:
    return folder.parent / purpose / folder.name
