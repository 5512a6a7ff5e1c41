"""One notion of an independent unit decides the cut, the folds and what test may hold."""

import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csgraph

from probing.data.cuts import cut
from probing.data.example import Example, Target
from probing.data.finetuning_corpus import load_finetuning_corpus
from probing.data.folds import cut_folds
from probing.data.options import DownstreamData
from probing.data.splits import Split
from probing.data.task import Task
from probing.data.units import copy_key, find_units, note_few_texts
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.reading import conllu, load_with_notes, write, write_jsonl

SPELLINGS = ("{}", "{}.", '"{}"', "\u201c{}!\u201d", " {} ...", "\u00bf{}?")


def row(*texts, label="a", **links):
    words = tuple(" ".join(texts).split())
    return Example(words, (Target.for_whole_text(len(words), (label,)),), texts=texts, **links)


def respelled(text, draws):
    text = draws.choice([text, text.upper(), text.replace(" ", "  ")])
    return draws.choice(SPELLINGS).format(text)


def related_rows(draws, unit):
    """Return the rows of one unit, which are related in one of the ways that count."""
    size, text = draws.randint(1, 5), f"text {unit}"
    kinds = [
        [row(respelled(text, draws)) for _ in range(size)],
        [row(f"{text} part {n}", document=f"d{unit}") for n in range(size)],
        [row(f"{text} part {n}", group=f"g{unit}") for n in range(size)],
        [row(respelled(text, draws), f"claim {n}") for n in range(size)],
        [row(text, f"other {unit}"), row(f"Other {unit}.", text)],
        [row(text, document=f"d{unit}"), row(f"{text}!", group=f"g{unit}")],
    ]
    return [replace(x, targets=row("x", label="ab"[unit % 2]).targets) for x in draws.choice(kinds)]


def partition(keys):
    places = defaultdict(set)
    for place, key in enumerate(keys):
        places[key].add(place)
    return set(map(frozenset, places.values()))


@pytest.mark.parametrize("seed", range(20))
def test_planted_units_are_found_and_never_parted(seed):
    draws = random.Random(seed)
    planted = [(unit, x) for unit in range(60) for x in related_rows(draws, unit)]
    draws.shuffle(planted)
    truth = [unit for unit, _ in planted]
    rows = [replace(x, row=place) for place, (_, x) in enumerate(planted)]
    assert partition(find_units(rows).unit_of) == partition(truth)

    parts = [
        Split.from_examples(x)
        for x in cut(rows, ["dev", "test"], seed, Notes(silent=True)).values()
    ]
    assert sum(part.units for part in parts) == 60
    for part in parts:
        assert partition(part.unit_of) == partition(truth[x.row] for x in part.examples)

    splits, folds = cut_folds(Split.from_examples(rows), 4, seed, False, Notes(silent=True))
    assert splits["test"].units == 60
    for fold in folds:
        assert sum(splits["test"].only(set(part)).units for part in fold) == 60


@pytest.mark.parametrize("seed", range(10))
def test_the_units_of_pairs_are_the_components_of_their_links(seed):
    pairs = np.random.default_rng(seed).integers(25, size=(60, 2))
    premise, reverse = pairs[:, None, 0] == pairs[:, 0], (pairs[:, None] == pairs[:, ::-1]).all(2)
    _, expected = csgraph.connected_components(premise | reverse)
    rows = [row(f"text {first}", f"text {second}") for first, second in pairs]
    assert partition(find_units(rows).unit_of) == partition(expected)


def test_only_the_ends_of_a_text_lose_their_punctuation():
    assert len({copy_key(x) for x in ("Let's eat, Ann", "Let's eat Ann", ":)", ":(")}) == 4


@pytest.mark.parametrize("link", ["document", "group"])
@pytest.mark.parametrize("phrases", [1, 5, 20])
def test_stock_phrases_chain_nothing_and_stay_in_one_unit(link, phrases):
    rows = [row(f"text {n}", **{link: f"c{n // 4}"}) for n in range(400)]
    rows += [row(f"Thanks {n % phrases}", **{link: f"c{n}"}) for n in range(100)]
    rows += [row("Yes.", **{link: f"c{n}"}) for n in range(0, 100, 3)]
    units = find_units(rows)
    assert partition(units.unit_of[:400]) == partition(n // 4 for n in range(400))
    assert len(set(zip((x.texts for x in rows), units.unit_of, strict=True))) == 401 + phrases


def test_two_documents_with_a_text_in_common_are_one_unit():
    rows = [row(f"text {n}", document=f"d{n // 4}") for n in range(40)]
    unit_of = find_units([*rows, row("Text 0.", document="d9")]).unit_of
    assert unit_of[:4] == unit_of[-5:-1] and len(set(unit_of)) == 9


def labelled(name, texts, **columns):
    """Write a table with alternating labels. Each further column is a function of the row."""
    return write_jsonl(
        f"{name}.jsonl",
        [
            {"text": text, "label": "ab"[n % 2], **{key: f(n) for key, f in columns.items()}}
            for n, text in enumerate(texts)
        ],
    )


def numbered(first, end):
    return [f"text {n}" for n in range(first, end)]


@pytest.mark.parametrize("folds", [None, 5])
def test_too_few_units_name_the_key_that_parts_them(folds):
    train = labelled("train", ["one premise", "one premise"] * 50, text2=lambda n: f"claim {n}")
    with pytest.raises(ProbingError, match=r"data\.units=text"):
        load_with_notes(train=train, folds=folds)
    corpus, _ = load_with_notes(train=train, folds=folds, units="text")
    assert corpus.splits["test"].units == (100 if folds else 10)


def test_too_few_counts_units_and_not_rows():
    train = labelled("train", numbered(0, 200) * 20)
    corpus, notes = load_with_notes(train=train)
    assert (corpus.splits["test"].units, corpus.splits["test"].targets) == (20, 400)
    assert "few_targets" in notes
    corpus, notes = load_with_notes(train=train, units="row")
    assert corpus.splits["test"].units == 400 and "few_targets" not in notes


@pytest.mark.parametrize(("documents", "units"), [(1, 60), (2, 2), (6, 6)])
def test_a_given_test_file_is_resampled_by_document_unless_it_is_one(documents, units):
    test = labelled("test", numbered(100, 160), document=lambda n: f"d{n * documents // 60}")
    corpus, notes = load_with_notes(train=labelled("train", numbered(0, 100)), test=test)
    assert corpus.splits["test"].units == units
    assert ("data.units" in notes["few_targets"]) == (documents > 1)


def test_other_units_make_another_run():
    files = {"train": labelled("train", numbered(0, 100))}
    files["test"] = labelled("test", numbered(100, 160), document=lambda n: f"d{n // 5}")
    by_document, by_text = (load_with_notes(**files, units=x)[0] for x in ("auto", "text"))
    assert by_document.fingerprint != by_text.fingerprint


def test_texts_of_train_and_dev_are_left_out_of_test():
    train = labelled("train", numbered(0, 100))
    test = labelled("test", [f'"{text.upper()}."' for text in numbered(60, 140)])
    corpus, _ = load_with_notes(train=train, test=test)
    assert [x.row for x in corpus.splits["test"].examples] == list(range(40, 80))
    assert load_with_notes(train=train, test=test, units="row")[0].splits["test"].targets == 80
    assert load_with_notes(train=train, dev=test)[0].splits["dev"].targets == 40


def test_the_training_file_is_scored_as_dev_only_if_rows_are_units():
    train = labelled("train", numbered(0, 100))
    for load in (load_for_tuning, lambda **data: load_with_notes(**data)[0]):
        with pytest.raises(ProbingError, match=r"data\.units=row"):
            load(train=train, dev=train)
        assert load(train=train, dev=train, units="row").splits["dev"].targets == 100


@pytest.mark.parametrize("link", ["document", "group"])
def test_a_split_column_lets_no_unit_reach_into_test(link):
    columns = {link: lambda n: f"c{n // 5}", "split": lambda n: "train" if n < 102 else "test"}
    table = labelled("table", numbered(0, 150), **columns)
    assert load_with_notes(train=table)[0].splits["test"].targets == 45
    assert load_with_notes(train=table, units="text")[0].splits["test"].targets == 48


@pytest.mark.parametrize("link", ["document", "group"])
def test_an_id_in_two_files_is_one_unit_unless_each_file_numbers_its_own(link):
    train = labelled("train", numbered(0, 100), **{link: lambda n: f"c{n // 5}"})
    test = labelled("test", numbered(100, 160), **{link: lambda n: f"c{16 + n // 5}"})
    assert load_with_notes(train=train, test=test)[0].splits["test"].targets == 40
    corpus, _ = load_with_notes(train=train, test=test, ids_per_file=True)
    assert corpus.splits["test"].targets == 60

    renumbered = labelled("again", numbered(100, 160), **{link: lambda n: f"c{n // 5}"})
    with pytest.raises(ProbingError, match=r"data\.ids_per_file=true"):
        load_with_notes(train=train, test=renumbered)


def test_files_of_one_name_in_two_folders_are_two_documents():
    for folder, first in (("fitted", 0), ("scored", 100)):
        Path(folder).mkdir()
        for number in range(4):
            start = first + 10 * number
            labelled(f"{folder}/{number}", numbered(start, start + 10))
    assert load_with_notes(train="fitted", test="scored")[0].splits["test"].targets == 40


def test_a_test_file_inside_the_training_file_is_refused():
    with pytest.raises(ProbingError, match=r"^test\.jsonl.*data\.test"):
        load_with_notes(
            train=labelled("train", numbered(0, 100)), test=labelled("test", numbered(20, 60))
        )


@pytest.mark.parametrize(("shared", "kept"), [(5, 100), (6, 94)])
@pytest.mark.parametrize("task", ["tree_depth", "tree_distance"])
def test_sentences_are_left_out_once_they_hold_over_a_twentieth_of_the_targets(task, shared, kept):
    def treebank(name, first):
        sentences = (conllu(["word", str(n)], [0, 1]) for n in range(first, first + 100))
        return write(name, "".join(sentences))

    train, test = treebank("train.conllu", 0), treebank("test.conllu", 100 - shared)
    assert load_with_notes(Task(task), train=train, test=test)[0].splits["test"].sentences == kept


def load_for_tuning(**data):
    options = DownstreamData(**{key: str(value) for key, value in data.items()})
    return load_finetuning_corpus("mnli", options, Notes(silent=True))


@pytest.mark.parametrize("split", ["dev", "test"])
def test_fine_tuning_scores_no_text_that_it_trains_on(split):
    train = labelled("train", numbered(0, 100))
    corpus = load_for_tuning(train=train, **{split: labelled("part", numbered(60, 140))})
    assert [x.texts[0] for x in corpus.splits[split].examples] == numbered(100, 140)
    with pytest.raises(ProbingError, match=rf"data\.{split}"):
        load_for_tuning(train=train, **{split: labelled("inside", numbered(20, 60))})


def test_fine_tuning_cuts_and_counts_by_unit():
    pairs = [(f"text {n}", f"other {n}") for n in range(100)]
    pairs += [(f"{second}.", first) for first, second in pairs]
    train = labelled("train", [first for first, _ in pairs], text2=lambda n: pairs[n][1])
    corpus = load_for_tuning(train=train)
    assert {name: x.units for name, x in corpus.splits.items()} == {"train": 90, "dev": 10}
    assert len(corpus.splits["dev"].examples) == 20


def test_few_units_of_many_rows_name_the_key_that_parts_them():
    notes = Notes(silent=True)
    note_few_texts([0, 1, 2] * 80, "the data has", notes)
    note_few_texts([0, 1, 2], "the text has", notes)
    joined, small = (note.message for note in notes.entries)
    assert "240 rows count as 3" in joined and "share a prompt" in joined
    assert "data.units=text" in joined and "data.units" not in small
