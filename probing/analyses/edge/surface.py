"""Probes that read the text and not the model: its length, and a bag of its words."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probing.analyses.edge import many_labels
from probing.analyses.edge.plan import EdgePlan
from probing.data.batches import Indices, TargetTable
from probing.data.example import Example

_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
_MOST_LABELS_FOR_A_SEARCH = 20  # With more, trying each strength would cost more than the probe.
_THRESHOLDS = (0.5, 0.35, 0.2)  # A fixed penalty shrinks the scores of rare labels.
_SMOOTHING = 0.5
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


@dataclass(frozen=True)
class Rows:
    """Some targets, and their numbers among those of all the splits."""

    table: TargetTable
    numbers: Indices

    def of_units(self, units: Sequence[int]) -> Self:
        targets = self.table.of_units(units)
        return type(self)(self.table.subset(targets), self.numbers[targets])

    def with_rows_of(self, other: Self) -> Self:
        numbers = np.concatenate([self.numbers, other.numbers])
        return type(self)(self.table.with_rows_of(other.table), numbers)

    @property
    def gold(self) -> Any:
        return self.table.output_gold


Learn = Callable[[Rows, Rows], Callable[[Rows], Tensor]]
"""From train and dev to what gives any targets their logits."""


def surface_learners(plan: EdgePlan) -> dict[str, Learn]:
    """For whole texts; and for spans beside a convex head. Others have `probe=lexical`."""
    examples = [e for split in plan.corpus.splits.values() for e in split.examples if e.targets]
    if plan.corpus.texts:
        sizes = [[n for x in e.texts for n in (len(x.split()), len(x))] for e in examples]
        words = _counted(
            [(n, word) for n, x in enumerate(e.texts) for word in _WORD.findall(x.casefold())]
            for e in examples
        )
        lengths = np.column_stack([sizes, np.log1p(sizes)])
        learners = {"length": _linear, "bag_of_words": _linear}
        if plan.tables["train"].outputs > _MOST_LABELS_FOR_A_SEARCH:
            if plan.corpus.multi_label:
                learners["bag_of_words"] = _many_label_sets
            else:
                learners = dict.fromkeys(learners, _many_classes)
        features = {"length": lengths, "bag_of_words": words}
        return {name: partial(learn, plan, features[name]) for name, learn in learners.items()}
    if plan.settings.convex_head is None:
        return {}
    lengths = _counted(_span_features(examples, lambda words: [len(" ".join(words))]))
    words = _counted(_span_features(examples, lambda words: map(str.casefold, words)))
    return {
        "length": partial(_by_type, plan, lengths),
        "bag_of_words": partial(_by_type, plan, words),
    }


def _span_features(
    examples: Iterable[Example], of: Callable[[Sequence[str]], Iterable[object]]
) -> Iterator[list[object]]:
    for example in examples:
        for target in example.targets:
            spans = enumerate(target.spans)
            yield [(n, feature) for n, (a, b) in spans for feature in of(example.words[a:b])]


def _counted(rows: Iterable[Sequence[object]]) -> Any:
    """[N, V]. A row's columns are in order, so that the order of its words leaves no trace."""
    number: dict[object, int] = {}
    columns, ends = [], [0]
    for row in rows:
        columns += [number.setdefault(feature, len(number)) for feature in row]
        ends.append(len(columns))
    counts = sparse.csr_matrix((np.ones(len(columns)), columns, ends), (len(ends) - 1, len(number)))
    counts.sum_duplicates()
    return counts


def _by_type(plan: EdgePlan, counts: Any, train: Rows, dev: Rows) -> Callable[[Rows], Tensor]:
    """Each feature has its labels' shares in train, and a target the mean over its features."""
    seen, prior = counts[train.numbers], train.table.prior()
    sums, totals = seen.T @ train.gold.astype(float), np.asarray(seen.sum(axis=0)).T

    def logits(rows: Rows) -> Tensor:
        own = counts[rows.numbers]
        own = own.multiply(1 / own.sum(axis=1)).multiply(1 / (totals.T + _SMOOTHING)).tocsr()
        means = (own @ sums).toarray() + _SMOOTHING * np.asarray(own.sum(axis=1)) * prior
        return plan.objective.logits_of(torch.from_numpy(means))

    return logits


def _linear(plan: EdgePlan, x: Any, train: Rows, dev: Rows) -> Callable[[Rows], Tensor]:
    """On tf-idf or standardised lengths, with the penalty that dev chooses."""

    def merit(predict: Callable[[Rows], Tensor]) -> tuple[float, float]:
        return plan.objective.score(predict(dev), dev.table).merit(plan.chosen_by)

    fitted = dict(zip(_STRENGTHS, _fits(plan, x, train, _STRENGTHS), strict=True))
    best = max(fitted, key=lambda c: merit(fitted[c]))
    if not plan.corpus.folds:
        return fitted[best]
    return next(_fits(plan, x, train.with_rows_of(dev), [best]))


def _many_classes(plan: EdgePlan, x: Any, train: Rows, dev: Rows) -> Callable[[Rows], Tensor]:
    """Fit once, and let dev choose only how sharp the probabilities are."""
    fit = many_labels.sparse_ridge if sparse.issparse(x) else many_labels.linear_discriminant

    def fitted_on(rows: Rows) -> tuple[Callable[[Rows], many_labels.Scores], Any]:
        features_of = _scaled_on(x, rows)
        scorer = fit(features_of(rows), rows.gold)
        return lambda others: scorer(features_of(others)), rows.gold.sum(axis=0) > 0

    scores_of, is_trained = fitted_on(train)
    rows, classes = dev.gold[:, is_trained].nonzero()
    gain = many_labels.best_gain(scores_of(dev)[rows][:, is_trained], classes)
    if plan.corpus.folds:
        scores_of, is_trained = fitted_on(train.with_rows_of(dev))
    return lambda rows: _logits(plan, many_labels.class_shares(scores_of(rows), gain, is_trained))


def _many_label_sets(plan: EdgePlan, x: Any, train: Rows, dev: Rows) -> Callable[[Rows], Tensor]:
    """A ridge regression for each label, whose threshold dev chooses for all of them."""

    def fitted_on(rows: Rows) -> Callable[[Rows], Tensor]:
        features_of = _scaled_on(x, rows)
        scorer = many_labels.sparse_ridge(features_of(rows), rows.gold)
        return lambda others: torch.from_numpy(scorer(features_of(others)))

    scores_of = fitted_on(train)
    on_dev = scores_of(dev)
    threshold = max(
        _THRESHOLDS,
        key=lambda x: plan.objective.score(on_dev - x, dev.table).merit(plan.chosen_by),
    )
    if plan.corpus.folds:
        scores_of = fitted_on(train.with_rows_of(dev))
    return lambda rows: scores_of(rows) - threshold


def _scaled_on(x: Any, train: Rows) -> Callable[[Rows], Any]:
    """Return what gives any rows their features: tf-idf of counts, or standardised lengths."""
    from sklearn.feature_extraction.text import TfidfTransformer  # It takes a second to import.
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    if sparse.issparse(x):
        x, scaler = x[:, x[train.numbers].getnnz(axis=0) > 0], TfidfTransformer(sublinear_tf=True)
    scaler.fit(x[train.numbers])
    return lambda rows: scaler.transform(x[rows.numbers])


def _logits(plan: EdgePlan, shares: Any) -> Tensor:
    return plan.objective.logits_of(torch.from_numpy(shares).double().clamp(1e-12, 1 - 1e-12))


def _fits(
    plan: EdgePlan, x: Any, train: Rows, strengths: Sequence[float]
) -> Iterator[Callable[[Rows], Tensor]]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge
    from threadpoolctl import threadpool_limits

    features_of = _scaled_on(x, train)
    seen, gold = features_of(train), train.gold
    are_classes = not (plan.corpus.multi_label or plan.corpus.task.is_regression)

    def logits(model: Any, rows: Rows) -> Tensor:
        features = features_of(rows)
        if not are_classes:
            means = torch.from_numpy(model.predict(features).reshape(len(rows.table), -1))
            return means - 0.5 * plan.corpus.multi_label
        shares = np.zeros((len(rows.table), gold.shape[1]))
        shares[:, model.classes_] = model.predict_proba(features)
        return _logits(plan, shares)

    for c in strengths:
        model = LogisticRegression(C=c, max_iter=300) if are_classes else Ridge(1 / c)
        if are_classes and len(set(gold.indices)) < 2:
            yield lambda rows: plan.constant_logits("majority", train.table, rows.table)
            continue
        # Threads that wait for each other cost far more than these small products.
        with (
            warnings.catch_warnings(category=ConvergenceWarning, action="ignore"),
            threadpool_limits(1),
        ):
            model.fit(seen, gold.indices if are_classes else gold.toarray().astype(float))
        yield partial(logits, model)
