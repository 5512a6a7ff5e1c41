"""The report's section on the labels that each model gained and lost most on, with examples."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from probing.analyses.edge.result import EdgeResult
from probing.analyses.probe.catalogue import Place, ProbeRuns, probe_runs
from probing.analyses.probe.comparisons import PAPERS_MODES
from probing.analyses.probe.result import ProbeResult
from probing.reporting.catalogue import Catalogue, ShownModel
from probing.reporting.conditions import Condition, Seeds, shared_seeds
from probing.reporting.content import Section, percent
from probing.reporting.table import Cell, Row, Table
from probing.runs.record import PREDICTIONS_FORMAT

_FEWEST_TARGETS = 10
_LABELS_EACH_WAY = 2
_LEAST_CHANGE = 0.005
_MOST_TABLES_UNFOLDED = 3
_WORDS_AROUND = 10
_NO_EXAMPLE = {"example": "(none found)", "gold": "", "base predicts": "", "model predicts": ""}
_PROBABILITIES = re.compile(r'"proba": \[[^\]]*\], ')  # Most of the file, and slow to parse.


def section(catalogue: Catalogue) -> Section:
    """Return the section, which has a table for each model other than the base."""
    section = Section("Which labels changed most", is_detail=True)
    section.intro = "These are the labels on which the probes gained and lost most, with examples."
    probes = probe_runs(catalogue)
    models = [model for model in catalogue.others if catalogue.is_last(model.key)]
    for number, model in enumerate(models, start=1):
        values = []
        for condition in probes.comparable:
            if isinstance(condition.first, EdgeResult):
                values += _rows_of_task(probes, condition, model)
        if values:
            section.parts.append(_table(number, model.name, values))
    return section


def _rows_of_task(
    probes: ProbeRuns, condition: Condition[ProbeResult], model: ShownModel
) -> list[Row]:
    """Return one task's rows, from the first mode in which the model compares with the base."""
    modes = dict.fromkeys([*PAPERS_MODES, *(place.mode for place in probes.places(condition))])
    for mode in modes:
        base_runs = probes.at(Place(condition, mode, probes.base.key))
        runs = probes.at(Place(condition, mode, model.key))
        if shared_seeds(base_runs, runs) and (_beats_baseline(base_runs) or _beats_baseline(runs)):
            names = {"task": f"{condition.title}, {mode}", "model": model.name}
            return [{**names, **change} for change in _largest_changes(base_runs, runs)]
    return []


def _beats_baseline(runs: Seeds[ProbeResult]) -> bool:
    """Return whether more than half of the seeds are shown to beat the baseline."""
    return 2 * sum(run.result.is_at_baseline for run in runs.values()) < len(runs)


def _largest_changes(base_runs: Seeds[EdgeResult], runs: Seeds[EdgeResult]) -> list[Row]:
    """Return the labels whose F1 fell most and rose most, each with a prediction that flipped."""
    seeds = shared_seeds(base_runs, runs)
    first_base_run, first_run = base_runs[seeds[0]], runs[seeds[0]]
    split = first_base_run.result.split

    def mean_f1(side: Seeds[EdgeResult], label: str) -> float:
        return fmean(side[seed].result.per_label[split][label].f1 for seed in seeds)

    changes: list[dict[str, Any]] = [
        {
            "label": label,
            "targets": scores.support,
            "base_f1": mean_f1(base_runs, label),
            "difference": mean_f1(runs, label) - mean_f1(base_runs, label),
        }
        for label, scores in first_base_run.result.per_label[split].items()
        if scores.support >= _FEWEST_TARGETS
    ]
    changes.sort(key=lambda change: change["difference"])
    losses = [row for row in changes[:_LABELS_EACH_WAY] if row["difference"] < -_LEAST_CHANGE]
    gains = [row for row in changes[-_LABELS_EACH_WAY:] if row["difference"] > _LEAST_CHANGE]

    file_name = f"predictions.{split}.jsonl"
    has_improved = {row["label"]: row["difference"] > 0 for row in losses + gains}
    try:
        flips = _find_flips(
            first_base_run.folder / file_name, first_run.folder / file_name, has_improved
        )
    except (OSError, ValueError, LookupError, TypeError):
        flips = {}  # The predictions are gone or unreadable, so the table shows no example.
    return [row | flips.get(row["label"], _NO_EXAMPLE) for row in losses + gains]


def _find_flips(
    base_file: Path, model_file: Path, has_improved: Mapping[str, bool]
) -> dict[str, dict[str, str]]:
    """Return, for each label, the first target on which the two models decide it differently.

    For a label that has improved, it is a target that the model gets right and the base gets wrong.
    For any other, it is the reverse.
    """
    flips: dict[str, dict[str, str]] = {}
    pairs = zip(_read_targets(base_file), _read_targets(model_file), strict=True)
    for (text, base_target), (_, model_target) in pairs:
        gold = base_target["label"]
        gold = [gold] if isinstance(gold, str) else gold
        base_labels = base_target["preds"]["labels"]
        model_labels = model_target["preds"]["labels"]
        for label in set(base_labels) ^ set(model_labels):
            is_model_right = (label in model_labels) == (label in gold)
            if label not in flips and has_improved.get(label) == is_model_right:
                flips[label] = {
                    "example": _mark_spans(text, base_target),
                    "gold": ", ".join(gold) or "nothing",
                    "base predicts": ", ".join(base_labels) or "nothing",
                    "model predicts": ", ".join(model_labels) or "nothing",
                }
        if len(flips) == len(has_improved):
            break
    return flips


def _read_targets(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each target in a file of predictions, after the text that it belongs to."""
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            example = json.loads(_PROBABILITIES.sub("", line))
            if example["preds"]["format"] > PREDICTIONS_FORMAT:
                raise ValueError(f"{path} was written by a newer release.")
            for target in example["targets"]:
                yield example["text"], target


def _mark_spans(text: str, target: Mapping[str, Any]) -> str:
    """Return the words around a target, with its spans in brackets. Two spans are numbered."""
    words = text.split()
    spans = [target[key] for key in ("span1", "span2") if key in target]
    for number, (start, end) in enumerate(spans, start=1):
        words[start] = f"[{words[start]}"
        words[end - 1] += f"]{number}" if len(spans) > 1 else "]"
    first = max(0, min(start for start, _ in spans) - _WORDS_AROUND)
    last = max(end for _, end in spans) + _WORDS_AROUND
    excerpt = words[first:last]
    if first > 0:
        excerpt.insert(0, "…")
    if last < len(words):
        excerpt.append("…")
    return " ".join(excerpt)


def _table(number: int, model: str, values: Sequence[Row]) -> Table:
    """Return the table of one model's largest changes. `number` counts the models from 1."""
    rows = []
    for row in values:
        decisions = ""
        if row["gold"]:
            decisions = (
                f"right: {row['gold']}; base: {row['base predicts']}; now: {row['model predicts']}"
            )
        rows.append(
            [
                Cell(row["task"]),
                Cell(row["label"], f"{row['targets']:,} targets"),
                Cell(row["example"], decisions),
                Cell(percent(row["base_f1"])),
                Cell(percent(row["difference"], signed=True)),
            ]
        )
    return Table(
        f"labels_{number}",
        title=f"Largest losses and gains of {model}",
        caption=(
            f"Among labels with at least {_FEWEST_TARGETS} targets. The extremes of many labels "
            "overstate a change and are not tested, so take them as hints. Brackets mark the spans."
        ),
        header=["task", "label", "a prediction that flipped", "base's F1 (%)", "change (points)"],
        rows=rows,
        values=values,
        text_columns=3,
        is_folded=number > _MOST_TABLES_UNFOLDED,
    )
