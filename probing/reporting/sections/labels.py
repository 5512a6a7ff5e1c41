"""The labels that gained and lost most, each with a prediction that flipped."""

from statistics import fmean
from typing import Any

from probing.reporting import content
from probing.reporting.catalogue import Catalogue, Place
from probing.reporting.content import Cell, Section, Table
from probing.reporting.flips import find_flips
from probing.reporting.run import Seeds, shared_seeds

_FEWEST_TARGETS = 10
_LABELS_EACH_WAY = 2
_LEAST_CHANGE = 0.005
_NO_EXAMPLE = {"example": "(none found)", "gold": "", "base predicts": "", "model predicts": ""}


def section(catalogue: Catalogue) -> Section:
    found = Section("Labels")
    edges = [c for c in catalogue.conditions_with(False) if "per_label" in c.runs[0].record]
    for number, model in enumerate(catalogue.others, 1):
        values = []
        for condition in edges:
            modes = dict.fromkeys(["top", "mix", *(p.mode for p in catalogue.places(condition))])
            for mode in modes:
                base, runs = (
                    catalogue.at(Place(condition, mode, m.key)) for m in (catalogue.base, model)
                )
                if shared_seeds(base, runs):
                    about = {"task": f"{condition.title}, {mode}", "model": model.name}
                    values += [about | change for change in _changes(base, runs)]
                    break
        if values:
            found.parts.append(_table(f"labels_{number}", model.name, values, is_folded=number > 3))
    return found


def _changes(base: Seeds, runs: Seeds) -> list[dict[str, Any]]:
    seeds = shared_seeds(base, runs)
    first = base[seeds[0]]

    def f1(of: Seeds, label: str) -> float:
        return fmean(of[seed].record["per_label"][first.split][label]["f1"] for seed in seeds)

    changes: list[dict[str, Any]] = [
        {"label": label, "targets": own["support"], "base_f1": f1(base, label)}
        | {"difference": f1(runs, label) - f1(base, label)}
        for label, own in first.record["per_label"][first.split].items()
        if own["support"] >= _FEWEST_TARGETS
    ]
    changes.sort(key=lambda change: change["difference"])
    chosen = [x for x in changes[:_LABELS_EACH_WAY] if x["difference"] < -_LEAST_CHANGE]
    chosen += [x for x in changes[-_LABELS_EACH_WAY:] if x["difference"] > _LEAST_CHANGE]
    files = (of[seeds[0]].folder / f"predictions.{first.split}.jsonl" for of in (base, runs))
    flips = find_flips(next(files), next(files), {x["label"]: x["difference"] > 0 for x in chosen})
    return [change | flips.get(change["label"], _NO_EXAMPLE) for change in chosen]


def _table(name: str, model: str, values: list[dict[str, Any]], is_folded: bool) -> Table:
    rows = [
        [
            Cell(row["task"]),
            Cell(row["label"], f"{row['targets']:,} targets"),
            Cell(
                row["example"],
                f"gold: {row['gold']}; base: {row['base predicts']}; now: {row['model predicts']}"
                * bool(row["gold"]),
            ),
            Cell(content.percent(row["base_f1"])),
            Cell(content.percent(row["difference"], signed=True)),
        ]
        for row in values
    ]
    caption = (
        f"Among labels with at least {_FEWEST_TARGETS} targets. The extremes of many labels "
        "overstate a change and are not tested, so take them as leads. Brackets mark the spans."
    )
    header = ["task", "label", "a prediction that flipped", "base F1", "Δ F1"]
    return Table(
        name, f"Largest losses and gains of {model}", caption, header, rows, values, 3, is_folded
    )
