"""Panels that show a score against the training step, for each series of checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from probing.reporting.answer_parts import Source, Statement, Topic
from probing.reporting.catalogue import Catalogue, ModelKey, ShownSeries, shades
from probing.reporting.content import Panel, Point, Series, Style

TITLE = "Over training"
"""The title of the section to which each analysis adds these panels."""
INTRO = "The saved checkpoints of a training are measured like the last, to show when it changed."

# Steps get a log scale if the last is over this many times the first that is not 0.
_RATIO_FOR_LOG_SCALE = 100
# A change counts as steady if it never falls back by more than this share of its final size.
_SLIGHT_SETBACK = 0.1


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


def describe_course(
    series: ShownSeries, changes: Mapping[ModelKey, float], unit: str, digits: int
) -> str:
    """Say how a change from the base ran over the training, in words that follow its name.

    Only a change that grew steadily is said to have reached half of its size by some step.
    """

    def shown(change: float) -> str:
        return f"{change:+z.{digits}f}".replace("-", "−")

    last_step, final = series.steps[series.last], changes[series.last]
    by_step = {step: changes[key] for key, step in series.steps.items() if key in changes and step}
    ending = f"{shown(final)} {unit}".strip()
    if len(by_step) < 2 or not final:
        return f"was {ending} at step {last_step:,}"

    shares = {step: by_step[step] / final for step in sorted(by_step)}
    peak = max(shares, key=lambda step: shares[step])
    if shares[peak] > 1 + _SLIGHT_SETBACK and shown(by_step[peak]) != shown(final):
        largest = f"{shown(by_step[peak])} {unit}".strip()
        return (
            f"was largest at step {peak:,} ({largest}) and shrank to {shown(final)} by step "
            f"{last_step:,}"
        )
    if any(later < earlier - _SLIGHT_SETBACK for earlier, later in pairwise([0, *shares.values()])):
        return f"went up and down, and ended at {ending} at step {last_step:,}"
    halfway = next(step for step, share in shares.items() if share >= 0.5)
    if halfway == last_step:
        return (
            f"came mostly after step {list(shares)[-2]:,} of {last_step:,}, and ended at {ending}"
        )
    return f"reached half of its final {ending} by step {halfway:,} of {last_step:,}"


def timing(catalogue: Catalogue, series: ShownSeries, course: str, evidence: str) -> Statement:
    """Return the statement on when a change came. `course` is a whole clause that says so."""
    model = catalogue.models[series.last].name
    return Statement(
        Topic.WHERE,
        model,
        claim="changed during its training",
        figures=course,
        evidence=evidence,
        source=Source.TIMING,
        brief=f"in which {course}",
        as_first=finding_on(catalogue, series, course).removesuffix("."),
        as_second=course,
    )


def finding_on(catalogue: Catalogue, series: ShownSeries, course: str) -> str:
    """Return a clause on the course of a change as a sentence that names the training."""
    return f"In the training of {catalogue.models[series.last].name}, {course}."


def _curve_over_steps(series: ShownSeries, points: Mapping[ModelKey, Point]) -> list[Point]:
    """Return the points of a series' checkpoints with their steps as x, if it has several."""
    curve = [replace(points[key], x=step) for key, step in series.steps.items() if key in points]
    return curve if len(curve) > 1 else []


def _panel(title: str, y_label: str, curves: list[Series], level: float | None = None) -> Panel:
    """Return a panel of curves over steps, on a log scale if the steps span a wide range."""
    steps = [float(point.x) for curve in curves for point in curve.points if point.x]
    is_wide = bool(steps) and max(steps) > _RATIO_FOR_LOG_SCALE * min(steps)
    return Panel(title, "training step", y_label, curves, reference=level, log_x=is_wide)
