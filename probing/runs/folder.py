"""A run's folder: the lock on it, and the staging by which a result gets into it whole."""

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
    """Turn an OSError inside the block into one message that says what to do about `folder`."""
    try:
        yield
    except OSError as error:
        blocking = next((path for path in (folder, *folder.parents) if path.is_file()), None)
        if blocking:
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
    """Hold the lock on a run. A second process with the same run waits, and then finds the result.

    `tables` names the CSV files that are views of the record, and must go when that is replaced.
    """
    lock = lock_of(folder)
    with ExitStack() as held:
        with writing(folder):
            Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
            waiting = "Waiting for another process that is computing this run"
            held.enter_context(holding(lock, waiting))
            _commit_staged(folder, tables)  # A killed run may have staged its whole result.
        yield


@contextmanager
def staging(folder: Path, tables: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write a result in, which then replaces the one in `folder`."""
    scratch = _hidden_path(folder, ".staging")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        yield scratch
    except BaseException:
        (scratch / FILE_NAME).unlink(missing_ok=True)  # First, or the rest would pass as whole.
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    with writing(folder):
        _commit_staged(folder, tables)


def lock_of(folder: Path, purpose: str = "") -> FileLock:
    """Return the lock on computing a run, or on another `purpose`, such as sending it."""
    return FileLock(_hidden_path(folder, ".locks").with_name(f"{folder.name}{purpose}.lock"))


def set_aside(folder: Path) -> Path:
    """Move a run to where reports do not look, and return its new folder.

    It is not deleted, because it may have been changed on purpose.
    """
    places = (_hidden_path(folder, ".replaced") / str(number) for number in count(1))
    place = next(place for place in places if not place.exists())
    with writing(folder):
        place.parent.mkdir(parents=True, exist_ok=True)
        return folder.rename(place)


def progress_path(folder: Path) -> Path:
    """Return the folder in which an unfinished run keeps what it needs to resume."""
    return _hidden_path(folder, ".progress")


def _commit_staged(folder: Path, tables: Sequence[str]) -> None:
    """Move a completely staged result into the run's folder, if there is one.

    The record is staged last and moved last, so this can be cut off anywhere and repeated.
    """
    scratch = _hidden_path(folder, ".staging")
    if not (scratch / FILE_NAME).is_file():
        return
    folder.mkdir(exist_ok=True)
    old_tables = (folder / f"{name}.csv" for name in tables)
    for stale in (folder / FILE_NAME, folder / SENT_FILE, *old_tables):
        stale.unlink(missing_ok=True)
    for path in sorted(scratch.iterdir(), key=lambda path: path.name == FILE_NAME):
        if path.is_dir():  # A saved model.
            shutil.rmtree(folder / path.name, ignore_errors=True)
        path.replace(folder / path.name)
    scratch.rmdir()
    shutil.rmtree(progress_path(folder), ignore_errors=True)


def _hidden_path(folder: Path, purpose: str) -> Path:
    """Return the run's place in a hidden folder beside the runs, such as `.staging`."""
    return folder.parent / purpose / folder.name
