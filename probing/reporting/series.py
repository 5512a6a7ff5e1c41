"""Panels that show a score against the training step, for each series of checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probing.reporting.answer_parts import Source, Statement, Topic
from probing.reporting.catalogue import Catalogue, ModelKey, ShownSeries, shades
from probing.reporting.content import Panel, Point, Series, Style

TITLE = "Over training"
"""The title of the section to which each analysis adds these panels."""
INTRO = "The saved checkpoints of a training are measured like the last, to show when it changed."

# Steps get a log scale if the last is over this many times the first that is not 0.
_RATIO_FOR_LOG_SCALE = 100


def by_step(
    catalogue: Catalogue, title: str, y_label: str, points: Mapping[ModelKey, Point]
) -> Panel:
    """Return a panel with a curve for each series, from one point for each model.

    The base's score is also drawn as a level line, since it may be no step of a series.
    """
    curves = []
    for series in catalogue.series:
        curve = _curve_over_steps(series, points)
        if curve:
            curves.append(Series(series.style, curve))
    base_point = points.get(catalogue.base.key)
    return _panel(title, y_label, curves, base_point.y if base_point else None)


def by_step_and_layer(
    catalogue: Catalogue,
    title: str,
    y_label: str,
    points: Mapping[ModelKey, Sequence[Point]],
    unit: str = "layer",
) -> list[Panel]:
    """Return a panel for each series, with a curve for each layer.

    Each model has a point for each layer, whose x is the layer's number. `unit` is the legend's
    word for a layer.
    """
    points_by_layer: dict[int, dict[ModelKey, Point]] = {}
    for key, model_points in points.items():
        for point in model_points:
            points_by_layer.setdefault(int(point.x), {})[key] = point
    layers = sorted(points_by_layer)
    panels = []
    for series in catalogue.series:
        curves = []
        for layer, colour in zip(layers, shades(len(layers)), strict=True):
            curve = _curve_over_steps(series, points_by_layer[layer])
            curves.append(Series(Style(f"{unit} {layer}", colour, "."), curve))
        panel_title = f"{title}, {series.style.name}" if len(catalogue.series) > 1 else title
        panels.append(_panel(panel_title, y_label, curves))
    return panels


def halfway_step(series: ShownSeries, points: Mapping[ModelKey, Point], start: float) -> int:
    """Return the first step at which a score is halfway from `start` to the last checkpoint's."""
    total_change = points[series.last].y - start
    scores = ((step, points[key].y) for key, step in series.steps.items() if key in points)
    # Multiplying both sides by the total change makes the test hold for a fall as for a rise.
    return next(step for step, y in scores if (y - start) * total_change >= total_change**2 / 2)


def timing(
    catalogue: Catalogue, series: ShownSeries, change: str, step: int, evidence: str
) -> Statement:
    """Return the statement that half of a change in the last checkpoint had come by that step."""
    last_step = series.steps[series.last]
    return Statement(
        Topic.WHERE,
        catalogue.models[series.last].name,
        claim=f"had reached half of {change} by step {step:,} of {last_step:,}",
        figures=f"that is {step / max(1, last_step):.0%} of the training",
        evidence=evidence,
        source=Source.TIMING,
    )


def _curve_over_steps(series: ShownSeries, points: Mapping[ModelKey, Point]) -> list[Point]:
    """Return the points of a series' checkpoints with their steps as x, if it has several."""
    curve = [replace(points[key], x=step) for key, step in series.steps.items() if key in points]
    return curve if len(curve) > 1 else []


def _panel(title: str, y_label: str, curves: list[Series], level: float | None = None) -> Panel:
    """Return a panel of curves over steps, on a log scale if the steps span a wide range."""
    steps = [float(point.x) for curve in curves for point in curve.points if point.x]
    is_wide = bool(steps) and max(steps) > _RATIO_FOR_LOG_SCALE * min(steps)
    return Panel(title, "training step", y_label, curves, reference=level, log_x=is_wide)
