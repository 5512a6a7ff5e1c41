"""A record as tables, for W&B and for CSV."""

import csv
import io
from pathlib import Path
from typing import Any

from probing import atomic
from probing.results.record import Record

Table = list[dict[str, Any]]

_SIMILARITIES = ("rsa", "cka", "cka_debiased")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tables_of(record: Record) -> dict[str, Table]:
    if record["kind"] == "similarity":
        return _similarity_tables(record)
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


def _similarity_tables(record: Record) -> dict[str, Table]:
    layers = []
    for layer in record["layers"]:
        row = {key: value for key, value in layer.items() if not key.endswith("_interval")}
        for key in ("rsa", "cka_debiased"):
            row[f"{key}_low"], row[f"{key}_high"] = layer[f"{key}_interval"] or (None, None)
        layers.append(row)
    plain, debiased = (record["cka_matrix"][key] for key in ("plain", "debiased"))
    matrix = [
        {"layer": i, "other_layer": j, "cka": cka, "cka_debiased": debiased[i][j]}
        for i, row in enumerate(plain)
        for j, cka in enumerate(row)
    ]
    return {"layers": layers, "cka_matrix": matrix}


def headline(probe: Record) -> dict[str, Any]:
    """The single numbers of a record, or of one of its layers, under flat names."""
    if probe.get("kind") == "similarity":
        return {f"last_layer/{key}": probe["layers"][-1][key] for key in _SIMILARITIES}
    groups = probe["metrics"] | {key: probe[key] for key in ("mdl", "mix") if key in probe}
    for part in ("cumulative", "chain_baseline", "baseline"):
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
    if record["kind"] == "similarity":  # The layer stands in for the step.
        return [{"step": x["layer"]} | {k: x[k] for k in _SIMILARITIES} for x in record["layers"]]
    probes = [probe for probe in record.get("layers", [record]) if "training" in probe]
    points = (
        curve_point(p, probe.get("layer")) for probe in probes for p in probe["training"]["history"]
    )
    return sorted(points, key=lambda point: point["step"])


def write_csv_files(folder: Path, record: Record) -> None:
    tables, corpus = tables_of(record), {"corpus": record["data"]["description"]}
    if "metrics" in record:
        tables["metrics"] = [{"split": s, **of, **corpus} for s, of in record["metrics"].items()]
    if history := record.get("training", {}).get("history"):
        tables["curves"] = history
    for name, rows in tables.items():
        write_csv(folder / f"{name}.csv", rows)


def columns_of(rows: Table) -> list[str]:
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))


def write_csv(path: Path, rows: Table) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns_of(rows))
    writer.writeheader()
    writer.writerows({key: _as_text(cell) for key, cell in row.items()} for row in rows)
    atomic.write_text(path, "\ufeff" + text.getvalue())  # The mark makes Excel read UTF-8.


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run the label `=1+1` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
