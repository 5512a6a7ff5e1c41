"""Cross-validation: each target is scored by probes that never saw it, or chose by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probing.analyses.edge.optional_results import FoldScores
from probing.analyses.edge.plan import EdgePlan
from probing.analyses.probe.run import Kept
from probing.data.batches import Indices, TargetTable
from probing.store.features import Features


@dataclass(frozen=True)
class Round:
    """What one probe learns from, is chosen by, and is scored on."""

    train: TargetTable
    dev: TargetTable
    test: TargetTable
    rows: Indices
    """Where `test` lies in the split that is reported."""


@dataclass(frozen=True)
class OutOfFold:
    """Logits [N, K] for the whole file."""

    of_views: list[Tensor]
    chosen: Tensor
    """Each fold's, from the layer that its own dev chose."""
    folds: list[FoldScores]
    kept: list[Kept]


def rounds_of(plan: EdgePlan) -> list[Round]:
    """One for each fold; without folds, the splits themselves."""
    tables = plan.tables
    whole = tables.get("test", tables["dev"])
    rounds = []
    for fold in plan.corpus.folds:
        parts = [whole.of_units(units) for units in (fold.train, fold.dev, fold.test)]
        train, dev, test = map(whole.subset, parts)
        rounds.append(Round(train, dev, test, parts[2]))
    return rounds or [Round(tables["train"], tables["dev"], whole, np.arange(len(whole)))]


def joined_logits(rounds: Sequence[Round], logits: Sequence[Tensor]) -> Tensor:
    """Those of each round's test, in the order of the reported split."""
    return torch.cat(list(logits))[np.argsort(np.concatenate([of.rows for of in rounds]))]


def cross_validate(plan: EdgePlan, features: Features) -> OutOfFold:
    """The layer and the penalty are chosen inside each fold."""
    rounds, logits, chosen, folds, kept = rounds_of(plan), [], [], [], list[Kept]()
    for number, of in enumerate(rounds, 1):
        trained = plan.choose(features, of.train, of.dev, f"Fold {number} of {len(rounds)}")
        logits.append(trained.logits(of.test))
        chosen.append(logits[-1][trained.best])
        kept += trained.kept
        folds.append(
            FoldScores(
                metrics=plan.objective.score(chosen[-1], of.test).metrics(),
                targets=len(of.test),
                layer=trained.best if plan.settings.probe.is_per_layer else None,
                convex=trained.kept[trained.best].further.get("convex"),
            )
        )
    of_views = [joined_logits(rounds, of_view) for of_view in zip(*logits, strict=True)]
    return OutOfFold(of_views, joined_logits(rounds, chosen), folds, kept)
