"""Find the records below a folder, however they were copied together."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from probing.errors import ProbingError
from probing.results import record as records
from probing.results.record import Record

_WITHOUT_RECORDS = ("wandb", "sweeps")


@dataclass(frozen=True)
class Found:
    records: dict[Path, Record]
    """By folder. Of the copies of one run, only the most complete."""
    unreadable: list[str]


def find_records(root: Path) -> Found:
    if not root.is_dir():
        raise ProbingError(f"{root} is not a folder. Give the output_dir of your runs.")
    by_id: dict[str, tuple[Path, Record]] = {}
    unreadable = []
    for folder in _folders(root):
        try:
            if record := records.read(folder):
                first, _ = by_id.setdefault(record["run_id"], (folder, record))
                if first != folder and len(list(folder.iterdir())) > len(list(first.iterdir())):
                    by_id[record["run_id"]] = folder, record
        except (ProbingError, OSError) as error:
            unreadable.append(str(error))
    return Found(dict(by_id.values()), unreadable)


def _folders(root: Path) -> Iterator[Path]:
    seen = set()
    for name, inner, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:
            inner.clear()
            continue
        seen.add(real)
        skipped = _WITHOUT_RECORDS if "runs" in inner else ()
        inner[:] = sorted(x for x in inner if not x.startswith(".") and x not in skipped)
        if records.FILE_NAME in files:
            yield folder
