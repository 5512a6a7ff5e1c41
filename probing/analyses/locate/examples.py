"""Show, example by example, how the model's answers change when every block is reverted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probing.analyses.locate.result import ChangedText
from probing.metrics.metric import Metric
from probing.models.heads.head import Encoded, TaskHead

_EXAMPLES_SHOWN = 20
_DECISIONS_SHOWN = 3
_LONGEST_TEXT = 400


@dataclass(frozen=True)
class ComparedExample:
    """An example, with the tuned model's answers before and after all blocks are reverted."""

    encoded: Encoded
    change: float
    """The mean over its decisions, in the run's measure of change."""
    tuned_answers: Sequence[Any]
    reverted_answers: Sequence[Any]


def most_changed(
    head: TaskHead[Any], examples: Sequence[ComparedExample], measure: Metric
) -> list[ChangedText]:
    """Return the distinct texts whose output changed most, largest change first."""
    by_text: dict[str, ChangedText] = {}
    # The best value of a measure of change means no change, so the worst comes first.
    for example in sorted(examples, key=lambda example: measure.oriented(example.change)):
        if len(by_text) == _EXAMPLES_SHOWN or example.change == measure.best:
            break
        text = head.describe_input(example.encoded)
        if text not in by_text:
            shown = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
            tuned, reverted = _describe_differences(head, example)
            tokens = example.encoded.num_tokens
            by_text[text] = ChangedText(shown, tokens, example.change, tuned, reverted)
    return list(by_text.values())


def prediction_records(
    head: TaskHead[Any], examples: Sequence[ComparedExample], measure: Metric
) -> Iterator[dict[str, Any]]:
    """Yield each example's line of the predictions file."""
    for example in examples:
        tuned, reverted = _describe_differences(head, example)
        yield {
            "text": head.describe_input(example.encoded),
            "pieces": example.encoded.num_tokens,
            "preds": {measure.name: example.change, "tuned": tuned, "reverted": reverted},
        }


def _describe_differences(head: TaskHead[Any], example: ComparedExample) -> tuple[str, str]:
    """Describe the first few answers that differ: as the tuned model gives them, and as reverted.

    An example has an answer for each decision, such as each word's tag. If it has only one, that is
    shown even if the models agree.
    """
    tuned, reverted = example.tuned_answers, example.reverted_answers
    positions = [n for n in range(len(tuned)) if tuned[n] != reverted[n] or len(tuned) == 1]

    def describe(answers: Sequence[Any]) -> str:
        return "; ".join(
            head.describe_answer(example.encoded, position, answers[position])
            for position in positions[:_DECISIONS_SHOWN]
        )

    return describe(tuned), describe(reverted)
