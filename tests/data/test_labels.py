"""Data whose scores would mislead is cautioned or refused, for probes and for fine-tuning."""

import random
import re

import pytest

from probing.data.finetuning_corpus import load_finetuning_corpus
from probing.data.options import DownstreamData
from probing.data.task import Task, TextColumns
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.messages import numbers_in
from tests.support.reading import load_with_notes, messages_of, write

CAUTIONS = {"merged_labels", "one_class", "few_targets", "limit_dropped_labels"}


def table(labels, name="rows"):
    return str(
        write(name, "text,label\n" + "".join(f"{name} {n},{x}\n" for n, x in enumerate(labels)))
    )


def probe(**data):
    corpus, notes = load_with_notes(**data)
    rows = {
        name: [(" ".join(e.words), e.targets[0].labels[0]) for e in split.examples]
        for name, split in corpus.splits.items()
    }
    return rows, notes | {"description": corpus.origin.description}


def classifier(**data):
    notes = Notes(silent=True)
    corpus = load_finetuning_corpus("mnli", DownstreamData(**data), notes)
    rows = {
        name: [(*x.texts, x.label) for x in split.examples] for name, split in corpus.splits.items()
    }
    return rows, messages_of(notes) | {"description": corpus.origin.title}


@pytest.fixture(params=[probe, classifier])
def load(request):
    return request.param


def test_clean_data_has_no_caution_and_says_what_was_read(load):
    _, notes = load(train=table("ab" * 200))
    assert not CAUTIONS & notes.keys()
    assert numbers_in(notes["read"])[-2:] == [400, 2]
    assert re.search(r"text\b.*'text'.*label\b.*'label'", notes["read"])


def test_a_merged_label_is_spelled_as_in_train(load):
    rows, _ = load(train=table("AB"), dev=table("ab" * 9, "dev"))
    assert {label for _, label in rows["train"] + rows["dev"]} == {"A", "B"}


def test_a_scored_split_with_one_class(load):
    labels = random.Random(0).sample(["common"] * 990 + ["rare"] * 10, 1000)
    _, notes = load(
        train=table(labels), dev=table(labels, "dev"), test=table(["common"] * 100, "test")
    )
    assert "test" in notes["one_class"] and "'common'" in notes["one_class"]
    assert "dev" not in notes["one_class"]


def test_twenty_rows_say_nothing(load):
    _, notes = load(train=table("ab" * 10))
    assert re.search(r"\bdev\b[^\d.]*2\b", notes["few_targets"])


def test_a_limit_that_drops_labels_from_a_test_file(load):
    ordered = table("a" * 200 + "b" * 200, "sorted")
    with pytest.raises(ProbingError, match=r"data\.limit=100\b.*\btest\b.*data\.subsample=100"):
        load(train=table("ab" * 200), dev=table("ab" * 50, "dev"), test=ordered, limit=100)


def test_a_subsample_is_random_seeded_and_described(load):
    files = {"train": table("a" * 200 + "b" * 200), "dev": table("ab" * 10, "dev")}
    whole, _ = load(**files)
    rows, notes = load(**files, subsample=100)
    assert len(set(rows["train"])) == 100 and rows["dev"] == whole["dev"]
    assert rows["train"] == [row for row in whole["train"] if row in rows["train"]]
    assert 35 < sum(label == "a" for _, label in rows["train"]) < 65
    assert "100 random" in notes["description"]
    assert rows == load(**files, subsample=100)[0] != load(**files, subsample=100, seed=1)[0]
    with pytest.raises(ProbingError, match=r"data\.limit.*data\.subsample"):
        load(**files, subsample=100, limit=100)


def test_a_subsample_keeps_a_sentences_records_together():
    whole, part = (
        load_with_notes(Task("srl"), source="sample", subsample=n)[0].splits["train"]
        for n in (None, 30)
    )
    kept = {example.words for example in part.examples}
    assert part.examples == [example for example in whole.examples if example.words in kept]
    assert set(part.sentence_of) == set(range(30)) and len(part.examples) > 30


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("label", [lambda n: f"id{n}", lambda n: random.Random(n).random()])
def test_ids_and_real_numbers_are_refused_as_labels(load, label, rows):
    path = table(map(label, range(rows)))
    with pytest.raises(ProbingError, match=r"data\.allow_unseen_labels=true"):
        load(train=path)
    assert sum(map(len, load(train=path, allow_unseen_labels=True)[0].values())) == rows


def test_a_classifier_follows_a_split_column():
    path = write("a", "text,label,part\na,x,train\nb,y,train\nc,x,test\nd,y,valid\n")
    data = DownstreamData(train=str(path))
    splits = load_finetuning_corpus("mnli", data, Notes(), TextColumns(split="part")).splits
    texts = {name: [row.texts[0] for row in split.examples] for name, split in splits.items()}
    assert texts == {"train": ["a", "b"], "dev": ["d"], "test": ["c"]}
