"""The report's section on interventions: what a probe can read, beside what the model uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from probing.analyses.intervene.findings import (
    AMOUNT_TITLES,
    behaviour_title,
    dose_title,
    finding,
    gap_title,
)
from probing.analyses.intervene.measurements import LayerEffects, Verdict
from probing.analyses.intervene.reliance import behaviour_key, compare_reliance
from probing.analyses.intervene.result import InterveneResult
from probing.analyses.intervene.sample_tables import (
    FLUENCY_CAPTION,
    fluency_table,
    sample_rows,
    shown_prompt,
    text_rows,
)
from probing.analyses.intervene.statements import FIGURE, statement_of
from probing.analyses.intervene.summary import layer_rows
from probing.analyses.intervene.verdicts import with_verdicts
from probing.analyses.probe.result import ProbeResult
from probing.reporting.catalogue import GREY, Catalogue, ShownModel
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import (
    Claim,
    Missing,
    Panel,
    Point,
    Question,
    Section,
    Series,
    State,
    Style,
    percent,
)
from probing.reporting.properties import property_title
from probing.reporting.table import Cell, Table

_PROBE_STYLES = {
    "before": Style("probe, intact", "#000000", "o"),
    "after": Style("probe, after the edit", "#D55E00", "v", "--"),
}
_ARM_STYLES = {
    "edited": Style("edited", "#D55E00", "o"),
    "shuffled": Style("shuffled labels", "#0072B2", "s", "--"),
    "random": Style("random", GREY, "x", "--"),
}
_STATES = {
    Verdict.USED: State("used", "#C9A0DC", "editing the property does more than control edits"),
    Verdict.UNUSED: State("no sign of use", "#F3EAF7", "editing the property changes little"),
    Verdict.UNDECIDED: State("use undecided", "#FFF3C4", "the data are too few to tell"),
    Verdict.UNTESTED: State(
        "use untested", "#E4E4E4", "the edit did not remove the property, or missed the output"
    ),
    Verdict.UNREADABLE: State("not readable", "#FFFFFF", "a linear probe scores near chance"),
    Verdict.TOO_FEW_ROWS: State("too few rows", "#FFF9E3", "a probe could not be tested"),
}
_ROWS_PER_DIMENSION = 2  # An eraser needs more rows than the hidden size, and some are held out.
_MOST_ROWS_UNFOLDED = 14


@dataclass(frozen=True)
class _Sweep:
    """One model's runs of one task and edit, joined into a single result with all their layers."""

    task: str
    model: ShownModel
    result: InterveneResult

    @property
    def title(self) -> str:
        return f"{self.task}: {self.model.name}"


def section(catalogue: Catalogue) -> Section:
    """Return the section, in which each model and task has a row of three panels."""
    conditions = group_runs(catalogue.of_kind(InterveneResult))
    section = Section("Does the model use it?", conditions=conditions)
    section.intro = (
        "A model need not use what a probe can read. So the property is erased or changed in one "
        "layer while the model runs, and the effect on its output is compared with that of two "
        "control edits."
    )
    if not conditions:
        section.questions += _ask_for_an_intervention(catalogue)
        return section

    all_sweeps = []
    for condition in conditions:
        sweeps = _join_runs(catalogue, condition)
        all_sweeps += sweeps
        _add_to_opening(section, catalogue, sweeps)
        edited_models = {sweep.model.key for sweep in sweeps}
        for model in catalogue.models.values():
            if model.key not in edited_models and catalogue.is_last(model.key):
                section.missing.append(_missing_run(model, condition))

    section.add_figure(
        FIGURE,
        "Can be read, and is used",
        "Left: a linear probe's score on new rows, before and after the edit; the dotted line is "
        "the majority baseline. Middle: the model's own output; the dotted line is the unedited "
        "model. Right: how much more the edit does than the closer control edit, with its 95% "
        "interval.",
        [panel for sweep in all_sweeps for panel in _layer_panels(sweep)],
    )
    section.add_figure(
        "doses",
        "By the size of the edit",
        "At the layer where the effect is largest. The line is the intact model.",
        [_doses_panel(sweep) for sweep in all_sweeps],
    )
    section.parts.append(_table(all_sweeps))
    section.parts += _sample_tables(all_sweeps)
    return section


def _join_runs(catalogue: Catalogue, condition: Condition[InterveneResult]) -> list[_Sweep]:
    """Join the runs that measure the same behaviour of the same model, and judge them anew.

    Runs at single layers then make one curve, and one family for Holm's correction. Each layer
    comes from the lowest seed that has it.
    """
    groups = defaultdict[object, list[InterveneResult]](list)
    for run in sorted(condition.runs, key=lambda run: run.result.config.seed):
        result = run.result
        head_and_labels = repr((result.head, result.config.behaviour.labels))
        groups[result.models[0].key, head_and_labels, behaviour_key(result)].append(result)

    sweeps = []
    for results in groups.values():
        first = results[0]
        by_number = {layer.layer: layer for result in reversed(results) for layer in result.layers}
        layers = [by_number[number] for number in sorted(by_number)]
        joined = replace(first, layers=with_verdicts(layers, first.config.intervention.name))
        sweeps.append(_Sweep(condition.title, catalogue.models[first.models[0].key], joined))
    order = list(catalogue.models)
    return sorted(sweeps, key=lambda sweep: order.index(sweep.model.key))


def _add_to_opening(section: Section, catalogue: Catalogue, sweeps: Sequence[_Sweep]) -> None:
    """Add where each model uses one property, and whether it relies on it more than the base."""
    final_sweeps = [sweep for sweep in sweeps if catalogue.is_last(sweep.model.key)]
    for sweep in final_sweeps:
        name = sweep.model.name
        section.findings.append(finding(sweep.result, name))
        section.statements.append(statement_of(sweep.result, name))
        section.claims += [_tile(sweep, layer) for layer in sweep.result.layers]

    base_results = [sweep.result for sweep in sweeps if sweep.model is catalogue.base]
    for sweep in final_sweeps:
        if base_results and sweep.model is not catalogue.base:
            text = compare_reliance(sweep.model.name, sweep.task, sweep.result, base_results)
            if text:
                section.findings.append(text)


def _tile(sweep: _Sweep, layer: LayerEffects) -> Claim:
    """Return a layer's tile of the overview."""
    unit = gap_title(sweep.result)
    return Claim(
        model=sweep.model.name,
        task=f"use of {sweep.result.task_at_site}",
        row=f"use of {sweep.task}",
        layer=layer.layer,
        state=_STATES[layer.verdict],
        shown=f"{layer.excess.value:+.2f}".replace("-", "−"),
        legend=f"In a row of use, a tile gives the edit's effect beyond control edits, in {unit}.",
    )


def _missing_run(model: ShownModel, condition: Condition[InterveneResult]) -> Missing:
    """Return the run that would make the same edit on a model that lacks it."""
    template = condition.first.config
    config = replace(template, model=model.in_place_of(template.model))
    return Missing(f"{condition.title}, {model.name}", asdict(config), [template.seed], "intervene")


def _ask_for_an_intervention(catalogue: Catalogue) -> Iterator[Question]:
    """Yield one question about the use of the first probed task that can be edited, if any can."""
    probed = (run.result for run in catalogue.of_kind(ProbeResult))
    result = next(filter(_can_be_edited, probed), None)
    if result is None:
        return
    config: dict[str, Any] = {
        "task": asdict(result.config.task),
        "data": asdict(replace(result.config.data, folds=None)),  # An intervention has no folds.
    }
    if result.config.part != "residual":
        config["site"] = result.config.site
    has_few_rows = result.data.targets["train"] <= _ROWS_PER_DIMENSION * result.encoder.width
    if has_few_rows and not result.config.data.is_part:
        config["intervention"] = {"name": "steer"}
    runs = []
    for model in catalogue.models.values():
        if catalogue.is_last(model.key):
            run = Missing("", config | {"model": asdict(model.options)}, [], "intervene")
            runs.append(run.on_all_data() if has_few_rows else run)
    names = [model.name for model in catalogue.models.values() if catalogue.is_last(model.key)]
    subject = f"{names[0]} uses" if len(names) == 1 else "the models use"
    yield Question(
        f"Whether {subject} the information about {property_title(result.task_at_site)}.", runs
    )


def _can_be_edited(result: ProbeResult) -> bool:
    """Return whether a probe has learned a property of single spans that `intervene` can take."""
    config = result.config
    is_plain = not (config.model.features or config.model.template)
    return getattr(result.data, "spans", None) == 1 and is_plain and not result.is_at_baseline


def _layer_panels(sweep: _Sweep) -> list[Panel]:
    """Return three panels against the layer: the probe's score, the behaviour, and the gap."""
    result, layers = sweep.result, sweep.result.layers
    probe_curves = []
    for when, style in _PROBE_STYLES.items():
        points = [Point(layer.layer, 100 * getattr(layer.probe, when)) for layer in layers]
        probe_curves.append(Series(style, points))
    behaviour_curves = []
    for arm, style in _ARM_STYLES.items():
        points = [
            Point(layer.layer, getattr(layer.clearest_dose.behaviour, arm)) for layer in layers
        ]
        behaviour_curves.append(Series(style, points))
    gaps = [Point(layer.layer, layer.excess.value, layer.excess.interval) for layer in layers]
    gap_curves = [Series(_ARM_STYLES["edited"], gaps)]

    majority = 100 * layers[0].probe.majority
    intact = layers[0].behaviour.intact
    return [
        Panel(sweep.title, "layer", f"{result.probe_measure} (%)", probe_curves, majority),
        Panel(sweep.title, "layer", behaviour_title(result), behaviour_curves, intact),
        Panel(sweep.title, "layer", f"effect on {gap_title(result)}", gap_curves, 0),
    ]


def _doses_panel(sweep: _Sweep) -> Panel:
    """Return the behaviour against the size of the edit, at the layer with the largest effect."""
    layer = sweep.result.strongest
    curves = []
    for arm, style in _ARM_STYLES.items():
        points = [
            Point(dose.amount, getattr(dose.label_probability or dose.behaviour, arm))
            for dose in layer.doses or ()
        ]
        curves.append(Series(style, points))
    return Panel(
        f"{sweep.title}, layer {layer.layer}",
        AMOUNT_TITLES[sweep.result.config.intervention.name],
        dose_title(sweep.result),
        curves,
        reference=(layer.label_probability or layer.behaviour).intact,
    )


def _table(sweeps: Sequence[_Sweep]) -> Table:
    """Return the table that has a row for each task, model and layer."""
    rows, values = [], []
    for sweep in sweeps:
        names = {"task": sweep.task, "model": sweep.model.name}
        for layer in sweep.result.layers:
            rows.append([*map(Cell, names.values()), *_layer_cells(sweep.result, layer)])
        values += [{**names, **row} for row in layer_rows(sweep.result)]
    header = ["task", "model", "layer", "verdict", "probe before (%)", "probe after (%)"]
    return Table(
        "interventions",
        title="Each layer",
        caption=(
            "Used means that the edit does more than both controls, allowing for the number of "
            "layers and sizes of the edit. The effects are those of all sizes together, or of the "
            "clearest. No sign of use means that the edit is shown to change little; later "
            "layers may rebuild the property. Undecided and untested are no evidence against use."
        ),
        header=[
            *header,
            "output, unedited",
            "output, edited",
            "effect beyond a random edit",
            "effect beyond shuffled labels",
        ],
        rows=rows,
        values=values,
        text_columns=4,
        is_folded=len(rows) > _MOST_ROWS_UNFOLDED,
    )


def _sample_tables(sweeps: Sequence[_Sweep]) -> list[Table]:
    """Return what each steered language model wrote at its strongest layer, and its fluency."""
    texts, values, fluency_rows = [], [], []
    for sweep in sweeps:
        layer = sweep.result.strongest
        if layer.samples is None:
            continue
        title = Cell(sweep.title, f"layer {layer.layer}, towards {sweep.result.label or 'more'}")
        for number, prompt in enumerate(layer.samples.prompts):
            first, *others = text_rows(layer.samples, number)
            texts.append([title, Cell(shown_prompt(prompt)), *first])
            texts += [[Cell(""), Cell(""), *row] for row in others]
        names = {"task": sweep.task, "model": sweep.model.name}
        values += [{**names, **row} for row in sample_rows(layer.samples, layer.layer)]
        fluency = fluency_table(layer.samples, FLUENCY_CAPTION)
        fluency_rows += [[title, *row] for row in fluency.rows]
    if not texts:
        return []
    steered_text = Table(
        "steered_text",
        title="What the steered model writes",
        caption=(
            "The random direction has the same length as the label's. All continuations of a "
            "prompt are sampled with the same noise, so they differ only through the edit."
        ),
        header=["run", "prompt", "strength", "steered", "random direction"],
        rows=texts,
        values=values,
        text_columns=5,
    )
    header = ["run", *fluency.header]
    title_text = "The cost in fluency"
    return [steered_text, replace(fluency, title=title_text, header=header, rows=fluency_rows)]


def _layer_cells(result: InterveneResult, layer: LayerEffects) -> list[Cell]:
    """Return the cells of a layer's row, from its number on."""
    behaviour = layer.clearest_dose.behaviour
    cells = [
        Cell(str(layer.layer)),
        Cell(str(layer.verdict)),
        Cell(percent(layer.probe.before), f"majority {percent(layer.probe.majority)}"),
        Cell(percent(layer.probe.after)),
        Cell(f"{behaviour.intact:.3f}", behaviour_title(result)),
        Cell(f"{behaviour.edited:.3f}"),
    ]
    for gap in layer.deciding_gaps.values():
        interval = " to ".join(f"{end:+.3f}" for end in gap.interval or ())
        cells.append(Cell(f"{gap.value:+.3f}", interval, is_strong=layer.verdict is Verdict.USED))
    return cells
