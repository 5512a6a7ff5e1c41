from collections import Counter

import pytest

from probing.data.control import with_random_labels
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.data.task import Task
from probing.terminal import Notes

LABELS = "AAAAABBBCD"


def corpus_of(**words):
    def split(types):
        examples = [
            Example((w,), (Target((0, 1), None, (LABELS[n % 10],)),)) for n, w in enumerate(types)
        ]
        return Split.from_examples(examples)

    return Corpus(Task(), Origin("files", "", None), {name: split(t) for name, t in words.items()})


def labels(corpus, split="train", seed=0):
    examples = with_random_labels(corpus, seed, Notes()).splits[split].examples
    return {example.words[0]: example.targets[0].labels[0] for example in examples}


def test_a_type_has_one_label_in_every_split_and_order():
    words = [f"w{n}" for n in range(100)]
    corpus = corpus_of(train=words, dev=words[::-1])
    assert labels(corpus) == labels(corpus, "dev") == labels(corpus_of(train=words[::-1]))
    assert labels(corpus) != labels(corpus, seed=1)


def test_labels_follow_the_training_distribution():
    found = Counter(labels(corpus_of(train=[f"w{n}" for n in range(10_000)])).values())
    assert [found[label] / 10_000 for label in "ABCD"] == pytest.approx(
        [0.5, 0.3, 0.1, 0.1], abs=0.015
    )


def test_a_lookup_table_gets_the_seen_types_and_guesses_the_rest():
    corpus = corpus_of(train=[f"w{n}" for n in range(9_000)], test=[f"w{n}" for n in range(10_000)])
    seen, test = labels(corpus), labels(corpus, "test")
    accuracy = sum(seen.get(word, "A") == label for word, label in test.items()) / len(test)
    assert accuracy == pytest.approx(0.9 + 0.1 * 0.5, abs=0.005)


@pytest.mark.parametrize(("last", "kinds"), [(".", []), ("too", ["dominant_type"])])
def test_sentences_that_end_alike(last, kinds):
    examples = [Example((f"w{n}", last), (Target((0, 2), None, (LABELS[n],)),)) for n in range(10)]
    corpus, notes = (
        Corpus(Task(), Origin("files", "", None), {"train": Split.from_examples(examples)}),
        Notes(),
    )
    found = with_random_labels(corpus, 0, notes).label_counts["train"]
    assert [note.kind for note in notes.entries] == kinds
    assert (len(found) == 1) == bool(kinds)
