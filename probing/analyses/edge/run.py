"""Compute an edge probe's result: encode, fit, score and write."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from probing.analyses.analysis import Inputs, Job
from probing.analyses.edge import transfer
from probing.analyses.edge.baselines import baselines
from probing.analyses.edge.conditional import ConditionalPlan
from probing.analyses.edge.convex import ConvexPlan
from probing.analyses.edge.folds import cross_validate
from probing.analyses.edge.neurons import neuron_curves
from probing.analyses.edge.online_code import OnlineCodePlan
from probing.analyses.edge.plan import EdgePlan
from probing.analyses.edge.result import (
    EdgeResult,
    EdgeSetup,
    FittedEdgeProbe,
    LabelScores,
    Scoring,
)
from probing.analyses.probe.run import (
    Fitted,
    curve_logger,
    findings,
    note_shortfalls,
    write_probes,
)
from probing.data.corpus import Corpus
from probing.data.formats import jiant
from probing.metrics import outcomes
from probing.metrics.edge import label_scores
from probing.models.model import Model
from probing.probes.objectives import Numbers, Scored
from probing.runs import record

_DECIMALS = 6


class _ConvexCodePlan(OnlineCodePlan, ConvexPlan):
    """The online code, with a convex head as its learner."""


class _ConvexConditionalPlan(ConditionalPlan, ConvexPlan):
    """Dev chooses each probe's penalty by itself."""


def plan_of(inputs: Inputs[EdgeSetup, Corpus]) -> EdgePlan:
    """The one place where a run is given its kind of head, and what it counts in bits."""
    if inputs.setup.config.probe.given is not None:
        is_convex = inputs.setup.config.convex_head
        return _ConvexConditionalPlan(inputs) if is_convex else ConditionalPlan(inputs)
    if inputs.setup.config.convex_head:
        return _ConvexCodePlan(inputs) if inputs.setup.mdl else ConvexPlan(inputs)
    return OnlineCodePlan(inputs) if inputs.setup.mdl else EdgePlan(inputs)


def _plan_beside(plan: EdgePlan, inputs: Inputs[EdgeSetup, Corpus], model: Model) -> EdgePlan:
    """The same run on another model. In another precision, rounding would pass for change."""
    settings = inputs.setup.config
    if plan.source.findings()["precision"] == "32":
        settings = replace(settings, precision="32")
    return plan_of(replace(inputs, setup=replace(inputs.setup, config=settings), models=[model]))


def compute(inputs: Inputs[EdgeSetup, Corpus], job: Job) -> EdgeResult:
    """A whole run."""
    plan, corpus = plan_of(inputs), inputs.corpus
    others = transfer.plans_for(plan, inputs.models[1:], partial(_plan_beside, plan, inputs))
    tables, objective, found = plan.tables, plan.objective, dict[str, Any]()
    with plan.torch_settings(), plan.open_features() as features:
        trained = plan.train(features, job.scratch, curve_logger(plan, job))
        folds = cross_validate(plan, features) if corpus.folds else None
        logits = {"dev": trained.logits(tables["dev"])}
        if "test" in tables:
            logits["test"] = folds.of_views if folds else trained.logits(tables["test"])
        on_models = transfer.on_models(plan, features, trained, logits, others)
        found["transfer"] = [*transfer.on_files(plan, trained), *on_models] or None
        if isinstance(plan, ConvexPlan) and plan.head.neurons:
            found["neurons"] = neuron_curves(plan, features, trained.best)
    note_shortfalls([*trained.kept, *(folds.kept if folds else ())], plan.notes)

    scored = {name: [objective.score(x, tables[name]) for x in of] for name, of in logits.items()}
    fitted = Fitted.each(trained.kept, scored, lambda of_split: of_split.by_unit)
    best = fitted[trained.best]
    if folds:
        test = objective.score(folds.chosen, tables["test"])
        best = Fitted(
            best.kept, {**best.scored, "test": test}, {**best.counts, "test": test.by_unit}
        )
    found |= {"baselines": baselines(plan, best.scored), "folds": folds and folds.folds}
    found |= findings(
        plan,
        fitted,
        best,
        objective.headline,
        plan.main_metrics(best.scored["dev"]),
        FittedEdgeProbe,
    )
    found["encoded_pieces"] += sum(x.source.findings()["encoded_pieces"] for x in others)
    found["intervals"] = {x: of.intervals(of.measured) for x, of in best.scored.items()}
    with job.files() as folder:
        has_outcomes = objective.headline in (*outcomes.OF_CLASSES, *outcomes.OF_NUMBERS)
        write_probes(
            folder, plan, job, fitted, best, corpus.labels, () if has_outcomes else outcomes.KEYS
        )
        for name, of_split in best.scored.items():
            _write_predictions(folder, name, corpus, of_split)
    return job.result(
        EdgeResult,
        **found,
        loss=objective.name,
        scoring=Scoring(
            labels=corpus.scored_labels,
            threshold=objective.threshold,
            chosen_by=plan.chosen_by.name,
            headline=objective.headline.name,
            units=objective.units if isinstance(objective, Numbers) else None,
        ),
        per_label={name: _per_label(corpus, of_split) for name, of_split in best.scored.items()},
    )


def _per_label(corpus: Corpus, scored: Scored) -> dict[str, LabelScores]:
    counts = zip(
        corpus.all_labels, scored.counts.by_label.tolist() if scored.counts else (), strict=False
    )
    return {label: LabelScores(**label_scores(*of_label)) for label, of_label in counts}


def _write_predictions(folder: Path, split: str, corpus: Corpus, scored: Scored) -> None:
    """jiant's layout, with the label names added, and a line also for a record without targets."""
    shares, fold = scored.probabilities.double().numpy(), scored.table.fold
    # Rounding would tie texts that AUROC tells apart. Words are too many to keep every digit.
    shares = shares if corpus.texts or shares.shape[1] <= 2 else shares.round(_DECIMALS)
    predicted, targets = scored.predicted.numpy(), iter(range(len(shares)))

    def predictions(row: int) -> record.Record:
        own = {} if fold is None else {"fold": int(fold[row])}
        if corpus.task.is_regression:
            return {"value": float(shares[row, 0])} | own
        labels = [corpus.labels[index] for index in predicted[row].nonzero()[0]]
        return {"proba": shares[row].tolist(), "labels": labels} | own

    def lines() -> Iterator[record.Record]:
        for example in corpus.splits[split].examples:
            line = jiant.to_record(example, corpus.multi_label)
            for target, row in zip(line["targets"], targets, strict=False):
                target["preds"] = predictions(row)
            yield line | {"preds": {"label_names": corpus.labels}}

    record.write_predictions(folder, split, lines())
