"""A run's files. result.json is written last, so a folder that has one holds a finished run."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from probing import atomic, fingerprints
from probing.errors import ProbingError, refuse_newer
from probing.metrics.metric import REPLICATES, Metric, Resampled
from probing.runs import migrate
from probing.runs.result import Result
from probing.runs.scored import ScoredResult

FORMAT = PREDICTIONS_FORMAT = COUNTS_FORMAT = 1
FILE_NAME = "result.json"
COUNTS_FILE = "counts.json"
_CHECKED_FILES = (COUNTS_FILE, "predictions.*.jsonl", "*.safetensors", "*/*")
_WITHOUT_RECORDS = ("wandb", "sweeps")
_ROUNDING = 1e-6

Record = dict[str, Any]
R = TypeVar("R", bound=Result, covariant=True)
P = TypeVar("P", bound=Result)


class Damaged(ProbingError):
    """A result differs from what its run wrote."""


class Incomplete(Damaged):
    """A record lacks a key that its kind has."""


@dataclass(eq=False)
class Run(Generic[R]):
    """A finished run on this disk."""

    result: R
    folder: Path
    record: Record
    """The content of result.json, for users and for checking the other files."""
    was_stored: bool = True
    lacks_counts: bool = False
    _resampled: dict[tuple[str, str, int | None], Resampled] = field(default_factory=dict)

    def changed_files(self, names: Iterable[str] | None = None) -> list[Path]:
        """Of these, or of all. Not those that are gone, which may have been deleted for room."""
        written = self.record["files"]
        names = written if names is None else names
        paths = {self.folder / name: written[name] for name in names if name in written}
        return [p for p, sha in paths.items() if p.is_file() and fingerprints.of_file(p) != sha]

    def resampled(
        self: "Run[ScoredResult]", metric: Metric, layer: int | None = None, split: str = ""
    ) -> Resampled:
        """Its score on resampled units. Without sound counts, that has no error."""
        key = (split or self.result.split, metric.name, layer)
        if key not in self._resampled:
            self._resampled[key] = self._resample(key[0], metric, layer)
        return self._resampled[key]

    def _resample(
        self: "Run[ScoredResult]", split: str, metric: Metric, layer: int | None
    ) -> Resampled:
        score = self.result.metrics_at(layer)[split][metric.name]
        assert score is not None, "an undefined score is no measure"
        try:
            counts = _counts(self)
            of_probe = counts if layer is None else counts["layers"][layer]
            found = Resampled.of(metric, of_probe[split])
            if counts["format"] <= COUNTS_FORMAT and abs(found.score - score) < _ROUNDING:
                return replace(found, score=score)
        except (OSError, ValueError, LookupError, TypeError):
            pass
        self.lacks_counts = True
        return Resampled(score, np.full(REPLICATES, score), 0)


def read(folder: Path) -> Record | None:
    """The record, if the run has finished."""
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
    if record.pop("checksum", None) not in (None, _checksum(record)):
        raise damaged
    return migrate.upgrade_record(record)


def parse(record: Record, kind: type[P], folder: Path) -> Run[P]:
    """The one place where a record becomes a typed result."""
    try:
        result = msgspec.convert(record, kind)
        result.identity(), result.models
    except (msgspec.ValidationError, ProbingError, KeyError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise Incomplete(
            f"{folder / FILE_NAME}: this result is damaged ({cause}). "
            "Its command computes it again."
        ) from error
    return Run(result, folder, record)


def load(folder: Path, kind: type[P]) -> Run[P] | None:
    """The folder's run, if it has finished."""
    record = read(folder)
    return None if record is None else parse(record, kind, folder)


def write(folder: Path, record: Record) -> Record:
    """Returns the record as a later run would read it."""
    paths = sorted(path for pattern in _CHECKED_FILES for path in folder.glob(pattern))
    paths = [path for path in paths if path.is_file()]
    files = {path.relative_to(folder).as_posix(): fingerprints.of_file(path) for path in paths}
    record = json.loads(json.dumps({"format": FORMAT, **record, "files": files}, allow_nan=False))
    text = json.dumps(record | {"checksum": _checksum(record)}, indent=1)
    atomic.write_text(folder / FILE_NAME, text + "\n")
    return record


def write_predictions(folder: Path, split: str, lines: Iterable[Record]) -> None:
    """Each line has what was predicted under `preds`, which gets the format."""
    with (
        atomic.replacing(folder / f"predictions.{split}.jsonl") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as out,
    ):
        for line in lines:
            line["preds"] = {"format": PREDICTIONS_FORMAT, **line["preds"]}
            out.write(json.dumps(line) + "\n")


def write_counts(folder: Path, counts: Record) -> None:
    """For each split, what its metrics are resampled from."""
    text = json.dumps(
        {"format": COUNTS_FORMAT, **counts}, allow_nan=False, default=lambda x: x.tolist()
    )
    atomic.write_text(folder / COUNTS_FILE, text + "\n")


def folders_below(root: Path) -> Iterator[Path]:
    """Those that hold a record, however they were copied together."""
    if not root.is_dir():
        raise ProbingError(f"{root} is not a folder. Give the output_dir of your runs.")
    seen = set()
    for name, inner, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:
            inner.clear()
            continue
        seen.add(real)
        skipped = _WITHOUT_RECORDS if "runs" in inner else ()
        inner[:] = sorted(x for x in inner if not x.startswith(".") and x not in skipped)
        if FILE_NAME in files:
            yield folder


@lru_cache(maxsize=32)
def _counts(run: Run[Any]) -> Record:
    return json.loads((run.folder / COUNTS_FILE).read_bytes())


def _checksum(record: Record) -> str:
    return fingerprints.of_values([record])[:32]
