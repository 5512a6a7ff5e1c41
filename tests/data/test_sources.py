from collections import defaultdict

import pytest

from probing.data import limits
from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus
from probing.data.task import Task
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.reading import labelled, record, write, write_jsonl

ONTONOTES = ["train.json", "development.json", "test.json"]
PLAIN = ["train.json", "dev.json", "test.json"]
JIANT = [
    ("pos", None, "ontonotes/const/pos", ONTONOTES),
    ("constituents", None, "ontonotes/const/nonterminal", ONTONOTES),
    ("entities", None, "ontonotes/ner", ONTONOTES),
    ("srl", None, "ontonotes/srl", ONTONOTES),
    ("coref", None, "ontonotes/coref", ONTONOTES),
    ("coref", "dpr", "dpr", PLAIN),
    ("dependencies", None, "dep_ewt", [f"en_ewt-ud-{name}" for name in PLAIN]),
    ("spr", None, "spr1", [f"spr1.{name}" for name in PLAIN]),
    ("spr", "spr2", "spr2", [f"edges.{name}" for name in PLAIN]),
    ("relations", None, "semeval", ["train.0.85.json", *PLAIN[1:]]),
    ("relations", "tacred", "tacred/rel", PLAIN),
]


def load(task="custom", notes=None, **data):
    return load_corpus(Task(task), DataOptions(**data), notes or Notes())


def two_labels(text):
    return [record(f"{text} b", ("A", [0, 1]), ("B", [1, 2]))]


@pytest.mark.parametrize(("task", "corpus", "folder", "files"), JIANT)
def test_jiants_folders(task, corpus, folder, files):
    for _, _, other_folder, other_files in JIANT:
        write(f"edges/{other_folder}/labels.txt", "-\nA\nB\n")
        for name in other_files:
            write_jsonl(f"edges/{other_folder}/{name}", two_labels(f"{other_folder}/{name}"))
    loaded = load(task, jiant_dir="edges", jiant_corpus=corpus)
    assert [s.examples[0].words[0] for s in loaded.splits.values()] == [
        f"{folder}/{n}" for n in files
    ]
    assert loaded.labels == ["A", "B"]
    assert loaded.origin.used_by_paper == (corpus is None)


def test_a_jiant_folder_without_the_task_says_what_is_expected():
    write("edges/notes.txt", "")
    with pytest.raises(ProbingError, match=r"ontonotes/srl/train\.json"):
        load("srl", jiant_dir="edges")


def test_auto_falls_back_to_the_sample_and_open_does_not():
    notes = Notes()
    assert load("srl", notes).origin.name == "sample"
    assert [note.kind for note in notes.entries] == ["fell_back_to_sample", "read"]
    with pytest.raises(ProbingError, match="PROBING_OFFLINE"):
        load("srl", source="open")


@pytest.mark.parametrize("task", ["pos", "dependencies", "entities", "srl"])
def test_the_sample_has_labels_that_need_context(task):
    labels = defaultdict(set)
    for example in load(task, source="sample").splits["train"].examples:
        for label, *texts in labelled(example):
            labels[tuple(texts)].add(label)
    assert any(len(found) > 1 for found in labels.values())


def test_the_samples_trees_are_trees_and_its_splits_are_apart():
    corpus = load("dependencies", source="sample")
    for example in corpus.splits["train"].examples:
        assert [t.span1[0] for t in example.targets] == list(range(len(example.words)))
        assert [t.labels for t in example.targets if t.span1 == t.span2] == [("root",)]
    assert corpus.overlap("dev") == corpus.overlap("test") == 0


def test_limit_counts_sentences_not_records():
    train = load("srl", source="sample", limit=20).splits["train"]
    assert train.sentences == 20 < len(train.examples)


def test_train_and_test_alone_cut_only_dev():
    write_jsonl("train", [r for n in range(20) for r in two_labels(f"w{n}")])
    write_jsonl("test", two_labels("t"))
    corpus = load(train="train", test="test")
    assert {name: s.sentences for name, s in corpus.splits.items()} == {
        "train": 18,
        "dev": 2,
        "test": 1,
    }


def test_mixed_span_counts_are_refused():
    write_jsonl("train", [*two_labels("a"), record("c d", ("A", [0, 1], [1, 2]))])
    with pytest.raises(ProbingError, match=r"^train, line 2: "):
        load(train="train", dev="train", units="row")


def test_too_many_labels_are_refused():
    write("train", "text,label\n" + "".join(f"a,{n}\n" for n in range(limits.LABELS + 1)))
    with pytest.raises(ProbingError, match=f"{limits.LABELS:,}"):
        load(train="train", dev="train", units="row")


def test_labels_that_the_task_never_scores_are_refused():
    write_jsonl("train", two_labels("a"))
    with pytest.raises(ProbingError, match=r"task\.scored_labels"):
        load_corpus(
            Task("srl", scored_labels="ARG0"),
            DataOptions(train="train", dev="train", units="row"),
            Notes(),
        )
