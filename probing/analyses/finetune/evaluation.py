"""A model's scores on a held-out split, under the names that its downstream task gives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from probing.models.heads.head import Batch, ExampleCounts, TrainableHead, counts_by_name
from probing.models.numerics import require_finite

# For each task, the name of each score in a result, and the head's count that it comes from.
_SCORE_NAMES = {
    "mnli": {"accuracy": "accuracy"},
    "squad": {"f1": "f1", "exact_match": "accuracy"},
    "dep": {"las": "accuracy", "uas": "uas", "las_universal": "las_universal"},
}


class ScoredExample(NamedTuple):
    """One example's outcome, as plain values that can be sent between processes."""

    counts: dict[str, float]
    answers: list[Any]
    record: dict[str, Any]
    """Its line of the predictions file."""


@dataclass(frozen=True)
class Evaluation:
    """The outcomes of all the examples of a split, in order."""

    task_name: str
    examples: Sequence[ScoredExample]

    @property
    def counts(self) -> ExampleCounts:
        """For each example, its `targets` and how many of them each score counts as right."""
        return _renamed(self.task_name, counts_by_name([item.counts for item in self.examples]))

    def metrics(self) -> dict[str, float]:
        """Return the split's scores."""
        return _shares(self.counts)


def evaluate_batch(
    head: TrainableHead[Any], model: nn.Module, batch: Batch[Any]
) -> dict[int, ScoredExample]:
    """Predict and score a batch, and return the outcomes by each example's index in its split."""
    predictions = head.predict(head.forward_for_evaluation(model, batch), batch)
    advice = "Try precision=32, or a lower training.learning_rate."
    require_finite(predictions.values, advice=advice)
    counts = head.score(predictions, batch)
    records = head.records(predictions, batch)
    outcomes = {}
    for row, example in enumerate(batch.examples):
        example_counts = {name: values[row] for name, values in counts.items()}
        outcomes[example.index] = ScoredExample(
            example_counts, predictions.answers[row], records[row]
        )
    return outcomes


def metrics_from(task_name: str, counts: ExampleCounts) -> dict[str, float]:
    """Return the task's scores from a head's counts, such as those of its baseline."""
    return _shares(_renamed(task_name, counts))


def _renamed(task_name: str, counts: ExampleCounts) -> ExampleCounts:
    """Return the counts that the task reports, under the task's names for its scores."""
    names = _SCORE_NAMES[task_name] | {"targets": "targets"}
    return {name: counts[source] for name, source in names.items() if source in counts}


def _shares(counts: ExampleCounts) -> dict[str, float]:
    """Return each score's total over the examples, divided by the number of targets."""
    totals = {name: float(np.sum(values)) for name, values in counts.items()}
    targets = totals.pop("targets")
    return {name: total / targets for name, total in totals.items()}
