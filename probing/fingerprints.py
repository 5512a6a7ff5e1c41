"""Digests of files and values, by which models, data and runs are named."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any


def of_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_values(values: Iterable[object]) -> str:
    """Return the SHA-256 of JSON-like values, whatever the order of their keys."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, sort_keys=True).encode() + b"\n")
    return digest.hexdigest()


def determinants(options: Any, *without: str) -> dict[str, Any]:
    """Return a dataclass of settings as it enters a run's name, leaving out the keys `without`."""
    return {key: value for key, value in asdict(options).items() if key not in without}
