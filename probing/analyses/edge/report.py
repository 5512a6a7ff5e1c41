"""The sections of edge probes alone: labels, selectivity, transfer, neurons, conditional bits."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from probing.analyses.controls import NO_CONTROL
from probing.analyses.edge.optional_results import Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_scores import conditional_scores
from probing.analyses.edge.summary_tables import transfer_row
from probing.analyses.probe.catalogue import Place, probe_runs
from probing.analyses.probe.comparisons import PAPERS_MODES, is_at_baseline
from probing.metrics.outcomes import HEADLINES
from probing.metrics.verdicts import FEWEST_UNITS, lower_end_after_choice
from probing.reporting import content
from probing.reporting.catalogue import GREY, Catalogue
from probing.reporting.conditions import Seeds, any_of, difference, mean_score, shared_seeds
from probing.reporting.content import Finding, Panel, Point, Section, Series, Style
from probing.reporting.table import Cell, Table, plain_table
from probing.runs.record import PREDICTIONS_FORMAT
from probing.runs.scores import flat
from probing.terminal import shown_interval

_FEWEST_TARGETS = 10
_LABELS_EACH_WAY = 2
_LEAST_CHANGE = 0.005
_NEURON_STYLES = (
    Style("top", "#000000", "o"),
    Style("bottom", "#D55E00", "v"),
    Style("random", GREY, "x", "--"),
)
_NO_EXAMPLE = {"example": "(none found)", "gold": "", "base predicts": "", "model predicts": ""}


def labels(catalogue: Catalogue) -> Section:
    """The labels that gained and lost most, each with a prediction that flipped."""
    found, probes = Section("Labels", is_detail=True), probe_runs(catalogue)
    edges = [
        condition for condition in probes.comparable if isinstance(condition.first, EdgeResult)
    ]
    for number, model in enumerate((x for x in catalogue.others if catalogue.is_last(x.key)), 1):
        values = []
        for condition in edges:
            modes = dict.fromkeys([*PAPERS_MODES, *(p.mode for p in probes.places(condition))])
            for mode in modes:
                base, runs = (
                    probes.at(Place(condition, mode, m.key)) for m in (catalogue.base, model)
                )
                if shared_seeds(base, runs) and not all(map(is_at_baseline, (base, runs))):
                    about = {"task": f"{condition.title}, {mode}", "model": model.name}
                    values += [about | change for change in _changes(base, runs)]
                    break
        if values:
            found.parts.append(_table(f"labels_{number}", model.name, values, is_folded=number > 3))
    return found


def _changes(base: Seeds[EdgeResult], runs: Seeds[EdgeResult]) -> list[dict[str, Any]]:
    seeds = shared_seeds(base, runs)
    first = base[seeds[0]].result

    def f1(of: Seeds[EdgeResult], label: str) -> float:
        return fmean(of[seed].result.per_label[first.split][label].f1 for seed in seeds)

    changes: list[dict[str, Any]] = [
        {"label": label, "targets": own.support, "base_f1": f1(base, label)}
        | {"difference": f1(runs, label) - f1(base, label)}
        for label, own in first.per_label[first.split].items()
        if own.support >= _FEWEST_TARGETS
    ]
    changes.sort(key=lambda change: change["difference"])
    chosen = [x for x in changes[:_LABELS_EACH_WAY] if x["difference"] < -_LEAST_CHANGE]
    chosen += [x for x in changes[-_LABELS_EACH_WAY:] if x["difference"] > _LEAST_CHANGE]
    files = (of[seeds[0]].folder / f"predictions.{first.split}.jsonl" for of in (base, runs))
    flips = _find_flips(next(files), next(files), {x["label"]: x["difference"] > 0 for x in chosen})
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


_PROBABILITIES = re.compile(r'"proba": \[[^\]]*\], ')  # Most of the file, and slow to parse.
_WORDS_AROUND = 10


def _find_flips(base: Path, other: Path, wanted: Mapping[str, bool]) -> dict[str, dict[str, str]]:
    """For each label, the first target on which `other` mends (True) or breaks its decision."""
    found: dict[str, dict[str, str]] = {}
    try:
        for (line, before), (_, after) in zip(_targets(base), _targets(other), strict=True):
            gold = [before["label"]] if isinstance(before["label"], str) else before["label"]
            old, new = before["preds"]["labels"], after["preds"]["labels"]
            for label in (set(old) ^ set(new)) & wanted.keys() - found.keys():
                if ((label in new) == (label in gold)) == wanted[label]:
                    sets = {"gold": gold, "base predicts": old, "model predicts": new}
                    found[label] = {"example": _marked(line, before)} | {
                        key: ", ".join(labels) or "nothing" for key, labels in sets.items()
                    }
            if len(found) == len(wanted):
                break
    except (OSError, ValueError, LookupError, TypeError):
        return {}  # The table says that there is no example.
    return found


def _targets(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    with path.open(encoding="utf-8") as lines:
        for text in lines:
            line = json.loads(_PROBABILITIES.sub("", text))
            if line["preds"]["format"] > PREDICTIONS_FORMAT:
                raise ValueError(path)
            yield from ((line, target) for target in line["targets"])


def _marked(line: Mapping[str, Any], target: Mapping[str, Any]) -> str:
    words = line["text"].split()
    spans = [target[key] for key in ("span1", "span2") if key in target]
    for number, (start, end) in enumerate(spans, 1):
        words[start] = f"[{words[start]}"
        words[end - 1] += "]" + str(number) * (len(spans) > 1)
    first = max(0, min(start for start, _ in spans) - _WORDS_AROUND)
    last = max(end for _, end in spans) + _WORDS_AROUND
    return " ".join(["…"] * (first > 0) + words[first:last] + ["…"] * (last < len(words)))


def selectivity(catalogue: Catalogue) -> Section:
    """How much more a probe learns of real labels than of random ones."""
    found, rows, values = Section("Selectivity"), [], []
    probes = probe_runs(catalogue)
    for place in probes.places(*probes.conditions):
        if not place.control.changes_labels:
            continue
        of_real = replace(place, control=NO_CONTROL)
        real, control = probes.at(of_real), probes.at(place)
        found.missing += probes.missing_in([place, of_real])
        if not (seeds := shared_seeds(real, control)):
            continue
        real, control = ({seed: runs[seed] for seed in seeds} for runs in (real, control))
        for layer in range(len(any_of(real).layers or ())) or [None]:
            names = {
                "task": place.condition.title + ", dev" * (any_of(real).split == "dev"),
                "model": catalogue.models[place.model].name,
                "mode": str(place.mode) + f", layer {layer}" * (layer is not None),
                "draw": str(place.control.seed),
            }
            measure = any_of(real).plain_measure
            on_real, on_control = (mean_score(runs, measure, layer) for runs in (real, control))
            gap = difference(real, control, measure, layer)
            scores = [
                *map(content.score_cell, (on_real, on_control)),
                content.score_cell(gap, True),
            ]
            rows.append([*map(Cell, names.values()), *scores])
            values.append(
                {**names, "seeds": len(seeds)}
                | content.score_values("real", on_real)
                | content.score_values("control", on_control)
                | content.score_values("selectivity", gap, signed=True)
            )
    if rows:
        header = ["task", "model", "mode", "draw", "real labels", "random labels", "selectivity"]
        caption = (
            "Accuracy (for numbers, R²) in percent, with 95% intervals. They hold for this draw of "
            "the random labels (control.seed), and draws can differ by more."
        )
        title = "Real against random labels"
        found.parts.append(Table("selectivity", title, caption, header, rows, values, 4))
    return found


def transfer(catalogue: Catalogue) -> Section:
    """The frozen probes on other files."""
    found, panels, values, rows = Section("Transfer"), [], [], []
    for result in sorted(
        (run.result for run in catalogue.of_kind(EdgeResult)), key=lambda x: x.title
    ):
        style = catalogue.style(
            result.models[0].key, result.control.title if result.control else ""
        )
        for name, own in result.on_file().items():
            chosen = next(x for x in own if x.is_best_on_dev)
            for key in chosen.majority:
                title, point = HEADLINES[key].title, _transfer_point(chosen, key)
                cell = Cell("–", "undefined")
                if point:
                    ends = " to ".join(f"{end:.1f}" for end in point.interval or ())
                    cell = Cell(f"{point.y:.1f}", ends)
                beside = (result.metrics[result.split].get(key), chosen.majority[key])
                names = [
                    result.title,
                    name,
                    "–" if chosen.layer is None else str(chosen.layer),
                    title,
                ]
                shown = ("–" if x is None else content.percent(x) for x in beside)
                rows.append([*map(Cell, names), cell, *map(Cell, shown)])
            values.append({"run": result.title, **transfer_row(chosen)})
            key = next(iter(chosen.majority))
            if len(points := [p for x in own if (p := _transfer_point(x, key))]) > 1:
                floor, measure = chosen.majority[key], f"{HEADLINES[key].title} (%)"
                title = f"{result.subject} to {Path(name).name}, seed {result.config.seed}"
                panels.append(
                    Panel(title, "layer", measure, [Series(style, points)], floor and 100 * floor)
                )
    if rows:
        header = ["run", "file", "layer", "measure", "score", "own data", "baseline"]
        caption = (
            "In percent, with 95% intervals. The probe, its layer and its threshold are those that "
            "its own dev chose. An AUROC below 50 means that the direction points the other way."
        )
        found.parts.append(
            Table("transfer", "Probes on other files", caption, header, rows, values, 4)
        )
    found.add_figure(
        "transfer", "Transfer by layer", "The line is the file's baseline.", panels, True
    )
    return found


def _transfer_point(of: Transfer, key: str) -> Point | None:
    score, ends = of.metrics[key], of.intervals.get(key)
    return (
        None
        if score is None
        else Point(of.layer or 0, 100 * score, ends and [100 * x for x in ends])
    )


def neurons(catalogue: Catalogue) -> Section:
    """Probes on the top, the bottom and random coordinates."""
    found, panels = Section("Neurons"), []
    for result in sorted(
        (run.result for run in catalogue.of_kind(EdgeResult)), key=lambda x: x.title
    ):
        if result.neurons:
            series = [
                Series(
                    style,
                    [
                        Point(x.size, 100 * y)
                        for x in result.neurons.curves
                        if (y := getattr(x, style.name)) is not None
                    ],
                )
                for style in _NEURON_STYLES
            ]
            measure = f"{result.split} {HEADLINES[result.neurons.metric].title} (%)"
            panels.append(Panel(result.title, "neurons", measure, series, log_x=True))
    caption = (
        "Each set is refitted at the layer that dev chose, after ranking on train. Where random "
        "sets come close to the top ones, the property is spread over many coordinates."
    )
    found.add_figure("neurons", "Probes on some neurons alone", caption, panels)
    return found


def adds_bits(result: EdgeResult) -> bool:
    """Whether the chosen layer is shown to add more than a second copy of the given one does."""
    gain, units = result.conditional, result.scored_units
    if gain is None or gain.gain_interval is None or units < FEWEST_UNITS:
        return False
    candidates = result.baseline_checks()[0].candidates
    least = lower_end_after_choice(gain.gain_bits, gain.gain_interval[0], units, candidates)
    return least > max(0, gain.copy_gain_bits)


def _conditional_finding(result: EdgeResult, task: str, model: str) -> str:
    gain = result.conditional
    assert gain
    layer = f"On {task}, layer {result.best_layer} of {model}, which is the best on dev,"
    bits = f"{gain.gain_bits:.3f} bits a target ({shown_interval(gain.gain_interval)})"
    if adds_bits(result):
        return f"{layer} adds {bits}, of the {gain.given_bits:.3f} that are left."
    return f"{layer} is not shown to add anything: its gain is {bits}."


def conditional(catalogue: Catalogue) -> Section:
    """The bits that each layer adds to the given one."""
    found, probes, panels, values = Section("Conditional probing"), probe_runs(catalogue), [], []
    for condition in (x for x in probes.conditions if getattr(x.first, "conditional", None)):
        curves: dict[Style, list[Point]] = {}
        for place in probes.places(condition):
            result, style = any_of(probes.at(place)), probes.style(place.model, place.control)
            alone = {"top": result.encoder.blocks, "lexical": None}.get(
                place.mode.name, place.mode.layer
            )
            for probe in result.probes:
                gain, layer = probe.conditional, alone if probe.layer is None else probe.layer
                names = {"task": condition.title, "model": style.name, "layer": layer}
                low, high = gain.gain_interval or (None, None)
                values.append(
                    names | flat(conditional_scores(gain)) | {"gain_low": low, "gain_high": high}
                )
                if layer is not None:
                    curves.setdefault(style, []).append(
                        Point(layer, gain.gain_bits, gain.gain_interval)
                    )
            if result.layers and not place.control and catalogue.is_last(place.model):
                found.findings.append(_conditional_finding(result, condition.title, style.name))
                found.answers.append(Finding(found.findings[-1], "conditional", style.name))
        series = [Series(style, sorted(of, key=lambda x: x.x)) for style, of in curves.items()]
        panels.append(Panel(condition.title, "layer", "bits gained for a target", series, 0))
    caption = (
        "With paired 95% intervals, from the lowest seed. On finite data a gain can be below 0."
    )
    found.add_figure("conditional", "What each layer adds", caption, panels)
    if values:
        short = [{k.removeprefix("conditional/"): x for k, x in row.items()} for row in values]
        found.parts.append(plain_table("conditional", "Bits", caption, short, True))
    return found
