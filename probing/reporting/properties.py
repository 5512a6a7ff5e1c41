"""What sentences call the property that a task tests."""

import re

PROPERTIES = {
    "pos": "parts of speech",
    "constituents": "phrase types",
    "dependencies": "syntactic dependencies",
    "entities": "entity types",
    "srl": "semantic roles",
    "coref": "coreference",
    "spr": "semantic proto-roles",
    "relations": "relations between nouns",
    "nli": "entailment",
    "blimp": "grammaticality",
    "tree_distance": "distances in the syntax tree",
    "tree_depth": "depths in the syntax tree",
}
"""What a sentence calls the property that a built-in task tests, if its name does not say it."""


def property_title(task: str) -> str:
    """Return what a sentence calls the property that a task tests.

    >>> property_title("pos in the MLP output"), property_title("pos.csv")
    ('parts of speech in the MLP output', 'the labels of pos.csv')
    """
    name, space, rest = task.partition(" ")
    if name in PROPERTIES:
        return f"{PROPERTIES[name]}{space}{rest}"
    is_file = re.search(r"\.[a-z]{2,7}\b", task.partition(" (")[0])
    return f"the labels of {task}" if is_file else task
