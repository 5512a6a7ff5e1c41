"""Build the sample's splits, by reading each task's targets off the generated trees."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations

from probing.data.example import Example, Span, Target
from probing.data.sample import lexicon
from probing.data.sample.grammar import HEAD, Node, PredicateFrame, RandomSentence
from probing.data.sample.whole_texts import SOURCE, text_splits
from probing.data.task import TEXT_TASKS, Task
from probing.data.trees import PUNCTUATION, WORD

_SPLIT_SIZES = {"train": 600, "dev": 150, "test": 150}
_SEED = 2020


def sample_splits(task: Task) -> dict[str, list[Example]]:
    """Return the sample's splits with the task's targets.

    Every task of spans or trees has the same sentences, and no sentence occurs twice.
    """
    splits = _generate_splits(task.name, task.column, task.feature)
    return {name: list(examples) for name, examples in splits.items()}


@cache
def _generate_splits(task_name: str, column: str, feature: str | None) -> dict[str, list[Example]]:
    """Generate the splits. They are cached, since each job of a sweep asks again."""
    if task_name in TEXT_TASKS:
        return text_splits(task_name, _SPLIT_SIZES)
    task = Task(task_name, column=column, feature=feature)
    sentences = _distinct_sentences()
    splits: dict[str, list[Example]] = {}
    for name, size in _SPLIT_SIZES.items():
        splits[name] = []
        for number in range(size):
            words, sentence = next(sentences)
            for targets in _Annotator(sentence).targets_by_example(task):
                example = Example(words, tuple(targets), SOURCE, sentence_id=f"{name}-{number}")
                splits[name].append(example)
    return splits


def _distinct_sentences() -> Iterator[tuple[tuple[str, ...], RandomSentence]]:
    """Yield random sentences with their words, without end and without repeats."""
    rng = random.Random(_SEED)
    seen = set()
    while True:
        sentence = RandomSentence(rng)
        first, *rest = (str(word.form) for word in sentence.root.words())
        words = (first.capitalize(), *rest)
        if words not in seen:
            seen.add(words)
            yield words, sentence


class _Annotator:
    """Reads the targets of any task off one generated sentence."""

    def __init__(self, sentence: RandomSentence) -> None:
        self._root = sentence.root
        self._frames = sentence.frames
        self._words = sentence.root.words()
        self._phrases = [node for node in sentence.root.walk() if node.children]
        self._mentions = [node for node in self._phrases if node.entity]

    def targets_by_example(self, task: Task) -> list[list[Target]]:
        """Return the targets of the sentence's one example, or, for SRL, of each predicate's."""
        if task.name == "srl":
            return [self._semantic_roles(frame) for frame in self._frames]
        return [self._targets(task)]

    def _targets(self, task: Task) -> list[Target]:
        """Return the targets of a task that has one example for each sentence."""
        match task.name:
            case "pos" if task.column == "upos":
                return [self._target(word.upos, word) for word in self._words]
            case "pos":
                return [self._target(word.label, word) for word in self._words]
            case "morphology":
                feature = str(task.feature)
                marked = [word for word in self._words if feature in word.features]
                return [self._target(word.features[feature], word) for word in marked]
            case "constituents":
                return [self._target(phrase.label, phrase) for phrase in self._phrases]
            case "entities":
                return [self._target(str(mention.entity), mention) for mention in self._mentions]
            case "dependencies":
                return self._arcs()
            case "tree_distance" | "tree_depth":
                labels = [PUNCTUATION if word.upos == "PUNCT" else WORD for word in self._words]
                return [replace(arc, labels=(labels[arc.span1[0]],)) for arc in self._arcs()]
            case "coref":
                return [
                    self._target(
                        "1" if _referent(first) == _referent(second) else "0", first, second
                    )
                    for first, second in combinations(self._mentions, 2)
                ]
            case "spr":
                return list(self._proto_roles(self._frames[0]))
            case _:
                return [self._relation(self._frames[0])]

    def _span(self, node: Node) -> Span:
        """Return the span of the words under a node of the tree."""
        words = node.words()
        return self._words.index(words[0]), self._words.index(words[-1]) + 1

    def _target(self, label: str, first: Node, second: Node | None = None) -> Target:
        """Return a target on the span of one node, or on the spans of two."""
        return Target(self._span(first), self._span(second) if second else None, (label,))

    def _semantic_roles(self, frame: PredicateFrame) -> list[Target]:
        """Return a target from the predicate to each of its arguments."""
        return [self._target(role, frame.predicate, node) for role, node in frame.roles.items()]

    def _arcs(self) -> list[Target]:
        """Return a target from each word to its head, in word order. The root is its own head."""
        arcs = [self._target("root", self._root.head(), self._root.head())]
        for phrase in self._phrases:
            for relation, child in phrase.children:
                if relation != HEAD:
                    arcs.append(self._target(relation, child.head(), phrase.head()))
        return sorted(arcs, key=lambda arc: arc.span1)

    def _proto_roles(self, frame: PredicateFrame) -> Iterator[Target]:
        """Yield the agent and the patient, each labelled with its proto-role properties."""
        assert frame.verb is not None
        for role, properties in (
            ("ARG0", lexicon.AGENT_PROPERTIES),
            ("ARG1", frame.verb.object_properties),
        ):
            mention = next(node for node in frame.roles[role].walk() if node.entity)
            labels = (*properties, "sentient") if mention.entity == "person" else properties
            yield Target(self._span(frame.predicate), self._span(mention), tuple(sorted(labels)))

    def _relation(self, frame: PredicateFrame) -> Target:
        """Return the SemEval relation between the agent and the patient, in their word order.

        The patient is the relation's first argument, so the passive turns its direction.
        """
        assert frame.verb is not None
        agent = frame.roles["ARG0"].head()
        patient = frame.roles["ARG1"].head()
        first, second = sorted((agent, patient), key=self._span)
        direction = "(e1,e2)" if first is patient else "(e2,e1)"
        label = frame.verb.relation + direction if frame.verb.relation else "Other"
        return self._target(label, first, second)


def _referent(mention: Node) -> Node | str:
    """Return a value that is equal for mentions that corefer.

    Two uses of one name for the same kind of thing have one referent.
    """
    while mention.refers_to:
        mention = mention.refers_to
    word = mention.head()
    return f"{mention.entity} {word.form}" if word.upos == "PROPN" else mention
