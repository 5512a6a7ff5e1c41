"""The paper's Table 2: the base's score, and each other model's difference from it."""

from dataclasses import replace

from probing.reporting import content, findings
from probing.reporting.catalogue import Catalogue
from probing.reporting.comparisons import BEST_LAYER, PAPERS_MODES, Entry, Grid, compare_with_base
from probing.reporting.content import Cell, Panel, Section, Series, Table
from probing.reporting.run import any_of, chosen_layers


def section(catalogue: Catalogue) -> Section:
    found, grids = Section("Probe scores"), compare_with_base(catalogue)
    found.findings = findings.findings(grids, catalogue.base.name)
    found.cautions = findings.cautions(grids)
    found.missing = [cell for grid in grids for cell in grid.missing]
    panels = [_panel(grid) for grid in grids if grid.mode in PAPERS_MODES]
    caption = "Each model's score less the base's, with its paired 95% interval."
    found.add_figure("differences", "What changed", caption, panels, shares_scale=True)
    has_best = any(grid.mode == BEST_LAYER for grid in grids)
    found.parts += [_table(grid, is_folded=has_best and grid.is_one_layer) for grid in grids]
    return found


def _table(grid: Grid, is_folded: bool) -> Table:
    cells, values = [], list[dict[str, object]]()
    for row in grid.rows:
        entries = [entry for entry in row if entry]
        seeds = len(entries[0].runs)
        name = Cell(entries[0].row, f"{seeds} seed" + "s" * (seeds > 1))
        cells.append([name, *(_cell(entry, entry is row[0]) for entry in row)])
        values += map(_values, entries)
    family = "the tables of all single layers" if grid.is_one_layer else "this table"
    caption = (
        "Scores in percent (F1 on test, unless the row says otherwise), with 95% intervals. "
        "The first column is the base's score; the others are paired differences from it. "
        f"Bold ones differ from 0 after Holm's correction for {family}."
    )
    base, *others = (column.style.name for column in grid.columns)
    header = ["task", base, *(f"Δ {other}" for other in others)]
    file_name = content.file_name("scores", grid.mode)
    return Table(file_name, grid.reading, caption, header, cells, values, 1, is_folded)


def _cell(entry: Entry | None, is_base: bool) -> Cell:
    if entry is None:
        return Cell("–", "not run")
    if entry.change:
        cell = content.score_cell(entry.change, True, entry.differs)
    elif is_base:
        cell = content.score_cell(entry.score)
    else:
        cell = Cell("–", f"scores {content.percent(entry.score.value)}; no base run to pair with")
    details = [cell.detail]
    if 0 < (shared := len(entry.paired_seeds)) < len(entry.base):
        details.append(f"on {shared} of the seeds")
    if layers := _chosen_layers(entry):
        details.append(f"layer {layers}")
    return replace(cell, detail="; ".join(details))


def _chosen_layers(entry: Entry) -> str:
    if entry.column.mode == BEST_LAYER:
        return str(any_of(entry.runs).config["probe"]["layer"])
    return chosen_layers(entry.runs)


def _values(entry: Entry) -> dict[str, object]:
    return {
        "task": entry.row,
        "model": entry.column.style.name,
        "measure": entry.measure,
        "split": any_of(entry.runs).split,
        "layer": _chosen_layers(entry),
        "seeds": len(entry.runs),
        **content.score_values("score", entry.score),
        "paired_seeds": len(entry.paired_seeds) or None,
        **content.score_values("difference", entry.change, signed=True),
        "p_holm": entry.p,
        "verdict": entry.verdict and entry.verdict.value,
        "run_ids": " ".join(run.record["run_id"] for run in entry.runs.values()),
    }


def _panel(grid: Grid) -> Panel:
    series = [
        Series(column.style, [content.score_point(e.row, x, True) for e, x in grid.changes(column)])
        for column in grid.columns
        if not column.is_baseline
    ]
    return Panel(grid.reading, "task", "difference from the base (points)", series, 0)
