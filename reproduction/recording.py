"""Reduce a finished run to its compact record."""

import json
from dataclasses import replace
from typing import Any

from probing.analyses.finetune.result import FinetuneResult
from probing.data.corpora.open_tasks import OPEN_TASKS
from probing.runs.record import COUNTS_FILE, Run
from probing.terminal import shown_score
from reproduction.jobs import Job
from reproduction.records import CorpusSummary, Counts, Record

_EDGE_COUNTS = ("tp", "fp", "fn", "unit_of")
_TREE_COUNTS = ("correct", "targets", "words", "spearman", "unit_of")
_DECIMALS = 5


def record_of(job: Job, run: Run[Any]) -> Record:
    """Return what the page needs of a job's run."""
    result = run.result
    weights_key = {"tuning": "tuned_weights", "rsa": "other_weights"}.get(job.experiment, "weights")
    options = result.config.other if job.experiment == "rsa" else result.config.model
    record = Record(
        job=job,
        model_name=options.label,
        checkpoint=result.fingerprints[weights_key],
        method=result.versions["method"],
        precision=result.precision,
        seconds=round(result.cost.seconds),
        corpus=_corpus(job, result),
    )
    if job.experiment == "tuning":
        return replace(record, budget=_budget(result), own_score=_own_score(result))
    if job.experiment == "rsa":
        scores = {"rsa": [layer.rsa for layer in result.layers]}
        intervals = [layer.rsa_interval for layer in result.layers]
        return replace(record, scores=scores, rsa_intervals=intervals)

    record = replace(record, converged=result.training.converged)
    if job.experiment == "codelength":
        return replace(record, codelength_bits=result.mdl.codelength_bits)
    counts = json.loads((run.folder / COUNTS_FILE).read_bytes())
    if job.experiment == "table_2":
        scores = {"f1": [result.metrics["test"]["f1"]]}
        return replace(record, scores=scores, counts={0: _select(counts["test"], _EDGE_COUNTS)})
    scores = {
        metric.name: [probe.metrics["test"][metric.name] for probe in result.probes]
        for metric in result.measures
    }
    # BERT holds most syntax at two thirds of its depth. The table shows that layer and the top.
    top = len(result.probes) - 1
    shown = {
        layer: _select(counts["layers"][layer]["test"], _TREE_COUNTS)
        for layer in (2 * top // 3, top)
    }
    return replace(record, scores=scores, counts=shown)


def _select(counts: Counts, keys: tuple[str, ...]) -> Counts:
    """Return the counts that the page's metrics read, without needless decimals."""
    return {
        key: [round(count, _DECIMALS) if count % 1 else int(count) for count in counts[key]]
        for key in keys
        if key in counts
    }


def _corpus(job: Job, result: Any) -> CorpusSummary:
    """Describe a run's corpus, and say whether it is the paper's."""
    data = result.data
    if job.experiment in ("tuning", "rsa"):
        return CorpusSummary(data.corpus, data.description, data.sentences, "not known")
    title = data.corpus
    answer = {True: "yes", False: "no", None: "not known"}[data.used_by_paper]
    whole = OPEN_TASKS[job.subject].origin
    if whole.name == data.corpus:
        title = whole.title
        if whole.used_by_paper and not data.used_by_paper:
            answer = "a part of it"
    return CorpusSummary(data.corpus, title, data.sentences, answer)


def _own_score(result: FinetuneResult) -> str:
    """Return the main score on each split, and what limits its meaning."""
    name = result.measures[0].name
    scores = [f"{split}/{name} {shown_score(row[name])}" for split, row in result.metrics.items()]
    line = result.marked("  ".join(scores))
    if result.is_at_baseline:
        line += " (not shown to beat the baseline)"
    return f"{line} (a part)" if result.data.is_part and not result.is_generated else line


def _budget(result: Any) -> str:
    """Say how long a model was tuned."""
    epochs = result.training.steps / result.training.steps_per_epoch
    return (
        f"{epochs:.2g} {'epoch' if epochs == 1 else 'epochs'} over "
        f"{result.data.sentences['train']:,} examples, at a rate of "
        f"{result.config.training.learning_rate:g}"
    )
