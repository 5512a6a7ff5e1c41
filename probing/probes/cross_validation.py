"""Cross-validation: each target is scored by a probe that neither saw it nor was chosen by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probing.data.batches import Indices, TargetTable
from probing.data.folds import Fold
from probing.probes.objectives import Scored
from probing.probes.protocol import Dataset, TargetProbe


@dataclass(frozen=True)
class FoldData:
    """The targets that one fold's probe learns from, is chosen by, and is scored on."""

    train: Dataset[TargetTable]
    dev: Dataset[TargetTable]
    test: Dataset[TargetTable]
    test_rows: Indices
    """Where the targets of `test` lie in the whole dataset."""

    @property
    def train_and_dev(self) -> Dataset[TargetTable]:
        """All the targets that the fold does not test."""
        return Dataset(self.train.features, self.train.table.with_rows_of(self.dev.table))


@dataclass(frozen=True)
class FoldResult:
    """One fold's fitted probe, and the test scores of the view that the fold's own dev chose."""

    probe: TargetProbe
    test: Scored
    test_rows: Indices


@dataclass(frozen=True)
class CrossValidation:
    """The out-of-fold logits [N, K] of the whole dataset."""

    logits: list[Tensor]
    """One tensor for each view."""
    folds: list[FoldResult]

    @property
    def chosen_logits(self) -> Tensor:
        return self.at_chosen_views(self.logits)

    def at_chosen_views(self, logits_by_view: Sequence[Tensor]) -> Tensor:
        """Return logits [N, K] in which each fold's rows are of the view that its own dev chose."""
        chosen = [logits_by_view[fold.probe.best_view][fold.test_rows] for fold in self.folds]
        return join_folds([fold.test_rows for fold in self.folds], chosen)


def cross_validate(
    probe: TargetProbe, data: Dataset[TargetTable], folds: Sequence[Fold]
) -> CrossValidation:
    """Fit a clone of the probe in each fold. The view and the penalty are chosen inside it."""
    fold_data = split_into_folds(data, folds)
    logits_by_fold, results = [], []
    for number, fold in enumerate(fold_data, start=1):
        fitted = probe.clone().fit(fold.train, fold.dev, title=f"Fold {number} of {len(folds)}")
        logits = fitted.logits(fold.test)
        logits_by_fold.append(logits)
        scored = probe.objective.score(logits[fitted.best_view], fold.test.table)
        results.append(FoldResult(fitted, scored, fold.test_rows))

    rows = [fold.test_rows for fold in fold_data]
    return CrossValidation(join_views(rows, logits_by_fold), results)


def split_into_folds(data: Dataset[TargetTable], folds: Sequence[Fold]) -> list[FoldData]:
    """Return each fold's train, dev and test part of a dataset."""

    def part(units: Sequence[int]) -> Dataset[TargetTable]:
        return Dataset(data.features, data.table.subset(data.table.targets_in_sentences(units)))

    return [
        FoldData(
            part(fold.train),
            part(fold.dev),
            part(fold.test),
            data.table.targets_in_sentences(fold.test),
        )
        for fold in folds
    ]


def join_folds(test_rows: Sequence[Indices], logits: Sequence[Tensor]) -> Tensor:
    """Put the logits of each fold's test rows together, in the order of the whole dataset."""
    return torch.cat(list(logits))[np.argsort(np.concatenate(test_rows))]


def join_views(test_rows: Sequence[Indices], logits: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Return each view's logits on the whole dataset, given each fold's logits for each view."""
    return [join_folds(test_rows, view_logits) for view_logits in zip(*logits, strict=True)]
