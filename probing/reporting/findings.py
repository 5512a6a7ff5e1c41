"""The differences from the base, in sentences that claim no more than their intervals allow."""

from collections import defaultdict
from collections.abc import Sequence

from probing.reporting.comparisons import PAPERS_MODES, Column, Grid, Verdict
from probing.reporting.content import listed, percent

_MOST_MODELS = 4
_RELATIONS = {
    Verdict.LOWER: "lower than",
    Verdict.HIGHER: "higher than",
    Verdict.SAME: "within 1 point of",
}
_SETTINGS = {
    "the encoder's precision": lambda record: record["precision"],
    "whether vectors are normalised": lambda record: record["encoder"]["normalized"],
}


def findings(grids: Sequence[Grid], base: str) -> list[str]:
    compared = [grid for grid in grids if grid.changes()]
    leading = [grid for grid in compared if grid.mode in (*PAPERS_MODES, "layerwise")]
    sentences = []
    for grid in leading or compared[:2]:
        columns = [column for column in grid.columns if grid.changes(column)]
        columns = [column for column in columns if not column.is_baseline] or columns
        sentences += [_sentence(grid, column, base) for column in columns[:_MOST_MODELS]]
        if (more := len(columns) - _MOST_MODELS) > 0:
            sentences[-1] += f" The table has {more} more."
    return sentences


def cautions(grids: Sequence[Grid]) -> list[str]:
    entries = [entry for grid in grids for entry, _ in grid.changes()]
    found = []
    for what, of in _SETTINGS.items():
        count = sum(
            any(of(e.runs[seed].record) != of(e.base[seed].record) for seed in e.paired_seeds)
            for e in entries
        )
        found += [
            f"In {count} of {len(entries)} differences, the two runs also differ in {what}."
        ] * bool(count)
    if single := sum(len(entry.paired_seeds) == 1 for entry in entries):
        found.append(
            f"{single} of {len(entries)} differences rest on one seed, so their intervals cover "
            "the choice of sentences, but not the luck of training."
        )
    return found


def _sentence(grid: Grid, column: Column, base: str) -> str:
    rows = defaultdict(list)
    for entry, change in grid.changes(column):
        is_sized = entry.differs or entry.verdict == Verdict.UNTESTED
        size = f" ({percent(change.value, signed=True)})" * is_sized
        rows[entry.verdict].append(entry.row.replace(", ", " ") + size)
    held = [verdict for verdict in _RELATIONS if rows[verdict]]
    claims = "; ".join(
        f"{_RELATIONS[verdict]} {'it' if n else base} on {listed(rows[verdict])}"
        for n, verdict in enumerate(held)
    )
    name = f"the {column.style.name} baseline" if column.is_baseline else column.style.name
    unsure, untested = listed(rows[Verdict.OPEN]), listed(rows[Verdict.UNTESTED])
    if claims:
        text = f"scores {claims}." + f" The data cannot tell for {unsure}." * bool(unsure)
    elif unsure:
        text = f"cannot be told from {base} on {unsure}, but may differ by over 1 point."
    else:
        text = f"cannot be tested against {base}."
    return f"{grid.reading}, {name} {text}" + f" There is no interval for {untested}." * bool(
        untested
    )
