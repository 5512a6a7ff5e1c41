"""The page's tables of results, as Markdown."""

import math
from collections.abc import Iterable, Sequence

from probing.analyses.probe.catalogue import Place, probe_runs
from probing.analyses.probe.comparisons import Entry, Grid
from probing.analyses.probe.result import Mode
from probing.analyses.tree.result import TreeResult
from probing.metrics.intervals import Estimate
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import difference, lowest_seed_result, mean_score, shared_seeds
from probing.reporting.content import percent, score_cell
from reproduction.evidence import Evidence
from reproduction.published import COLUMNS, REPAIRED, TABLE_2
from reproduction.sizes import DOMAINS, MODELS

_NOT_RUN = "not run"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty without rows."""
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", "\\|").replace("<", "&lt;") for cell in x] for x in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped) * (len(lines) > 2)


def edge_scores(grid: Grid) -> str:
    """Return the table of the base's scores and each model's change, beside the paper's."""
    named = {column.style.name: at for at, column in enumerate(grid.columns)} | {"base": 0}
    rows = []
    for row in grid.rows:
        task = lowest_seed_result(next(filter(None, row)).runs).task_name
        entries = [row[named[name]] if name in named else None for name in COLUMNS]
        rows.append([task, *(_edge_cell(entry, entry is row[0]) for entry in entries)])
        if grid.mode.name == "top" and task in TABLE_2:
            cells = [
                f"*{percent(x / 100, name != 'base')}*" + " †" * ((task, name) in REPAIRED)
                for name, x in zip(COLUMNS, TABLE_2[task], strict=True)
            ]
            rows.append(["*paper*", *cells])
    return table(["Task", "Base", *(f"Δ {name}" for name in COLUMNS[1:])], rows)


def _edge_cell(entry: Entry | None, is_base: bool) -> str:
    """Return the base's score, or a tuned model's change from it, as a table's cell."""
    if entry is None or not (estimate := entry.score if is_base else entry.change):
        return _NOT_RUN
    return _score(estimate, not is_base, entry.differs)


def _score(estimate: Estimate, signed: bool, is_bold: bool = False) -> str:
    """Return an estimate and its detail as Markdown."""
    cell = score_cell(estimate, signed)
    return f"{'**' * is_bold}{cell.text}{'**' * is_bold} ({cell.detail})"


def codelength_ratios(evidence: Evidence) -> str:
    """Return the table of the base's codelength divided by each tuned model's."""
    rows = []
    for task in TABLE_2:
        logs = [evidence.log_code_ratio(task, model) for model in MODELS.values()]
        if any(logs):
            rows.append([task, *(log.shown(as_ratio) if log else _NOT_RUN for log in logs)])
    return table(["Task", *MODELS.values()], rows)


def as_ratio(log: float) -> str:
    """Format a ratio, given its natural logarithm."""
    return f"{math.exp(min(log, 20)):.2f}"


def tree_scores(catalogue: Catalogue) -> str:
    """At two thirds of the depth, where BERT holds most syntax, and at the top."""
    rows, keys = [], {model.name: model.key for model in catalogue.others}
    probes = probe_runs(catalogue)
    for condition in (c for c in probes.conditions if isinstance(c.first, TreeResult)):
        base, *tuned = (
            probes.at(Place(condition, Mode("layerwise"), key)) if key else {}
            for key in (catalogue.base.key, *map(keys.get, MODELS.values()))
        )
        if not base:
            continue
        top = len(lowest_seed_result(base).layers) - 1
        for measure in lowest_seed_result(base).measures:
            for layer in (2 * top // 3, top):
                changes = (
                    _score(difference(runs, base, measure, layer), signed=True)
                    if shared_seeds(runs, base) and len(lowest_seed_result(runs).layers) > layer
                    else _NOT_RUN
                    for runs in tuned
                )
                score = _score(mean_score(base, measure, layer), signed=False)
                rows.append([f"{condition.title}, {measure.title}", f"{layer}", score, *changes])
    return table(["Score", "Layer", "Base", *(f"Δ {name}" for name in MODELS.values())], rows)


def similarities(evidence: Evidence) -> str:
    """Return the table of each model's RSA with the base, at four depths."""
    rows = []
    for model, own_text in DOMAINS.items():
        for text in ("wikipedia", own_text, "sample"):
            if curve := evidence.rsa(model, text):
                at_quarters = (curve[(len(curve) - 1) * n // 4] for n in (1, 2, 3, 4))
                rows.append([model, text, *(x.shown("{:.3f}".format) for x in at_quarters)])
    return table(["Model", "Text", "A quarter up", "Halfway", "Three quarters", "Top"], rows)
