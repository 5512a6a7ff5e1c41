"""A record as tables, for W&B and for CSV."""

import csv
import io
from pathlib import Path
from typing import Any

from probing import atomic
from probing.results.record import Record

Table = list[dict[str, Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tables_of(record: Record) -> dict[str, Table]:
    scored = set(record["scoring"]["labels"])
    tables = {
        "per_label": [
            {"split": split, "label": label, "scored": label in scored, **scores}
            for split, labels in record["per_label"].items()
            for label, scores in labels.items()
        ]
    }
    if "mix" in record:
        weights = enumerate(record["mix"]["weights"])
        tables["mix_weights"] = [{"layer": layer, "weight": weight} for layer, weight in weights]
    return tables


def write_csv_files(folder: Path, record: Record) -> None:
    corpus = record["data"]["description"]
    metrics = [{"split": s, **scores, "corpus": corpus} for s, scores in record["metrics"].items()]
    tables = {"metrics": metrics, "curves": record["training"]["history"], **tables_of(record)}
    for name, rows in tables.items():
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)
        # The mark makes Excel read the file as UTF-8.
        atomic.write_text(folder / f"{name}.csv", "\ufeff" + text.getvalue())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run the label `=1+1` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
