"""The paper's Table 2: the base's score, and each other model's difference from it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting import content
from probing.reporting.catalogue import NO_CONTROL, Catalogue, Control, Place
from probing.reporting.conditions import Condition
from probing.reporting.content import Cell, Panel, Section, Series, Style, Table
from probing.reporting.run import MEASURES, Seeds, any_of, difference, mean_score, shared_seeds

MARGIN = 0.01
_LOWER, _HIGHER, _SAME, _OPEN = "lower", "higher", "within 1 point", "undecided"
_READINGS = {
    "top": "the top layer",
    "mix": "a mix of layers",
    "cat": "the top layer and the embeddings",
    "lexical": "the word embeddings",
    "layerwise": "the layer that is best on dev",
    "cumulative": "the cumulative mix that is best on dev",
}
_PAPERS_MODES = ("top", "mix")
_MODELS_IN_FINDINGS = 6


@dataclass(frozen=True)
class _Column:
    style: Style
    mode: str
    model: tuple[str, str]
    control: Control = NO_CONTROL
    is_baseline: bool = False

    def place(self, condition: Condition) -> Place:
        return Place(condition, self.mode, self.model, self.control)


@dataclass
class _Entry:
    row: str
    measure: str
    column: _Column
    runs: Seeds
    score: Estimate
    change: Estimate | None = None
    paired_seeds: int | None = None
    p: float | None = None
    verdict: str | None = None


def section(catalogue: Catalogue) -> Section:
    found, panels = Section("Probe scores"), []
    conditions = catalogue.conditions_with(is_mdl=False)
    for mode in _modes(catalogue, conditions):
        places = [p for p in catalogue.places(*conditions) if _counts_in(p, mode)]
        columns = _columns(catalogue, mode, places)
        rows = [
            _row(catalogue, condition, measure, columns, found)
            for condition in dict.fromkeys(place.condition for place in places)
            for measure in condition.runs[0].measures
        ]
        entries = [entry for row in rows for entry in row if entry]
        _judge(entries)
        found.parts.append(_table(mode, columns, rows))
        if mode in (*_PAPERS_MODES, "layerwise"):
            tuned = [column for column in columns[1:] if not column.is_baseline]
            for column in (tuned or columns[1:])[:_MODELS_IN_FINDINGS]:
                found.findings += _finding(mode, column, entries, catalogue.base.name)
            if mode in _PAPERS_MODES:
                panels.append(_panel(mode, tuned, entries))
    caption = "Each model's score less the base's, with its paired 95% interval."
    found.add_figure("differences", "What changed", caption, panels, shares_scale=True)
    found.parts.sort(key=lambda part: isinstance(part, Table))
    return found


def _counts_in(place: Place, mode: str) -> bool:
    return place.mode == mode and place.control.name != "random_labels"


def _modes(catalogue: Catalogue, conditions: Sequence[Condition]) -> list[str]:
    """The base's lexical probe is a column of the paper's tables, where those have its task."""
    places = [p for p in catalogue.places(*conditions) if p.control.name != "random_labels"]
    in_papers = {p.condition for p in places if p.mode in _PAPERS_MODES}
    columns = {Place(condition, "lexical", catalogue.base.key) for condition in in_papers}
    modes, order = {p.mode for p in places if p not in columns}, list(_READINGS)
    return sorted(modes, key=lambda mode: ([*order, mode].index(mode), len(mode), mode))


def _columns(catalogue: Catalogue, mode: str, places: Sequence[Place]) -> list[_Column]:
    base, is_papers = catalogue.base, mode in _PAPERS_MODES
    columns = [_Column(base.style, mode, base.key)]
    if is_papers:
        columns.append(_Column(catalogue.lexical_style(), "lexical", base.key, is_baseline=True))
    randoms = {(p.model, p.control) for p in places if p.control != NO_CONTROL}
    for key, control in sorted(randoms) or [(base.key, Control("random_encoder"))] * is_papers:
        style = catalogue.style(catalogue.models[key], control)
        columns.append(_Column(style, mode, key, control, is_baseline=True))
    probed = {place.model for place in catalogue.places(*catalogue.conditions)}
    return columns + [_Column(m.style, mode, m.key) for m in catalogue.others if m.key in probed]


def _row(
    catalogue: Catalogue,
    condition: Condition,
    measure: str,
    columns: Sequence[_Column],
    found: Section,
) -> list[_Entry | None]:
    first = condition.runs[0]
    title = condition.title + f", {MEASURES[measure]}" * (measure != "f1")
    title += ", dev" * (first.split == "dev")
    base, *_ = cells = [catalogue.at(column.place(condition)) for column in columns]
    seeds = sorted(base or {seed for runs in cells for seed in runs})
    entries: list[_Entry | None] = []
    for column, runs in zip(columns, cells, strict=True):
        if (lacking := [seed for seed in seeds if seed not in runs]) and measure == first.measures[
            0
        ]:
            found.missing.append(catalogue.missing(column.place(condition), lacking))
        entry = _Entry(title, measure, column, runs, mean_score(runs, measure)) if runs else None
        if entry and column is not columns[0] and (paired := shared_seeds(runs, base)):
            entry.change, entry.paired_seeds = difference(runs, base, measure), len(paired)
        entries.append(entry)
    return entries


def _judge(entries: Sequence[_Entry]) -> None:
    """One table is one family of comparisons."""
    changes = [(entry, entry.change) for entry in entries if entry.change]
    differs = holm([change.p_zero for _, change in changes])
    strays = holm([change.p_outside(MARGIN) for _, change in changes])
    for (entry, change), p, p_outside in zip(changes, differs, strays, strict=True):
        entry.p = p
        if p < ALPHA:
            entry.verdict = _HIGHER if change.value > 0 else _LOWER
        else:
            entry.verdict = _SAME if p_outside < ALPHA else _OPEN


def _table(mode: str, columns: Sequence[_Column], rows: list[list[_Entry | None]]) -> Table:
    cells, values = [], []
    for row in rows:
        entries = [entry for entry in row if entry]
        counts = sorted({entry.paired_seeds or len(entry.runs) for entry in entries})
        seeds = f"{counts[0]}" + f" to {counts[-1]}" * (len(counts) > 1)
        name = Cell(entries[0].row, f"{seeds} seed" + "s" * (seeds != "1"))
        cells.append([name, *(_cell(entry, entry is row[0]) for entry in row)])
        values += [_values(entry) for entry in entries]
    caption = (
        "Scores in percent (F1 on test, unless the row says otherwise), with 95% intervals. "
        "The first column is the base's score; the others are paired differences from it. "
        "Bold ones differ from 0 after Holm's correction for this table."
    )
    header = ["task", columns[0].style.name, *(f"Δ {column.style.name}" for column in columns[1:])]
    title = f"Reading {_READINGS.get(mode, mode)}"
    is_folded = mode.startswith("layer ")
    return Table(
        content.file_name("scores", mode), title, caption, header, cells, values, 1, is_folded
    )


def _cell(entry: _Entry | None, is_base: bool) -> Cell:
    if entry is None:
        return Cell("–", "not run")
    if entry.change:
        cell = content.score_cell(entry.change, True, entry.verdict in (_LOWER, _HIGHER))
    elif is_base:
        cell = content.score_cell(entry.score)
    else:
        cell = Cell("–", f"scores {content.percent(entry.score.value)}; no base run to pair with")
    layers = _chosen_layers(entry)
    return replace(cell, detail=f"{cell.detail}; layer {layers}") if layers else cell


def _chosen_layers(entry: _Entry) -> str:
    layers = {r.record["best_layer"] for r in entry.runs.values() if "layers" in r.record}
    return ", ".join(map(str, sorted(layers)))


def _values(entry: _Entry) -> dict[str, object]:
    return {
        "task": entry.row,
        "model": entry.column.style.name,
        "measure": entry.measure,
        "split": any_of(entry.runs).split,
        "layer": _chosen_layers(entry),
        "seeds": len(entry.runs),
        **content.score_values("score", entry.score),
        "paired_seeds": entry.paired_seeds,
        **content.score_values("difference", entry.change, signed=True),
        "p_holm": entry.p,
        "verdict": entry.verdict,
        "run_ids": " ".join(run.record["run_id"] for run in entry.runs.values()),
    }


def _panel(mode: str, columns: Sequence[_Column], entries: Sequence[_Entry]) -> Panel:
    series = [
        Series(
            column.style,
            [
                content.score_point(e.row, e.change, True)
                for e in entries
                if e.column is column and e.change
            ],
        )
        for column in columns
    ]
    return Panel(
        f"Reading {_READINGS[mode]}", "task", "difference from the base (points)", series, 0
    )


def _finding(mode: str, column: _Column, entries: Sequence[_Entry], base: str) -> list[str]:
    rows = defaultdict(list)
    for entry in entries:
        if entry.column is column and entry.change:
            size = f" ({content.percent(entry.change.value, signed=True)})"
            name = entry.row.replace(", ", " ") + size * (entry.verdict in (_LOWER, _HIGHER))
            rows[entry.verdict].append(name)
    relations = {_LOWER: "lower than", _HIGHER: "higher than", _SAME: "within 1 point of"}
    claims = [
        f"{relation} {'it' if n else base} on {content.listed(rows[verdict])}"
        for n, (verdict, relation) in enumerate((v, r) for v, r in relations.items() if rows[v])
    ]
    name = f"the {column.style.name} baseline" if column.is_baseline else column.style.name
    opening, unsure = f"Reading {_READINGS[mode]}, {name}", content.listed(rows[_OPEN])
    if claims:
        return [
            f"{opening} scores {'; '.join(claims)}."
            + f" The data cannot tell for {unsure}." * bool(unsure)
        ]
    return [
        f"{opening} cannot be told from {base} on {unsure}, but may differ by over 1 point."
    ] * bool(unsure)
