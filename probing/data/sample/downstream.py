"""Generate NLI pairs and questions for fine-tuning, from the sample's semantic roles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from probing.data.example import Example
from probing.data.sample.examples import sample_splits
from probing.data.sample.whole_texts import SOURCE
from probing.data.task import Task

_SENTENCES_IN_A_PARAGRAPH = 3


class _Event(NamedTuple):
    """A sentence, one of its verbs, and the words that say who did it."""

    sentence: str
    verb: str
    agent: str


def sample_pairs() -> dict[str, list[Example]]:
    """Return splits of premises and hypotheses."""
    return {name: list(_pairs(events)) for name, events in _events_by_split().items()}


def sample_questions() -> dict[str, list[Example]]:
    """Return splits of questions about who did something."""
    return {name: list(_questions(name, events)) for name, events in _events_by_split().items()}


def _events_by_split() -> dict[str, list[_Event]]:
    """Return one event for each of the sample's sentences. Of several, it is the last."""
    events = {}
    for split, examples in sample_splits(Task("srl")).items():
        by_sentence = {}
        for example in examples:
            sentence = " ".join(example.words)
            for target in example.targets:
                if target.labels == ("ARG0",):
                    verb, agent = (
                        " ".join(example.words[start:end]) for start, end in target.spans
                    )
                    by_sentence[sentence] = _Event(sentence, verb, agent)
        events[split] = list(by_sentence.values())
    return events


def _pairs(events: Sequence[_Event]) -> Iterator[Example]:
    """Yield each sentence with a hypothesis about its agent. The three labels take turns."""
    for number, (sentence, _, agent) in enumerate(events):
        label, hypothesis = (
            ("entailment", f"{agent} did something ."),
            ("contradiction", f"{agent} did nothing ."),
            ("neutral", f"{agent} may be tired ."),
        )[number % 3]
        yield Example.from_texts((sentence, hypothesis), (label,), source=SOURCE)


def _questions(split: str, events: Sequence[_Event]) -> Iterator[Example]:
    """Join the sentences into paragraphs, and yield a question about each one's agent."""
    for first in range(0, len(events), _SENTENCES_IN_A_PARAGRAPH):
        paragraph = events[first : first + _SENTENCES_IN_A_PARAGRAPH]
        context = " ".join(event.sentence for event in paragraph)
        for number, (sentence, verb, agent) in enumerate(paragraph, first):
            answer = (context.index(agent, context.index(sentence)), agent)
            yield Example.from_question(f"{split}-{number}", f"Who {verb} ?", context, (answer,))
