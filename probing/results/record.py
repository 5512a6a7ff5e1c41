"""result.json: written last, so a folder that has one holds a finished run."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from probing import atomic, fingerprints
from probing.errors import ProbingError, refuse_newer

FORMAT = 1
FILE_NAME = "result.json"
_REQUIRED_KEYS = ("format", "kind", "run_id", "config", "data", "fingerprints", "versions", "notes")
_CHECKED_FILES = ("counts.json", "predictions.*.jsonl", "*.safetensors", "*/*")

Record = dict[str, Any]


class Damaged(ProbingError):
    """A result differs from what its run wrote."""


def read(folder: Path) -> Record | None:
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    damaged = Damaged(
        f"{path}: this result is damaged. Its command computes it again. "
        "A record that is edited on purpose must lose its key 'checksum'."
    )
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise damaged
    refuse_newer(path, record["format"], FORMAT)
    if any(key not in record for key in _REQUIRED_KEYS):
        raise damaged
    if record.pop("checksum", None) not in (None, _checksum(record)):  # Older ones have none.
        raise damaged
    if "tuned_weights" in record["fingerprints"]:  # The run's folder may have moved.
        name = PureWindowsPath(record["checkpoint"]).name  # It knows both kinds of slash.
        record["checkpoint"] = str(folder.resolve() / name)
    return record


def changed_files(folder: Path, record: Record) -> list[Path]:
    """Not those that are gone, which may have been deleted to save room."""
    written = {folder / name: digest for name, digest in record.get("files", {}).items()}
    return [p for p, digest in written.items() if p.is_file() and fingerprints.of_file(p) != digest]


def write(folder: Path, record: Record) -> Record:
    """Returns the record as a later run would read it."""
    paths = sorted(path for pattern in _CHECKED_FILES for path in folder.glob(pattern))
    paths = [path for path in paths if path.is_file()]
    files = {path.relative_to(folder).as_posix(): fingerprints.of_file(path) for path in paths}
    record = json.loads(json.dumps({"format": FORMAT, **record, "files": files}, allow_nan=False))
    text = json.dumps(record | {"checksum": _checksum(record)}, indent=1)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return record


def _checksum(record: Record) -> str:
    return fingerprints.of_values([record])[:32]
