"""Where it is held: scores by layer for edges and trees, and the mixing weights."""

from collections import defaultdict

from probing.metrics.intervals import Estimate
from probing.reporting import content
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Condition
from probing.reporting.content import Panel, Point, Section, Series, Style
from probing.reporting.run import any_of, mean_score
from probing.results.naming import MEASURES

_CHAIN = Style("linear chain", "#808080", "", ":")
_AXES = {"layerwise": "layer", "layer": "layer", "cumulative": "last layer in the mix"}


def section(catalogue: Catalogue) -> Section:
    found, conditions = Section("Layers"), catalogue.conditions
    for kind, name, title in (
        ("edge", "layer_curves", "Edge probes by layer"),
        ("tree", "tree_curves", "Tree probes by layer"),
    ):
        panels = [
            _curves(catalogue, condition, mode, measure)
            for condition in conditions
            if condition.runs[0].record["kind"] == kind
            for mode in _AXES
            for measure in condition.runs[0].measures
        ]
        caption = (
            "Layer 0 is the embedding output. Bands are 95% intervals for one layer at a time, "
            "and hold the noise that the models share, so overlap does not mean equality."
        )
        found.add_figure(name, title, caption, panels)
    found.add_figure(
        "mixing_weights",
        "Mixing weights",
        "The share that the mix probe gives each layer. With several seeds, bands are over them.",
        [_weights(catalogue, condition) for condition in catalogue.conditions_with(is_mdl=False)],
        shares_scale=True,
    )
    return found


def _curves(catalogue: Catalogue, condition: Condition, mode: str, measure: str) -> Panel:
    points: dict[Style, list[Point]] = defaultdict(list)
    for place in catalogue.places(condition):
        own_mode, _, layer = place.mode.partition(" ")
        if own_mode != mode or place.control.name == "random_labels":
            continue
        runs, style = (
            catalogue.at(place),
            catalogue.style(catalogue.models[place.model], place.control),
        )
        if layer:
            points[style].append(content.score_point(int(layer), mean_score(runs, measure)))
        for number in range(len(any_of(runs).record.get("layers", ()))):
            points[style].append(content.score_point(number, mean_score(runs, measure, number)))
    first, layers = condition.runs[0], {point.x for of in points.values() for point in of}
    if len(layers) < 2:
        points.clear()
    elif chain := first.record.get("chain_baseline"):
        points[_CHAIN] = [Point(layer, 100 * chain[first.split][measure]) for layer in layers]
    series = [Series(style, sorted(of, key=lambda point: point.x)) for style, of in points.items()]
    return Panel(condition.title, _AXES[mode], f"{first.split} {MEASURES[measure]} (%)", series)


def _weights(catalogue: Catalogue, condition: Condition) -> Panel:
    series = []
    for place in catalogue.places(condition):
        if place.mode == "mix" and place.control.name == "none":
            of_seeds = (run.record["mix"]["weights"] for run in catalogue.at(place).values())
            means = map(Estimate.of_mean, zip(*of_seeds, strict=True))
            points = [content.score_point(layer, mean) for layer, mean in enumerate(means)]
            series.append(Series(catalogue.models[place.model].style, points))
    return Panel(condition.title, "layer", "weight (%)", series)
