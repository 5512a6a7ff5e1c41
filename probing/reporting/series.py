"""Curves against the steps of training, for the checkpoints of each series."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probing.reporting.catalogue import Catalogue, ModelKey, ShownSeries, shades
from probing.reporting.content import Panel, Point, Series, Style

TITLE = "Over training"
"""Of the section to which each analysis adds its curves."""

_SPAN_FOR_LOG = 100


def by_step(
    catalogue: Catalogue, title: str, y_label: str, points: Mapping[ModelKey, Point]
) -> Panel:
    """A curve for each series. The base is step 0 or, if it is a later revision, a level line."""
    curves = [
        Series(series.style, own)
        for series in catalogue.series
        if (own := _at_steps(series.steps, points))
    ]
    base = points.get(catalogue.base.key)
    return _panel(title, y_label, curves, base.y if base else None)


def by_step_and_layer(
    catalogue: Catalogue,
    title: str,
    y_label: str,
    points: Mapping[ModelKey, Sequence[Point]],
    unit: str = "layer",
) -> list[Panel]:
    """A panel for each series, with a curve for each layer. The points' x is their layer."""
    layers = sorted({int(point.x) for own in points.values() for point in own})
    panels = []
    for series in catalogue.series:
        curves = []
        for layer, colour in zip(layers, shades(len(layers)), strict=True):
            own = {key: p for key, of in points.items() for p in of if p.x == layer}
            curves.append(
                Series(Style(f"{unit} {layer}", colour, "."), _at_steps(series.steps, own))
            )
        name = title + f", {series.style.name}" * (len(catalogue.series) > 1)
        panels.append(_panel(name, y_label, curves))
    return panels


def halfway_step(series: ShownSeries, points: Mapping[ModelKey, Point], start: float) -> int:
    """The first at which a score has come half of its way from `start` to the last checkpoint's."""
    whole = points[series.last].y - start
    known = ((step, points[key].y) for key, step in series.steps.items() if key in points)
    return next(step for step, y in known if (y - start) * whole >= whole**2 / 2)


def _at_steps(steps: Mapping[ModelKey, int], points: Mapping[ModelKey, Point]) -> list[Point]:
    own = [replace(points[key], x=step) for key, step in steps.items() if key in points]
    return own if len(own) > 1 else []


def _panel(title: str, y_label: str, curves: list[Series], level: float | None = None) -> Panel:
    steps = [float(point.x) for curve in curves for point in curve.points if point.x]
    is_wide = bool(steps) and max(steps) > _SPAN_FOR_LOG * min(steps)
    return Panel(title, "step", y_label, curves, level, is_wide)
