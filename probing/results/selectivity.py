"""A real run's accuracy less its control's. It needs two records, so neither one holds it."""

from pathlib import Path

from probing.results import record as records
from probing.results.record import Record


def beside(control: Record, folder: Path) -> list[dict[str, float]] | None:
    """For each probe of the control run in `folder`, if the real run lies beside it."""
    name = folder.name.replace(control["run_id"], control["control_of"])
    real = records.read(folder.with_name(name))
    return between(real, control) if real else None


def between(real: Record, control: Record) -> list[dict[str, float]]:
    pairs = zip(real.get("layers", [real]), control.get("layers", [control]), strict=True)
    return [
        {
            split: a["metrics"][split]["accuracy"] - of["accuracy"]
            for split, of in b["metrics"].items()
        }
        for a, b in pairs
    ]
