"""What a report is made of besides tables: figures, findings and sections, all as plain data."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from probing.metrics.intervals import Estimate
from probing.reporting.answer_parts import Advice, Statement
from probing.reporting.conditions import Condition
from probing.reporting.table import Cell, Table
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scores import interval_columns

_PANELS_IN_A_FIGURE = 12
_RUNS_NAMED = 2


@dataclass(frozen=True)
class Style:
    """How a model or a baseline is named and drawn. The values are matplotlib's."""

    name: str
    colour: str
    marker: str
    line: str = "-"
    meaning: str = ""
    """For the tiles of a map, what the page's legend says of them."""


@dataclass(frozen=True)
class Point:
    """A point of a curve, a dot in a named row, or a tile of a map."""

    x: float | str
    y: float
    interval: Sequence[float] | None = None
    text: str = ""
    """What is written on a tile."""


@dataclass(frozen=True)
class Series:
    """The points of a panel that share one style, such as the curve of one model."""

    style: Style
    points: Sequence[Point]


@dataclass(frozen=True)
class Panel:
    """One plot of a figure. It has curves if x is a number, and rows of dots if x is a name."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    reference: float | None = None
    """A y value at which a line is drawn across the plot, such as a baseline's score."""
    log_x: bool = False
    rows: Sequence[str] = ()
    """If these are set, the panel is a map: each point is a tile in the row x and the column y."""
    blocks_in: Sequence[str] = ()
    """The rows of a map whose tiles are blocks, and not layers."""


@dataclass(frozen=True)
class Figure:
    """A figure of a report, which is written as PDF, PNG and CSV."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    shares_scale: bool = False
    """Whether all panels show the same range of values."""

    @property
    def values(self) -> list[dict[str, Any]]:
        """The figure's data, with a row for each point."""
        rows = []
        for panel in self.panels:
            for series in panel.series:
                for point in series.points:
                    low, high = point.interval or (None, None)
                    row: dict[str, Any] = {"panel": panel.title, "series": series.style.name}
                    row |= {"x": str(point.x), "y": point.y, "low": low, "high": high}
                    if panel.rows:
                        row["text"] = point.text
                    rows.append(row)
        return rows


@dataclass(frozen=True)
class Missing:
    """Runs that a report lacks, with all that is needed to write the command for them."""

    what: str
    config: dict[str, Any]
    seeds: list[int]
    command: str = "train"

    def on_all_data(self) -> "Missing":
        """Return the same runs without any limit on their data."""
        data = self.config["data"] | {"limit": None, "subsample": None}
        return replace(self, config=self.config | {"data": data})


@dataclass(frozen=True)
class Finding:
    """A sentence of the report's opening."""

    heading: str
    """The question that it answers, such as "Lost"."""
    sentence: str
    evidence: str = ""
    """The name of the table or figure that supports it."""
    command: str = ""
    """The command that the sentence leads up to."""

    @property
    def text(self) -> str:
        """The sentence as plain text, with its command."""
        return f"{self.sentence} {self.command}".strip()


@dataclass(frozen=True)
class Caution:
    """A reason why some results may mislead, and what to do about it."""

    problem: str
    remedy: str
    runs: Sequence[Run[Result]] = ()
    """The runs that it concerns. There are none if it concerns the report itself."""

    @property
    def named_runs(self) -> str:
        """A sentence that names the first few of its runs, or nothing if it has none."""
        if not self.runs:
            return ""
        titles = list(dict.fromkeys(run.result.title for run in self.runs))[:_RUNS_NAMED]
        if len(self.runs) > len(titles):
            titles.append(f"and {len(self.runs) - len(titles):,} more")
        return f"{'Runs' if len(self.runs) > 1 else 'Run'}: {'; '.join(titles)}."

    @property
    def text(self) -> str:
        """The caution as plain text."""
        return f"{self.problem} {self.remedy} {self.named_runs}".strip()


@dataclass(frozen=True)
class Question:
    """Something that the runs cannot tell, and the runs that would tell it."""

    text: str
    """It names its models, and its first sentence can follow "To find out"."""
    runs: Sequence[Missing]


@dataclass(frozen=True)
class State:
    """What can be said of a property at one layer, such as "kept" or "lost"."""

    name: str
    colour: str
    meaning: str = ""


@dataclass(frozen=True)
class Claim:
    """The state of one task in one model. Each that has a layer is a tile of the overview."""

    model: str
    task: str
    row: str
    """The task's name with all that sets it apart from other runs of that task."""
    layer: int | None
    state: State
    shown: str
    """The text on the tile."""
    evidence: str = ""
    """The name of the table or figure that supports it."""
    legend: str = ""
    """A sentence for the overview's caption, which explains the text on the tile."""
    change: float = 0
    """The score minus the base model's, as a fraction."""
    is_lone: bool = False
    """Whether it is a difference that rests on one seed."""
    measure: str = ""
    """The title of the metric that `change` is counted in, such as "F1"."""
    base_score: float | None = None
    """The base model's score at this layer, as a fraction."""
    interval: Sequence[float] | None = None
    """The 95% interval of `change`, for this comparison alone."""
    units: int = 0
    """How many independent units that interval rests on."""
    examples: int = 0
    """How many examples were scored."""
    is_of_block: bool = False
    """Whether `layer` numbers a block's weights, and not its output."""
    reading: str = ""
    """If there is no layer, what the probe reads, such as "a mix of layers"."""


@dataclass
class Section:
    """An analysis's part of a report, with what it offers for the report's opening."""

    title: str
    parts: list[Table | Figure] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """The findings in full, which stand at the head of the section."""
    highlights: list[str] = field(default_factory=list)
    """Large changes that the opening has no place for. They stand below its map."""
    statements: list[Statement] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    conditions: Sequence[Condition[Result]] = ()
    """The groups of runs that it shows, for the table of data and seeds."""
    is_detail: bool = False
    """Whether it comes after the other sections."""
    intro: str = ""
    """What the section asks, and how it finds out, for a reader who does not know the method."""

    def extend(self, other: "Section") -> None:
        """Append the content of another section, since several analyses may share one title."""
        for name in vars(self).keys() - {"title", "is_detail", "intro"}:
            setattr(self, name, [*getattr(self, name), *getattr(other, name)])
        self.intro = self.intro or other.intro

    def add_figure(
        self,
        name: str,
        title: str,
        caption: str,
        panels: Sequence[Panel],
        shares_scale: bool = False,
    ) -> None:
        """Add a figure of the panels that have points, or several if one would not fit a page."""
        drawn = [panel for panel in panels if any(series.points for series in panel.series)]
        for number, start in enumerate(range(0, len(drawn), _PANELS_IN_A_FIGURE), 1):
            numbered_name = name if number == 1 else f"{name}_{number}"
            page = drawn[start : start + _PANELS_IN_A_FIGURE]
            self.parts.append(Figure(numbered_name, title, caption, page, shares_scale))


def file_name(*words: str) -> str:
    """Join words with underscores into a file name that is safe on every system."""
    return re.sub(r"\W+", "_", " ".join(words))


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """Join words as a sentence lists them.

    >>> listed(["a", "b", "c"]), listed(["a"])
    ('a, b and c', 'a')
    """
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def percent(value: float, signed: bool = False) -> str:
    """Return a fraction as a percentage to one place, without the percent sign.

    >>> percent(0.9123), percent(-0.0123, True), percent(-0.0001, True)
    ('91.2', '−1.2', '0.0')
    """
    text = f"{100 * value:+.1f}" if signed else f"{100 * value:.1f}"
    return "0.0" if float(text) == 0 else text.replace("-", "−")


def score_cell(estimate: Estimate, signed: bool = False, is_strong: bool = False) -> Cell:
    """Return a cell with a score in percent, and its interval in small print.

    Here and below, `signed` says that the score is a difference, and so may be negative.
    """
    interval = _possible_interval(estimate, signed)
    detail = " to ".join(percent(end, signed) for end in interval) if interval else "no interval"
    return Cell(percent(estimate.value, signed), detail, is_strong)


def score_point(x: float | str, estimate: Estimate, signed: bool = False) -> Point:
    """Return a figure's point for a score and its interval, in percent."""
    interval = _possible_interval(estimate, signed)
    return Point(x, 100 * estimate.value, [100 * end for end in interval] if interval else None)


def score_values(
    name: str, estimate: Estimate | None, signed: bool = False
) -> dict[str, float | None]:
    """Return a score and its interval as the columns `NAME`, `NAME_low` and `NAME_high`."""
    if estimate is None:
        return {name: None, **interval_columns(name, None)}
    return {name: estimate.value, **interval_columns(name, _possible_interval(estimate, signed))}


def ends_of(estimate: Estimate, least: float = -1, most: float = 1) -> tuple[float, float] | None:
    """Return an estimate's interval, clipped to `least` and `most`, or None if it has none."""
    low, high = estimate.interval
    return (max(low, least), min(high, most)) if math.isfinite(low) else None


def _possible_interval(estimate: Estimate, signed: bool) -> tuple[float, float] | None:
    """Return an estimate's interval, clipped to the values that the score can take."""
    if abs(estimate.value) > 1:  # R² has no lower bound.
        return ends_of(estimate, -math.inf, math.inf)
    if estimate.bounds:
        return ends_of(estimate, *estimate.bounds)
    return ends_of(estimate, -1 if signed or estimate.value < 0 else 0, 1)
