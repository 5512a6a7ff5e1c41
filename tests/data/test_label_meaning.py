"""Labels mean what their author meant, in every kind of table and for every command."""

import random

import datasets
import pandas as pd
import pytest

from probing.data.finetuning_corpus import load_finetuning_corpus
from probing.data.labels import labelled_examples
from probing.data.options import DataOptions, DownstreamData
from probing.data.probe_corpus import load_corpus, read_rows
from probing.data.task import Columns, Task, TextColumns
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.data.test_tables import SOURCES
from tests.support.reading import conllu, labelled, load_with_notes, read, read_jsonl, write

IN_MEMORY = {"pandas": pd.DataFrame, "records": list, "dataset": datasets.Dataset.from_list}
FILES = ["csv", "jsonl", "parquet", "xlsx"]
every_table = pytest.mark.parametrize("kind", [*FILES, *IN_MEMORY])


def class_rows(count=40):
    return [{"text": f"text number {n}", "label": ("long", "short")[n % 2]} for n in range(count)]


def number_rows(count=40):
    generator = random.Random(0)
    return [
        {"text": f"text number {n}", "label": round(generator.uniform(1, 9), 2)}
        for n in range(count)
    ]


def regression(**columns):
    return Task(objective="regression", columns=Columns(**columns))


def load(rows, task=None, kind="csv", transfer=None, **data):
    """Return the corpus, and the count of each kind of note."""
    notes, frames, tables = Notes(silent=True), {}, {"table": rows, "other": transfer}
    for name in filter(tables.get, tables):
        if kind in IN_MEMORY:
            frames[name] = IN_MEMORY[kind](tables[name])
        else:
            SOURCES[kind](name, tables[name])
    options = DataOptions(train="table", **data)
    corpus = load_corpus(task or Task(), options, notes, ["other"] if transfer else [], frames)
    return corpus, {note.kind: note.count for note in notes.entries}


def load_for_finetuning(rows, columns=None, **data):
    SOURCES["csv"]("table", rows)
    options = DownstreamData(train="table", **data)
    return load_finetuning_corpus("mnli", options, Notes(silent=True), columns)


def row_numbers(corpus, *names):
    return sorted(e.row for name in names or corpus.splits for e in corpus.splits[name].examples)


def with_column(rows, header, cells):
    return [row | {header: cell} for row, cell in zip(rows, cells, strict=True)]


# The split column


@every_table
@pytest.mark.parametrize("header", ["split", "part"])
def test_a_split_column_is_used(kind, header):
    marks = ["train"] * 30 + ["Validation"] * 4 + ["test"] * 6
    corpus, _ = load(with_column(class_rows(), header, marks), kind=kind)
    assert row_numbers(corpus, "dev") == list(range(30, 34))
    assert row_numbers(corpus, "test") == list(range(34, 40))


@every_table
@pytest.mark.parametrize("named", [None, "is_test"])
def test_a_column_of_true_and_false_gives_the_test_rows(kind, named):
    rows = with_column(class_rows(), "is_test", [n % 5 == 0 for n in range(40)])
    corpus, _ = load(rows, Task(columns=Columns(split=named)), kind)
    assert row_numbers(corpus, "test") == list(range(0, 40, 5))
    assert len(row_numbers(corpus, "train", "dev")) == 32


def test_is_train_is_the_reverse_of_is_test():
    rows = with_column(class_rows(), "is_train", [int(n % 5 != 0) for n in range(40)])
    assert row_numbers(load(rows)[0], "test") == list(range(0, 40, 5))
    test_texts = [row.texts[0] for row in load_for_finetuning(rows).test.examples]
    assert test_texts == [f"text number {n}" for n in range(0, 40, 5)]


@pytest.mark.parametrize(
    ("header", "cells", "key"),
    [
        ("split", ["train", "train", "test", "test"], "none"),
        ("split", ["test"] * 4, None),
        ("split", [0, 1, 2, 3], None),
        ("language", ["tr", "te", "tr", "te"], None),
        ("is_valid", [True, True, False, False], None),
    ],
)
def test_a_column_that_gives_no_splits_changes_nothing(header, cells, key):
    rows = with_column(class_rows(), header, cells * 10)
    corpus, _ = load(rows, Task(columns=Columns(split=key)))
    assert corpus.fingerprint == load(class_rows())[0].fingerprint


@pytest.mark.parametrize("odd", ["", "holdout"])
def test_a_split_that_is_not_understood_stops_training_but_not_extraction(odd):
    rows = with_column(class_rows(), "split", ["train", "train", "test", odd] * 10)
    with pytest.raises(ProbingError, match=r"line 5: .*task\.columns\.split=none"):
        load(rows)
    assert len(read_rows(Task(), "table", None, Notes(silent=True))) == 40


def test_two_split_columns_that_disagree_stop():
    rows = with_column(class_rows(), "first", ["train", "train", "test", "test"] * 10)
    with pytest.raises(ProbingError, match=r"task\.columns\.split=NAME"):
        load(with_column(rows, "second", ["test", "test", "train", "train"] * 10))


def test_the_names_of_a_folders_files_give_their_splits():
    write("folder/README.md", "About the data.")
    for name, start in (("train", 0), ("dev", 30), ("test", 34)):
        rows = class_rows()[start : {0: 30, 30: 34, 34: 40}[start]]
        SOURCES["csv"](f"folder/corpus-{name}.csv", rows)
    corpus, _ = load_with_notes(train="folder")
    assert [len(split.examples) for split in corpus.splits.values()] == [30, 4, 6]
    assert {e.split for e in read("folder", columns=Columns(split="none"))} == {None}


# Spellings


def respelled(rows, spell):
    generator = random.Random(0)
    return [r | {"label": spell(r["label"])} if generator.random() < 0.5 else r for r in rows]


@every_table
def test_labels_in_two_cases_give_the_clean_files_corpus(kind):
    messy = respelled(class_rows(200), str.title)
    assert load(messy, kind=kind)[0].fingerprint == load(class_rows(200))[0].fingerprint


def test_whole_numbers_in_two_spellings_give_the_clean_files_corpus():
    clean = with_column(class_rows(200), "label", ["0", "1"] * 100)
    messy = respelled(clean, lambda label: f"{label}.0")
    assert load(messy)[0].fingerprint == load(clean)[0].fingerprint
    assert load_for_finetuning(messy).fingerprint == load_for_finetuning(clean).fingerprint
    assert load(messy, merge_labels=False)[0].labels == ["0", "0.0", "1", "1.0"]


def test_invisible_characters_and_a_typographic_minus_change_no_label():
    messy = respelled(class_rows(), lambda label: f"{label}\u200b")
    assert load(messy)[0].labels == ["long", "short"]
    path = write("numbers", "text,label\na b,\u22121.5\n")
    assert labelled(read(path, objective="regression")[0]) == [("-1.5", "a b")]


def test_a_transfer_file_takes_trains_spelling():
    other = [{"text": f"other {n}", "label": ("LONG", "Short")[n % 2]} for n in range(10)]
    corpus, _ = load(class_rows(), transfer=other)
    assert corpus.transfer["other"].label_counts == {"long": 5, "short": 5}


def test_a_tag_set_keeps_its_letter_case():
    sentences = (conllu([f"w{n}"], [0], ("Vp", "VP", "N")[n % 3]) for n in range(60))
    path = write("tags.conllu", "".join(sentences))
    assert load_with_notes(Task("dependencies"), train=path)[0].labels == ["N", "VP", "Vp"]
    assert len(load_with_notes(Task("dependencies"), train=path, merge_labels=True)[0].labels) == 2


def test_an_alphabet_keeps_its_letter_case():
    rows = with_column(class_rows(280), "label", "abcdefgABCDEFG" * 20)
    assert len(load(rows)[0].labels) == 14


# Missing labels


def with_missing(rows, value):
    return [row | {"label": value} if n % 8 == 3 else row for n, row in enumerate(rows)]


LABELLED_ROWS = [n for n in range(40) if n % 8 != 3]


@every_table
def test_blank_labels_are_left_out_and_the_other_rows_keep_their_numbers(kind):
    corpus, counts = load(with_missing(class_rows(), None), kind=kind)
    assert row_numbers(corpus) == LABELLED_ROWS
    assert (corpus.rows, counts["blank_labels"], corpus.labels) == (40, 5, ["long", "short"])


def test_blank_labels_in_span_tables_transfer_files_and_finetuning():
    rows = with_missing(class_rows(), " ")
    assert row_numbers(load(with_column(rows, "word", ["number"] * 40))[0]) == LABELLED_ROWS
    other = [row | {"text": f"other {row['text']}"} for row in rows]
    assert load(class_rows(), transfer=other)[0].transfer["other"].targets == 35
    assert len(list(load_for_finetuning(rows).all_examples())) == 35


def test_minus_one_of_a_class_label_is_blank():
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["a", "b"])}
    rows = with_missing(with_column(class_rows(), "label", [0, 1] * 20), -1)
    frames = {"table": datasets.Dataset.from_list(rows, datasets.Features(features))}
    corpus = load_corpus(Task(), DataOptions(train="table"), Notes(silent=True), (), frames)
    assert row_numbers(corpus) == LABELLED_ROWS


def test_a_blank_among_lists_of_labels_is_a_text_without_any():
    corpus, _ = load(with_missing(class_rows(), ""), Task(label_separator="|"))
    assert len(row_numbers(corpus)) == 40 and corpus.multi_label


@every_table
def test_na_stops_until_the_user_says_what_it_is(kind):
    rows = with_missing(class_rows(), "NA")
    with pytest.raises(ProbingError, match=r"task\.columns\.missing_labels"):
        load(rows, kind=kind)
    as_missing, _ = load(rows, Task(columns=Columns(missing_labels=["NA"])), kind)
    assert row_numbers(as_missing) == LABELLED_ROWS
    as_class, _ = load(rows, Task(columns=Columns(missing_labels=[])), kind)
    assert as_class.labels == ["NA", "long", "short"]


@pytest.mark.parametrize("value", ["nan", "#VALUE!", "?", "-"])
def test_other_placeholders_stop_too(value):
    with pytest.raises(ProbingError, match=r"line 5: .*task\.columns\.missing_labels"):
        load(with_missing(class_rows(), value))


def test_a_minus_beside_a_plus_is_a_class():
    assert load(with_column(class_rows(), "label", "+-" * 20))[0].labels == ["+", "-"]


def test_na_in_finetuning():
    rows = with_missing(class_rows(), "N/A")
    with pytest.raises(ProbingError, match=r"downstream\.columns\.missing_labels"):
        load_for_finetuning(rows)
    corpus = load_for_finetuning(rows, TextColumns(missing_labels=["N/A"]))
    assert len(list(corpus.all_examples())) == 35


def test_na_in_tag_columns():
    path = write("tags", "a\tX\nb\tNA\n\nc\tY\nd\tX\n")
    with pytest.raises(ProbingError, match=r"task\.columns\.missing_labels"):
        read(path)
    assert labelled(read(path, columns=Columns(missing_labels=["NA"]))[0]) == [("X", "a")]


@pytest.mark.parametrize("value", ["NA", "nan", "-", ""])
def test_a_missing_number_is_left_out(value):
    corpus, counts = load(with_missing(number_rows(), value), regression())
    assert (row_numbers(corpus), counts["blank_labels"]) == (LABELLED_ROWS, 5)


def test_a_head_is_scored_on_the_labelled_rows_in_its_own_spelling():
    notes, known = Notes(silent=True), ["LONG", "SHORT"]
    SOURCES["csv"]("table", with_missing(class_rows(), ""))
    examples = labelled_examples(
        read_rows(Task(), "table", None, notes), known, Task(), None, notes
    )
    assert [example.row for example in examples] == LABELLED_ROWS
    assert {example.targets[0].labels[0] for example in examples} == set(known)
    SOURCES["csv"]("table", with_missing(class_rows(), "NA"))
    examples = read_rows(Task(), "table", None, notes)
    with pytest.raises(ProbingError, match=r"task\.columns\.missing_labels"):
        labelled_examples(examples, known, Task(), None, notes)
    assert len(labelled_examples(examples, [*known, "NA"], Task(), None, notes)) == 40


# Totals

TOTAL = round(sum(row["label"] for row in number_rows()), 2)


@every_table
def test_a_closing_total_is_left_out(kind):
    corpus, _ = load([*number_rows(), {"text": "Total", "label": TOTAL}], regression(), kind)
    assert corpus.fingerprint == load(number_rows(), regression())[0].fingerprint
    assert corpus.rows == 41


@pytest.mark.parametrize(
    "closing",
    [
        [("Grand total:", 999)],
        [("Total (40 rows)", 999)],
        [("", TOTAL)],
        [("合計", TOTAL)],
        [("TOTAL", "=SUM(B2:B41)")],
        [("Total", TOTAL), ("Average", round(TOTAL / 40, 3))],
    ],
)
def test_other_ways_to_close_a_table(closing):
    rows = with_column(number_rows(), "split", ["train", "train", "dev", "test"] * 10)
    rows = with_column(rows, "word", ["number"] * 40)
    rows += [{"text": text, "label": label, "split": "", "word": ""} for text, label in closing]
    assert row_numbers(load(rows, regression())[0]) == list(range(40))


def test_a_total_that_was_sorted_to_the_top():
    corpus, _ = load([{"text": "Total", "label": TOTAL}, *number_rows()], regression())
    assert row_numbers(corpus) == list(range(1, 41))


def test_a_count_under_classes_is_left_out():
    rows = [*class_rows(), {"text": "Total", "label": "40"}]
    assert row_numbers(load(rows)[0]) == list(range(40))
    assert len(list(load_for_finetuning(rows).all_examples())) == 40


@pytest.mark.parametrize("text", ["total", "mean", "Average film", "Total disaster"])
def test_an_example_that_sounds_like_a_total_stays(text):
    rows = [*number_rows(), {"text": text, "label": 1.0}]
    if " " not in text:
        rows[:40] = with_column(rows[:40], "text", [f"word{n}" for n in range(40)])
        rows[-1]["label"] = 3.3
    assert len(row_numbers(load(rows, regression())[0])) == 41


def test_the_key_decides_whether_the_last_row_is_a_total():
    rows = [*number_rows(), {"text": "Total", "label": TOTAL}]
    assert len(row_numbers(load(rows, regression(total_row=False))[0])) == 41
    assert len(row_numbers(load(number_rows(), regression(total_row=True))[0])) == 39


def test_extraction_gives_every_row_a_target():
    rows = [*with_missing(number_rows(), "NA"), {"text": "Total", "label": 999}]
    SOURCES["csv"]("table", rows)
    examples = read_rows(regression(), "table", None, Notes(silent=True))
    assert [len(example.targets) for example in examples] == [1] * 41
    assert [example.row for example in examples if example.targets[0].labels] == LABELLED_ROWS


# data.limit


def by_label(rows):
    return sorted(rows, key=lambda row: row["label"])


@pytest.mark.parametrize(
    ("rows", "task"),
    [
        (by_label(class_rows(400)), Task()),
        (with_column(class_rows(400), "label", ["a", "b"] * 190 + ["c"] * 20), Task()),
        (with_column(class_rows(400), "label", [n // 4 for n in range(400)]), Task()),
        (by_label(number_rows(400)), regression()),
    ],
    ids=["one class left", "a class lost", "many rare classes", "numbers"],
)
def test_a_limit_on_a_sorted_file_stops(rows, task):
    with pytest.raises(ProbingError, match=r"data\.subsample=100"):
        load(rows, task, limit=100)
    assert load(rows, task, subsample=100)[0].splits["train"].targets == 100


def test_a_limit_on_a_sorted_transfer_or_finetuning_file_stops():
    other = [row | {"text": f"other {row['text']}"} for row in by_label(class_rows(400))]
    with pytest.raises(ProbingError, match=r"other, .*data\.subsample=100"):
        load(class_rows(), transfer=other, limit=100)
    with pytest.raises(ProbingError, match=r"data\.subsample=100"):
        load_for_finetuning(other, limit=100)


def test_a_limit_that_changes_little_keeps_the_first_rows():
    rare_last = with_column(class_rows(400), "label", ["a", "b"] * 199 + ["c"] * 2)
    assert load(rare_last, limit=100)[0].splits["train"].targets == 100
    assert load(number_rows(400), regression(), limit=100)[0].splits["train"].targets == 100


def test_the_sample_keeps_its_first_sentences():
    whole, part = (load_with_notes(Task("pos"), source="sample", limit=n)[0] for n in (None, 2))
    assert part.splits["train"].examples == whole.splits["train"].examples[:2]


# probing.convert


def test_convert_writes_what_a_run_reads(command):
    rows = with_missing(respelled(class_rows(), str.title), "")
    rows = with_column(rows, "is_test", [n % 5 == 0 for n in range(40)])
    SOURCES["csv"]("table", [*rows, {"text": "Total", "label": 40, "is_test": ""}])
    command("convert", "input=table", "output=out.json")
    records = read_jsonl("out.json")
    assert [record["info"]["row"] for record in records] == LABELLED_ROWS
    assert len({record["targets"][0]["label"] for record in records}) == 2
    test = load_with_notes(train="out.json")[0].splits["test"].examples
    assert [int(example.words[-1]) for example in test] == [0, 5, 10, 15, 20, 25, 30]
