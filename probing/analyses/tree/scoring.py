"""Turn predicted distances or depths into trees, and score those against the gold trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probing.data import trees
from probing.data.corpus import Corpus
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
        """Return the headline, Spearman's correlation and any loss, by name.

        The correlation is None if no sentence has a length that it covers.
        """
        metrics: dict[str, float | None] = {
            self.headline.name: self.headline.compute(self.counts),
            SPEARMAN.name: SPEARMAN.compute(self.counts)
            if SPEARMAN.sizes(self.counts).any()
            else None,
        }
        if self.loss is not None:
            metrics[LOSS.name] = self.loss
        return metrics


class TreeScorer:
    """Scores one split: by its distances if `pairwise`, and otherwise by its depths.

    `unit_of` gives each tree's independent unit. Without it, each tree is a unit.
    """

    def __init__(
        self, examples: Sequence[Example], pairwise: bool, unit_of: Sequence[int] = ()
    ) -> None:
        self.headline = UUAS if pairwise else ROOT_ACCURACY
        self._pairwise = pairwise
        self._unit_of = tuple(unit_of or range(len(examples)))
        self._gold = gold_values(examples, pairwise)
        self._punctuation = [trees.punctuation_of(example) for example in examples]
        self._answers: list[set[Any]] = []  # Each tree's edges, or its root.
        for gold, punctuation in zip(self._gold, self._punctuation, strict=True):
            if pairwise:
                # As in the reference, the gold tree too is spanned anew without its punctuation.
                self._answers.append(set(tree_metrics.spanning_tree(gold, punctuation)))
            else:
                self._answers.append({int(gold.argmin())})

    def score(self, predicted: Sequence[Values], loss: float | None = None) -> ScoredTrees:
        """Score each sentence's predicted distances [W, W] or depths [W]."""
        predictions: list[dict[str, Any]] = []
        correct = []
        sentences = zip(predicted, self._punctuation, self._answers, strict=True)
        for values, punctuation, answer in sentences:
            if self._pairwise:
                edges = tree_metrics.spanning_tree(values, punctuation)
                predictions.append({"edges": edges})
                correct.append(len(answer.intersection(edges)))
            else:
                root = tree_metrics.shallowest(values, punctuation)
                depths = values.astype(float).round(_DECIMALS).tolist()
                predictions.append({"root": root, "depths": depths})
                correct.append(int(root in answer))
        counts = {
            "correct": tuple(correct),
            "targets": tuple(len(answer) for answer in self._answers),
            "words": tuple(len(gold) for gold in self._gold),
            "spearman": tuple(tree_metrics.spearman(predicted, self._gold).tolist()),
            "unit_of": self._unit_of,
        }
        return ScoredTrees(self.headline, counts, predictions, loss)

    def chain(self) -> ScoredTrees:
        """Score the baseline that hangs each word on the one before it."""
        positions = [np.arange(len(gold)) for gold in self._gold]
        if not self._pairwise:
            return self.score(positions)
        return self.score([abs(position[:, None] - position) for position in positions])


def held_out_scorers(corpus: Corpus, pairwise: bool) -> dict[str, TreeScorer]:
    """Return a scorer for dev and, if the corpus has one, for test."""
    return {
        name: TreeScorer(split.examples, pairwise, split.unit_of)
        for name, split in corpus.splits.items()
        if name != "train"
    }


def gold_values(examples: Sequence[Example], pairwise: bool) -> list[Values]:
    """Return each tree's distances [W, W] if `pairwise`, and otherwise its depths [W]."""
    measure = trees.distances if pairwise else trees.depths
    return [measure(trees.heads_of(example)).astype(np.int16) for example in examples]
