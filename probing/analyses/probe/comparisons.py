"""Each model's score beside the base's, and what can be claimed of the difference."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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
from probing.reporting.catalogue import GREY, Catalogue, ModelKey
from probing.reporting.conditions import (
    Condition,
    Seeds,
    any_of,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import Missing, Style, listed, percent
from probing.reporting.opening import MOST_MODELS
from probing.runs.leads import Standing

USUAL_MEASURE = F1
"""A row names its measure only if it is another."""
PAPERS_MODES, LEXICAL = (Mode("top"), Mode("mix")), Mode("lexical")
BEST_LAYER = Mode("best layer")
"""Of the runs with `probe=layer`, the one that is best on dev."""


class Verdict(StrEnum):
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
    """A model or a baseline, in one layer mode."""

    style: Style
    mode: Mode
    model: ModelKey
    control: Control = NO_CONTROL
    is_baseline: bool = False

    def place(self, condition: Condition[ProbeResult]) -> Place:
        return Place(condition, self.mode, self.model, self.control)


@dataclass
class Entry:
    """A cell: a score, and its difference from the base's."""

    condition: Condition[ProbeResult]
    row: str
    measure: Metric
    column: Column
    choice: LayerChoice
    score: Estimate
    base_choice: LayerChoice | None
    change: Estimate | None = None
    p: float | None = None
    verdict: Verdict | None = None

    @property
    def runs(self) -> Seeds[ProbeResult]:
        return self.choice.runs

    @property
    def base(self) -> Seeds[ProbeResult]:
        return self.base_choice.runs if self.base_choice else {}

    @property
    def paired_seeds(self) -> list[int]:
        return shared_seeds(self.runs, self.base) if self.change else []

    @property
    def rests_on_one_seed(self) -> bool:
        return len(self.paired_seeds) == 1 and any_of(self.runs).depends_on_seed

    @property
    def differs(self) -> bool:
        return self.verdict in (Verdict.LOWER, Verdict.HIGHER)


@dataclass(frozen=True)
class Grid:
    """One layer mode: a row for each task, and a column for each model. The base's is first."""

    mode: Mode
    columns: list[Column]
    rows: list[list[Entry | None]]
    missing: list[Missing]

    @property
    def reading(self) -> str:
        return f"Reading {self.mode.reading}"

    @property
    def is_one_layer(self) -> bool:
        return self.mode.layer is not None

    def changes(self, column: Column | None = None) -> list[tuple[Entry, Estimate]]:
        entries = (entry for row in self.rows for entry in row if entry)
        return [(e, e.change) for e in entries if e.change and column in (None, e.column)]


def compare_with_base(probes: ProbeRuns) -> list[Grid]:
    """Each grid is one family of comparisons, and so are all single layers together."""
    places = [p for p in probes.places(*probes.comparable) if not p.control.changes_labels]
    grids = [_grid(probes, mode, places) for mode in _modes(places, probes)]
    for grid in grids:
        if not grid.is_one_layer:
            judge(grid.changes())
    judge([change for grid in grids if grid.is_one_layer for change in grid.changes()])
    return grids


def _modes(places: Sequence[Place], probes: ProbeRuns) -> list[Mode]:
    """The base's lexical probe is a column of the paper's tables, where those have its task."""
    in_papers = {place.condition for place in places if place.mode in PAPERS_MODES}
    columns = {Place(condition, LEXICAL, probes.base.key) for condition in in_papers}
    modes = {place.mode for place in places if place not in columns}
    if sum(mode.layer is not None for mode in modes) > 1:
        modes.add(BEST_LAYER)
    return sorted(modes, key=lambda mode: ([*READINGS, mode.name].index(mode.name), mode))


def _is_in(place: Place, mode: Mode) -> bool:
    return place.mode.layer is not None if mode == BEST_LAYER else place.mode == mode


def _grid(probes: ProbeRuns, mode: Mode, places: Sequence[Place]) -> Grid:
    places = [place for place in places if _is_in(place, mode)]
    grid = Grid(mode, _columns(probes, mode, places), [], [])
    for condition in dict.fromkeys(place.condition for place in places):
        row = [column.place(condition) for column in grid.columns]
        if mode == BEST_LAYER:
            cells = [_best_on_dev(probes, place, places) for place in row]
        else:
            cells = [LayerChoice(runs) if runs else None for runs in map(probes.at, row)]
            grid.missing.extend(probes.missing_in(row))
        for measure in condition.first.measures:
            grid.rows.append(_entries(condition, measure, grid.columns, cells))
    return grid


def _columns(probes: ProbeRuns, mode: Mode, places: Sequence[Place]) -> list[Column]:
    base, is_papers = probes.base, mode in PAPERS_MODES
    columns = [Column(base.style, mode, base.key)]
    if is_papers:
        columns.append(
            Column(Style("lexical", GREY, "+", ":"), LEXICAL, base.key, is_baseline=True)
        )
    randoms = {(place.model, place.control) for place in places if place.control}
    in_order = sorted(randoms, key=lambda pair: (pair[0], astuple(pair[1])))
    for key, control in in_order or [(base.key, RandomEncoder())] * is_papers:
        columns.append(Column(probes.style(key, control), mode, key, control, is_baseline=True))
    return columns + [Column(model.style, mode, model.key) for model in probes.others]


def _best_on_dev(probes: ProbeRuns, wanted: Place, places: Sequence[Place]) -> LayerChoice | None:
    def on_dev(runs: Seeds[Any]) -> float:
        metric = any_of(runs).headline
        return metric.oriented(fmean(x.result.metrics["dev"][metric.name] for x in runs.values()))

    layers = (place for place in places if replace(place, mode=wanted.mode) == wanted)
    ranked = sorted(map(probes.at, layers), key=on_dev, reverse=True)
    return LayerChoice(ranked[0], ranked[1:]) if ranked else None


def _entries(
    condition: Condition[ProbeResult],
    measure: Metric,
    columns: Sequence[Column],
    cells: Sequence[LayerChoice | None],
) -> list[Entry | None]:
    title = condition.title
    if measure is not USUAL_MEASURE:
        title += f", {measure.title}"
    if condition.first.split == "dev":
        title += ", dev"
    base, entries = cells[0], list[Entry | None]()
    for column, choice in zip(columns, cells, strict=True):
        if choice is None:
            entries.append(None)
            continue
        score = mean_score(choice.runs, measure)
        entry = Entry(condition, title, measure, column, choice, score, base)
        if base and choice is not base and shared_seeds(choice.runs, base.runs):
            entry.change = choice.less(base, measure)
        entries.append(entry)
    return entries


def judge(changes: Sequence[tuple[Entry, Estimate]]) -> None:
    """Give each its verdict, as one family."""
    differs = holm([change.p_zero for _, change in changes])
    margins = [usable_margin(any_of(entry.runs).scored_trials) for entry, _ in changes]
    strays = holm(
        [change.p_outside(margin) for (_, change), margin in zip(changes, margins, strict=True)]
    )
    for (entry, change), p, p_outside in zip(changes, differs, strays, strict=True):
        entry.p = p if change.variances else None
        entry.verdict = _verdict(entry, change, p < ALPHA, p_outside < ALPHA)


def _verdict(entry: Entry, change: Estimate, differs: bool, is_within_margin: bool) -> Verdict:
    assert entry.base_choice
    standing, base_standing = entry.choice.standing(), entry.base_choice.standing()
    if standing is base_standing is Standing.NO_BETTER:
        return Verdict.AT_BASELINE
    of_higher = standing if entry.measure.oriented(change.value) > 0 else base_standing
    if of_higher in (Standing.NO_BETTER, Standing.UNDECIDED):
        return Verdict.UNSUPPORTED
    if not change.variances:
        return Verdict.UNTESTED
    if differs and _is_confounded(entry):
        return Verdict.CONFOUNDED
    if differs:
        return Verdict.HIGHER if change.value > 0 else Verdict.LOWER
    return Verdict.SAME if is_within_margin else Verdict.OPEN


def _is_confounded(entry: Entry) -> bool:
    """bf16 that `precision=auto` chose was measured to be harmless. A forced one was not."""
    pairs = [(entry.runs[seed].result, entry.base[seed].result) for seed in entry.paired_seeds]
    return any(
        note.kind == "coarse_precision"
        for result, base in pairs
        if result.precision != base.precision
        for note in (*result.notes, *base.notes)
    )


def is_at_baseline(runs: Seeds[ProbeResult]) -> bool:
    """Whether at most half of the seeds are shown to beat it."""
    return 2 * sum(run.result.is_at_baseline for run in runs.values()) >= len(runs)


RELATIONS = {
    Verdict.LOWER: "lower than",
    Verdict.HIGHER: "higher than",
    Verdict.SAME: "within 1 point of",
}
WITHHELD = {
    Verdict.AT_BASELINE: "On {tasks}, neither model is better than the baseline.",
    Verdict.UNSUPPORTED: (
        "On {tasks} the data are too few to tell: the higher score is not shown to beat its "
        "baseline."
    ),
    Verdict.CONFOUNDED: (
        "On {tasks} the difference may come from precision=bf16, which only one of the two runs "
        "had. Repeat that run with precision=auto."
    ),
}
"""Why no difference is claimed, for the verdicts that do not come from its own interval."""
_SETTINGS: dict[str, Callable[[ProbeResult], object]] = {
    "the encoder's precision": lambda result: result.precision,
    "whether vectors are normalised": lambda result: result.encoder.normalized,
}


def findings(grids: Sequence[Grid], catalogue: Catalogue) -> list[str]:
    """The differences in sentences that claim no more than their intervals allow."""
    compared = [grid for grid in grids if grid.changes()]
    leading = [grid for grid in compared if grid.mode in (*PAPERS_MODES, Mode("layerwise"))]
    sentences = []
    for grid in leading or compared[:2]:
        columns = [x for x in grid.columns if grid.changes(x) and catalogue.is_last(x.model)]
        columns = [column for column in columns if not column.is_baseline] or columns
        sentences += [
            _sentence(grid, column, catalogue.base.name) for column in columns[:MOST_MODELS]
        ]
        if (more := len(columns) - MOST_MODELS) > 0:
            sentences[-1] += f" The table has {more} more."
    return sentences


def cautions(grids: Sequence[Grid]) -> list[str]:
    """What else than the model may lie behind the differences."""
    entries = [entry for grid in grids for entry, _ in grid.changes()]
    sentences = []
    for what, setting in _SETTINGS.items():
        count = sum(
            any(
                setting(entry.runs[seed].result) != setting(entry.base[seed].result)
                for seed in entry.paired_seeds
            )
            for entry in entries
        )
        if count:
            sentences.append(
                f"In {count} of {len(entries)} differences, the two runs also differ in {what}."
            )
    capped = sum(map(_lower_was_cut_short, entries))
    if capped:
        sentences.append(
            f"In {capped} of {len(entries)} differences, the lower probe stopped at its cap on "
            "steps, so longer training may close the gap."
        )
    single = sum(entry.rests_on_one_seed for entry in entries)
    if single:
        sentences.append(
            f"{single} of {len(entries)} differences rest on one seed, so their intervals cover "
            "the choice of test data, but not the luck of training."
        )
    return sentences


def _lower_was_cut_short(entry: Entry) -> bool:
    lower = entry.runs if entry.verdict is Verdict.LOWER else entry.base
    return entry.differs and not all(run.result.is_converged for run in lower.values())


def _sentence(grid: Grid, column: Column, base: str) -> str:
    rows = defaultdict(list)
    for entry, change in grid.changes(column):
        row = entry.row.replace(", ", " ")
        if entry.differs or entry.verdict == Verdict.UNTESTED:
            row += f" ({percent(change.value, signed=True)})"
        rows[entry.verdict].append(row)
    held = [verdict for verdict in RELATIONS if rows[verdict]]
    unsure = listed(rows[Verdict.OPEN])
    if held:
        text = "scores " + "; ".join(
            f"{RELATIONS[verdict]} {'it' if number else base} on {listed(rows[verdict])}"
            for number, verdict in enumerate(held)
        )
        claimed = (entry for entry, _ in grid.changes(column) if entry.verdict in held)
        if any(entry.rests_on_one_seed for entry in claimed):
            text += ", on one seed, so perhaps by the luck of training"
        text += f". The data are too few to tell for {unsure}." if unsure else "."
    elif unsure:
        text = f"may or may not differ from {base} on {unsure}: the data are too few to tell."
    else:
        text = f"cannot be tested against {base}."
    if rows[Verdict.UNTESTED]:
        text += f" There is no interval for {listed(rows[Verdict.UNTESTED])}."
    for verdict, reason in WITHHELD.items():
        if rows[verdict]:
            text += " " + reason.format(tasks=listed(rows[verdict]))
    name = f"the {column.style.name} baseline" if column.is_baseline else column.style.name
    return f"{grid.reading}, {name} {text}"
