"""Draw a random sentence as a tree whose nodes carry every annotation.

The order of the random draws decides the sample's text, so it must not change.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from probing.data.sample import lexicon

T = TypeVar("T")
HEAD = "head"
"""The relation of the child that is its phrase's head."""


@dataclass(eq=False)
class Node:
    """A phrase, or a word if it has a `form`. Each child comes with its relation to the head."""

    label: str
    """A phrase's category, or a word's Penn tag."""
    children: Sequence[tuple[str, "Node"]] = ()
    form: str | None = None
    upos: str = ""
    features: dict[str, str] = field(default_factory=dict)
    entity: str | None = None
    gender: str | None = None
    refers_to: "Node | None" = None

    def walk(self) -> Iterator["Node"]:
        """Yield this node and every node below it, from left to right."""
        yield self
        for _, child in self.children:
            yield from child.walk()

    def words(self) -> list["Node"]:
        """Return the words under this node, in order."""
        return [node for node in self.walk() if node.form]

    def head(self) -> "Node":
        """Return the head word of this phrase. A word is its own head."""
        return next((child.head() for relation, child in self.children if relation == HEAD), self)


@dataclass
class PredicateFrame:
    """A predicate, and its arguments by their PropBank roles."""

    predicate: Node
    roles: dict[str, Node]
    verb: lexicon.Verb | None = None


class RandomSentence:
    """A random sentence, with its tree in `root` and its predicates in `frames`."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.frames: list[PredicateFrame] = []
        clause = self._reported_speech() if self._chance(0.3) else self._clause()
        closed = Node("S", [*clause.children, ("punct", _word(".", ".", "PUNCT"))])
        self.root = Node("ROOT", [(HEAD, closed)])

    def _chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self._rng.random() < probability

    def _pick(self, options: Sequence[T]) -> T:
        """Return one of the options at random."""
        # random() alone is promised to repeat across Python versions.
        return options[int(self._rng.random() * len(options))]

    def _reported_speech(self) -> Node:
        """Draw a clause like `Maria said that she ...`, where genders that agree corefer."""
        speaker = self._name()
        gender = self._pick(("Masc", "Fem"))
        pronoun = _pronoun(gender, "subject", speaker if gender == speaker.gender else None)
        that = _word("that", "IN", "SCONJ")
        content = Node("SBAR", [("mark", that), (HEAD, self._clause(pronoun))])
        verb = _word(self._pick(lexicon.SAYING), "VBD", "VERB", Tense="Past", VerbForm="Fin")
        self.frames.append(PredicateFrame(verb, {"ARG0": speaker, "ARG1": content}))
        return Node(
            "S", [("nsubj", speaker), (HEAD, Node("VP", [(HEAD, verb), ("ccomp", content)]))]
        )

    def _clause(self, subject: Node | None = None) -> Node:
        """Draw an active or passive clause with a transitive verb, and record its frame."""
        verb = self._pick(lexicon.VERBS)
        passive = subject is None and self._chance(0.35)
        agent = subject or self._person()
        patient = self._patient(verb, agent, passive)
        roles = {"ARG0": agent, "ARG1": patient}
        auxiliary = None
        if passive:
            plural = patient.head().features["Number"] == "Plur"
            be = _word("were" if plural else "was", "VBD", "AUX", Tense="Past", VerbForm="Fin")
            auxiliary = ("aux:pass", be)
            predicate = _word(verb.past, "VBN", "VERB", Tense="Past", VerbForm="Part")
            roles["ARG0"] = _prepositional_phrase("by", agent)
            parts = [(HEAD, predicate), ("obl:agent", roles["ARG0"])]
        else:
            predicate = _word(verb.past, "VBD", "VERB", Tense="Past", VerbForm="Fin")
            if self._chance(0.35):
                roles["ARGM-MOD"] = _word(self._pick(("will", "may")), "MD", "AUX", VerbForm="Fin")
                auxiliary = ("aux", roles["ARGM-MOD"])
                predicate = _word(verb.base, "VB", "VERB", VerbForm="Inf")
            parts = [(HEAD, predicate), ("obj", patient)]
        for role, modifier in self._modifiers().items():
            roles[role] = modifier
            parts.append(("obl", modifier))
        phrase = Node("VP", parts)
        if auxiliary:
            phrase = Node("VP", [auxiliary, (HEAD, phrase)])
        self.frames.append(PredicateFrame(predicate, roles, verb))
        return Node("S", [("nsubj:pass", patient) if passive else ("nsubj", agent), (HEAD, phrase)])

    def _patient(self, verb: lexicon.Verb, agent: Node, passive: bool) -> Node:
        """Draw the thing or person that the verb acts on, which may be a pronoun."""
        if verb.takes == "thing":
            return self._noun_phrase(lexicon.THINGS, "object")
        person = self._person()
        if agent.gender and not passive and self._chance(0.5):
            if self._chance(0.5):
                return _pronoun(agent.gender, "reflexive", refers_to=agent)
            return _pronoun(agent.gender, "object", refers_to=None)
        return person

    def _modifiers(self) -> dict[str, Node]:
        """Draw perhaps a place and perhaps a day, and return them by their roles."""
        modifiers = {}
        for role, preposition, names, entity in (
            ("ARGM-LOC", "in", lexicon.PLACES, "place"),
            ("ARGM-TMP", "on", lexicon.DAYS, "time"),
        ):
            if self._chance(0.35):
                name = _proper_name(self._pick(names), entity)
                modifiers[role] = _prepositional_phrase(preposition, name)
        return modifiers

    def _person(self) -> Node:
        """Draw a name, or a noun phrase such as `the old pilot`."""
        return self._name() if self._chance(0.5) else self._noun_phrase(lexicon.PEOPLE, "person")

    def _name(self) -> Node:
        """Draw a person's name."""
        gender = self._pick(("Masc", "Fem"))
        return _proper_name(self._pick(lexicon.NAMES[gender]), "person", gender)

    def _noun_phrase(self, nouns: Sequence[str], entity: str) -> Node:
        """Draw a determiner, perhaps an adjective, and one of the nouns."""
        noun = self._pick(nouns)
        plural = self._chance(0.3)
        determiner = self._pick(("the", "those" if plural else "that"))
        parts = [("det", _word(determiner, "DT", "DET"))]
        if self._chance(0.3):
            parts.append(("amod", _word(self._pick(lexicon.ADJECTIVES), "JJ", "ADJ", Degree="Pos")))
        if plural:
            head = _word(f"{noun}s", "NNS", "NOUN", Number="Plur")
        else:
            head = _word(noun, "NN", "NOUN", Number="Sing")
        return Node("NP", [*parts, (HEAD, head)], entity=entity)


def _word(form: str, xpos: str, upos: str, **features: str) -> Node:
    return Node(xpos, form=form, upos=upos, features=features)


def _proper_name(name: str, entity: str, gender: str | None = None) -> Node:
    word = _word(name, "NNP", "PROPN", Number="Sing")
    return Node("NP", [(HEAD, word)], entity=entity, gender=gender)


def _pronoun(gender: str, use: str, refers_to: Node | None) -> Node:
    """Return a pronoun's phrase. `use` is `subject`, `object` or `reflexive`."""
    case = "Nom" if use == "subject" else "Acc"
    word = _word(
        lexicon.PRONOUNS[gender][use], "PRP", "PRON", Case=case, Gender=gender, Number="Sing"
    )
    return Node("NP", [(HEAD, word)], entity="person", gender=gender, refers_to=refers_to)


def _prepositional_phrase(preposition: str, phrase: Node) -> Node:
    return Node("PP", [("case", _word(preposition, "IN", "ADP")), (HEAD, phrase)])
