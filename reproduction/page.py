"""The page that sets our figures beside the paper's. It is built from the records alone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import jinja2

from probing import atomic
from probing.errors import ProbingError
from probing.reporting.content import listed
from reproduction import figures, tables
from reproduction.claims import CLAIMS, Check, Claim, verdict
from reproduction.evidence import Evidence
from reproduction.jobs import (
    BASE,
    PUBLIC_BASE,
    PUBLIC_MODELS,
    PUBLIC_SQUAD,
    TASKS,
    jobs_of,
    models_of,
)
from reproduction.records import Record
from reproduction.sizes import DOMAINS, SIZES, Size

PUBLISHED_PAGE = Path(__file__).parents[1] / "docs" / "reproduction.md"

_FIGURES = (figures.codelength_ratios, figures.tree_curves, figures.rsa)
_COMMENTARY = "\n<!-- make paper keeps what follows. -->\n"
_MOST_CHECKS_LISTED = 10
_OUTCOMES = ("for", "against", "undecided", "not run")
_EXPERIMENT_TITLES = {
    "table_2": "Table 2",
    "trees": "the tree probes",
    "rsa": "RSA",
    "codelength": "the codelengths",
}


def write_page(records: Sequence[Record], page: Path, size: str) -> None:
    """Write the page, and its figures into a folder of the same name.

    What a person has added to the old page, below a marker, stays.
    """
    edge_probes = [record for record in records if record.job.experiment == "table_2"]
    base_probes = [record for record in edge_probes if record.job.model == BASE]
    if not base_probes:
        raise ProbingError("No probe of the base is recorded yet. Run `make paper` first.")
    evidence = Evidence(records)
    codelength_tasks = SIZES[size].mdl_tasks
    old_text = page.read_text(encoding="utf-8") if page.is_file() else ""
    _, marker, commentary = old_text.partition(_COMMENTARY)
    source = (Path(__file__).parent / "page.md").read_text(encoding="utf-8")
    text = jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        size=size,
        has_commentary=bool(commentary),
        missing_runs=_missing_runs(records, SIZES[size]),
        base=base_probes[0].model_name,
        probes=len(edge_probes),
        seeds=len({record.job.seed for record in edge_probes}),
        precisions=sorted({record.precision for record in edge_probes}),
        capped=sum(not record.converged for record in edge_probes),
        departures=[*SIZES[size].probes, *SIZES[size].edge_probes],
        models=_models_table(records),
        other_checkpoints=_other_checkpoints(records),
        parser_saw_ewt=any(tuning.corpus.name == "ud_ewt" for tuning in _tunings(records, "Dep")),
        corpora=_corpora_table(records),
        edge_scores={probe: tables.edge_scores(evidence, probe) for probe in ("top", "mix")},
        codelength_tasks=listed(codelength_tasks) if codelength_tasks else "",
        codelength_ratios=tables.codelength_ratios(evidence),
        tree_scores=tables.tree_scores(evidence),
        similarities=tables.similarities(evidence, DOMAINS),
        public_base=PUBLIC_MODELS[PUBLIC_BASE],
        public_tuned=PUBLIC_MODELS[PUBLIC_SQUAD],
        public_scores=tables.public_scores(evidence),
        public_similarities=tables.similarities(evidence, [PUBLIC_SQUAD]),
        figures=_save_figures(evidence, page.with_suffix("")),
        claims=[_describe_claim(claim, list(claim.checks(evidence))) for claim in CLAIMS],
    )
    atomic.write_text(page, text + marker + commentary)


def _save_figures(evidence: Evidence, folder: Path) -> dict[str, str]:
    """Save the figures that have data, and return their links by name."""
    folder.mkdir(parents=True, exist_ok=True)
    links = {}
    for draw in _FIGURES:
        figure = draw(evidence)
        if figure:
            figure.savefig(folder / f"{draw.__name__}.png", dpi=120)
            links[draw.__name__] = f"{folder.name}/{draw.__name__}.png"
    return links


def _missing_runs(records: Sequence[Record], size: Size) -> dict[str, str]:
    """Return what each unfinished model lacks, in words, such as "1 of 2 runs for RSA"."""
    recorded = {(record.job.model, record.job.name) for record in records}
    descriptions = {}
    for model in models_of(size):
        jobs = jobs_of(model, size)
        planned = Counter(job.experiment for job in jobs)
        missing = Counter(job.experiment for job in jobs if (model, job.name) not in recorded)
        gaps = [
            f"{count} of {planned[experiment]} runs for {_EXPERIMENT_TITLES[experiment]}"
            for experiment, count in missing.items()
        ]
        if gaps:
            descriptions[model] = listed(gaps)
    return descriptions


def _experiments_by_checkpoint(records: Sequence[Record], model: str) -> dict[str, list[str]]:
    """Return the titles of the experiments that read each of a model's checkpoints."""
    titles = defaultdict[str, list[str]](list)
    for experiment, title in _EXPERIMENT_TITLES.items():
        for record in records:
            is_match = (record.job.model, record.job.experiment) == (model, experiment)
            if is_match and title not in titles[record.checkpoint]:
                titles[record.checkpoint].append(title)
    return titles


def _tunings(records: Sequence[Record], model: str) -> list[Record]:
    """Return the records of the fine-tunings whose checkpoints some experiment read."""
    checkpoints = _experiments_by_checkpoint(records, model)
    tunings = [record for record in records if record.job.experiment == "tuning"]
    return [record for record in tunings if record.checkpoint in checkpoints]


def _other_checkpoints(records: Sequence[Record]) -> list[str]:
    """Return a sentence for each model whose experiments did not all read the same weights."""
    sentences = []
    for model in (BASE, *DOMAINS):
        titles = _experiments_by_checkpoint(records, model)
        if len(titles) > 1:
            uses = [f"`{key[:12]}` for {listed(names)}" for key, names in titles.items()]
            sentences.append(f"The {model} model has several checkpoints: {'; '.join(uses)}.")
    return sentences


def _models_table(records: Sequence[Record]) -> str:
    """Return the table of how each model was fine-tuned, and how it scores."""
    rows = []
    for model in DOMAINS:
        tunings = {tuning.checkpoint: tuning for tuning in _tunings(records, model)}
        for checkpoint in _experiments_by_checkpoint(records, model):
            tuning = tunings.get(checkpoint)
            history = ["a given checkpoint", "not known", "not known"]
            if tuning:
                history = [tuning.corpus.title, tuning.budget, tuning.own_score]
            rows.append([model, f"`{checkpoint[:12]}`", *history])
    return tables.table(["Model", "Checkpoint", "Fine-tuned on", "Budget", "Its own score"], rows)


def _corpora_table(records: Sequence[Record]) -> str:
    """Return the table of each task's corpus, its size, and whether the paper used it."""
    corpora = {record.job.subject: record.corpus for record in records if record.job.probe}
    rows = []
    for task in TASKS:
        if task in corpora:
            corpus = corpora[task]
            sizes = [f"{corpus.sentences.get(split, 0):,}" for split in ("train", "dev", "test")]
            rows.append([task, corpus.title, " / ".join(sizes), corpus.is_the_papers])
    header = ["Task", "Corpus", "Sentences: train / dev / test", "The paper's corpus"]
    return tables.table(header, rows)


def _describe_claim(claim: Claim, checks: list[Check]) -> dict[str, object]:
    """Return what the page shows of one claim: its verdict, its counts and the checks to list."""
    by_outcome: dict[str, list[str]] = {"for": [], "against": [], "undecided": []}
    for check in checks:
        if check.found:
            by_outcome[check.outcome].append(f"{check.what}: {check.found.shown(claim.shown)}")
    if sum(map(len, by_outcome.values())) >= _MOST_CHECKS_LISTED:
        del by_outcome["for"]
    counts = Counter(check.outcome for check in checks)
    return {
        "text": claim.text,
        "rule": claim.rule,
        "verdict": verdict(checks),
        "counts": ", ".join(
            f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES if counts[outcome]
        ),
        "listed": {outcome: "; ".join(lines) for outcome, lines in by_outcome.items() if lines},
    }
