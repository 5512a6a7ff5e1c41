"""Each model's score beside the base's, and what can be claimed of the difference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting.catalogue import NO_CONTROL, Catalogue, Control, Place
from probing.reporting.conditions import Condition
from probing.reporting.content import Missing, Style
from probing.reporting.run import Seeds, any_of, difference, mean_score, shared_seeds
from probing.results.naming import MEASURES

MARGIN = 0.01
PAPERS_MODES = ("top", "mix")
BEST_LAYER = "best layer"
"""Of the runs with `probe=layer`, the one that is best on dev."""
READINGS = {
    "top": "the top layer",
    "mix": "a mix of layers",
    "layerwise": "the layer that is best on dev",
    BEST_LAYER: "the single layer that is best on dev",
    "cat": "the top layer and the embeddings",
    "cumulative": "the cumulative mix that is best on dev",
    "lexical": "the word embeddings",
}


class Verdict(StrEnum):
    LOWER = "lower"
    HIGHER = "higher"
    SAME = "within 1 point"
    OPEN = "undecided"
    UNTESTED = "no interval"


@dataclass(frozen=True)
class Column:
    style: Style
    mode: str
    model: tuple[str, str]
    control: Control = NO_CONTROL
    is_baseline: bool = False

    def place(self, condition: Condition) -> Place:
        return Place(condition, self.mode, self.model, self.control)


@dataclass
class Entry:
    row: str
    measure: str
    column: Column
    runs: Seeds
    score: Estimate
    base: Seeds
    change: Estimate | None = None
    p: float | None = None
    verdict: Verdict | None = None

    @property
    def paired_seeds(self) -> list[int]:
        return shared_seeds(self.runs, self.base) if self.change else []

    @property
    def differs(self) -> bool:
        return self.verdict in (Verdict.LOWER, Verdict.HIGHER)


@dataclass(frozen=True)
class Grid:
    """One layer mode: a row for each task, and a column for each model. The base's is first."""

    mode: str
    columns: list[Column]
    rows: list[list[Entry | None]]
    missing: list[Missing]

    @property
    def reading(self) -> str:
        return f"Reading {READINGS.get(self.mode, self.mode)}"

    @property
    def is_one_layer(self) -> bool:
        return self.mode.startswith("layer ")

    def changes(self, column: Column | None = None) -> list[tuple[Entry, Estimate]]:
        entries = (entry for row in self.rows for entry in row if entry)
        return [(e, e.change) for e in entries if e.change and column in (None, e.column)]


def compare_with_base(catalogue: Catalogue) -> list[Grid]:
    """Each grid is one family of comparisons, and so are all single layers together."""
    conditions = catalogue.conditions_with(is_mdl=False)
    places = [p for p in catalogue.places(*conditions) if p.control.name != "random_labels"]
    grids = [_grid(catalogue, mode, places) for mode in _modes(places, catalogue)]
    for grid in grids:
        if not grid.is_one_layer:
            _judge(grid.changes())
    _judge([change for grid in grids if grid.is_one_layer for change in grid.changes()])
    return grids


def _modes(places: Sequence[Place], catalogue: Catalogue) -> list[str]:
    """The base's lexical probe is a column of the paper's tables, where those have its task."""
    in_papers = {place.condition for place in places if place.mode in PAPERS_MODES}
    columns = {Place(condition, "lexical", catalogue.base.key) for condition in in_papers}
    modes = {place.mode for place in places if place not in columns}
    if sum(mode.startswith("layer ") for mode in modes) > 1:
        modes.add(BEST_LAYER)
    return sorted(modes, key=lambda mode: ([*READINGS, mode].index(mode), len(mode), mode))


def _is_in(place: Place, mode: str) -> bool:
    return place.mode.startswith("layer ") if mode == BEST_LAYER else place.mode == mode


def _grid(catalogue: Catalogue, mode: str, places: Sequence[Place]) -> Grid:
    places = [place for place in places if _is_in(place, mode)]
    grid = Grid(mode, _columns(catalogue, mode, places), [], [])
    for condition in dict.fromkeys(place.condition for place in places):
        row = [column.place(condition) for column in grid.columns]
        if mode == BEST_LAYER:
            cells = [_best_on_dev(catalogue, place, places) for place in row]
        else:
            cells = list(map(catalogue.at, row))
            grid.missing.extend(catalogue.missing_in(row))
        for measure in condition.runs[0].measures:
            grid.rows.append(_entries(condition, measure, grid.columns, cells))
    return grid


def _columns(catalogue: Catalogue, mode: str, places: Sequence[Place]) -> list[Column]:
    base, is_papers = catalogue.base, mode in PAPERS_MODES
    columns = [Column(base.style, mode, base.key)]
    if is_papers:
        columns.append(Column(catalogue.lexical_style(), "lexical", base.key, is_baseline=True))
    randoms = {(place.model, place.control) for place in places if place.control != NO_CONTROL}
    for key, control in sorted(randoms) or [(base.key, Control("random_encoder"))] * is_papers:
        style = catalogue.style(catalogue.models[key], control)
        columns.append(Column(style, mode, key, control, is_baseline=True))
    return columns + [Column(model.style, mode, model.key) for model in catalogue.probed_others]


def _best_on_dev(catalogue: Catalogue, wanted: Place, places: Sequence[Place]) -> Seeds:
    def on_dev(runs: Seeds) -> float:
        return fmean(run.record["metrics"]["dev"][run.measures[0]] for run in runs.values())

    layers = (place for place in places if replace(place, mode=wanted.mode) == wanted)
    return max(map(catalogue.at, layers), key=on_dev, default={})


def _entries(
    condition: Condition, measure: str, columns: Sequence[Column], cells: Sequence[Seeds]
) -> list[Entry | None]:
    title = condition.title + f", {MEASURES[measure]}" * (measure != "f1")
    title += ", dev" * (condition.runs[0].split == "dev")
    base, entries = cells[0], list[Entry | None]()
    for column, runs in zip(columns, cells, strict=True):
        entry = (
            Entry(title, measure, column, runs, mean_score(runs, measure), base) if runs else None
        )
        if entry and column is not columns[0] and shared_seeds(runs, base):
            entry.change = difference(runs, base, measure)
        entries.append(entry)
    return entries


def _judge(changes: Sequence[tuple[Entry, Estimate]]) -> None:
    differs = holm([change.p_zero for _, change in changes])
    strays = holm([change.p_outside(_usable_margin(entry)) for entry, change in changes])
    for (entry, change), p, p_outside in zip(changes, differs, strays, strict=True):
        entry.p = p if change.variances else None
        if not change.variances:
            entry.verdict = Verdict.UNTESTED
        elif p < ALPHA:
            entry.verdict = Verdict.HIGHER if change.value > 0 else Verdict.LOWER
        else:
            entry.verdict = Verdict.SAME if p_outside < ALPHA else Verdict.OPEN


def _usable_margin(entry: Entry) -> float:
    """Two models can agree on n sentences by luck, and yet differ on 3 in n."""
    return MARGIN - 3 / max(1, any_of(entry.runs).resampled(entry.measure).sentences)
