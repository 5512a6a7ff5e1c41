"""result.json: written last, so a folder that has one holds a finished run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from probing import atomic
from probing.errors import ProbingError, file_error
from probing.locking import holding

FORMAT = 1
FILE_NAME = "result.json"
SENT_FILE = "wandb.json"
CSV_TABLES = ("metrics", "curves", "per_label", "mix_weights", "layers", "mdl_blocks", "cka_matrix")
_REQUIRED_KEYS = ("format", "kind", "run_id", "config", "data", "fingerprints", "versions", "notes")

Record = dict[str, Any]


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProbingError(
            f"Results cannot be written to {folder} ({error}). "
            "Free some space, or choose another output_dir."
        ) from error


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Two processes with one run: the second waits, and then finds the result."""
    lock = FileLock(folder.parent / ".locks" / f"{folder.name}.lock")
    with writing(folder):
        Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
    with holding(lock, "Waiting for another process that is computing this run"):
        yield


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a result in, which then replaces the one in `folder`."""
    scratch = folder.parent / ".staging" / folder.name
    with writing(folder):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield scratch
            folder.mkdir(exist_ok=True)
            tables = (folder / f"{name}.csv" for name in CSV_TABLES)  # Views of the old record.
            for stale in (folder / FILE_NAME, folder / SENT_FILE, *tables):
                stale.unlink(missing_ok=True)
            for path in sorted(scratch.iterdir(), key=lambda path: path.name == FILE_NAME):
                shutil.rmtree(folder / path.name, ignore_errors=True)  # A model's folder.
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def progress_path(folder: Path) -> Path:
    """Where an unfinished run keeps what it needs to resume."""
    return folder.parent / ".progress" / folder.name


def read(folder: Path) -> Record | None:
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    damaged = file_error(path, None, "this result is damaged. Compute it again with force=true.")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise damaged
    if record["format"] > FORMAT:
        cause = f"it has format {record['format']}, and this release reads up to {FORMAT}."
        raise file_error(path, None, f"{cause} Upgrade to open it.")
    if any(key not in record for key in _REQUIRED_KEYS):
        raise damaged
    if "tuned_weights" in record.get("fingerprints", {}):  # The run's folder may have moved.
        name = PureWindowsPath(record["checkpoint"]).name  # It knows both kinds of slash.
        record["checkpoint"] = str(folder.resolve() / name)
    return record


def write(folder: Path, record: Record) -> Record:
    """Returns the record as a later run would read it."""
    text = json.dumps({"format": FORMAT, **record}, indent=1, allow_nan=False)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return dict(json.loads(text))
