"""The predictions and the counts that lie beside a record."""

import json
from collections.abc import Iterable
from pathlib import Path

from probing import atomic
from probing.results.record import Record

PREDICTIONS_FORMAT = COUNTS_FORMAT = 1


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
    text = json.dumps({"format": COUNTS_FORMAT, **counts}, allow_nan=False)
    atomic.write_text(folder / "counts.json", text + "\n")
