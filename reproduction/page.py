"""The page that sets our figures beside the paper's."""

import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import jinja2

from probing import atomic
from probing.analyses.edge.result import EdgeResult
from probing.analyses.finetune.result import FinetuneResult
from probing.analyses.finetune.summary import headline
from probing.analyses.probe.catalogue import probe_runs
from probing.analyses.probe.comparisons import PAPERS_MODES, compare_with_base
from probing.analyses.probe.result import ProbeResult
from probing.analyses.similarity.result import SimilarityResult
from probing.cli.composing import compose_settings
from probing.cli.reports import catalogue_of
from probing.data.corpora.open_tasks import OPEN_TASKS
from probing.errors import ProbingError
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import group_runs
from probing.runs import record
from reproduction import tables
from reproduction.claims import CLAIMS, Check, Claim, verdict
from reproduction.evidence import Evidence
from reproduction.published import COLUMNS
from reproduction.sizes import MODELS

_FIGURES = ("codelength_ratios", "tree_curves", "rsa")
_KEPT = "\n<!-- make paper keeps what follows. -->\n"


def write_page(runs: Path, base: str, page: Path, size: str) -> None:
    """The report in `runs` must be written already: its figures are copied beside the page."""
    catalogue, _ = catalogue_of(runs, base)
    _require_one_experiment(catalogue)
    evidence, images = Evidence(catalogue), page.with_suffix("")
    images.mkdir(parents=True, exist_ok=True)
    figures = {}
    for name in _FIGURES:
        if (drawn := runs / "report" / "figures" / f"{name}.png").is_file():
            shutil.copyfile(drawn, images / drawn.name)
            figures[name] = f"{images.name}/{drawn.name}"
    probes = [run.result for run in catalogue.of_kind(EdgeResult)]
    source = (Path(__file__).parent / "page.md").read_text(encoding="utf-8")
    text = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        size=size,
        base=catalogue.base.name,
        seeds=len({run.config.seed for run in probes}),
        precisions=sorted({run.precision for run in probes}),
        versions=sorted({run.versions["method"] for run in probes}),
        capped=sum(not run.training.converged for run in probes),
        probes=len(probes),
        models=_models(catalogue),
        parser_saw_ewt=_corpus_of(_history(catalogue, "Dep")) == "ud_ewt",
        corpora=_corpora(catalogue),
        limit=probes[0].config.data.limit,
        recipe=_departures(asdict(probes[0].config.recipe)),
        edge_scores={
            grid.mode.name: tables.edge_scores(grid)
            for grid in compare_with_base(probe_runs(catalogue))
            if grid.mode in PAPERS_MODES
        },
        codelength_ratios=tables.codelength_ratios(evidence),
        tree_scores=tables.tree_scores(catalogue),
        similarities=tables.similarities(evidence),
        figures=figures,
        claims=[_claim(claim, list(claim.checks(evidence))) for claim in CLAIMS],
    )
    _, marker, kept = (page.read_text(encoding="utf-8") if page.is_file() else "").partition(_KEPT)
    atomic.write_text(page, text + marker + kept)


def _require_one_experiment(catalogue: Catalogue) -> None:
    """Refuse a folder with runs that cannot be compared, or with a further model."""
    groups = group_runs([*catalogue.of_kind(ProbeResult), *catalogue.of_kind(SimilarityResult)])
    causes = [f"{group.title}: {group.apart}" for group in groups if group.apart]
    causes += [f"a further model, {m.name}" for m in catalogue.others if m.name not in COLUMNS]
    if causes:
        raise ProbingError(
            f"The folder mixes experiments ({causes[0]}). Give each its own --output."
        )


def _history(catalogue: Catalogue, name: str) -> FinetuneResult | None:
    """The record of the model's fine-tuning, which lies beside a model that was made here."""
    for model in (model for model in catalogue.others if model.name == name):
        tuning_run = record.load(Path(model.options.path).expanduser().parent, FinetuneResult)
        if tuning_run and tuning_run.result.fingerprints.get("tuned_weights") == model.key[0]:
            return tuning_run.result
    return None


def _corpus_of(history: FinetuneResult | None) -> str | None:
    return history.data.corpus if history else None


def _models(catalogue: Catalogue) -> str:
    """Return the table of how each model was fine-tuned, and how it scores."""
    rows = []
    for name in MODELS.values():
        if (history := _history(catalogue, name)) and history.training:
            data, epochs = history.data, history.training.steps / history.training.steps_per_epoch
            budget = (
                f"{epochs:.2g} epoch{'s' * (epochs != 1)} over "
                f"{data.sentences['train']:,} examples, at a rate of "
                f"{history.config.training.learning_rate:g}"
            )
            rows.append([name, data.description, budget, headline(history)])
        else:
            rows.append([name, "a given checkpoint", "not known", "not known"])
    return tables.table(["Model", "Fine-tuned on", "Budget", "Its own score"], rows)


def _corpora(catalogue: Catalogue) -> str:
    """Return the table of each task's corpus, its size, and whether the paper used it."""
    rows = {}
    for result in (condition.first for condition in probe_runs(catalogue).conditions):
        task, data = result.task_name, result.data
        title, is_the_papers = data.corpus, data.used_by_paper
        if task in OPEN_TASKS and (whole := OPEN_TASKS[task].origin).name == data.corpus:
            title, is_the_papers = whole.title, whole.used_by_paper
        is_whole = is_the_papers == data.used_by_paper
        answer = {True: "yes" if is_whole else "a part of it", False: "no", None: "not known"}
        sizes = " / ".join(f"{data.sentences.get(x, 0):,}" for x in ("train", "dev", "test"))
        rows[task] = [task, title, sizes, answer[is_the_papers]]
    header = ["Task", "Corpus", "Sentences: train / dev / test", "The paper's corpus"]
    return tables.table(header, rows.values())


def _departures(recipe: dict[str, object]) -> list[str]:
    """Return the keys of a recipe that differ from the default, as overrides."""
    usual = asdict(compose_settings("config", []).recipe)
    return [f"`{key}={str(x).lower()}`" for key, x in recipe.items() if x != usual[key]]


def _claim(claim: Claim, checks: list[Check]) -> dict[str, object]:
    """Return what the page shows of one claim: its verdict, counts and listed checks."""

    def shown(check: Check) -> str:
        assert check.found
        return f"{check.what}: {check.found.shown(claim.shown)}"

    counts, run = Counter(check.outcome for check in checks), [x for x in checks if x.found]
    outcomes = ("for", "against", "undecided") if len(run) < 10 else ("against", "undecided")
    listed = {name: [shown(x) for x in run if x.outcome == name] for name in outcomes}
    return {
        "text": claim.text,
        "rule": claim.rule,
        "verdict": verdict(checks),
        "counts": ", ".join(f"{count} {name}" for name, count in counts.most_common()),
        "listed": {name: "; ".join(lines) for name, lines in listed.items() if lines},
    }
