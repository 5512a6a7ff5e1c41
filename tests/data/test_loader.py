"""What holds for every command's data, since one loader serves them all."""

import pytest

from probing.data.example import Example
from probing.data.loader import read_source
from probing.data.reading import Reading
from probing.data.task import Task
from probing.data.typed_words import text_of
from probing.data.units import find_units
from tests.support.reading import conllu, squad_json, write


@pytest.mark.parametrize("content", ["targets", "classes", "texts"])
def test_a_table_gives_the_same_texts_whatever_is_read_from_it(content):
    path = write("pairs.csv", "premise,hypothesis,label\na  b,c,yes\nd,e f,no\n")
    examples = read_source(str(path), Reading(Task(), content=content))
    assert [example.texts for example in examples] == [("a  b", "c"), ("d", "e f")]
    assert [example.words for example in examples] == [("a", "b", "c"), ("d", "e", "f")]
    expected_labels = [(), ()] if content == "texts" else [("yes",), ("no",)]
    assert [example.targets[0].labels for example in examples] == expected_labels


def test_a_question_keeps_its_answers_unless_only_texts_are_read():
    path = str(write("qa.json", squad_json("a cat", [("who?", 2, "cat")])))
    (question,) = read_source(path, Reading(Task(), content="questions"))
    assert (question.question, question.paragraph) == ("who?", "a cat")
    assert question.answers == ((2, "cat"),)
    (pair,) = read_source(path, Reading(Task(), content="texts"))
    assert pair.texts == question.texts and not pair.is_question


def test_questions_are_joined_by_their_paragraph_and_pairs_by_their_first_text():
    texts = [("who?", "a cat"), ("what?", "a cat"), ("who?", "a dog")]
    questions = [Example.from_question("id", *pair, [(0, "a")]) for pair in texts]
    assert find_units(questions).unit_of == [0, 0, 1]
    assert find_units([Example.from_texts(pair) for pair in texts]).unit_of == [0, 1, 0]


def test_a_text_keeps_its_typed_spacing_and_a_corpus_its_own_words():
    (words,) = Example.from_texts(["a\n b"]).words_by_text
    assert words == ("a", "b") and text_of(words) == "a\n b"
    path = write("a.conllu", conllu(["New York", "sleeps"], [2, 0]))
    (sentence,) = read_source(str(path), Reading(Task("pos"), content="texts"))
    assert sentence.words_by_text == (("New York", "sleeps"),)
