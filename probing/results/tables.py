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
    tables = {}
    if "per_label" in record:
        scored = set(record["scoring"]["labels"])
        tables["per_label"] = [
            {"split": split, "label": label, "scored": label in scored, **scores}
            for split, labels in record["per_label"].items()
            for label, scores in labels.items()
        ]
    if "mix" in record:
        weights = enumerate(record["mix"]["weights"])
        tables["mix_weights"] = [{"layer": layer, "weight": weight} for layer, weight in weights]
    if "layers" in record:
        tables["layers"] = [
            {"layer": layer["layer"], **headline(layer)} for layer in record["layers"]
        ]
    if "mdl" in record:
        tables["mdl_blocks"] = [
            ({"layer": probe["layer"]} if "layer" in probe else {})
            | {key: block[key] for key in ("seen_sentences", "targets", "bits", "bits_per_target")}
            | {f"dev/{key}": block.get("dev", {}).get(key) for key in ("f1", "accuracy", "loss")}
            for probe in record.get("layers", [record])
            for block in probe["mdl"]["blocks"]
        ]
    return tables


def headline(probe: Record) -> dict[str, Any]:
    """The single numbers of a record, or of one of its layers, under flat names."""
    groups = probe["metrics"] | {key: probe[key] for key in ("mdl", "mix") if key in probe}
    for part in ("cumulative", "chain_baseline"):
        groups |= {f"{part}/{name}": of for name, of in probe.get(part, {}).items()}
    return {
        f"{name}/{key}": value
        for name, group in groups.items()
        for key, value in group.items()
        if not isinstance(value, list)
    }


def curve_point(point: dict[str, float], layer: int | None) -> dict[str, float]:
    """Probes that train side by side share the step, and get a curve each."""
    prefix = "" if layer is None else f"layer_{layer}/"
    return {key if key == "step" else prefix + key: value for key, value in point.items()}


def curve_points(record: Record) -> list[dict[str, float]]:
    probes = record.get("layers", [record])
    points = (
        curve_point(p, probe.get("layer")) for probe in probes for p in probe["training"]["history"]
    )
    return sorted(points, key=lambda point: point["step"])


def write_csv_files(folder: Path, record: Record) -> None:
    corpus = record["data"]["description"]
    metrics = [{"split": s, **scores, "corpus": corpus} for s, scores in record["metrics"].items()]
    tables = {"metrics": metrics, "curves": record["training"]["history"], **tables_of(record)}
    for name, rows in tables.items():
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[-1]))
        writer.writeheader()
        writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)
        # The mark makes Excel read the file as UTF-8.
        atomic.write_text(folder / f"{name}.csv", "\ufeff" + text.getvalue())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run the label `=1+1` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
