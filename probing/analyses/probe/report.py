"""The report's sections that all probes share: the scores, the layers, and training steps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from probing.analyses.probe.answers import add_differences, scores_table_name
from probing.analyses.probe.catalogue import ProbeRuns, chosen_layers, probe_runs
from probing.analyses.probe.comparisons import (
    BEST_LAYER,
    PAPERS_MODES,
    USUAL_MEASURE,
    Entry,
    Grid,
    compare_with_base,
)
from probing.analyses.probe.findings import describe_differences, difference_cautions
from probing.analyses.probe.knowledge import add_knowledge
from probing.analyses.probe.result import ProbeResult
from probing.metrics.intervals import Estimate
from probing.metrics.metric import Metric
from probing.reporting import series
from probing.reporting.catalogue import GREY, Catalogue, ModelKey, ShownSeries
from probing.reporting.conditions import Condition, lowest_seed_result, mean_score
from probing.reporting.content import (
    Panel,
    Point,
    Section,
    Series,
    Style,
    percent,
    score_cell,
    score_point,
    score_values,
)
from probing.reporting.table import Cell, Row, Table
from probing.runs.leads import Standing

_X_LABELS = {"layerwise": "layer", "layer": "layer", "cumulative": "last layer in the mix"}
"""The modes that give a curve over layers, each with the label of its x axis."""
_BASELINE_LINES = (":", "-.", "--")
_NOT_ABOVE = {Standing.NO_BETTER: "no better than", Standing.UNDECIDED: "not shown to beat"}


def scores(catalogue: Catalogue) -> Section:
    """Return the section with the base's scores, and each other model's difference from them."""
    probes = probe_runs(catalogue)
    grids = compare_with_base(probes)
    section = Section("Probe scores", conditions=probes.conditions)
    section.intro = (
        "The model is frozen, and a probe learns to predict each task's labels from its "
        "activations. The higher its score on unseen examples, the more clearly the model holds "
        "that information."
    )
    section.findings = describe_differences(grids, catalogue)
    if not probes.others:
        add_knowledge(section, probes)
    for model in probes.others:
        if catalogue.is_last(model.key):
            add_differences(section, probes, grids, model)
    if probes.others:
        section.intro += " A difference holds for that checkpoint, and another tuning may differ."
    section.cautions += difference_cautions(grids)
    section.missing = [run for grid in grids for run in grid.missing]

    panels = [_differences_panel(grid) for grid in grids if grid.mode in PAPERS_MODES]
    caption = "Each model's score minus the base's, with its paired 95% interval."
    section.add_figure(
        "differences", "Change in each probe's score", caption, panels, shares_scale=True
    )
    has_best_layer = any(grid.mode == BEST_LAYER for grid in grids)
    for grid in grids:
        section.parts.append(_scores_table(grid, is_folded=has_best_layer and grid.is_one_layer))
    return section


def _differences_panel(grid: Grid) -> Panel:
    """Return a panel with a dot for each model's difference from the base on each task."""
    dots = []
    for column in grid.columns:
        if not column.is_baseline:
            changes = grid.changes(column)
            points = [score_point(entry.row, change, signed=True) for entry, change in changes]
            dots.append(Series(column.style, points))
    return Panel(grid.title, "task", "difference from the base (points)", dots, reference=0)


def _scores_table(grid: Grid, is_folded: bool) -> Table:
    """Return a grid as a table, in the layout of Table 2 of Merchant et al. (2020)."""
    rows, values = [], []
    for row in grid.rows:
        entries = [entry for entry in row if entry]
        cells = [_entry_cell(entry, is_base=entry is row[0]) for entry in row]
        rows.append([_task_cell(entries[0]), *cells])
        values += [_entry_values(entry) for entry in entries]
    family = "the tables of all single layers" if grid.is_one_layer else "this table"
    caption = (
        f"The score is {USUAL_MEASURE.title} on the test split, unless the row says otherwise. "
        "Below each figure is its 95% interval, and below each task are its baselines' scores."
    )
    if len(grid.columns) > 1:
        caption += (
            " A change is that column's score minus the base's. Bold ones differ from 0 after "
            f"Holm's correction for {family}."
        )
    if any(len(entry.choice.candidates) > 1 for entry, _ in grid.changes()):
        caption += " A difference's interval also covers each model's choice of layer."
    base, *others = (column.style.name for column in grid.columns)
    header = ["task", f"{base} (%)", *(f"{other}: change (points)" for other in others)]
    name = scores_table_name(grid.mode)
    return Table(name, grid.title, caption, header, rows, values, is_folded=is_folded)


def _task_cell(entry: Entry) -> Cell:
    """Return the cell that names a row, with its seeds and its baselines' scores in small print."""
    result = lowest_seed_result(entry.runs)
    details = ["1 seed" if len(entry.runs) == 1 else f"{len(entry.runs)} seeds"]
    baselines = [(_baseline_name(entry), result.reference_score(entry.measure))]
    for name, metrics in result.rivals().items():
        baselines.append((name, metrics[result.split].get(entry.measure.name)))
    details += [f"{name} {percent(score)}%" for name, score in baselines if score is not None]
    return Cell(entry.row, "; ".join(details))


def _entry_cell(entry: Entry | None, is_base: bool) -> Cell:
    """Return the cell with the base's score, or with another model's difference from it."""
    if entry is None:
        return Cell("–", "not run")
    if entry.change:
        cell = score_cell(entry.change, signed=True, is_strong=entry.differs)
    elif is_base:
        cell = score_cell(entry.score)
    else:
        cell = Cell("–", f"scores {percent(entry.score.value)}; no base run to pair with")
    details = [cell.detail]
    if 0 < len(entry.paired_seeds) < len(entry.base_runs):
        details.append(f"on {len(entry.paired_seeds)} of the seeds")
    if _layers_read(entry):
        details.append(f"layer {_layers_read(entry)}")
    standing = entry.choice.standing()
    if standing in _NOT_ABOVE:
        details.append(f"{_NOT_ABOVE[standing]} the {_baseline_name(entry)}")
    return replace(cell, detail="; ".join(details))


def _entry_values(entry: Entry) -> Row:
    """Return an entry's unrounded row of the CSV file."""
    result = lowest_seed_result(entry.runs)
    standing = entry.choice.standing()
    return {
        "task": entry.row,
        "model": entry.column.style.name,
        "measure": entry.measure.name,
        "split": result.split,
        "layer": _layers_read(entry),
        "seeds": len(entry.runs),
        **score_values("score", entry.score),
        "paired_seeds": len(entry.paired_seeds) or None,
        **score_values("difference", entry.change, signed=True),
        "p_holm": entry.p,
        "verdict": entry.verdict.value if entry.verdict else None,
        "run_ids": " ".join(run.result.run_id for run in entry.runs.values()),
        "baseline": result.reference_score(entry.measure),
        "beats_baseline": None if standing is None else standing is Standing.ABOVE,
    }


def _baseline_name(entry: Entry) -> str:
    """Return the name of an entry's reference baseline, such as "majority"."""
    reference = lowest_seed_result(entry.runs).reference()
    return reference[0] if reference else "baseline"


def _layers_read(entry: Entry) -> str:
    """Return the layers that dev chose for an entry, or "" if its mode leaves no choice."""
    if entry.column.mode == BEST_LAYER:
        return str(lowest_seed_result(entry.runs).mode.layer)
    return chosen_layers(entry.runs)


def layers(catalogue: Catalogue) -> Section:
    """Return the section that draws the scores by layer, and the mixing weights."""
    probes = probe_runs(catalogue)
    panels_by_figure = defaultdict[tuple[str, str], list[Panel]](list)
    for condition in probes.conditions:
        panels_by_figure[condition.first.curves_figure] += [
            _layers_panel(probes, condition, mode, measure)
            for mode in _X_LABELS
            for measure in condition.first.measures
        ]
    section = Section("Scores by layer")
    section.intro = "These figures show in which layers a property is easiest to read."
    caption = (
        "Bands are 95% intervals of single scores. All models are scored on the same examples, so "
        "two may clearly differ even where their bands overlap. Grey lines are baselines."
    )
    for name, title in sorted(panels_by_figure):
        section.add_figure(name, title, caption, panels_by_figure[name, title], shares_scale=True)
    section.add_figure(
        "mixing_weights",
        "Mixing weights",
        "A probe on a mix of layers learns a weight for each. Bands are 95% intervals over seeds.",
        [_mixing_weights_panel(probes, condition) for condition in probes.comparable],
        shares_scale=True,
    )
    return section


def _layers_panel(
    probes: ProbeRuns, condition: Condition[ProbeResult], mode: str, measure: Metric
) -> Panel:
    """Return a task's curves over layers in one mode, with a level line for each baseline.

    The panel is empty, and so is not drawn, unless at least two layers were probed.
    """
    points = defaultdict[Style, list[Point]](list)
    for place in probes.places(condition):
        if place.mode.name != mode or place.control.changes_labels:
            continue
        runs = probes.at(place)
        style = probes.style(place.model, place.control)
        if place.mode.layer is not None:
            points[style].append(score_point(place.mode.layer, mean_score(runs, measure)))
        for layer in lowest_seed_result(runs).layer_numbers:
            points[style].append(score_point(layer, mean_score(runs, measure, layer)))

    result = condition.first
    reference = result.reference()
    probed_layers = {point.x for curve in points.values() for point in curve}
    if len(probed_layers) < 2:
        points.clear()
    elif reference:
        baselines = [reference, *result.rivals().items()]
        for (name, metrics), line in zip(baselines, _BASELINE_LINES, strict=False):
            level = 100 * (metrics[result.split].get(measure.name) or 0)
            points[Style(name, GREY, "", line)] = [Point(layer, level) for layer in probed_layers]
    curves = [
        Series(style, sorted(curve, key=lambda point: point.x)) for style, curve in points.items()
    ]
    return Panel(condition.title, _X_LABELS[mode], f"{result.split} {measure.title} (%)", curves)


def _mixing_weights_panel(probes: ProbeRuns, condition: Condition[ProbeResult]) -> Panel:
    """Return the weight that each model's mix probe gives each layer, averaged over seeds."""
    curves = []
    for place in probes.places(condition):
        if place.mode.name == "mix" and not place.control:
            weights_by_seed = [run.result.mix.weights for run in probes.at(place).values()]
            by_layer = zip(*weights_by_seed, strict=True)
            points = [
                score_point(layer, Estimate.of_mean(weights))
                for layer, weights in enumerate(by_layer, condition.first.first_layer)
            ]
            curves.append(Series(probes.style(place.model), points))
    return Panel(condition.title, "layer", "weight (%)", curves)


class _TimedChange(NamedTuple):
    """A score in which a series' last checkpoint differs from the base, and when that came."""

    size: float
    course: str
    """A clause that names the score and says how it ran."""


def over_training(catalogue: Catalogue) -> Section:
    """Return the section that draws each score against training steps, and says when it changed."""
    section = Section(series.TITLE, intro=series.INTRO)
    if not catalogue.series:
        return section
    score_panels, layer_panels = [], []
    changes = defaultdict[str, list[_TimedChange]](list)  # By the name of the series.
    for grid in compare_with_base(probe_runs(catalogue)):
        for row in grid.rows:
            entries = _entries_by_model(row)
            if not entries:
                continue
            first = next(iter(entries.values()))
            title = f"{first.row}, {grid.mode}"
            y_label = f"{first.measure.title} (%)"
            points = {model: score_point(0, entry.score) for model, entry in entries.items()}
            score_panels.append(series.by_step(catalogue, title, y_label, points))
            curves = {model: _points_by_layer(entry) for model, entry in entries.items()}
            layer_panels += series.by_step_and_layer(catalogue, first.row, y_label, curves)
            for training in catalogue.series:
                last = entries.get(training.last)
                if last and last.differs and last.change:
                    start = points[catalogue.base.key].y
                    gaps = {model: point.y - start for model, point in points.items()}
                    course = series.describe_course(training, gaps, "points", digits=1)
                    clause = (
                        f"the change in the score on {first.row} at {grid.mode.reading} {course}"
                    )
                    changes[training.style.name].append(
                        _TimedChange(abs(last.change.value), clause)
                    )

    for training in catalogue.series:
        if changes[training.style.name]:
            _add_timing(section, catalogue, training, changes[training.style.name])
    caption = (
        "The dotted line is the base. Bands are 95% intervals of single scores, so two checkpoints "
        "may clearly differ even where their bands overlap."
    )
    section.add_figure("steps_scores", "Probe scores during the training", caption, score_panels)
    section.add_figure("steps_layers", "Each layer's score during the training", "", layer_panels)
    return section


def _entries_by_model(row: Sequence[Entry | None]) -> Mapping[ModelKey, Entry]:
    """Return a row's entries by their model, without the baselines and the empty cells."""
    return {entry.column.model: entry for entry in row if entry and not entry.column.is_baseline}


def _points_by_layer(entry: Entry) -> list[Point]:
    """Return an entry's score at each layer in percent, or nothing if it has a single probe."""
    return [
        Point(layer, 100 * mean_score(entry.runs, entry.measure, layer).value)
        for layer in lowest_seed_result(entry.runs).layer_numbers
    ]


def _add_timing(
    section: Section, catalogue: Catalogue, training: ShownSeries, changes: Sequence[_TimedChange]
) -> None:
    """Say how each change ran over the training. The opening gets the largest."""
    section.findings += [series.finding_on(catalogue, training, each.course) for each in changes]
    # A diff tells the opening when the model itself forgot, which matters more.
    if not any(run.result.kind == "diff" for run in catalogue.runs):
        largest = max(changes, key=lambda change: change.size)
        section.statements.append(
            series.timing(catalogue, training, largest.course, "steps_scores")
        )
