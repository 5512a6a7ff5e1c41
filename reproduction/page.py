"""The page that sets our figures beside the paper's."""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from probing import atomic
from probing.errors import ProbingError
from probing.reporting.catalogue import Catalogue
from probing.reporting.comparisons import Entry, Grid, compare_with_base
from probing.reporting.conditions import group_runs
from probing.reporting.content import percent, score_cell
from probing.reporting.run import any_of
from probing.results import record
from probing.results.record import Record
from probing.results.summary.jobs import scores_in_brief
from reproduction.claims import CLAIMS, Check, Claim, verdict
from reproduction.evidence import Evidence
from reproduction.published import COLUMNS, REPAIRED, TABLE_2
from reproduction.sizes import MODELS

_FIGURES = {
    "codelength_ratios": "The base's codelength over each tuned model's",
    "tree_curves": "Tree probes by layer",
    "rsa": "RSA with the base, by layer and by text",
}


def write_page(runs: Path, base: str, page: Path, size: str) -> None:
    """The report in `runs` must be written already: its figures are copied beside the page."""
    catalogue = Catalogue(runs, base)
    _require_one_experiment(catalogue)
    evidence, images = Evidence(catalogue), page.with_suffix("")
    images.mkdir(parents=True, exist_ok=True)
    figures = {}
    for name, title in _FIGURES.items():
        if (drawn := runs / "report" / "figures" / f"{name}.png").is_file():
            shutil.copyfile(drawn, images / drawn.name)
            figures[title] = f"{images.name}/{drawn.name}"
    probes = catalogue.of_kind("edge")
    source = (Path(__file__).parent / "page.md").read_text(encoding="utf-8")
    text = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        size=size,
        base=catalogue.base.name,
        seeds=len({run.config["seed"] for run in probes}),
        precisions=sorted({run.record["precision"] for run in probes}),
        capped=sum(not run.record["training"]["converged"] for run in probes),
        probes=len(probes),
        models=_models(catalogue),
        parser_saw_ewt=_corpus_of(_history(catalogue, "Dep")) == "ud_ewt",
        corpora=_corpora(catalogue),
        tables={
            g.mode: _scores(g) for g in compare_with_base(catalogue) if g.mode in ("top", "mix")
        },
        figures=figures,
        claims=[_claim(claim, list(claim.checks(evidence))) for claim in CLAIMS],
    )
    atomic.write_text(page, text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", "\\|").replace("<", "&lt;") for cell in x] for x in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def _require_one_experiment(catalogue: Catalogue) -> None:
    groups = [*catalogue.conditions, *group_runs(catalogue.of_kind("similarity"))]
    causes = [f"{group.title}: {group.apart}" for group in groups if group.apart]
    causes += [f"a further model, {m.name}" for m in catalogue.others if m.name not in COLUMNS]
    if causes:
        raise ProbingError(
            f"The folder mixes experiments ({causes[0]}). Give each its own --output."
        )


def _history(catalogue: Catalogue, name: str) -> Record | None:
    """The record of the model's fine-tuning, which lies beside a model that was made here."""
    for model in (model for model in catalogue.others if model.name == name):
        found = record.read(Path(str(model.settings["path"])).expanduser().parent)
        if found and found["fingerprints"].get("tuned_weights") == model.key[0]:
            return found
    return None


def _corpus_of(history: Record | None) -> str | None:
    return history["data"]["corpus"] if history else None


def _models(catalogue: Catalogue) -> str:
    rows = []
    for name in MODELS.values():
        if history := _history(catalogue, name):
            data, training = history["data"], history["training"]
            budget = (
                f"{training['steps'] / training['steps_per_epoch']:.2g} epochs over "
                f"{data['sentences']['train']:,} examples, at a rate of "
                f"{history['config']['training']['learning_rate']:g}"
            )
            rows.append([name, data["description"], budget, scores_in_brief(history)])
        else:
            rows.append([name, "a given checkpoint", "not known", "not known"])
    return _table(["Model", "Fine-tuned on", "Budget", "Its own score"], rows)


def _corpora(catalogue: Catalogue) -> str:
    described = {
        condition.runs[0].fields["task_name"]: condition.runs[0].record["data"]["description"]
        for condition in catalogue.conditions
    }
    return _table(["Task", "Corpus"], described.items())


def _scores(grid: Grid) -> str:
    named = {column.style.name: at for at, column in enumerate(grid.columns)} | {"base": 0}
    rows = []
    for row in grid.rows:
        task = any_of(next(filter(None, row)).runs).fields["task_name"]
        entries = [row[named[name]] if name in named else None for name in COLUMNS]
        rows.append([task, *(_cell(entry, entry is row[0]) for entry in entries)])
        if grid.mode == "top" and task in TABLE_2:
            cells = [
                f"*{percent(x / 100, name != 'base')}*" + " †" * ((task, name) in REPAIRED)
                for name, x in zip(COLUMNS, TABLE_2[task], strict=True)
            ]
            rows.append(["*paper*", *cells])
    return _table(["Task", "Base", *(f"Δ {name}" for name in COLUMNS[1:])], rows)


def _cell(entry: Entry | None, is_base: bool) -> str:
    if entry is None or not (estimate := entry.score if is_base else entry.change):
        return "not run"
    cell = score_cell(estimate, signed=not is_base)
    return f"{'**' * entry.differs}{cell.text}{'**' * entry.differs} ({cell.detail})"


def _claim(claim: Claim, checks: list[Check]) -> dict[str, object]:
    def shown(check: Check) -> str:
        assert check.found
        value, width = check.found.value, check.found.half_width
        ends = width is not None and f"{claim.shown(value - width)} to {claim.shown(value + width)}"
        return f"{check.what}: {claim.shown(value)} ({ends or 'no interval'})"

    counts, run = Counter(check.outcome for check in checks), [x for x in checks if x.found]
    outcomes = ("for", "against", "undecided") if len(run) < 10 else ("against", "undecided")
    listed = {name: [shown(x) for x in run if x.outcome == name] for name in outcomes}
    return {
        "text": claim.text,
        "rule": claim.rule,
        "verdict": verdict(checks),
        "counts": ", ".join(f"{count} {name}" for name, count in counts.most_common()),
        "listed": {name: "; ".join(of) for name, of in listed.items() if of},
    }
