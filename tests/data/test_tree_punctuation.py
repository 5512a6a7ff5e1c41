"""Which words a tree score passes over."""

from pathlib import Path

import pytest

from probing.data import trees
from probing.data.formats import conllu
from probing.data.reading import Reading
from probing.data.task import Task
from probing.data.text_file import TextFile


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("NOUN SYM VERB PUNCT", [False, False, False, True]),
        ("_ _ _ _", [False, True, False, True]),
        ("NN NN VBD .", [False, True, False, True]),
    ],
)
def test_punctuation_goes_by_its_tags_or_else_by_its_characters(tags, expected):
    rows = zip(["Rates", "%", "fell", "。"], tags.split(), [3, 1, 0, 3], strict=True)
    lines = [
        f"{number}\t{form}\t_\t{tag}\t_\t_\t{head}\tdep\t_\t_\n"
        for number, (form, tag, head) in enumerate(rows, 1)
    ]
    Path("own.conllu").write_text("".join(lines) + "\n", encoding="utf-8")
    (example,) = conllu.read(TextFile(Path("own.conllu")), Reading(Task("tree_distance")))
    assert trees.punctuation_of(example).tolist() == expected
