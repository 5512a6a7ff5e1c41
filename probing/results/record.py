"""result.json: written last, so a folder that has one holds a finished run."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from probing import atomic, fingerprints
from probing.errors import ProbingError, file_error

FORMAT = 1
FILE_NAME = "result.json"
_REQUIRED_KEYS = ("format", "kind", "run_id", "config", "data", "fingerprints", "versions", "notes")
_CHECKED_FILES = ("counts.json", "predictions.*.jsonl", "*.safetensors", "*/*.safetensors")

Record = dict[str, Any]


class Damaged(ProbingError):
    """A result differs from what its run wrote."""


def read(folder: Path) -> Record | None:
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    damaged = Damaged(
        f"{path}: this result is damaged. Its command computes it again. "
        "If you edited it on purpose, remove its key 'checksum'."
    )
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise damaged
    if record["format"] > FORMAT:
        cause = f"it has format {record['format']}, and this release reads up to {FORMAT}."
        raise file_error(path, None, f"{cause} Upgrade to open it.")
    if any(key not in record for key in _REQUIRED_KEYS):
        raise damaged
    if record.pop("checksum", None) not in (None, _checksum(record)):  # Older ones have none.
        raise damaged
    if "tuned_weights" in record["fingerprints"]:  # The run's folder may have moved.
        name = PureWindowsPath(record["checkpoint"]).name  # It knows both kinds of slash.
        record["checkpoint"] = str(folder.resolve() / name)
    return record


def read_checked(folder: Path) -> Record | None:
    """Also checks the files beside it. Those that are gone may have been deleted to save room."""
    record = read(folder)
    for name, expected in (record or {}).get("files", {}).items():
        if (folder / name).is_file() and fingerprints.of_file(folder / name) != expected:
            raise Damaged(f"{folder / name}: it differs from what its run wrote.")
    return record


def write(folder: Path, record: Record) -> Record:
    """Returns the record as a later run would read it."""
    paths = sorted(path for pattern in _CHECKED_FILES for path in folder.glob(pattern))
    files = {path.relative_to(folder).as_posix(): fingerprints.of_file(path) for path in paths}
    record = json.loads(json.dumps({"format": FORMAT, **record, "files": files}, allow_nan=False))
    text = json.dumps(record | {"checksum": _checksum(record)}, indent=1)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return record


def _checksum(record: Record) -> str:
    return fingerprints.of_values([record])[:32]
