"""What can be read beside what is used, for each model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from probing.analyses.intervene.measurements import Gap, Layer, Verdict
from probing.analyses.intervene.result import AMOUNTS, InterveneResult
from probing.analyses.intervene.verdicts import with_verdicts
from probing.analyses.probe.result import ProbeResult
from probing.errors import numbered
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting import content
from probing.reporting.catalogue import GREY, Catalogue, ShownModel
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import (
    Claim,
    Finding,
    Missing,
    Panel,
    Point,
    Question,
    Section,
    Series,
    State,
    Style,
)
from probing.reporting.table import Cell, Table

_PROBES = {
    "before": Style("probe, intact", "#000000", "o"),
    "after": Style("probe, after the edit", "#D55E00", "v", "--"),
}
_ARMS = {
    "edited": Style("edited", "#D55E00", "o"),
    "shuffled": Style("shuffled labels", "#0072B2", "s", "--"),
    "random": Style("random", GREY, "x", "--"),
}
_FIGURE = "read_and_used"
_ROWS_FOR_A_DIMENSION = 2  # An eraser needs more rows than the width, and some are held out.
_STATES = {
    Verdict.USED: State("used", "#C9A0DC"),
    Verdict.UNUSED: State("no sign of use", "#F3EAF7"),
    Verdict.UNDECIDED: State("use undecided", "#FFF3C4"),
    Verdict.UNTESTED: State("use untested", "#E4E4E4"),
    Verdict.UNREADABLE: State("not readable", "#FFFFFF"),
    Verdict.TOO_FEW_ROWS: State("too few rows", "#FFF9E3"),
}

Joined = tuple[ShownModel, InterveneResult]
"""A model's runs of one condition and one behaviour, as one."""


def section(catalogue: Catalogue) -> Section:
    """Each model has a row of panels: what a probe reads, what the model does, and the gap."""
    conditions = group_runs(catalogue.of_kind(InterveneResult))
    found, panels, doses = Section("Read, and used", conditions=conditions), [], []
    shown = list[tuple[str, Joined]]()
    for condition in conditions:
        runs = _joined(catalogue, condition)
        for model, result in runs:
            title = f"{condition.title}: {model.name}"
            panels += _panels(title, result)
            doses.append(_doses(title, result))
            shown.append((condition.title, (model, result)))
            if catalogue.is_last(model.key):
                found.answers.append(Finding(result.finding(model.name), _FIGURE, model.name))
                found.claims += [_tile(model, condition.title, result, x) for x in result.layers]
        found.answers += _changes(catalogue, condition.title, runs)
        done = {model.key for model, _ in runs}
        found.missing += [
            _missing(model, condition)
            for model in catalogue.models.values()
            if model.key not in done and catalogue.is_last(model.key)
        ]
    if not conditions:
        found.questions += _question(catalogue)
    found.add_figure(
        _FIGURE,
        "Can be read, and is used",
        "Left: a linear probe on fresh rows, over the majority's line. Middle: the model's own "
        "behaviour, about the intact model's line. Right: the edit's effect beyond the control "
        "that it beats least surely, with a 95% interval over texts and draws.",
        panels,
    )
    caption = "At the layer where the effect is largest. The line is the intact model."
    found.add_figure("doses", "By the size of the edit", caption, doses)
    if shown:
        found.parts.append(_table(shown))
    return found


def _tile(model: ShownModel, title: str, result: InterveneResult, layer: Layer) -> Claim:
    shown = f"{layer.least_gap.value:+.2f}".replace("-", "−")
    legend = f"A tile of use gives the edit's effect beyond its controls, in {result.gap_title}."
    task, state = f"use of {result.task_label}", _STATES[layer.verdict]
    return Claim(model.name, task, f"use of {title}", layer.layer, state, shown, legend=legend)


def _missing(model: ShownModel, condition: Condition[InterveneResult]) -> Missing:
    like = condition.first.config
    config = replace(like, model=model.in_place_of(like.model))
    return Missing(f"{condition.title}, {model.name}", asdict(config), [like.seed], "intervene")


def _question(catalogue: Catalogue) -> Iterator[Question]:
    """Of the probed tasks that can be edited, the first."""
    for run in catalogue.of_kind(ProbeResult):
        result, config = run.result, run.result.config
        is_plain = not (config.model.features or config.model.template or config.data.folds)
        if getattr(result.data, "spans", None) == 1 and is_plain and not result.is_at_baseline:
            own = {key: asdict(getattr(config, key)) for key in ("task", "data")}
            models = (x for x in catalogue.models.values() if catalogue.is_last(x.key))
            is_small = result.data.targets["train"] <= _ROWS_FOR_A_DIMENSION * result.encoder.width
            if is_small and not config.data.is_part:
                own["intervention"] = {"name": "steer"}
            runs = [
                Missing("", own | {"model": asdict(x.options)}, [], "intervene") for x in models
            ]
            runs = [x.on_all_data() for x in runs] if is_small else runs
            yield Question(f"Whether {result.task_label} is used, and not only held.", runs)
            return


def _joined(catalogue: Catalogue, condition: Condition[InterveneResult]) -> list[Joined]:
    """A sweep over layers is one curve and one family. Each layer comes from its lowest seed."""
    groups = defaultdict[object, list[InterveneResult]](list)
    for result in sorted((run.result for run in condition.runs), key=lambda x: x.config.seed):
        read = repr((result.head, result.config.behaviour.labels))
        groups[result.models[0].key, read, *_behaviour(result)].append(result)
    found = []
    for results in groups.values():
        layers = {layer.layer: layer for result in reversed(results) for layer in result.layers}
        in_order = [layers[number] for number in sorted(layers)]
        judged = with_verdicts(in_order, results[0].config.intervention.name)
        whole = replace(results[0], layers=judged)
        found.append((catalogue.models[results[0].models[0].key], whole))
    return sorted(found, key=lambda pair: list(catalogue.models).index(pair[0].key))


def _behaviour(result: InterveneResult) -> tuple[str, str]:
    return result.gap_title, result.fingerprints["behaviour"]


def _changes(catalogue: Catalogue, title: str, runs: Sequence[Joined]) -> list[Finding]:
    """Whether a tuned model relies on the property more, or less, than its base."""
    bases, found = [result for model, result in runs if model is catalogue.base], []
    for model, result in runs:
        if not bases or model is catalogue.base or not catalogue.is_last(model.key):
            continue
        base = next((x for x in bases if _behaviour(x) == _behaviour(result)), None)
        shared = {x.layer for x in result.layers} & {x.layer for x in (base or bases[0]).layers}
        if shared and base is None:
            own, theirs = (_used_at(x, shared) for x in (result, bases[0]))
            text = (
                f"{model.name} is shown to use {title} at {own}, by {result.gap_title}; the base "
                f"at {theirs}, by {bases[0].gap_title}. The sizes of those effects do not compare."
            )
            found.append(Finding(text, _FIGURE, model.name))
        elif shared and base:
            text = _comparison(model.name, title, result, base, shared)
            found.append(Finding(text, _FIGURE, model.name))
    return found


def _used_at(result: InterveneResult, among: set[int]) -> str:
    used = [x.layer for x in result.layers if x.layer in among and x.verdict is Verdict.USED]
    return numbered("layer", used) if used else "no layer"


def _comparison(
    name: str, title: str, tuned: InterveneResult, base: InterveneResult, shared: set[int]
) -> str:
    """The one that is said to rely on it more must be shown to use it."""
    layers = ([x for x in of.layers if x.layer in shared] for of in (tuned, base))
    pairs, ways = list(zip(*layers, strict=True)), defaultdict(list)
    gaps = [_less(_comparable_gap(a), _comparable_gap(b)) for a, b in pairs]
    for (own, theirs), gap, p in zip(pairs, gaps, holm([x.p_zero for x in gaps]), strict=True):
        if p < ALPHA and (own if gap.value > 0 else theirs).verdict is Verdict.USED:
            ways["more" if gap.value > 0 else "less"].append(own.layer)
    if parts := [f"{way} than the base at {numbered('layer', at)}" for way, at in ways.items()]:
        return f"{name} relies on {title} {content.listed(parts)}."
    return f"Whether {name} relies on {title} more or less than the base is undecided."


def _comparable_gap(layer: Layer) -> Gap:
    """The whole curve's or the largest dose's, since the clearest dose may differ by model."""
    return (layer.curve or layer).gaps["shuffled"]


def _less(a: Gap, b: Gap) -> Estimate:
    """As if they were independent, which is too wide for two models on one text."""
    return Estimate(a.value - b.value, (*a.variances, *b.variances))


def _panels(title: str, result: InterveneResult) -> list[Panel]:
    layers, first = result.layers, result.layers[0]
    read = [
        Series(style, [Point(x.layer, 100 * getattr(x.probe, key)) for x in layers])
        for key, style in _PROBES.items()
    ]
    used = [
        Series(style, [Point(x.layer, getattr(x.clearest_dose.behaviour, key)) for x in layers])
        for key, style in _ARMS.items()
    ]
    gaps = [Point(x.layer, x.least_gap.value, x.least_gap.interval) for x in layers]
    return [
        Panel(title, "layer", f"{result.probe_measure} (%)", read, 100 * first.probe.majority),
        Panel(title, "layer", result.measure_title, used, first.behaviour.intact),
        Panel(title, "layer", f"effect on {result.gap_title}", [Series(_ARMS["edited"], gaps)], 0),
    ]


def _doses(title: str, result: InterveneResult) -> Panel:
    layer = result.strongest
    arms = [(x.amount, x.label_probability or x.behaviour) for x in layer.doses or ()]
    curves = [
        Series(style, [Point(amount, getattr(of, key)) for amount, of in arms])
        for key, style in _ARMS.items()
    ]
    intact, axis = (
        (layer.label_probability or layer.behaviour).intact,
        AMOUNTS[result.config.intervention.name],
    )
    return Panel(f"{title}, layer {layer.layer}", axis, result.dose_title, curves, intact)


def _table(shown: Sequence[tuple[str, Joined]]) -> Table:
    rows, values = [], []
    for task, (model, result) in shown:
        names = {"task": task, "model": model.name}
        rows += [[*map(Cell, names.values()), *_cells(result, layer)] for layer in result.layers]
        values += [names | row for row in result.rows()]
    header = ["task", "model", "layer", "verdict", "probe", "after", "intact", "edited"]
    caption = (
        "Used means that the edit does more than both controls, allowing for the number of layers "
        "and doses. The gaps are those of the whole dose curve, or of the clearest dose. No sign "
        "of use means that the edit is shown to change little; later layers may rebuild the "
        "property. Undecided and untested say nothing against use."
    )
    header += ["beyond random", "beyond shuffled"]
    return Table("interventions", "Each layer", caption, header, rows, values, 4, len(rows) > 14)


def _cells(result: InterveneResult, layer: Layer) -> list[Cell]:
    probe, arms, is_used = layer.probe, layer.clearest_dose.behaviour, layer.verdict is Verdict.USED
    gaps = (
        Cell(f"{x.value:+.3f}", " to ".join(f"{end:+.3f}" for end in x.interval or ()), is_used)
        for x in layer.deciding_gaps.values()
    )
    return [
        Cell(str(layer.layer)),
        Cell(str(layer.verdict)),
        Cell(content.percent(probe.before), f"majority {content.percent(probe.majority)}"),
        Cell(content.percent(probe.after)),
        Cell(f"{arms.intact:.3f}", result.measure_title),
        Cell(f"{arms.edited:.3f}"),
        *gaps,
    ]
