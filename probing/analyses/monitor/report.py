"""The report's section on watched trainings, which draws each figure against the step."""

from collections.abc import Callable, Mapping, Sequence

from probing.analyses.monitor.findings import ALARM_BITS, all_findings
from probing.analyses.monitor.result import TOP_TOKENS, Look, MonitorResult
from probing.analyses.monitor.statements import advice_for, statements_of
from probing.analyses.monitor.summary import look_row
from probing.reporting.catalogue import Catalogue, shades
from probing.reporting.conditions import group_runs
from probing.reporting.content import Panel, Point, Section, Series, Style
from probing.reporting.table import Cell, Table
from probing.runs.result import GENERATED_SAMPLE

_Trainings = Mapping[Style, MonitorResult]


def section(catalogue: Catalogue) -> Section:
    """Return the section, with findings, curves and a table of looks for each training."""
    runs = catalogue.of_kind(MonitorResult)
    section = Section("Watched training", conditions=group_runs(runs))
    section.intro = (
        "While the model was training, a callback compared it from time to time with the model "
        "that the training began with, on the same texts."
    )
    by_model = {run.result.models[1].key: run.result for run in runs}
    trainings = {catalogue.style(key): by_model[key] for key in catalogue.models if key in by_model}
    if not trainings:
        return section

    for style, result in trainings.items():
        section.findings += all_findings(result, style.name)
        section.statements += statements_of(result, style.name)
        section.advice += advice_for(result, style.name)

    section.add_figure(
        "watched_language",
        "Forgetting and divergence during training",
        "Forgetting is the rise in loss since the base, and gain is its fall. Bands are paired 95% "
        f"intervals. A rise above the dotted line, at {ALARM_BITS} bits, counts as forgetting. The "
        f"KL divergence is a lower bound, since it tells apart only the base's {TOP_TOKENS:,} "
        "likeliest tokens.",
        _language_panels(trainings),
    )
    section.add_figure(
        "watched_similarity",
        "Each layer's similarity to the base during training",
        "Linear CKA on general text. A layer that has not changed has 1.",
        [_similarity_panel(style.name, result.looks) for style, result in trainings.items()],
        shares_scale=True,
    )
    section.add_figure(
        "watched_probes",
        "Probe scores during training",
        "A dashed line is the probe that was fitted to the base, and a solid one is refitted at "
        "each step shown. If only the dashed line falls, the information has moved. If the solid "
        "one falls too, it has weakened.",
        [panel for style, result in trainings.items() for panel in _probe_panels(style, result)],
    )
    section.parts.append(_looks_table(trainings))
    return section


def _language_panels(trainings: _Trainings) -> list[Panel]:
    """Return the panels of the language model's figures, with a curve for each training."""

    def panel(title: str, point_of: Callable[[Look], Point | None], line: float | None) -> Panel:
        curves = [
            Series(style, [point for point in map(point_of, result.looks) if point])
            for style, result in trainings.items()
        ]
        return Panel(title, "training step", "bits per token", curves, reference=line)

    def forgetting(look: Look) -> Point | None:
        loss = look.forgetting
        return Point(look.step, loss.change, loss.interval) if loss else None

    def gain(look: Look) -> Point | None:
        loss = look.task_loss
        if loss is None:
            return None
        interval = sorted(-end for end in loss.interval) if loss.interval else None
        return Point(look.step, -loss.change, interval)

    return [
        panel("Forgetting on general text", forgetting, ALARM_BITS),
        panel("KL divergence on general text", lambda look: _point(look, look.kl_bits), None),
        panel("Gain on your data", gain, None),
        panel("KL divergence on your data", lambda look: _point(look, look.task_kl_bits), None),
    ]


def _point(look: Look, value: float | None) -> Point | None:
    return None if value is None else Point(look.step, value)


def _similarity_panel(name: str, looks: Sequence[Look]) -> Panel:
    """Return one training's panel, with a curve for each layer."""
    curves = []
    for layer, colour in enumerate(shades(len(looks[0].cka))):
        points = [_point(look, look.cka[layer]) for look in looks]
        curves.append(Series(Style(f"layer {layer}", colour, "."), list(filter(None, points))))
    return Panel(name, "training step", "similarity to the base (CKA)", curves)


def _probe_panels(training: Style, result: MonitorResult) -> list[Panel]:
    """Return a panel for each task, with two curves for each probed layer."""
    panels = []
    for task in dict.fromkeys(probe.task for probe in result.looks[0].probes):
        base_probes = [probe for probe in result.looks[0].probes if probe.task == task]
        curves = []
        for base_probe, colour in zip(base_probes, shades(len(base_probes)), strict=True):
            layer = base_probe.layer
            frozen, refitted = [], []
            for look in result.looks:
                for probe in look.probes:
                    if (probe.task, probe.layer) == (task, layer):
                        frozen.append(Point(look.step, 100 * probe.frozen))
                        refitted.append(Point(look.step, 100 * probe.refitted))
            curves.append(Series(Style(f"layer {layer}, refitted", colour, "."), refitted))
            curves.append(Series(Style(f"layer {layer}, base's probe", colour, "", "--"), frozen))
        title = f"{task} ({GENERATED_SAMPLE})" if base_probes[0].is_generated else task
        y_label = f"{base_probes[0].metric} (%)"
        panels.append(Panel(f"{title}, {training.name}", "training step", y_label, curves))
    return panels


def _looks_table(trainings: _Trainings) -> Table:
    """Return the table that shows each look's main figures, and exports all of them."""
    rows, values = [], []
    for style, result in trainings.items():
        for look in result.looks:
            figures = look.figures()
            lowest_cka = min((cka for cka in look.cka if cka is not None), default=None)
            shown = [figures.get(key) for key in ("forgetting_bits", "kl_bits", "task_gain_bits")]
            cells = ["–" if value is None else f"{value:z.3f}" for value in (*shown, lowest_cka)]
            rows.append([Cell(text) for text in (style.name, f"{look.step:,}", *cells)])
            values.append({"training": style.name, **look_row(look)})
    in_bits = ("forgetting", "KL divergence", "gain on your data")
    header = ["training", "step", *(f"{name} (bits per token)" for name in in_bits), "lowest CKA"]
    caption = "The CSV file also has every layer and probe."
    return Table(
        "watched_looks", "Every measurement", caption, header, rows, values, is_folded=True
    )
