"""RSA and CKA, by layer and by text."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from probing.analyses.similarity.result import (
    MEASURES,
    WITH_FLOORS,
    WITH_INTERVALS,
    Layer,
    SimilarityResult,
)
from probing.errors import numbered
from probing.reporting import series
from probing.reporting.catalogue import GREY, Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import Condition, any_of, group_runs
from probing.reporting.content import Finding, Missing, Panel, Point, Section, Series, Style
from probing.reporting.table import Cell, Table
from probing.runs.record import Run
from probing.runs.settings import ControlOptions

Shown = dict[str, dict[Style, SimilarityResult]]
"""By text, then by model."""

_ALIKE = 0.95
_FLOOR = Style("shuffled tokens", GREY, "", ":")


def section(catalogue: Catalogue) -> Section:
    """A figure for each measure, with a panel for each text."""
    texts = group_runs(catalogue.of_kind(SimilarityResult))
    found = Section("Representational similarity", conditions=texts)
    shown: Shown = {}
    usual = [model.style for model in catalogue.others]  # A series is in the order of its steps.
    for text in texts:
        pairs: dict[Style, dict[int, Run[SimilarityResult]]] = {}
        for run in text.runs:
            catalogue.keep(pairs.setdefault(_style(catalogue, run.result), {}), run)
        # Seeds draw overlapping samples of one text, so their intervals cannot be pooled.
        order = sorted(pairs, key=lambda x: ([*usual, x].index(x), x.name))
        shown[text.title] = {style: any_of(pairs[style]) for style in order}
        catalogue.left_out += [
            f"{run.folder.name} is a further sample of {text.title}; the lowest seed is shown."
            for seeds in pairs.values()
            for run in seeds.values()
            if run.result is not any_of(seeds)
        ]
    for measure in WITH_INTERVALS:
        name = MEASURES[measure]
        panels = [
            Panel(title, "layer", name, [_series(style, run, measure) for style, run in of.items()])
            for title, of in shown.items()
        ]
        caption = (
            f"{name[0].upper()}{name[1:]} between each model and {catalogue.base.name}, on each "
            "text. 1 is unchanged. Bands are 95% intervals over groups of sentences."
        )
        found.add_figure(
            measure, f"{name[0].upper()}{name[1:]} by layer and by text", caption, panels, True
        )
    found.add_figure(
        "alignment",
        "Further measures by layer",
        "The Procrustes distance is 0 if a rotation makes two layers equal; the others are 1 if "
        "nothing changed. Dotted lines are the floors: the same with one model's tokens shuffled.",
        [_with_floors(text, of, measure) for text, of in shown.items() for measure in WITH_FLOORS],
    )
    if shown:
        found.parts.append(_table(shown))
        found.findings = _findings(shown, catalogue)
        found.answers = list(_answers(shown, catalogue))
    compared = {style for of_text in shown.values() for style in of_text}
    found.missing = [
        _missing(catalogue, model, text)
        for text in texts
        for model in catalogue.others
        if model.style in compared and model.style not in shown[text.title]
    ]
    return found


def over_training(catalogue: Catalogue) -> Section:
    """Each layer's RSA with the base, against steps."""
    found, panels, base, came = Section(series.TITLE), [], catalogue.base.key, []
    for text in group_runs(catalogue.of_kind(SimilarityResult)):
        points: dict[ModelKey, list[Point]] = {}
        for result in sorted((run.result for run in text.runs), key=lambda x: -x.config.seed):
            others = {used.key for used in result.models} - {base}
            if len(others) == 1 and base in (x.key for x in result.models) and not result.control:
                points[others.pop()] = own = list(
                    _series(catalogue.base.style, result, "rsa").points
                )
                points[base] = [Point(point.x, 1) for point in own]
        panels += series.by_step_and_layer(catalogue, text.title, "RSA with the base", points)
        top = {key: own[-1] for key, own in points.items() if own}
        for own_series in (x for x in catalogue.series if x.last in top and base in x.steps):
            came.append(
                f"In {own_series.style.name}, the top layer's RSA on {text.title} ends at "
                f"{top[own_series.last].y:.3f}, and half of that fall had come by step "
                f"{series.halfway_step(own_series, top, 1):,}."
            )
    found.findings = came[: len(catalogue.series)]
    caption = "Bands are 95% intervals over groups of sentences."
    found.add_figure("steps_similarity", "Similarity against steps", caption, panels, True)
    return found


def _with_floors(text: str, runs: dict[Style, SimilarityResult], measure: str) -> Panel:
    curves = []
    for style, run in runs.items():
        floors = [Point(x.layer, y) for x in run.layers if (y := x.floor(measure)) is not None]
        curves += [_series(style, run, measure), Series(_FLOOR, floors)]
    return Panel(text, "layer", WITH_FLOORS[measure], curves)


def _style(catalogue: Catalogue, run: SimilarityResult) -> Style:
    first, second = (catalogue.models[used.key] for used in run.models)
    if second is catalogue.base and not run.control:
        first, second = second, first
    style = catalogue.style(second.key, run.control.title if run.control else "")
    if first is catalogue.base:
        return style
    return replace(style, name=f"{style.name}, against {first.name}", line="-.")


def _series(style: Style, run: SimilarityResult, measure: str) -> Series:
    layers = (layer for layer in run.layers if layer.scores().get(measure) is not None)
    return Series(style, [Point(x.layer, x.scores()[measure], x.interval(measure)) for x in layers])


def _cell(layer: Layer, measure: str) -> Cell:
    if layer.scores().get(measure) is None:
        return Cell("–", "undefined" if measure in layer.scores() else "")
    if (floor := layer.floor(measure)) is not None:
        return Cell(f"{layer.scores()[measure]:.3f}", f"floor {floor:.3f}")
    ends = layer.interval(measure)
    return Cell(f"{layer.scores()[measure]:.3f}", f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else "")


def _table(shown: Shown) -> Table:
    rows, values, measures = [], [], MEASURES | WITH_FLOORS
    for text, of_text in shown.items():
        for style, run in of_text.items():
            for layer in run.layers:
                names = {"text": text, "model": style.name, "layer": layer.layer}
                rows.append(
                    [*(Cell(str(x)) for x in names.values()), *(_cell(layer, m) for m in measures)]
                )
                values.append(names | layer.row())
    header = ["text", "model", "layer", *measures.values()]
    caption = "Against the base, with 95% intervals."
    return Table("similarity", "Similarity at each layer", caption, header, rows, values, 3, True)


def _missing(catalogue: Catalogue, model: ShownModel, text: Condition[SimilarityResult]) -> Missing:
    like = text.first.config
    config = replace(
        like,
        model=catalogue.base.in_place_of(like.model),
        other=model.in_place_of(like.other),
        control=ControlOptions(),
    )
    what = f"similarity on {text.title}, {model.name}"
    return Missing(what, asdict(config), [like.seed], "similarity")


def _answers(shown: Shown, catalogue: Catalogue) -> Iterator[Finding]:
    for model in (x for x in catalogue.others if catalogue.is_last(x.key)):
        runs = (of_text[model.style] for of_text in shown.values() if model.style in of_text)
        layers = [layer for run in runs for layer in run.layers if layer.rsa is not None]
        if layers:
            yield Finding(rsa_verdict(layers, model.name), "rsa", model.name)


def rsa_verdict(layers: Sequence[Layer], model: str) -> str:
    """Say where RSA is below `_ALIKE` on any text. Either verdict needs the whole interval."""
    intervals = [(layer.layer, layer.rsa_interval or [-1, 1]) for layer in layers]
    apart = {number for number, (_, high) in intervals if high < _ALIKE}
    undecided = {number for number, (low, _) in intervals if low < _ALIKE} - apart
    lowest, lowest_layer = min((x.rsa, x.layer) for x in layers if x.rsa is not None)
    if apart:
        return (
            f"RSA with the base is below {_ALIKE} at {numbered('layer', sorted(apart))} of "
            f"{model}, and lowest at layer {lowest_layer}: {lowest:.2f}."
        )
    if undecided:
        return (
            f"There is too little text to say whether RSA with the base reaches {_ALIKE} at "
            f"{numbered('layer', sorted(undecided))} of {model}. Its lowest estimate is "
            f"{lowest:.2f}."
        )
    return f"RSA with the base is at least {_ALIKE} at every layer of {model}."


def _findings(shown: Shown, catalogue: Catalogue) -> list[str]:
    findings = []
    for model in (x for x in catalogue.others if catalogue.is_last(x.key)):
        parts = []
        for text, of_text in shown.items():
            if run := of_text.get(model.style):
                cells = [(x.layer, _cell(x, "rsa")) for x in (run.layers[1], run.layers[-1])]
                at = [
                    f"{c.text} at layer {n}" + f" ({c.detail})" * bool(c.detail)
                    for n, c in dict(cells).items()
                ]
                parts.append(f"on {text} is {' and '.join(at)}")
        if parts:
            findings.append(f"RSA between {model.name} and the base {'; '.join(parts)}.")
    return findings
