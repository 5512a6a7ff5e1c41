"""The report's section on repairs: the trade-off between the gain kept and the loss recovered."""

from collections.abc import Sequence

from probing.analyses.repair.candidates import choose
from probing.analyses.repair.result import Interval, Outcome, RepairResult
from probing.analyses.repair.statements import FIGURE, advice_for, statements_of
from probing.analyses.repair.summary import details, finding, held_out, outcome_row
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import group_runs
from probing.reporting.content import Panel, Point, Section, Series, Style, percent
from probing.reporting.table import Cell, Table

_STYLES = {
    "scale": Style("whole update scaled", "#0072B2", "o"),
    "ramp": Style("lower blocks scaled more", "#D55E00", "s"),
    "revert": Style("reverted blocks", "#009E73", "^", "none"),
    "random": Style("random blocks", "#808080", "x", "none"),
    "checkpoint": Style("earlier checkpoints", "#CC79A7", "D", ":"),
}
_CHOSEN = Style("chosen", "#000000", "*", "none")

_NamedOutcomes = Sequence[tuple[str, Sequence[Outcome]]]


def section(catalogue: Catalogue) -> Section:
    """Return the section, with advice for the report's opening from each run."""
    conditions = group_runs(catalogue.of_kind(RepairResult))
    section = Section("Repair", conditions=conditions)
    section.intro = (
        "A repair trains nothing. It scales down or takes out parts of the update, which is the "
        "tuned weights minus the base's, and saves the version that forgets least while it keeps "
        "the gain. One half of the data (dev) chooses that version, and the other half scores it."
    )
    # The repair measures on half of its data, so any diff or probe tells the opening more.
    other_runs = [run for run in catalogue.runs if run.result.kind in ("diff", "edge")]
    measured_by_others = {model.key for run in other_runs for model in run.result.models}
    panels, saved, tried = [], [], []
    for condition in conditions:
        for run in condition.runs:
            result = run.result
            model = catalogue.models[result.models[1].key].name
            name = f"{model}, on {condition.title}"
            sentences = [finding(result, model), *details(result)]
            if result.chosen:
                sentences.append(f"The checkpoint is in {result.saved_model(run.folder)}.")
            section.findings.append(" ".join(sentences))
            if result.models[1].key not in measured_by_others:
                section.statements += statements_of(result, model)
            section.advice.append(advice_for(result, model, run.folder))
            panels.append(_panel(name, result))
            saved.append((name, held_out(result)))
            tried.append((name, [*result.candidates, *result.controls]))

    section.add_figure(
        FIGURE,
        "What can be recovered, and at what cost",
        "Each point is a model on dev. The tuned model recovers nothing. "
        "The level line is the share that was asked for, and bands are paired 95% intervals.",
        panels,
    )
    tables = [
        _table("repairs", "The repairs", "As saved, on held-out rows", saved),
        _table("repair_candidates", "Every candidate", "On dev", tried, is_folded=True),
    ]
    section.parts += [table for table in tables if table.rows]
    return section


def _panel(name: str, result: RepairResult) -> Panel:
    """Return the gain kept against the forgetting recovered, with a series for each family."""
    outcomes = [*result.candidates, *result.controls]
    series = []
    for family, style in _STYLES.items():
        members = [outcome for outcome in outcomes if outcome.family == family]
        members.sort(key=lambda outcome: outcome.setting)
        has_band = style.line == "-"
        series.append(Series(style, [_point(outcome, has_band) for outcome in members]))
    best = choose(result.candidates, result.config.keep)
    if best and result.chosen:
        series.append(Series(_CHOSEN, [_point(best, has_band=False)]))
    reference = 100 * result.config.keep
    return Panel(name, "forgetting recovered (%)", "gain kept (%)", series, reference)


def _point(outcome: Outcome, has_band: bool) -> Point:
    assert outcome.recovered is not None and outcome.kept is not None, "dev showed both"
    interval = outcome.kept_interval if has_band else None
    band = [100 * end for end in interval] if interval else None
    return Point(100 * outcome.recovered, 100 * outcome.kept, band)


def _table(
    name: str, title: str, rows_used: str, runs: _NamedOutcomes, is_folded: bool = False
) -> Table:
    """Return a table with a row for each outcome of each run."""
    rows, values = [], []
    for run, outcomes in runs:
        for outcome in outcomes:
            kept = _share_cell(outcome.kept, outcome.kept_interval)
            recovered = _share_cell(outcome.recovered, outcome.recovered_interval)
            rows.append([Cell(run), Cell(outcome.description, outcome.family), kept, recovered])
            values.append({"run": run, **outcome_row(outcome)})
    return Table(
        name,
        title=title,
        caption=f"{rows_used}, with paired 95% intervals.",
        header=["run", "model", "gain kept (%)", "forgetting recovered (%)"],
        rows=rows,
        values=values,
        text_columns=2,
        is_folded=is_folded,
    )


def _share_cell(share: float | None, interval: Interval) -> Cell:
    if share is None:
        return Cell("–")
    return Cell(percent(share), " to ".join(map(percent, interval)) if interval else "no interval")
