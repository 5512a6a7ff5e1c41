"""Describe a finished intervention: what a probe reads at each layer, and what the edit does."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

from probing.analyses.intervene.findings import (
    AMOUNT_TITLES,
    change_title,
    dose_title,
    finding,
    gap_title,
)
from probing.analyses.intervene.measurements import Dose, Gap, LayerEffects, Verdict
from probing.analyses.intervene.result import BITS_OF, CONTROLS, InterveneResult
from probing.analyses.intervene.sample_tables import (
    FLUENCY_CAPTION,
    fluency_table,
    sample_rows,
    shown_prompt,
    text_rows,
)
from probing.errors import numbered
from probing.metrics.behaviour import BITS, MEASURES, title_of
from probing.metrics.outcomes import HEADLINES
from probing.metrics.units import Quantity
from probing.models.eraser_file import file_name
from probing.models.site import PART_METHODS, Part, site_label
from probing.reporting.suggested_command import NextStep, repeat_step, report_step
from probing.reporting.summary import Summary, score_table
from probing.reporting.table import Row, Table, columns_of, text_table
from probing.runs.overrides import override
from probing.runs.record import Run
from probing.runs.result import CurvePoint, Method
from probing.runs.scores import Score, flat, scores_of

_IS_USED = {
    Verdict.USED: "yes",
    Verdict.UNUSED: "no sign",
    Verdict.UNDECIDED: "undecided",
    Verdict.UNTESTED: "untested",
    Verdict.UNREADABLE: "not readable",
    Verdict.TOO_FEW_ROWS: "too few rows",
}
"""Each verdict as an answer to whether the property is used."""
_METHODS = {
    "erase": Method(
        "To test its use, a property was erased from one layer at a time by LEACE",
        ("belrose2023leace", "elazar2021amnesic"),
    ),
    "steer": Method(
        "To test its use, a label's direction was added to one layer at a time",
        ("marks2024geometry",),
    ),
    "neurons": Method(
        "To test its use, the coordinates that best tell a property were set to their means"
    ),
}


def summarize(run: Run[InterveneResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    strongest = [
        Score("strongest", "layer", result.strongest.layer),
        *_layer_scores(result.strongest, result.config.part),
    ]
    by_layer = [
        score for layer in result.layers for score in _layer_scores(layer, result.config.part)
    ]
    rows = layer_rows(result)
    return Summary(
        scores=score_table(run, strongest, by_layer),
        headline=_headline(result),
        next_step=_next_step(result),
        quantities={
            "behaviour/edited": _behaviour_quantity(result),
            "edit_share/edited": Quantity("size of the edit", "share of the variance"),
            "kl_bits/edited": Quantity("KL divergence", "bits"),
            "label_probability/edited": Quantity(dose_title(result), "%"),
        },
        rows=rows,
        display=_display(run),
        findings=[finding(result, str(result.config.model.label))],
        tables=[
            Table("layers", values=rows),
            Table("doses", values=_dose_rows(result)),
            Table("samples", values=all_sample_rows(result)),
        ],
        curves=[curve_point(layer) for layer in result.layers],
        methods=_methods(result),
    )


def curve_point(layer: LayerEffects) -> CurvePoint:
    """Return a layer's point of the curves that W&B draws. The layer stands in for the step."""
    return {"step": layer.layer, **flat(_layer_scores(layer))}


def layer_rows(result: InterveneResult) -> list[Row]:
    """Return a row for each layer, with its verdict and its unrounded measurements."""
    return [
        {
            "layer": layer.layer,
            "amount": layer.amount,
            "verdict": str(layer.verdict),
            "behaviour_measure": result.behaviour_measure,
            **flat(_whole_layer_scores(layer)),
            **flat(_dose_scores(layer)),
        }
        for layer in result.layers
    ]


def all_sample_rows(result: InterveneResult) -> list[Row]:
    """Return a row for each text that the steered model wrote, at every layer."""
    layers = [(layer.samples, layer.layer) for layer in result.layers if layer.samples]
    return [row for samples, number in layers for row in sample_rows(samples, number)]


def _dose_rows(result: InterveneResult) -> list[Row]:
    """Return a row for each layer and size of the edit, or none if only one size was tried."""
    return [
        {"layer": layer.layer, "amount": dose.amount, **flat(_dose_scores(dose))}
        for layer in result.layers
        for dose in layer.doses or ()
    ]


def _layer_scores(layer: LayerEffects, part: Part = "residual") -> list[Score]:
    """Return all scores of a layer. Those that depend on the dose are of the largest one."""
    scores = _whole_layer_scores(layer) + _dose_scores(layer)
    return [replace(score, site=site_label(f"layer {layer.layer}", part)) for score in scores]


def _whole_layer_scores(layer: LayerEffects) -> list[Score]:
    """Return the scores that a layer has only once: the probes', and the dose curve's gaps."""
    groups = {"probe": vars(layer.probe)}
    if layer.probe_at_head:
        groups["probe_at_head"] = vars(layer.probe_at_head)
    if layer.readability:
        groups["readability"] = {"score": layer.readability.score}
    scores = scores_of(groups)
    if layer.curve:
        scores += _gap_scores("curve_gap", layer.curve.gaps)
    return scores


def _dose_scores(dose: Dose) -> list[Score]:
    """Return each measure of one dose in each arm, and the gaps to the controls."""
    names = ("behaviour", "edit_share", "kl_bits", "label_probability")
    groups = {name: vars(getattr(dose, name)) for name in names if getattr(dose, name)}
    return scores_of(groups, headline="edited") + _gap_scores("gap", dose.gaps)


def _gap_scores(group: str, gaps: Mapping[str, Gap]) -> list[Score]:
    """Return a score with its interval for the gap to each control."""
    return [
        Score(group, control, gap.value, interval=gap.interval or (None, None))
        for control, gap in gaps.items()
    ]


def _headline(result: InterveneResult) -> str:
    """Return the layers of each verdict, on one line."""
    if result.is_generated:
        return result.marked("no finding")
    clauses = []
    for verdict, answer in _IS_USED.items():
        layers = [layer.layer for layer in result.layers if layer.verdict is verdict]
        if layers:
            clauses.append(f"{answer} at {numbered('layer', layers)}")
    return f"used: {'; '.join(clauses)}"


def _next_step(result: InterveneResult) -> NextStep:
    """Return the step that edits each layer in turn, unless this run did so."""
    if result.config.layers:
        return repeat_step("test every layer", "intervene", {"layer": "all"})
    return report_step(result)


def _display(run: Run[InterveneResult]) -> list[Table | str]:
    """Return the tables and sentences that the terminal and a notebook show before the finding."""
    result = run.result
    display: list[Table | str] = [_probes_table(result)]
    for layer in result.layers:
        readability = layer.readability
        if readability and readability.score is not None:
            quantity = _probe_quantity(readability.measure)
            lead = quantity.change(
                readability.above_chance.value, readability.above_chance.interval
            )
            display.append(
                f"At layer {layer.layer}, a probe with more training rows has {quantity.title} "
                f"{quantity.amount(readability.score)}, which differs from chance by {lead}."
            )
    display.append(_effects_table(result))
    if result.strongest.doses:
        display.append(_doses_table(result))
    display += _sample_tables(result.strongest)
    if result.config.intervention.name == "erase":
        eraser = override("model.erase", run.folder / file_name(result.strongest.layer))
        display.append(f"To use the erased model in another command, add\n  {shlex.quote(eraser)}")
    return display


def _probe_quantity(measure: str) -> Quantity:
    """Return what a probe's score measures, given the title that the record has."""
    metric = next((metric for metric in HEADLINES.values() if metric.title == measure), None)
    return Quantity.of(metric) if metric else Quantity(measure)


def _behaviour_quantity(result: InterveneResult) -> Quantity:
    """Return what the model's own behaviour is measured in."""
    metric = BITS if result.head.name in BITS_OF else MEASURES[result.behaviour_measure]
    return Quantity.of(metric, title_of(metric, result.head.name))


def _probes_table(result: InterveneResult) -> Table:
    """Return a row for each layer, which shows whether the edit took the property out."""
    intervention = result.config.intervention.name
    quantity = _probe_quantity(result.probe_measure)
    rows = []
    for layer in result.layers:
        cells = {"layer": str(layer.layer)}
        for place, check in (("", layer.probe), (", at the output token", layer.probe_at_head)):
            if check:
                cells[f"before the edit{place}"] = quantity.number(check.before)
            if check and intervention != "steer":  # A shift leaves a refitted probe as it was.
                cells[f"after the edit{place}"] = quantity.number(check.after)
        rows.append(cells)
    caption = (
        f"Can the property be read? This is the {quantity.heading} of a probe, a linear model "
        "that is trained on the layer's activations. A constant answer gets "
        f"{quantity.amount(result.layers[0].probe.majority)}."
    )
    if result.layers[0].probe_at_head:
        caption += " The output token is the mask, or the token that a classifier reads."
    return _table_of("probes", rows, caption)


def _effects_table(result: InterveneResult) -> Table:
    """Return a row for each layer, with the figures that decide its verdict."""
    first = result.layers[0]
    quantity = gap_quantity = _behaviour_quantity(result)
    if first.label_probability:
        gap_quantity = Quantity(change_title(result), "log-odds")
    if first.curve:
        quantity = gap_quantity
        measured = f"the change in the {gap_title(result)} on {result.behaviour_data}"
    else:
        measured = (
            f"the model's {quantity.heading} on {result.behaviour_data}, which is "
            f"{quantity.number(first.behaviour.intact)} without any edit"
        )
    excess = Quantity("excess", gap_quantity.change_unit).heading
    rows = []
    for layer in result.layers:
        dose, gap = layer.clearest_dose, layer.excess
        arms = layer.curve.slopes if layer.curve else dose.behaviour
        size = "all" if layer.curve else f"{dose.amount:g}"
        cells = {"layer": str(layer.layer), AMOUNT_TITLES[result.config.intervention.name]: size}
        cells |= {arm: quantity.number(getattr(arms, arm)) for arm in ("edited", *CONTROLS)}
        cells[excess] = gap_quantity.number(gap.value, signed=True)
        cells["95% interval"] = gap_quantity.ends(gap.interval, signed=True)
        rows.append(cells | {"used": _IS_USED[layer.verdict]})
    caption = (
        f"Is it used? This is {measured}. Two control edits of the same size are made along "
        "random directions and for shuffled labels. The excess is how much more the edit does than "
        "the control that does most. A verdict also allows for the number of tests."
    )
    return _table_of("verdicts", rows, caption)


def _table_of(name: str, rows: Sequence[Mapping[str, str]], caption: str) -> Table:
    """Return a table from rows that hold their texts by the titles of their columns."""
    header = columns_of(rows)
    return text_table(
        name, header, [[row.get(key, "-") for key in header] for row in rows], caption
    )


def _doses_table(result: InterveneResult) -> Table:
    """Return a row for each size of the edit, at the layer where its effect is largest."""
    layer = result.strongest
    quantity = _behaviour_quantity(result)
    if layer.label_probability:
        quantity = Quantity(dose_title(result), "%")
    rows = []
    for dose in layer.all_doses:
        arms = dose.label_probability or dose.behaviour
        rows.append([f"{dose.amount:g}", *map(quantity.number, astuple(arms))])
    header = [AMOUNT_TITLES[result.config.intervention.name], "no edit", "edited", *CONTROLS]
    caption = f"The {quantity.heading} for each size of the edit at layer {layer.layer}:"
    return text_table("by_dose", header, rows, caption)


def _sample_tables(layer: LayerEffects) -> list[Table]:
    """Return what the steered model wrote after the first prompt, and its fluency after all."""
    samples = layer.samples
    if samples is None:
        return []
    prompt = shown_prompt(samples.prompts[0])
    opening = f'At layer {layer.layer}, what the model writes after "{prompt}":'
    header = ["strength", "steered", "random direction"]
    caption = f"Its fluency over {len(samples.prompts)} prompts. {FLUENCY_CAPTION}"
    return [
        text_table("steered_text", header, text_rows(samples, 0), opening),
        fluency_table(samples, caption),
    ]


def _methods(result: InterveneResult) -> list[Method]:
    """Return the run's sentences for the methods paragraph."""
    options = result.config.intervention
    controls = Method(
        f"The effect on {gap_title(result)} was set against {options.draws} random edits and "
        f"{options.draws} that were fitted to shuffled labels"
    )
    methods = [_METHODS[options.name], controls]
    if result.config.part != "residual":
        methods.append(Method(PART_METHODS[result.config.part]))
    return methods
