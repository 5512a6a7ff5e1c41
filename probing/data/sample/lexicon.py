"""The sample's words. Several are ambiguous, so that some labels need context."""

from typing import NamedTuple


class Verb(NamedTuple):
    """A transitive verb, with the labels that its clauses get."""

    base: str
    past: str
    takes: str
    """The kind of object that it takes: `person` or `thing`."""
    relation: str | None
    """The SemEval relation between its object and its agent, or None for `Other`."""
    object_properties: tuple[str, ...]
    """The proto-role properties of its object."""


_MADE = ("change_of_state", "existed_after")
_MOVED = ("change_of_location", "existed_after", "existed_before")
_UNCHANGED = ("existed_after", "existed_before")

# Each past tense is also the participle, and most base forms are also nouns below.
VERBS = (
    Verb("paint", "painted", "thing", "Product-Producer", _MADE),
    Verb("design", "designed", "thing", "Product-Producer", _MADE),
    Verb("record", "recorded", "thing", "Product-Producer", _MADE),
    Verb("ship", "shipped", "thing", "Instrument-Agency", _MOVED),
    Verb("lift", "lifted", "thing", "Instrument-Agency", _MOVED),
    Verb("wreck", "wrecked", "thing", None, ("change_of_state", "existed_before")),
    Verb("watch", "watched", "person", None, _UNCHANGED),
    Verb("guard", "guarded", "person", None, _UNCHANGED),
    Verb("coach", "coached", "person", None, _UNCHANGED),
    Verb("push", "pushed", "person", None, _MOVED),
)
SAYING = ("said", "claimed", "noticed")
AGENT_PROPERTIES = ("existed_after", "existed_before", "instigation", "volition")

THINGS = ("record", "design", "ship", "lift", "wreck", "lamp", "table", "boat", "map", "clock")
PEOPLE = ("guard", "pilot", "doctor", "farmer", "singer", "teacher")
ADJECTIVES = ("old", "small", "quiet", "famous", "new")
# The first two names of each list are also places.
NAMES = {
    "Masc": ("Lincoln", "Austin", "Omar", "Peter", "Ivan"),
    "Fem": ("Florence", "Georgia", "Maria", "Alice", "Nadia"),
}
PLACES = ("Lincoln", "Austin", "Florence", "Georgia", "Lisbon", "Nairobi")
DAYS = ("Monday", "Tuesday", "Friday", "Sunday")
PRONOUNS = {
    "Masc": {"subject": "he", "object": "him", "reflexive": "himself"},
    "Fem": {"subject": "she", "object": "her", "reflexive": "herself"},
}
