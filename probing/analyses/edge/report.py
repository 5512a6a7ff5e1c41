"""The report's sections on selectivity, transfer to other files, neurons and conditional bits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from probing.analyses.controls import NO_CONTROL
from probing.analyses.edge.optional_results import Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_scores import conditional_scores
from probing.analyses.edge.summary_tables import transfer_row
from probing.analyses.probe.catalogue import Place, ProbeRuns, probe_layers, probe_runs
from probing.metrics.outcomes import HEADLINES
from probing.metrics.verdicts import FEWEST_UNITS, lower_end_after_choice
from probing.reporting.answer_parts import Effect, Statement, Support, Topic
from probing.reporting.catalogue import GREY, Catalogue
from probing.reporting.conditions import (
    difference,
    lowest_seed_result,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import (
    Panel,
    Point,
    Section,
    Series,
    Style,
    percent,
    score_cell,
    score_values,
)
from probing.reporting.properties import property_title
from probing.reporting.table import Cell, Row, Table, plain_table
from probing.runs.scores import interval_columns
from probing.terminal import shown_interval

_NEURON_STYLES = (
    Style("top", "#000000", "o"),
    Style("bottom", "#D55E00", "v"),
    Style("random", GREY, "x", "--"),
)
"""Their names are also the fields of `NeuronPoint`."""


def selectivity(catalogue: Catalogue) -> Section:
    """Return the section on how much more a probe learns of real labels than of random ones."""
    section = Section("Selectivity")
    section.intro = (
        "A probe may do well by memorising words. To check that, the same probe is also trained on "
        "labels that were drawn at random for each word."
    )
    probes = probe_runs(catalogue)
    rows, values = [], []
    for place in probes.places(*probes.conditions):
        if place.control.changes_labels:
            section.missing += probes.missing_in([place, replace(place, control=NO_CONTROL)])
            for cells, row in _selectivity_rows(probes, place):
                rows.append(cells)
                values.append(row)
    if rows:
        title = "Real against random labels"
        caption = (
            "Accuracy (for numbers, R²) in percent, with 95% intervals. They hold for this draw of "
            "the random labels (control.seed), and draws can differ by more."
        )
        header = [
            "task",
            "model",
            "layer mode",
            "draw",
            "real labels (%)",
            "random labels (%)",
            "selectivity (points)",
        ]
        table = Table("selectivity", title, caption, header, rows, values, text_columns=4)
        section.parts.append(table)
    return section


def _selectivity_rows(probes: ProbeRuns, control: Place) -> Iterator[tuple[list[Cell], Row]]:
    """Yield the cells and the unrounded values for each probe of the runs on random labels.

    Only the seeds count that were also run on the real labels.
    """
    real = replace(control, control=NO_CONTROL)
    seeds = shared_seeds(probes.at(real), probes.at(control))
    if not seeds:
        return
    real_runs = {seed: probes.at(real)[seed] for seed in seeds}
    control_runs = {seed: probes.at(control)[seed] for seed in seeds}
    result = lowest_seed_result(real_runs)
    task = control.condition.title
    for layer in probe_layers(result):
        names = {
            "task": f"{task}, dev" if result.split == "dev" else task,
            "model": probes.style(control.model).name,
            "mode": str(control.mode) if layer is None else f"{control.mode}, layer {layer}",
            "draw": str(control.control.seed),
        }
        real_score = mean_score(real_runs, result.plain_measure, layer)
        control_score = mean_score(control_runs, result.plain_measure, layer)
        gap = difference(real_runs, control_runs, result.plain_measure, layer)
        cells = [
            *map(Cell, names.values()),
            score_cell(real_score),
            score_cell(control_score),
            score_cell(gap, signed=True),
        ]
        row = {
            **names,
            "seeds": len(seeds),
            **score_values("real", real_score),
            **score_values("control", control_score),
            **score_values("selectivity", gap, signed=True),
        }
        yield cells, row


def transfer(catalogue: Catalogue) -> Section:
    """Return the section on how the trained probes score on other files."""
    section = Section("Transfer")
    section.intro = "A trained probe is scored on other data, to see whether it generalises."
    panels, rows, values = [], [], []
    for result in _results_by_title(catalogue):
        style = probe_runs(catalogue).style(result.models[0].key, result.control)
        for file, by_layer in result.on_file().items():
            chosen = next(entry for entry in by_layer if entry.is_best_on_dev)
            rows += [_transfer_cells(result, file, chosen, metric) for metric in chosen.majority]
            values.append({"run": result.title, **transfer_row(chosen)})

            main_metric, baseline = next(iter(chosen.majority.items()))
            points = _transfer_points(by_layer, main_metric)
            if len(points) > 1:
                title = f"{result.subject} to {Path(file).name}, seed {result.config.seed}"
                y_label = f"{HEADLINES[main_metric].title} (%)"
                level = None if baseline is None else 100 * baseline
                panels.append(Panel(title, "layer", y_label, [Series(style, points)], level))
    if rows:
        title = "Probes on other files"
        caption = (
            "In percent, with 95% intervals. The probe, its layer and its threshold are those that "
            "its own dev chose. An AUROC below 50 means that the direction points the other way."
        )
        header = [
            "run",
            "file",
            "layer",
            "measure",
            "score (%)",
            "on its own data (%)",
            "baseline (%)",
        ]
        table = Table("transfer", title, caption, header, rows, values, text_columns=4)
        section.parts.append(table)
    caption = "The line is the file's baseline."
    section.add_figure("transfer", "Transfer by layer", caption, panels, shares_scale=True)
    return section


def _transfer_cells(result: EdgeResult, file: str, entry: Transfer, metric: str) -> list[Cell]:
    """Return the row of one metric on another file, beside the same on the probe's own data."""
    layer = "–" if entry.layer is None else str(entry.layer)
    cells = [Cell(result.title), Cell(file), Cell(layer), Cell(HEADLINES[metric].title)]
    score = entry.metrics[metric]
    if score is None:
        cells.append(Cell("–", "undefined"))
    else:
        interval = " to ".join(f"{100 * end:.1f}" for end in entry.intervals.get(metric) or ())
        cells.append(Cell(f"{100 * score:.1f}", interval))
    for other_score in (result.metrics[result.split].get(metric), entry.majority[metric]):
        cells.append(Cell("–" if other_score is None else percent(other_score)))
    return cells


def _transfer_points(by_layer: Sequence[Transfer], metric: str) -> list[Point]:
    """Return a point, in percent, for each layer at which the metric is defined."""
    points = []
    for entry in by_layer:
        score, interval = entry.metrics[metric], entry.intervals.get(metric)
        if score is not None:
            band = [100 * end for end in interval] if interval else None
            points.append(Point(entry.layer or 0, 100 * score, band))
    return points


def neurons(catalogue: Catalogue) -> Section:
    """Return the section on probes that read only the top, the bottom or random coordinates."""
    panels = []
    for result in _results_by_title(catalogue):
        if not result.neurons:
            continue
        curves = []
        for style in _NEURON_STYLES:
            scores = [(point.size, getattr(point, style.name)) for point in result.neurons.curves]
            points = [Point(size, 100 * score) for size, score in scores if score is not None]
            curves.append(Series(style, points))
        y_label = f"{result.split} {HEADLINES[result.neurons.metric].title} (%)"
        panels.append(Panel(result.title, "neurons", y_label, curves, log_x=True))
    section = Section("Neurons")
    section.intro = (
        "A neuron is one coordinate of the activations. Probes that read only a few of them show "
        "whether a property is concentrated, or spread out."
    )
    caption = (
        "Each set is refitted at the layer that dev chose, after ranking on train. Where random "
        "sets come close to the top ones, the property is spread over many coordinates."
    )
    section.add_figure("neurons", "Probes on some neurons alone", caption, panels)
    return section


def _results_by_title(catalogue: Catalogue) -> list[EdgeResult]:
    """Return the results of all edge and convex probes, sorted by their titles."""
    results = [run.result for run in catalogue.of_kind(EdgeResult)]
    return sorted(results, key=lambda result: result.title)


def conditional(catalogue: Catalogue) -> Section:
    """Return the section on the bits that each layer adds to a given one."""
    section = Section("Conditional probing")
    section.intro = (
        "This measures what a layer adds to a given one, such as the embeddings: by how many bits "
        "a probe's loss falls if it reads both."
    )
    probes = probe_runs(catalogue)
    panels, values = [], []
    for condition in probes.conditions:
        if not (isinstance(condition.first, EdgeResult) and condition.first.conditional):
            continue
        points = defaultdict[Style, list[Point]](list)
        for place in probes.places(condition):
            result = lowest_seed_result(probes.at(place))
            style = probes.style(place.model, place.control)
            for probe in result.probes:
                gain = probe.conditional
                layer = _only_layer_read(result) if probe.layer is None else probe.layer
                row = {"task": condition.title, "model": style.name, "layer": layer}
                row |= {score.name: score.value for score in conditional_scores(gain)}
                values.append(row | interval_columns("gain", gain.gain_interval))
                if layer is not None:
                    points[style].append(Point(layer, gain.gain_bits, gain.gain_interval))
            if result.layers and not place.control and catalogue.is_last(place.model):
                text = _describe_gain(result, condition.title, style.name)
                section.findings.append(text)
                section.statements.append(_gain_statement(result, style.name))
        curves = [
            Series(style, sorted(curve, key=lambda point: point.x))
            for style, curve in points.items()
        ]
        panels.append(Panel(condition.title, "layer", "bits gained per target", curves, 0))
    caption = (
        "With paired 95% intervals, from the lowest seed. On finite data a gain can be below 0."
    )
    section.add_figure("conditional", "What each layer adds", caption, panels)
    if values:
        table = plain_table("conditional", "Bits at each layer", caption, values, is_folded=True)
        header = [name.replace("_", " ") for name in table.header]
        section.parts.append(replace(table, header=header))
    return section


def adds_bits(result: EdgeResult) -> bool:
    """Return whether the chosen layer is shown to add more than a copy of the given one does."""
    gain = result.conditional
    if gain is None or gain.gain_interval is None or result.scored_units < FEWEST_UNITS:
        return False
    candidates = result.baseline_checks()[0].candidates
    least_gain = lower_end_after_choice(
        gain.gain_bits, gain.gain_interval[0], result.scored_units, candidates
    )
    return least_gain > max(0, gain.copy_gain_bits)


def _only_layer_read(result: EdgeResult) -> int | None:
    """Return the layer that a run with a single probe reads, or None if it is not just one."""
    return result.encoder.blocks if result.mode.name == "top" else result.mode.layer


def _gain_statement(result: EdgeResult, model: str) -> Statement:
    """Say for the opening whether the layer that dev chose adds anything to the given one."""
    gain = result.conditional
    assert gain
    title = property_title(result.task_at_site)
    effect = Effect(
        f"added information about {title}", gain.gain_bits, gain.gain_interval, "bits per target", 3
    )
    topic, verb, support = Topic.NOT_SHOWN, "is not shown to add", Support.NO_EFFECT
    if adds_bits(result):
        topic, verb, support = Topic.KNOWS, "adds", Support.SHOWN
    claim = f"{verb} information about {title} to the given layer"
    figures = (
        f"its best layer, {result.best_layer}, lowers a probe's loss by {effect.shown(effect.size)}"
    )
    return Statement(topic, model, claim, figures, "conditional", support, effect=effect)


def _describe_gain(result: EdgeResult, task: str, model: str) -> str:
    """Say how many bits the layer that dev chose adds to the given one."""
    gain = result.conditional
    assert gain
    layer = f"On {task}, layer {result.best_layer} of {model}, which is the best on dev,"
    bits = f"{gain.gain_bits:.3f} bits a target ({shown_interval(gain.gain_interval)})"
    if adds_bits(result):
        return f"{layer} adds {bits}, of the {gain.given_bits:.3f} that the given layer leaves."
    return f"{layer} is not shown to add anything: its gain is {bits}."
