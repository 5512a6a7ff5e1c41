"""What a report is made of, before it is written as HTML, LaTeX, CSV or an image."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from probing.metrics.intervals import Estimate
from probing.reporting.conditions import Condition
from probing.runs.result import Result

_PANELS_IN_A_FIGURE = 12


@dataclass(frozen=True)
class Style:
    """How a model or a baseline is named and drawn."""

    name: str
    colour: str
    marker: str
    line: str = "-"


@dataclass(frozen=True)
class Cell:
    """Of a table."""

    text: str
    detail: str = ""
    """In small print: an interval, or why there is no number."""
    is_strong: bool = False


@dataclass(frozen=True)
class Table:
    """It is written as HTML, LaTeX and CSV."""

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
    """Of a curve, or a dot."""

    x: float | str
    y: float
    interval: Sequence[float] | None = None
    text: str = ""
    """On a tile."""


@dataclass(frozen=True)
class Series:
    """The points of one style."""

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
    rows: Sequence[str] = ()
    """With these it is a map: each point is a tile, in the row x and the column y."""


@dataclass(frozen=True)
class Figure:
    """It is written as PDF, PNG and CSV."""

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
            | ({"text": p.text} if panel.rows else {})
            for panel in self.panels
            for series in panel.series
            for p in series.points
        ]


@dataclass(frozen=True)
class Missing:
    """Runs that a table lacks."""

    what: str
    config: dict[str, Any]
    seeds: list[int]
    command: str = "train"

    def on_all_data(self) -> "Missing":
        data = self.config["data"] | {"limit": None, "subsample": None}
        return replace(self, config=self.config | {"data": data})


@dataclass(frozen=True)
class Finding:
    """A sentence of the report's opening."""

    text: str
    evidence: str
    """The name of a table or a figure."""
    model: str = ""
    is_strong: bool = False


@dataclass(frozen=True)
class Question:
    """What the runs cannot tell, and those that would."""

    text: str
    runs: Sequence[Missing]


@dataclass(frozen=True)
class State:
    """What can be said of a property at one layer."""

    name: str
    colour: str
    meaning: str = ""


@dataclass(frozen=True)
class Claim:
    """A tile of the overview."""

    model: str
    task: str
    row: str
    """The task with all that sets it apart."""
    layer: int
    state: State
    shown: str
    evidence: str = ""
    legend: str = ""
    change: float = 0
    is_lone: bool = False
    """Whether it is a difference that rests on one seed."""


@dataclass
class Section:
    """An analysis's part of a report."""

    title: str
    parts: list[Table | Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """In full, at the head of the section."""
    answers: list[Finding] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    """These three are for the opening."""
    cautions: list[str] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    conditions: Sequence[Condition[Result]] = ()
    """For the table of data and seeds."""
    is_detail: bool = False
    """Such sections come last."""

    def extend(self, other: "Section") -> None:
        """Several analyses may add to one section."""
        for name in vars(self).keys() - {"title", "is_detail"}:
            setattr(self, name, [*getattr(self, name), *getattr(other, name)])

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
    """Safe on every system."""
    return re.sub(r"\W+", "_", " ".join(words))


def ends_of(found: Estimate, least: float = -1, most: float = 1) -> tuple[float, float] | None:
    """Its interval within these bounds, if it has one."""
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
    """In percent, with the interval in small print."""
    ends = _ends(found, signed)
    detail = " to ".join(percent(end, signed) for end in ends) if ends else "no interval"
    return Cell(percent(found.value, signed), detail, is_strong)


def score_point(x: float | str, found: Estimate, signed: bool = False) -> Point:
    """In percent."""
    ends = _ends(found, signed)
    return Point(x, 100 * found.value, ends and [100 * end for end in ends])


def score_values(
    name: str, found: Estimate | None, signed: bool = False
) -> dict[str, float | None]:
    """As the columns of a CSV file."""
    low, high = (found and _ends(found, signed)) or (None, None)
    return {name: found.value if found else None, f"{name}_low": low, f"{name}_high": high}


def listed(words: Sequence[str]) -> str:
    """As in: a, b and c."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def plain_table(
    name: str, title: str, caption: str, values: list[dict[str, Any]], is_folded: bool = False
) -> Table:
    """Each value as it is."""
    header = list(dict.fromkeys(key for row in values for key in row))
    rows = [[Cell(_plain(row.get(key, ""))) for key in header] for row in values]
    return Table(name, title, caption, header, rows, values, len(header), is_folded)


def _plain(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _ends(found: Estimate, signed: bool) -> tuple[float, float] | None:
    if abs(found.value) > 1:  # As R² may be.
        return ends_of(found, -math.inf, math.inf)
    return ends_of(found, *found.bounds or (-1 if signed or found.value < 0 else 0, 1))
