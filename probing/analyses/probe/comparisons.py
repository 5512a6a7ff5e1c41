"""Set each model's probe scores beside the base's, and judge each difference.

There is one `Grid` for each layer mode. It has a row for each task, a `Column` for each model or
baseline, and an `Entry` in each cell that was run.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from statistics import fmean
from typing import Any

from probing.analyses.controls import NO_CONTROL, Control, RandomEncoder
from probing.analyses.probe.catalogue import Place, ProbeRuns
from probing.analyses.probe.layer_choice import LayerChoice
from probing.analyses.probe.result import READINGS, Mode, ProbeResult
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.metrics.metric import F1, Metric
from probing.metrics.verdicts import usable_margin
from probing.reporting.catalogue import GREY, ModelKey
from probing.reporting.conditions import (
    Condition,
    Seeds,
    lowest_seed_result,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import Missing, Style
from probing.runs.leads import Standing

USUAL_MEASURE = F1
"""A row names its measure only if it is another than this."""
PAPERS_MODES = (Mode("top"), Mode("mix"))
"""The modes of Table 2 of Merchant et al. (2020). Their grids also have its two baselines."""
LEXICAL = Mode("lexical")
LAYERWISE = Mode("layerwise")
BEST_LAYER = Mode("best layer")
"""Stands for that one of the runs with `probe=layer` which is best on dev."""


class DifferenceVerdict(StrEnum):
    """What a difference's interval allows one to say."""

    LOWER = "lower"
    HIGHER = "higher"
    SAME = "within 1 point"
    OPEN = "undecided"
    UNTESTED = "no interval"
    AT_BASELINE = "no better than the baseline"
    """Both models are shown to lead it by less than 1 point."""
    UNSUPPORTED = "not shown to beat the baseline"
    """That holds for the higher score, so the difference may be one between two kinds of noise."""
    CONFOUNDED = "other precision"
    """Only one of the two runs was forced into bf16, which may lower a score by itself."""


@dataclass(frozen=True)
class Column:
    """A column of a grid: a model or a baseline, in one layer mode."""

    style: Style
    mode: Mode
    model: ModelKey
    control: Control = NO_CONTROL
    is_baseline: bool = False

    def place(self, condition: Condition[ProbeResult]) -> Place:
        """Return where this column's runs of a condition are looked up."""
        return Place(condition, self.mode, self.model, self.control)


@dataclass
class Entry:
    """A cell of a grid: a score, and its difference from the base's."""

    condition: Condition[ProbeResult]
    row: str
    """The title of its row."""
    measure: Metric
    column: Column
    choice: LayerChoice
    score: Estimate
    base_choice: LayerChoice | None
    change: Estimate | None = None
    """The score minus the base's. It is None if the two share no seed, and for the base itself."""
    p: float | None = None
    """The p-value of the change after Holm's correction. `judge` sets this and the verdict."""
    verdict: DifferenceVerdict | None = None

    @property
    def runs(self) -> Seeds[ProbeResult]:
        """The runs that give the score."""
        return self.choice.runs

    @property
    def base_runs(self) -> Seeds[ProbeResult]:
        """The base's runs in the same row, if it has any."""
        return self.base_choice.runs if self.base_choice else {}

    @property
    def paired_seeds(self) -> list[int]:
        """The seeds on which the change was measured."""
        return shared_seeds(self.runs, self.base_runs) if self.change else []

    @property
    def paired_results(self) -> list[tuple[ProbeResult, ProbeResult]]:
        """The model's result and the base's, on each of the paired seeds."""
        return [(self.runs[seed].result, self.base_runs[seed].result) for seed in self.paired_seeds]

    @property
    def rests_on_one_seed(self) -> bool:
        """Whether the change may be the luck of one training of the probe."""
        return len(self.paired_seeds) == 1 and lowest_seed_result(self.runs).depends_on_seed

    @property
    def differs(self) -> bool:
        """Whether the score is shown to be lower or higher than the base's."""
        return self.verdict in (DifferenceVerdict.LOWER, DifferenceVerdict.HIGHER)


@dataclass(frozen=True)
class Grid:
    """The scores in one layer mode, with a row for each task. The base's column is the first."""

    mode: Mode
    columns: list[Column]
    rows: list[list[Entry | None]]
    missing: list[Missing]
    """The runs that would fill its empty cells."""

    @property
    def title(self) -> str:
        return f"Probes on {self.mode.reading}"

    @property
    def is_one_layer(self) -> bool:
        """Whether its probes read one layer that the user chose by its number."""
        return self.mode.layer is not None

    def changes(self, column: Column | None = None) -> list[tuple[Entry, Estimate]]:
        """Return each entry that has a change, with that change: in one column, or in all."""
        entries = [entry for row in self.rows for entry in row if entry]
        if column:
            entries = [entry for entry in entries if entry.column == column]
        return [(entry, entry.change) for entry in entries if entry.change]


def compare_with_base(probes: ProbeRuns) -> list[Grid]:
    """Return a grid for each layer mode, with a verdict on every difference.

    Each grid is one family for Holm's correction, except that all single layers form one together.
    """
    places = [
        place for place in probes.places(*probes.comparable) if not place.control.changes_labels
    ]
    grids = [_make_grid(probes, mode, places) for mode in _modes_with_a_grid(probes, places)]
    single_layer_changes = []
    for grid in grids:
        if grid.is_one_layer:
            single_layer_changes += grid.changes()
        else:
            judge(grid.changes())
    judge(single_layer_changes)
    return grids


def judge(changes: Sequence[tuple[Entry, Estimate]]) -> None:
    """Set each entry's p-value and verdict, with Holm's correction over all these changes."""
    p_of_difference = holm([change.p_zero for _, change in changes])
    p_of_equivalence = holm(
        [
            change.p_outside(usable_margin(lowest_seed_result(entry.runs).scored_trials))
            for entry, change in changes
        ]
    )
    for index, (entry, change) in enumerate(changes):
        entry.p = p_of_difference[index] if change.variances else None
        differs = p_of_difference[index] < ALPHA
        is_within_margin = p_of_equivalence[index] < ALPHA
        entry.verdict = _verdict(entry, change, differs, is_within_margin)


def _verdict(
    entry: Entry, change: Estimate, differs: bool, is_within_margin: bool
) -> DifferenceVerdict:
    """Return what may be said of one change, given the outcomes of its two tests."""
    assert entry.base_choice
    standing, base_standing = entry.choice.standing(), entry.base_choice.standing()
    if standing is Standing.NO_BETTER and base_standing is Standing.NO_BETTER:
        return DifferenceVerdict.AT_BASELINE
    better_standing = standing if entry.measure.oriented(change.value) > 0 else base_standing
    if better_standing in (Standing.NO_BETTER, Standing.UNDECIDED):
        return DifferenceVerdict.UNSUPPORTED
    if not change.variances:
        return DifferenceVerdict.UNTESTED
    if differs and _is_confounded_by_precision(entry):
        return DifferenceVerdict.CONFOUNDED
    if differs:
        return DifferenceVerdict.HIGHER if change.value > 0 else DifferenceVerdict.LOWER
    return DifferenceVerdict.SAME if is_within_margin else DifferenceVerdict.OPEN


def _is_confounded_by_precision(entry: Entry) -> bool:
    """Return whether only one side of a pair of runs was forced into bf16.

    Where `precision=auto` chose bf16, it was measured to be harmless. A forced one was not.
    """
    for result, base in entry.paired_results:
        was_forced = any(note.kind == "coarse_precision" for note in (*result.notes, *base.notes))
        if was_forced and result.precision != base.precision:
            return True
    return False


def _modes_with_a_grid(probes: ProbeRuns, places: Sequence[Place]) -> list[Mode]:
    """Return the modes that get a grid, in the order of the report.

    The base's lexical probe needs none where it is already a column of one of the paper's grids.
    """
    lexical_columns = {
        Place(place.condition, LEXICAL, probes.base.key)
        for place in places
        if place.mode in PAPERS_MODES
    }
    modes = {place.mode for place in places if place not in lexical_columns}
    if sum(mode.layer is not None for mode in modes) > 1:
        modes.add(BEST_LAYER)
    rank = {name: number for number, name in enumerate(READINGS)}
    return sorted(modes, key=lambda mode: (rank.get(mode.name, len(rank)), mode))


def _make_grid(probes: ProbeRuns, mode: Mode, all_places: Sequence[Place]) -> Grid:
    """Return the grid of one mode, with its changes not yet judged."""
    if mode == BEST_LAYER:
        places = [place for place in all_places if place.mode.layer is not None]
    else:
        places = [place for place in all_places if place.mode == mode]
    columns = _make_columns(probes, mode, places)
    rows, missing = [], list[Missing]()
    for condition in dict.fromkeys(place.condition for place in places):
        row = [column.place(condition) for column in columns]
        if mode == BEST_LAYER:
            choices = [_best_layer_on_dev(probes, place, places) for place in row]
        else:
            choices = [LayerChoice(runs) if runs else None for runs in map(probes.at, row)]
            missing += probes.missing_in(row)
        for measure in condition.first.measures:
            rows.append(_make_row(condition, measure, columns, choices))
    return Grid(mode, columns, rows, missing)


def _make_columns(probes: ProbeRuns, mode: Mode, places: Sequence[Place]) -> list[Column]:
    """Return a grid's columns: the base, then the baselines, then the other models."""
    base = probes.base
    columns = [Column(base.style, mode, base.key)]
    controls = {(place.model, place.control) for place in places if place.control}
    if mode in PAPERS_MODES:  # These show the paper's two baselines even if they were not run.
        lexical_style = Style("lexical", GREY, "+", ":")
        columns.append(Column(lexical_style, LEXICAL, base.key, is_baseline=True))
        controls = controls or {(base.key, RandomEncoder())}
    for model, control in sorted(controls, key=lambda pair: (pair[0], astuple(pair[1]))):
        columns.append(Column(probes.style(model, control), mode, model, control, is_baseline=True))
    return columns + [Column(model.style, mode, model.key) for model in probes.others]


def _best_layer_on_dev(
    probes: ProbeRuns, cell: Place, places: Sequence[Place]
) -> LayerChoice | None:
    """Choose on dev among the single layers that were run for a cell's task, model and control."""

    def dev_score(runs: Seeds[Any]) -> float:
        metric = lowest_seed_result(runs).headline
        scores = [run.result.metrics["dev"][metric.name] for run in runs.values()]
        return metric.oriented(fmean(scores))

    layers = [probes.at(place) for place in places if replace(place, mode=cell.mode) == cell]
    if not layers:
        return None
    best, *passed_over = sorted(layers, key=dev_score, reverse=True)
    return LayerChoice(best, passed_over)


def _make_row(
    condition: Condition[ProbeResult],
    measure: Metric,
    columns: Sequence[Column],
    choices: Sequence[LayerChoice | None],
) -> list[Entry | None]:
    """Return a row's entries, given the runs that each column has. An empty cell is None."""
    title = condition.title
    if measure is not USUAL_MEASURE:
        title += f", {measure.title}"
    if condition.first.split == "dev":
        title += ", dev"
    base = choices[0]
    entries: list[Entry | None] = []
    for column, choice in zip(columns, choices, strict=True):
        if choice is None:
            entries.append(None)
            continue
        score = mean_score(choice.runs, measure)
        entry = Entry(condition, title, measure, column, choice, score, base)
        if base and choice is not base and shared_seeds(choice.runs, base.runs):
            entry.change = choice.minus(base, measure)
        entries.append(entry)
    return entries
