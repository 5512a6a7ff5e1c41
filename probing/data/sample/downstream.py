"""Generated pairs and questions, made from the sample's semantic roles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from probing.data.example import Example
from probing.data.sample.examples import sample_splits
from probing.data.task import Task

_SENTENCES_IN_A_PARAGRAPH = 3


class _Event(NamedTuple):
    sentence: str
    verb: str
    agent: str


def sample_pairs() -> dict[str, list[Example]]:
    """Splits of premises and hypotheses."""
    return {name: list(_pairs(events)) for name, events in _events().items()}


def sample_questions() -> dict[str, list[Example]]:
    """Splits of questions about who did something."""
    return {name: list(_questions(name, events)) for name, events in _events().items()}


def _events() -> dict[str, list[_Event]]:
    splits = sample_splits(Task("srl")).items()
    return {
        name: list({event.sentence: event for e in examples for event in _event(e)}.values())
        for name, examples in splits
    }


def _event(example: Example) -> Iterator[_Event]:
    for target in example.targets:
        if target.labels == ("ARG0",):
            verb, agent = (" ".join(example.words[a:b]) for a, b in target.spans)
            yield _Event(" ".join(example.words), verb, agent)


def _pairs(events: Sequence[_Event]) -> Iterator[Example]:
    for number, (sentence, _, agent) in enumerate(events):
        label, hypothesis = (
            ("entailment", f"{agent} did something ."),
            ("contradiction", f"{agent} did nothing ."),
            ("neutral", f"{agent} may be tired ."),
        )[number % 3]
        yield Example.from_texts((sentence, hypothesis), (label,), source="the generated sample")


def _questions(split: str, events: Sequence[_Event]) -> Iterator[Example]:
    for first in range(0, len(events), _SENTENCES_IN_A_PARAGRAPH):
        paragraph = events[first : first + _SENTENCES_IN_A_PARAGRAPH]
        context = " ".join(event.sentence for event in paragraph)
        for number, (sentence, verb, agent) in enumerate(paragraph, first):
            answer = (context.index(agent, context.index(sentence)), agent)
            yield Example.from_question(f"{split}-{number}", f"Who {verb} ?", context, (answer,))
