"""From predicted distances or depths to trees, counts and scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probing.data import trees
from probing.data.example import Example
from probing.metrics import trees as tree_metrics
from probing.metrics.metric import LOSS, ROOT_ACCURACY, SPEARMAN, UUAS, Metric
from probing.metrics.trees import Counts, Values

_DECIMALS = 4


@dataclass(frozen=True)
class ScoredTrees:
    """A split's predicted trees, and how good they are."""

    headline: Metric
    counts: Counts
    predictions: list[dict[str, Any]]
    loss: float | None

    def metrics(self) -> dict[str, float | None]:
        has_lengths = SPEARMAN.sizes(self.counts).any()
        return {
            self.headline.name: self.headline.of(self.counts),
            SPEARMAN.name: SPEARMAN.of(self.counts) if has_lengths else None,
            **({} if self.loss is None else {LOSS.name: self.loss}),
        }


class TreeScorer:
    """Scores one split, by its distances if `pairwise`, else by its depths.

    `unit_of` gives each tree's independent unit. Without it, each tree is one.
    """

    def __init__(
        self, examples: Sequence[Example], pairwise: bool, unit_of: Sequence[int] = ()
    ) -> None:
        self._pairwise, self._unit_of = pairwise, tuple(unit_of or range(len(examples)))
        self.headline = UUAS if pairwise else ROOT_ACCURACY
        self._gold = gold_values(examples, pairwise)
        self._punctuation = list(map(trees.punctuation_of, examples))
        # As in the reference, the gold tree too is spanned anew without its punctuation.
        self._answers: list[set[Any]] = [
            set(tree_metrics.spanning_tree(gold, marks)) if pairwise else {int(gold.argmin())}
            for gold, marks in zip(self._gold, self._punctuation, strict=True)
        ]

    def score(self, predicted: Sequence[Values], loss: float | None = None) -> ScoredTrees:
        rows, predictions = [], []
        for values, gold, marks, answer in zip(
            predicted, self._gold, self._punctuation, self._answers, strict=True
        ):
            prediction: dict[str, Any]
            if self._pairwise:
                prediction = {"edges": tree_metrics.spanning_tree(values, marks)}
                correct = len(answer.intersection(prediction["edges"]))
            else:
                depths = values.astype(float).round(_DECIMALS).tolist()
                prediction = {"root": tree_metrics.shallowest(values, marks), "depths": depths}
                correct = int(prediction["root"] in answer)
            rows.append((correct, len(answer), len(gold)))
            predictions.append(prediction)
        columns = zip(*rows, strict=True)
        counts = dict(zip(("correct", "targets", "words"), columns, strict=True))
        counts["spearman"] = tuple(tree_metrics.spearman(predicted, self._gold).tolist())
        counts["unit_of"] = self._unit_of
        return ScoredTrees(self.headline, counts, predictions, loss)

    def chain(self) -> ScoredTrees:
        """The baseline that hangs each word on the one before it."""
        places = [np.arange(len(gold)) for gold in self._gold]
        return self.score([abs(p[:, None] - p) if self._pairwise else p for p in places])


def gold_values(examples: Sequence[Example], pairwise: bool) -> list[Values]:
    """For each tree, its distances or its depths."""
    measure = trees.distances if pairwise else trees.depths
    return [measure(trees.heads_of(example)).astype(np.int16) for example in examples]
