"""What can be scored without the model: the majority, and a text's length or words alone."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from torch import Tensor

from probing.analyses.edge.folds import joined_logits, rounds_of
from probing.analyses.edge.optional_results import Baseline
from probing.analyses.edge.plan import EdgePlan
from probing.analyses.edge.surface import Learn, Rows, surface_learners
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import ACCURACY, LOSS
from probing.probes.objectives import Scored


def baselines(plan: EdgePlan, best: Mapping[str, Scored]) -> dict[str, Baseline]:
    """Each learns from the probe's own train and dev, and is paired with it."""
    answers = plan.constant_answers(plan.tables["train"])
    learners: dict[str, Learn] = {name: partial(_constant, plan, name) for name in answers}
    metrics = list(dict.fromkeys((plan.objective.headline, ACCURACY)))
    metrics = [metric for metric in metrics if metric in best["dev"].measured]
    own, found = {split: of.by_unit for split, of in best.items()}, {}
    for name, learn in (learners | surface_learners(plan)).items():
        scored = _score(plan, learn)
        scores = {
            split: {key: x for key, x in of.metrics().items() if key != LOSS.name}
            for split, of in scored.items()
        }
        gaps = intervals_of(metrics, own, {split: of.by_unit for split, of in scored.items()})
        found[name] = Baseline(labels=answers.get(name), metrics=scores, gap_intervals=gaps)
    return found


def _constant(plan: EdgePlan, name: str, train: Rows, dev: Rows) -> Callable[[Rows], Tensor]:
    learned = train.table.with_rows_of(dev.table) if plan.corpus.folds else train.table
    return lambda rows: plan.constant_logits(name, learned, rows.table)


def _score(plan: EdgePlan, learn: Learn) -> dict[str, Scored]:
    parts, first = {}, 0
    for name in plan.corpus.splits:
        table = plan.tables[name]
        parts[name] = Rows(table, np.arange(first, first := first + len(table)))
    predict = learn(parts.pop("train"), parts["dev"])
    logits = {name: predict(rows) for name, rows in parts.items()}
    if plan.corpus.folds:
        whole, of_folds = parts["test"], []
        for fold in plan.corpus.folds:
            train, dev, test = map(whole.of_units, (fold.train, fold.dev, fold.test))
            of_folds.append(learn(train, dev)(test))
        logits["test"] = joined_logits(rounds_of(plan), of_folds)
    return {name: plan.objective.score(x, plan.tables[name]) for name, x in logits.items()}
