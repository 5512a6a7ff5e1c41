"""Notice when the data numbers its labels in another order than a classifier's outputs.

Names say which output a label belongs to, but numbers do not: one corpus calls entailment 0, and
another calls it 2. Only the model's own answers can show that the two orders differ.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from probing.errors import ProbingError
from probing.models.heads.labels import without_prefix

_FOLDS = 5
# Far above the usual 1.96, since a false alarm stops the run, and the folds are not independent.
_LEAST_STANDARD_ERRORS = 3.4


@dataclass(frozen=True, slots=True)
class Decision:
    """The outputs that the data asks for and those that the model chose, for a text or a word."""

    expected: Collection[int]
    predicted: Collection[int]
    group: Hashable
    """Equal for decisions that are not independent of each other."""


def decisions_of(
    expected: Sequence[Collection[int] | None], answers: Sequence[Any], group: Hashable
) -> list[Decision]:
    """Pair one example's expected outputs with the model's answers, where it has a label."""
    return [
        Decision(outputs, answer if isinstance(answer, list) else [answer], group)
        for outputs, answer in zip(expected, answers, strict=True)
        if outputs is not None
    ]


def check_label_order(decisions: Sequence[Decision], labels: Sequence[str], key: str) -> None:
    """Stop if the answers clearly fit another order of `labels`, which the setting `key` gives."""
    order = better_order(decisions, len(labels))
    if order is None:
        return
    unchanged = range(len(labels))
    present = ",".join(without_prefix(label) for label in labels)
    fitting = ",".join(without_prefix(labels[output]) for output in order)
    raise ProbingError(
        "The data seems to number its labels in another order than the model's outputs. As they "
        f"stand, the accuracy is {_accuracy(decisions, unchanged):.3f}; with "
        f"'{key}=[{fitting}]', it is {_accuracy(decisions, order):.3f}. Set that, or keep the "
        f"present order with '{key}=[{present}]'."
    )


def better_order(decisions: Sequence[Decision], outputs: int) -> list[int] | None:
    """Return the label that each output stands for, if that is clearly not its own number.

    A weak model fits some order by luck, and one that always gives the same answer fits any order
    that calls it the commonest label. So agreement counts only where it is above chance, and each
    fold of groups is scored under the order that the other folds choose.
    """
    groups: defaultdict[Hashable, int] = defaultdict(lambda: len(groups))
    pairs = [
        (groups[decision.group], predicted, expected)
        for decision in decisions
        for predicted in decision.predicted
        for expected in decision.expected
    ]
    if not pairs:
        return None
    group, predicted, expected = np.array(pairs).T

    order = _best_order(predicted, expected, outputs).tolist()
    commonest = max(Counter(frozenset(decision.expected) for decision in decisions).values())
    to_beat = max(commonest / len(decisions), _accuracy(decisions, range(outputs)))
    if _accuracy(decisions, order) <= to_beat:
        return None

    renamed = predicted.copy()
    for fold in range(_FOLDS):
        held_out = group % _FOLDS == fold
        fold_order = _best_order(predicted[~held_out], expected[~held_out], outputs)
        renamed[held_out] = fold_order[predicted[held_out]]
    chance = np.bincount(expected, minlength=outputs) / len(expected)
    before = (predicted == expected) - chance[predicted]
    after = (renamed == expected) - chance[renamed]
    gains = np.bincount(group, after - before)
    return order if gains.sum() > _LEAST_STANDARD_ERRORS * np.linalg.norm(gains) else None


def _best_order(
    predicted: NDArray[np.int64], expected: NDArray[np.int64], outputs: int
) -> NDArray[np.int64]:
    """Pair the outputs with the labels so that they agree most often beyond chance."""
    confusion = np.zeros((outputs, outputs))
    np.add.at(confusion, (predicted, expected), 1)
    by_chance = np.outer(confusion.sum(axis=1), confusion.sum(axis=0)) / max(len(predicted), 1)
    keep_on_ties = 1e-6 * np.eye(outputs)
    return linear_sum_assignment(confusion - by_chance + keep_on_ties, maximize=True)[1]


def _accuracy(decisions: Sequence[Decision], order: Sequence[int]) -> float:
    """Return the share of right decisions if output i stands for label `order[i]`."""
    right = sum(
        {order[output] for output in decision.predicted} == set(decision.expected)
        for decision in decisions
    )
    return right / len(decisions)
