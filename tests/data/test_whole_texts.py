"""Tables of whole texts: pairs, groups, minimal pairs, numbers, folds and transfer."""

import csv
import io
import re
import unicodedata
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing import fingerprints
from probing.data.control import with_random_labels
from probing.data.formats import jiant
from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus, read_rows
from probing.data.task import Columns, Task
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.messages import numbers_in
from tests.support.reading import (
    FIXTURES,
    load_with_notes,
    messages_of,
    read,
    read_with_notes,
    record,
    write,
    write_jsonl,
)

NUMBERS = Task(objective="regression")
ROWS = [(f"text number {n}", "ab"[n % 2]) for n in range(40)]
GROUPED = [(*row, n // 2) for n, row in enumerate(ROWS)]
OTHER = [(f"another text {n}", "ab"[n % 2]) for n in range(10)]


def table(name, header, rows):
    lines = io.StringIO()
    csv.writer(lines).writerows([header.split(), *rows])
    return str(write(name, lines.getvalue()))


def with_transfer(train, *others, task=None, **data):
    notes = Notes(silent=True)
    corpus = load_corpus(task or Task(), DataOptions(train=train, **data), notes, others)
    return corpus, messages_of(notes)


def rows_of(path, task=None):
    return read_rows(task or Task(), str(path), None, Notes(silent=True))


# Texts and pairs

typed = st.text(' \t\n",;aé\u0301\u00a0', max_size=8).map(lambda text: f"{text}x y z{text}")


@given(st.lists(st.tuples(typed, typed), min_size=1, max_size=4))
def test_texts_stay_as_typed(pairs):
    rows = [(*pair, "x") for pair in pairs]
    examples = read(table("t", "text text2 label", rows), columns=Columns(quoted=True))
    expected = [tuple(unicodedata.normalize("NFC", text) for text in pair) for pair in pairs]
    assert [example.texts for example in examples] == expected
    assert [e.words for e in examples] == [tuple(" ".join(pair).split()) for pair in expected]
    assert all(e.targets[0].span1 == (0, len(e.words)) for e in examples)


def test_only_a_files_own_line_ends_become_line_feeds():
    assert read(write("t", 'text,label\r\n"a b\r\nc d",x\r\n'))[0].texts == ("a b\nc d",)
    assert read(write_jsonl("t", [{"text": "a\r\nb", "label": "x"}]))[0].texts == ("a\r\nb",)


@pytest.mark.parametrize(
    ("header", "columns", "texts"),
    [
        ("text text2 label", {}, ("a b", "c d")),
        ("Text_1 Text_2 label", {}, ("a b", "c d")),
        ("sentence1 sentence2 gold_label", {}, ("a b", "c d")),
        ("hypothesis premise label", {}, ("c d", "a b")),
        ("question1 question2 class", {}, ("a b", "c d")),
        ("premise claim label", {"text2": "claim"}, ("a b", "c d")),
        ("premise hypothesis label", {"text2": "none"}, ("a b",)),
        ("premise hypothesis label", {"text": "premise"}, ("a b",)),
        ("premise hypothesis label", {"text": "hypothesis"}, ("c d",)),
        ("text hypothesis label", {}, ("a b",)),
        ("text good label", {}, ("a b",)),
    ],
)
def test_the_headers_of_a_pair(header, columns, texts):
    path = table("t", header, [("a b", "c d", "x")])
    (example,), notes = read_with_notes(path, columns=Columns(**columns))
    assert example.texts == texts and ("unused_columns" in notes) == (len(texts) == 1)


def test_bad_pairs():
    with pytest.raises(ProbingError, match=r"line 1: .*text2=none"):
        read(table("t", "text text2 word label", [("a b", "c", "a", "x")]))
    with pytest.raises(ProbingError, match="line 2: "):
        read(table("t", "text text2 label", [("a b", " ", "x")]))
    pairs = table("train", "text text2 label", [(text, "more", x) for text, x in ROWS])
    with pytest.raises(ProbingError, match=r"dev, line 2: .*text2=none"):
        load_with_notes(train=pairs, dev=table("dev", "text label", OTHER))


def test_pairs_without_an_agreed_label_are_skipped_but_keep_their_row():
    rows = [("p q", "h", "-"), *((text, "more", x) for text, x in ROWS)]
    path = table("t", "sentence1 sentence2 gold_label", rows)
    corpus, notes = load_with_notes(train=path, folds=2)
    assert (corpus.rows, corpus.texts, corpus.labels) == (41, 2, ["a", "b"])
    assert [e.row for e in corpus.splits["test"].examples] == list(range(1, 41))
    assert numbers_in(notes["no_consensus"])[0] == 1 and "40 pairs of texts" in notes["read"]
    assert len(rows_of(path)) == 41


def test_the_fingerprint_covers_typed_texts_only_where_they_add_something():
    def fingerprint(header, *first):
        rows = [(*first, "a"), (*("other words",) * len(first), "b")]
        return load_with_notes(train=table("t", header, rows), dev="t", units="row")[0].fingerprint

    records = [(0, ["a", "b", "c"], "a"), (1, ["other", "words"], "b")]
    assert fingerprint("text label", "a b c") == fingerprints.of_values(
        [name, n, words, [[[[0, len(words)]], [label]]]]
        for name in ("train", "dev")
        for n, words, label in records
    )
    found = {fingerprint("text label", x) for x in ("a b c", "a  b c", "a b c ")}
    found |= {fingerprint("text text2 label", *x) for x in (("a b", "c"), ("a", "b c"))}
    assert len(found) == 5


def test_a_converted_file_of_whole_texts_stands_beside_a_table():
    dev = write_jsonl(
        "dev", [jiant.to_record(e, False) for e in read(table("d", "text label", OTHER))]
    )
    corpus, _ = load_with_notes(train=table("t", "text label", ROWS), dev=dev)
    assert [e.texts for e in corpus.splits["dev"].examples] == [(text,) for text, _ in OTHER]


def test_a_record_keeps_what_its_text_does_not_say():
    path = table("t", "text g label", [("a  b", 7, "x"), ("a b", "", "y")])
    infos = [jiant.to_record(e, False)["info"] for e in read(path, columns=Columns(group="g"))]
    assert infos == [{"texts": ["a  b"], "group": "7", "row": 0}, {"row": 1}]


# Groups and minimal pairs


@pytest.mark.parametrize(
    ("groups", "columns", "units", "said"),
    [
        ([n // 4 for n in range(40)], {}, 10, "task.columns.group=none"),
        ([n % 9 for n in range(40)], {}, 40, r"\b9\b.*task.columns.group=pair_id"),
        (range(40), {}, 40, r"^\D*task.columns.group=pair_id"),
        ([n % 8 for n in range(40)], {"group": "pair_id"}, 8, ""),
        ([n // 4 for n in range(40)], {"group": "none"}, 40, ""),
    ],
)
def test_when_a_column_gives_groups(groups, columns, units, said):
    path = table("t", "text label pair_id", [(*x, g) for x, g in zip(ROWS, groups, strict=True)])
    corpus, notes = load_with_notes(Task(columns=Columns(**columns)), train=path)
    assert sum(split.sentences for split in corpus.splits.values()) == units
    assert corpus.is_grouped == (units < 40) and re.search(said, notes.get("group_column", ""))
    assert (f"40 texts in {units} groups" in notes["read"]) == corpus.is_grouped


@pytest.mark.parametrize("key", ["limit", "subsample"])
def test_a_part_takes_whole_groups(key):
    corpus, _ = load_with_notes(train=table("t", "text label group", GROUPED), **{key: 3})
    assert list(Counter(e.group for e in corpus.splits["train"].examples).values()) == [2, 2, 2]
    assert corpus.rows == 40 and "groups" in corpus.origin.title


def test_given_splits_that_share_groups():
    dev = table("dev", "text label group", [(*row, 17 + n) for n, row in enumerate(OTHER)])
    corpus, _ = load_with_notes(train=table("t", "text label group", GROUPED), dev=dev)
    assert corpus.splits["dev"].groups == {str(group) for group in range(20, 27)}


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("sentence_good sentence_bad pairID", {}),
        ("good bad word", {}),
        ("right wrong label", {"good": "right", "bad": "wrong"}),
        ("x y z", {"good": "1", "bad": "2", "header": True}),
    ],
)
def test_minimal_pairs(header, columns):
    train, dev = (
        table(name, header, [(f"{name} {n} sit", f"{name} {n} sits", n % 10) for n in range(20)])
        for name in ("cats", "dogs")
    )
    corpus, notes = load_with_notes(Task(columns=Columns(**columns)), train=train, dev=dev)
    split = corpus.splits["train"]
    assert [(e.texts, e.targets[0].labels, e.row) for e in split.examples[2:4]] == [
        (("cats 1 sit",), ("good",), 2),
        (("cats 1 sits",), ("bad",), 3),
    ]
    assert split.sentence_of == [n // 2 for n in range(40)] and corpus.rows == 40
    assert "left_out_overlap" not in notes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": Columns(good="1", bad="2")}, "header=true"),
        ({"columns": Columns(group="id")}, "columns.document"),
        ({"objective": "regression"}, "not numbers"),
        ({}, "line 3: .*bad"),
    ],
)
def test_bad_minimal_pairs(options, cause):
    with pytest.raises(ProbingError, match=cause):
        read(table("t", "good bad id", [("a b", "b a", 1), ("c d", "", 1)]), **options)


# Numbers


def test_numbers_are_respelled():
    cells = ["1", " 2.50", "-3e2", "+.5", "-0", "7."]
    path = table("t", "text label word", [(f"a text {x}", x, "text") for x in cells])
    corpus, notes = load_with_notes(NUMBERS, train=path, dev=path, units="row")
    found = [e.targets[0].labels[0] for e in corpus.splits["train"].examples]
    assert found == ["1.0", "2.5", "-300.0", "0.5", "0.0", "7.0"]
    assert corpus.labels == corpus.all_labels == corpus.scored_labels == ["value"]
    assert not corpus.multi_label and corpus.texts == 0 and "unseen_labels" not in notes


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("3,5", "decimal comma"),
        ("1,234.5", "thousands"),
        *((cell, f"'{cell}'.*finite") for cell in ("inf", "1e999", "1_0", "50%", "high")),
    ],
)
def test_what_is_no_number(cell, cause):
    with pytest.raises(ProbingError, match=f"t, line 3: .*{cause}"):
        read(table("t", "text label", [("a b", 1), ("c d", cell)]), objective="regression")


def test_numbers_in_jiants_format_and_in_tag_columns():
    path = write_jsonl("t", [record("a b", (0.1, [0, 1]), (2, [1, 2]))])
    assert [t.labels for t in read(path, objective="regression")[0].targets] == [("0.1",), ("2.0",)]
    with pytest.raises(ProbingError, match=r"task\.objective=regression"):
        read(path)
    for label in (None, True, [], [1, 1], float("nan")):
        with pytest.raises(ProbingError, match=r"line 1: .*number"):
            read(write_jsonl("t", [record("a", (label, [0, 1]))]), objective="regression")
    examples = read(write("t", "a\t0\nb\t1.5\n\nc\t0\n"), objective="regression")
    assert [t.labels[0] for e in examples for t in e.targets] == ["0.0", "1.5", "0.0"]


def test_numbers_as_classes_and_constant_numbers_are_refused():
    path = table("t", "text label", [(f"text {n}", n % 199 / 7) for n in range(200)])
    for folds in (None, 5):
        with pytest.raises(ProbingError, match=r"task\.objective=regression"):
            load_with_notes(train=path, folds=folds)
    dev = table("dev", "text label", [("a b", "2"), ("c d", "2.0")])
    with pytest.raises(ProbingError, match=r"dev: .*2\.0"):
        load_with_notes(NUMBERS, train=path, dev=dev)


def test_the_control_draws_numbers_from_train_and_keeps_the_rest():
    rows = [(f"text  {n}", n / 8, n // 2) for n in range(60)]
    train, other = (
        table("t", "text label group", rows[:40]),
        table("o", "text label", [x[:2] for x in rows[40:]]),
    )
    corpus, _ = with_transfer(train, other, task=NUMBERS, folds=2)
    control = with_random_labels(corpus, 0, Notes(silent=True))
    for real, drawn in zip(
        *([c.splits["test"], c.transfer["o"]] for c in (corpus, control)), strict=True
    ):
        assert drawn.label_counts.keys() <= corpus.splits["train"].label_counts.keys()
        kept = ([(e.texts, e.group, e.row) for e in x.examples] for x in (real, drawn))
        assert next(kept) == next(kept) and real.examples != drawn.examples
    assert (control.labels, control.folds, control.rows) == (["value"], corpus.folds, 40)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Task("tree_depth", objective="regression"), "task.objective"),
        (lambda: Task(objective="ranking"), "classification, regression"),
        (lambda: Task("blimp", paradigm="islands"), "all, adjunct_island, "),
        (lambda: Task("pos", paradigm="causative"), "task=blimp"),
        (lambda: DataOptions(folds=1), "data.folds=1"),
        (lambda: DataOptions(train="a", test="b", folds=2), "transfer.data"),
        (lambda: load_with_notes(Task("tree_depth"), folds=2), "data.folds"),
        (lambda: load_with_notes(Task("pos", objective="regression")), "task=custom"),
    ],
)
def test_settings_that_do_not_go_together(make, cause):
    with pytest.raises(ProbingError, match=cause):
        make()


# Folds


def test_folds_of_a_file():
    path = table("t", "text label group", GROUPED)
    corpus, notes = load_with_notes(train=path, folds=4)
    assert [e.row for e in corpus.splits["test"].examples] == list(range(40))
    assert [split.sentences for split in corpus.splits.values()] == [16, 4, 20]
    assert [list(map(len, fold)) for fold in corpus.folds] == [[12, 3, 5]] * 4
    assert "overlap" not in notes and "40 texts in 20 groups" in notes["read"]
    others = ({"folds": 5}, {"folds": 4, "seed": 1}, {})
    assert corpus.fingerprint not in [
        load_with_notes(train=path, **x)[0].fingerprint for x in others
    ]


@pytest.mark.parametrize("task", ["pos", "sentiment"])
def test_folds_of_a_task_cut_its_train_split(task):
    corpus, notes = load_with_notes(Task(task), source="sample", folds=3)
    assert len(corpus.splits["test"].examples) == 600 and "not used" in notes["folds_of_train"]


@pytest.mark.parametrize(
    ("rows", "task", "cause"),
    [
        ([(*row, n % 3) for n, row in enumerate(ROWS)], {}, "data.folds=4.*group=none"),
        ([*GROUPED, ("x y", "c", 50), ("y z", "c", 50)], {}, r"\btrain.*'c'"),
        ([*GROUPED, ("x y", "c", 50), ("y z", "c", 51)], {}, r"\btest.*'c'"),
        (
            [(text, int(n < 2), n) for n, (text, _) in enumerate(ROWS)],
            {"objective": "regression"},
            r"constant.*fold \d",
        ),
    ],
)
def test_folds_that_cannot_be_fitted_or_scored(rows, task, cause):
    task = Task(columns=Columns(group="g"), **task)
    with pytest.raises(ProbingError, match=f"t: .*{cause}"):
        load_with_notes(task, train=table("t", "text label g", rows), folds=4)


# Transfer


def test_transfer_has_no_say_in_the_corpus():
    train = table("t", "text label g", GROUPED)
    task = Task(columns=Columns(group="g"))
    other = table("o", "text label", [*OTHER, ("a new one", "c"), ("TEXT number 3", "b")])
    corpus, notes = with_transfer(train, other, task=task, folds=2)
    alone, _ = with_transfer(train, task=task, folds=2)
    assert (corpus.fingerprint, corpus.all_labels) == (alone.fingerprint, ["a", "b"])
    assert [e.row for e in corpus.transfer["o"].examples] == list(range(11))
    assert numbers_in(notes["transfer_overlap"])[:2] == [1, 12]
    assert "['c']" in notes["unseen_labels"]
    copy = table("copy", "text label", [*OTHER, ("a new one", "c")])
    both, _ = with_transfer(train, copy, table("p", "text label", OTHER), task=task, folds=2)
    assert [x in corpus.transfer_fingerprints for x in both.transfer_fingerprints] == [True, False]


def test_transfer_labels_are_merged_to_trains_and_limited():
    train = table("t", "text label", ROWS)
    other = table("o", "text label", [(text, label.upper()) for text, label in OTHER])
    with pytest.raises(ProbingError, match=r"^o: .*\b10\b"):
        with_transfer(train, other, merge_labels=False)
    corpus, _ = with_transfer(train, other, limit=6)
    assert corpus.transfer["o"].label_counts == {"a": 3, "b": 3}


def test_transfer_drops_a_minimal_pair_whole():
    pairs = [(f"{n} cats sit", f"{n} cats sits") for n in range(12)]
    other = table("o", "good bad", [(pairs[0][0], "sit cats"), *pairs[10:]])
    corpus, _ = with_transfer(table("t", "good bad", pairs[:10]), other, folds=2)
    assert [e.row for e in corpus.transfer["o"].examples] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("text label", ROWS, "data.units=row"),
        ("text label text2", [(*row, "more") for row in OTHER], "text2=none"),
        ("text label word", [(*row, "text") for row in OTHER], "word=none"),
    ],
)
def test_bad_transfer_files(header, rows, cause):
    with pytest.raises(ProbingError, match=cause):
        with_transfer(table("t", "text label", ROWS), table("o", header, rows), folds=2)


def test_transfer_from_a_task_to_the_users_file():
    other = table("o", "Text Sentiment", [("A fine film.", "Positive"), ("Dull.", "Negative")])
    corpus, _ = with_transfer(None, other, task=Task("sentiment"), source="sample")
    assert corpus.transfer["o"].label_counts == {"Positive": 1, "Negative": 1}


# Rows without labels, and the samples


@pytest.mark.parametrize(
    "content",
    [
        "text\nHello, world\nb\n",
        'Sentence\n"Hello, world"\nb\n',
        ',text\n0,"Hello, world"\n1,b\n',
        "id\ttext\n1\tHello, world\n2\tb\n",
        'text,label\n"Hello, world",\nb,\n',
        '{"text": "Hello, world"}\n{"text": "b"}\n',
        '[{"text": "Hello, world"}, {"text": "b"}]',
    ],
)
def test_rows_without_labels(content):
    found = [(e.texts, e.targets[0].labels, e.row) for e in rows_of(write("t", content))]
    assert found == [(("Hello, world",), (), 0), (("b",), (), 1)]


def test_rows_of_other_formats_and_of_a_folder():
    for name, task in (
        ("words.conllu", "pos"),
        ("edges.jsonl", "custom"),
        ("senses.csv", "custom"),
    ):
        examples = rows_of(FIXTURES / name, Task(task))
        assert examples == read(FIXTURES / name, task)
        assert [e.row for e in examples] == list(range(len(examples)))
    table("d/1", "text label", ROWS), table("d/2", "text label", OTHER)
    assert [e.row for e in rows_of("d")] == list(range(50))


@pytest.mark.parametrize(
    ("task", "texts", "units", "labels"),
    [("sentiment", 1, 300, 2), ("nli", 2, 600, 3), ("blimp", 1, 300, 2)],
)
def test_the_samples(task, texts, units, labels):
    corpus, notes = load_with_notes(Task(task), source="sample")
    assert (corpus.texts, corpus.splits["train"].sentences) == (texts, units)
    assert list(corpus.label_counts["train"].values()) == [600 // labels] * labels
    assert notes.keys() == {"read"}
