"""What a report is made of, before it is written as HTML, LaTeX, CSV or an image."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from probing.metrics.intervals import Estimate
from probing.reporting.conditions import Condition

_PANELS_IN_A_FIGURE = 12


@dataclass(frozen=True)
class Style:
    name: str
    colour: str
    marker: str
    line: str = "-"


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """In small print: an interval, or why there is no number."""
    is_strong: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    values: list[dict[str, Any]]
    """The same numbers unrounded, as fractions, with one to a row."""
    text_columns: int = 1
    is_folded: bool = False


@dataclass(frozen=True)
class Point:
    x: float | str
    y: float
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Series:
    style: Style
    points: Sequence[Point]


@dataclass(frozen=True)
class Panel:
    """Points whose x is a name are drawn as rows of dots, and numbers as curves."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    reference: float | None = None
    log_x: bool = False


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    shares_scale: bool = False

    @property
    def values(self) -> list[dict[str, Any]]:
        return [
            {"panel": panel.title, "series": series.style.name, "x": str(p.x), "y": p.y}
            | dict(zip(("low", "high"), p.interval or (None, None), strict=True))
            for panel in self.panels
            for series in panel.series
            for p in series.points
        ]


@dataclass(frozen=True)
class Missing:
    what: str
    config: dict[str, Any]
    seeds: list[int]


@dataclass
class Section:
    title: str
    parts: list[Table | Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    """Those that are not the catalogue's own."""

    def add_figure(
        self,
        name: str,
        title: str,
        caption: str,
        panels: Sequence[Panel],
        shares_scale: bool = False,
    ) -> None:
        """Many panels go on several figures, so that each fits a page."""
        drawn = [panel for panel in panels if any(series.points for series in panel.series)]
        for number, first in enumerate(range(0, len(drawn), _PANELS_IN_A_FIGURE), 1):
            suffix, part = f"_{number}" * (number > 1), drawn[first : first + _PANELS_IN_A_FIGURE]
            self.parts.append(Figure(name + suffix, title, caption, part, shares_scale))


def file_name(*words: str) -> str:
    return re.sub(r"\W+", "_", " ".join(words))


def ends_of(found: Estimate, least: float = -1, most: float = 1) -> tuple[float, float] | None:
    low, high = found.interval
    return (max(low, least), min(high, most)) if math.isfinite(low) else None


def percent(value: float, signed: bool = False) -> str:
    """
    >>> percent(0.9123), percent(-0.0123, True), percent(-0.0001, True)
    ('91.2', '−1.2', '0.0')
    """
    shown = f"{100 * value:{'+' * signed}.1f}"
    return "0.0" if float(shown) == 0 else shown.replace("-", "−")


def score_cell(found: Estimate, signed: bool = False, is_strong: bool = False) -> Cell:
    ends = _ends(found, signed)
    detail = " to ".join(percent(end, signed) for end in ends) if ends else "no interval"
    return Cell(percent(found.value, signed), detail, is_strong)


def score_point(x: float | str, found: Estimate, signed: bool = False) -> Point:
    ends = _ends(found, signed)
    return Point(x, 100 * found.value, ends and [100 * end for end in ends])


def score_values(
    name: str, found: Estimate | None, signed: bool = False
) -> dict[str, float | None]:
    low, high = (found and _ends(found, signed)) or (None, None)
    return {name: found.value if found else None, f"{name}_low": low, f"{name}_high": high}


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def plain_table(
    name: str, title: str, caption: str, values: list[dict[str, Any]], is_folded: bool = False
) -> Table:
    rows = [[Cell(str(value)) for value in row.values()] for row in values]
    return Table(name, title, caption, list(values[0]), rows, values, len(values[0]), is_folded)


def _ends(found: Estimate, signed: bool) -> tuple[float, float] | None:
    return ends_of(found, -1 if signed or found.value < 0 else 0)
