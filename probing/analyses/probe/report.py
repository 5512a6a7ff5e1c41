"""The probes' part of a report: the paper's Table 2, and the curves over layers."""

from collections import defaultdict
from dataclasses import replace

from probing.analyses.probe import answers
from probing.analyses.probe.catalogue import ProbeRuns, chosen_layers, probe_runs
from probing.analyses.probe.comparisons import (
    BEST_LAYER,
    PAPERS_MODES,
    USUAL_MEASURE,
    Entry,
    Grid,
    cautions,
    compare_with_base,
    findings,
)
from probing.analyses.probe.result import ProbeResult
from probing.metrics.intervals import Estimate
from probing.metrics.metric import Metric
from probing.reporting import content, series
from probing.reporting.catalogue import GREY, Catalogue
from probing.reporting.conditions import Condition, any_of, mean_score
from probing.reporting.content import Finding, Panel, Point, Section, Series, Style
from probing.reporting.table import Cell, Table
from probing.runs.leads import Standing

_AXES = {"layerwise": "layer", "layer": "layer", "cumulative": "last layer in the mix"}
_NOT_ABOVE = {Standing.NO_BETTER: "no better than", Standing.UNDECIDED: "not shown to beat"}


def scores(catalogue: Catalogue) -> Section:
    """The base's score, and each other model's difference from it."""
    probes = probe_runs(catalogue)
    found, grids = Section("Probe scores", conditions=probes.conditions), compare_with_base(probes)
    found.findings = findings(grids, catalogue)
    if not probes.others:
        answers.add_knowledge(found, probes, is_alone=not catalogue.others)
    answers.add_differences(found, catalogue, probes, grids)
    if probes.conditions and catalogue.others:
        found.cautions = [
            "Each claim holds for that checkpoint; another fine-tuning run may differ."
        ]
    found.cautions += cautions(grids)
    found.missing = [cell for grid in grids for cell in grid.missing]
    panels = [_panel(grid) for grid in grids if grid.mode in PAPERS_MODES]
    caption = "Each model's score less the base's, with its paired 95% interval."
    found.add_figure("differences", "What changed", caption, panels, shares_scale=True)
    has_best = any(grid.mode == BEST_LAYER for grid in grids)
    found.parts += [_table(grid, is_folded=has_best and grid.is_one_layer) for grid in grids]
    return found


def _table(grid: Grid, is_folded: bool) -> Table:
    cells, values = [], list[dict[str, object]]()
    for row in grid.rows:
        entries = [entry for entry in row if entry]
        seeds = len(entries[0].runs)
        detail, result = f"{seeds} seed" + "s" * (seeds > 1), any_of(entries[0].runs)
        if (trivial := result.reference_score(entries[0].measure)) is not None:
            detail += f"; {_baseline_name(entries[0])} {content.percent(trivial)}"
        for rival, scores in result.rivals().items():
            if (score := scores[result.split].get(entries[0].measure.name)) is not None:
                detail += f"; {rival} {content.percent(score)}"
        name = Cell(entries[0].row, detail)
        cells.append([name, *(_cell(entry, entry is row[0]) for entry in row)])
        values += map(_values, entries)
    family = "the tables of all single layers" if grid.is_one_layer else "this table"
    caption = (
        f"Scores in percent ({USUAL_MEASURE.title} on test, unless the row says otherwise), with "
        "95% intervals. The first column is the base's score; the others are paired differences "
        "from it. "
        f"Bold ones differ from 0 after Holm's correction for {family}."
    )
    if any(len(entry.choice.probes) > 1 for entry, _ in grid.changes()):
        caption += " A difference's interval also covers each model's choice of layer."
    base, *others = (column.style.name for column in grid.columns)
    header = ["task", base, *(f"Δ {other}" for other in others)]
    file_name = content.file_name("scores", str(grid.mode))
    return Table(file_name, grid.reading, caption, header, cells, values, 1, is_folded)


def _cell(entry: Entry | None, is_base: bool) -> Cell:
    if entry is None:
        return Cell("–", "not run")
    if entry.change:
        cell = content.score_cell(entry.change, True, entry.differs)
    elif is_base:
        cell = content.score_cell(entry.score)
    else:
        cell = Cell("–", f"scores {content.percent(entry.score.value)}; no base run to pair with")
    details = [cell.detail]
    if 0 < (shared := len(entry.paired_seeds)) < len(entry.base):
        details.append(f"on {shared} of the seeds")
    if layers := _chosen_layers(entry):
        details.append(f"layer {layers}")
    standing = entry.choice.standing()
    if standing in _NOT_ABOVE:
        details.append(f"{_NOT_ABOVE[standing]} the {_baseline_name(entry)}")
    return replace(cell, detail="; ".join(details))


def _baseline_name(entry: Entry) -> str:
    reference = any_of(entry.runs).reference()
    return reference[0] if reference else "baseline"


def _chosen_layers(entry: Entry) -> str:
    if entry.column.mode == BEST_LAYER:
        return str(any_of(entry.runs).mode.layer)
    return chosen_layers(entry.runs)


def _values(entry: Entry) -> dict[str, object]:
    standing = entry.choice.standing()
    return {
        "task": entry.row,
        "model": entry.column.style.name,
        "measure": entry.measure.name,
        "split": any_of(entry.runs).split,
        "layer": _chosen_layers(entry),
        "seeds": len(entry.runs),
        **content.score_values("score", entry.score),
        "paired_seeds": len(entry.paired_seeds) or None,
        **content.score_values("difference", entry.change, signed=True),
        "p_holm": entry.p,
        "verdict": entry.verdict and entry.verdict.value,
        "run_ids": " ".join(run.result.run_id for run in entry.runs.values()),
        "baseline": any_of(entry.runs).reference_score(entry.measure),
        "beats_baseline": None if standing is None else standing is Standing.ABOVE,
    }


def _panel(grid: Grid) -> Panel:
    curves = [
        Series(column.style, [content.score_point(e.row, x, True) for e, x in grid.changes(column)])
        for column in grid.columns
        if not column.is_baseline
    ]
    return Panel(grid.reading, "task", "difference from the base (points)", curves, 0)


def layers(catalogue: Catalogue) -> Section:
    """Where it is held: scores by layer, and the mixing weights."""
    found, probes = Section("Layers"), probe_runs(catalogue)
    caption = (
        "Layer 0 is the embedding output. Bands are 95% intervals for one layer at a time, "
        "and hold the noise that the models share, so overlap does not mean equality."
    )
    for figure in sorted({condition.first.curves_figure for condition in probes.conditions}):
        panels = [
            _curves(probes, condition, mode, measure)
            for condition in probes.conditions
            if condition.first.curves_figure == figure
            for mode in _AXES
            for measure in condition.first.measures
        ]
        found.add_figure(*figure, caption, panels, shares_scale=True)
    found.add_figure(
        "mixing_weights",
        "Mixing weights",
        "The share that the mix probe gives each layer. With several seeds, bands are over them.",
        [_weights(probes, condition) for condition in probes.comparable],
        shares_scale=True,
    )
    return found


def _curves(
    probes: ProbeRuns, condition: Condition[ProbeResult], mode: str, measure: Metric
) -> Panel:
    points: dict[Style, list[Point]] = defaultdict(list)
    for place in probes.places(condition):
        if place.mode.name != mode or place.control.changes_labels:
            continue
        runs, style = probes.at(place), probes.style(place.model, place.control)
        if place.mode.layer is not None:
            points[style].append(content.score_point(place.mode.layer, mean_score(runs, measure)))
        for number in range(len(any_of(runs).layers or ())):
            points[style].append(content.score_point(number, mean_score(runs, measure, number)))
    first, layers = condition.first, {point.x for of in points.values() for point in of}
    if len(layers) < 2:
        points.clear()
    elif reference := first.reference():
        rivals = [reference, *first.rivals().items()]
        for (name, scores), line in zip(rivals, (":", "-.", "--"), strict=False):
            level = scores[first.split].get(measure.name) or 0
            points[Style(name, GREY, "", line)] = [Point(layer, 100 * level) for layer in layers]
    curves = [Series(style, sorted(of, key=lambda point: point.x)) for style, of in points.items()]
    return Panel(condition.title, _AXES[mode], f"{first.split} {measure.title} (%)", curves)


def _weights(probes: ProbeRuns, condition: Condition[ProbeResult]) -> Panel:
    curves = []
    for place in probes.places(condition):
        if place.mode.name == "mix" and not place.control:
            of_seeds = (run.result.mix.weights for run in probes.at(place).values())
            means = map(Estimate.of_mean, zip(*of_seeds, strict=True))
            points = [content.score_point(layer, mean) for layer, mean in enumerate(means)]
            curves.append(Series(probes.style(place.model), points))
    return Panel(condition.title, "layer", "weight (%)", curves)


def over_training(catalogue: Catalogue) -> Section:
    """Each score against steps, and when the last checkpoint's change came."""
    found, probes = Section(series.TITLE), probe_runs(catalogue)
    panels, by_layer, came = [], [], defaultdict[str, list[str]](list)
    halfway = defaultdict[str, list[int]](list)
    for grid in compare_with_base(probes) if catalogue.series else ():
        for row in grid.rows:
            entries = {x.column.model: x for x in row if x and not x.column.is_baseline}
            if not entries:
                continue
            first = next(iter(entries.values()))
            title, label = f"{first.row}, {grid.mode}", f"{first.measure.title} (%)"
            points = {key: content.score_point(0, x.score) for key, x in entries.items()}
            panels.append(series.by_step(catalogue, title, label, points))
            curves = {key: _by_layer(entry) for key, entry in entries.items()}
            by_layer += series.by_step_and_layer(catalogue, first.row, label, curves)
            for own in catalogue.series:
                if (last := entries.get(own.last)) and last.differs and last.change:
                    step = series.halfway_step(own, points, points[catalogue.base.key].y)
                    halfway[own.style.name].append(step)
                    size = content.percent(last.change.value, signed=True)
                    came[own.style.name].append(f"{step:,} for {title.replace(', ', ' ')} ({size})")
    found.findings = [
        f"In {name}, half of the last checkpoint's change had come by step {content.listed(parts)}."
        for name, parts in came.items()
    ]
    for own in (x for x in catalogue.series if x.style.name in halfway):
        first_step, last_step = min(steps := halfway[own.style.name]), max(steps)
        when = f"step {first_step:,}" + f" to {last_step:,}" * (last_step > first_step)
        text = (
            f"Half of each change in a probe's score had come by {when} of {own.steps[own.last]:,}."
        )
        found.answers.append(Finding(text, "steps_scores", catalogue.models[own.last].name))
    caption = (
        "The level line is the base. Bands are 95% intervals for one checkpoint at a time, and "
        "hold the noise that the checkpoints share."
    )
    found.add_figure("steps_scores", "Probe scores against steps", caption, panels)
    found.add_figure("steps_layers", "Each layer's score against steps", "", by_layer)
    return found


def _by_layer(entry: Entry) -> list[Point]:
    layers = range(len(any_of(entry.runs).layers or ()))
    return [Point(n, 100 * mean_score(entry.runs, entry.measure, n).value) for n in layers]
