"""Every source of rows gives the same examples, and every guess about a table has its key."""

import csv
import io
import json
import tempfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from probing.data.reading import Reading
from probing.data.tables.examples import read_texts
from probing.data.task import Columns, Task, TextColumns
from probing.data.text_corpus import load_texts
from probing.data.text_file import TextFile
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.reading import labelled, load_with_notes, read, write, write_jsonl


def as_csv(path, rows, header=True, **options):
    text = io.StringIO()
    headers = [list(rows[0])] if header else []
    csv.writer(text, **options).writerows(headers + [row.values() for row in rows])
    return write(path, text.getvalue())


def as_parquet(path, rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def as_workbook(path, rows, **other_sheets):
    book = openpyxl.Workbook()
    for row in [["A title"], [], list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    for name, grid in other_sheets.items():
        sheet = book.create_sheet(name)
        for row in grid:
            sheet.append(row)
    book.save(path)
    return path


SOURCES = {
    "csv": as_csv,
    "tsv": lambda path, rows: as_csv(path, rows, delimiter="\t"),
    "jsonl": write_jsonl,
    "array": lambda path, rows: write(path, json.dumps(rows, indent=1)),
    "parquet": as_parquet,
    "xlsx": as_workbook,
}
WORDS = st.lists(st.text("ab,;\"'é我[{", min_size=1, max_size=4), min_size=2, max_size=5)
ROWS = st.lists(st.tuples(WORDS, st.integers(0, 3)), min_size=1, max_size=4)


def targets_in(path, **columns):
    return [x for example in read(path, columns=Columns(**columns)) for x in labelled(example)]


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=15)
@given(ROWS)
def test_every_source_gives_the_rows_to_probes_and_classifiers(source, drawn):
    rows = [{"text": " ".join(words), "label": n, "start": 1, "end": 2} for words, n in drawn]
    with tempfile.TemporaryDirectory() as folder:
        path = SOURCES[source](Path(folder, "a"), rows)
        assert targets_in(path) == [(str(n), words[1]) for words, n in drawn]
        texts = read_texts(TextFile(path), Reading(Task()))
    assert [(*x.texts, x.label) for x in texts] == [(x["text"], str(x["label"])) for x in rows]


@settings(max_examples=30)
@given(ROWS, st.sampled_from("\t,;"))
def test_a_table_without_a_header_reads_back(drawn, delimiter):
    rows = [{"label": n, "text": " ".join(words)} for words, n in drawn]
    layout = {"text": "2", "label": "1", "header": False, "delimiter": delimiter}
    with tempfile.TemporaryDirectory() as folder:
        path = as_csv(Path(folder, "a"), rows, header=False, delimiter=delimiter)
        assert targets_in(path, **layout) == [(str(row["label"]), row["text"]) for row in rows]
        texts = read_texts(TextFile(path), Reading(Task()), TextColumns(**layout))
    assert [x.texts[0] for x in texts] == [row["text"] for row in rows]


@pytest.mark.parametrize(("source", "line"), [("array", 6), ("parquet", 2), ("xlsx", 5)])
def test_a_bad_row_is_named_by_its_line(source, line):
    path = SOURCES[source]("a", [{"text": "a b", "label": "x"}, {"text": " ", "label": "y"}])
    with pytest.raises(ProbingError, match=f"a, line {line}: "):
        read(path)


@pytest.mark.parametrize("source", ["jsonl", "array", "parquet"])
def test_typed_cells(source):
    rows = [
        {"text": "a b", "labels": ["x", "y"], "span1": [1, 2], "doc": 7.0},
        {"text": "c d", "labels": [], "span1": [0, 1], "doc": 8.0},
    ]
    path = SOURCES[source]("a", rows)
    assert targets_in(path) == [("x|y", "b"), ("", "c")]
    assert [example.document for example in read(path)] == ["7", "8"]
    texts = load_texts("a", False, None, Notes()).test.examples
    assert [example.texts for example in texts] == [("a b",), ("c d",)]


def test_one_sheet_of_several_must_be_named():
    rows = [{"text": "a b", "label": True}]
    assert targets_in(as_workbook("a", rows, notes=[["to", "do"]])) == [("TRUE", "a b")]
    path = as_workbook("a", rows, more=[["text", "label"], ["c d", 1.5]])
    with pytest.raises(ProbingError, match=r"'Sheet', 'more'.*task\.columns\.sheet"):
        read(path)
    assert targets_in(path, sheet="more") == [("1.5", "c d")]
    with pytest.raises(ProbingError, match="Sheet, more"):
        targets_in(path, sheet="less")


def test_a_sheet_with_a_cell_far_away_is_refused():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["CV1000000"] = "x"
    book.save("a.xlsx")
    with pytest.raises(ProbingError, match="CV1000000"):
        read("a.xlsx")


@pytest.mark.parametrize("source", ["parquet", "xlsx"])
def test_a_damaged_binary_file_gives_rows_or_our_error(source):
    whole = Path(SOURCES[source]("a", [{"text": "a b", "label": "x"}])).read_bytes()
    refused = 0
    for at in range(4, len(whole), len(whole) // 40):
        for damaged in (whole[:at], whole[:at] + b"\xff\0\xff" + whole[at + 3 :]):
            try:
                assert len(read(write("b", damaged))) <= 1
            except ProbingError:
                refused += 1
    assert refused >= 40


@pytest.mark.parametrize(
    "table",
    [
        '"","text","label"\n"1","a ""b"" c","x"\n"2","d, e","y"\n',
        '"text","label"\n"1","a \\"b\\" c","x"\n"2","d, e","y"\n',
        '"text" "label"\n"1" "a \\"b\\" c" "x"\n"2" "d, e" "y"\n',
        '"text"\t"label"\n"r"\t"a \\"b\\" c"\t"x"\n"s"\t"d, e"\t"y"\n',
        'text\tlabel\t\n1\ta "b" c\tx\t\n2\td, e\ty\t\n',
        'text\tlabel\n1\ta "b" c\tx\n2\td, e\ty\n',
    ],
)
def test_tables_as_r_writes_them(table):
    assert targets_in(write("a", table)) == [("x", 'a "b" c'), ("y", "d, e")]


BODY = "a b c d\tx\ne f g h\ty\ni j k l\tx\n"
NUMBERS = {"text": "1", "label": "2"}


@pytest.mark.parametrize("first", ["", "sentence\tlabel\n"])
def test_positions_pass_over_a_known_header(first):
    assert targets_in(write("a", first + BODY), **NUMBERS)[0] == ("x", "a b c d")


def test_blank_rows_make_no_sentences_of_rows_with_names():
    path = write("a", '"text"\t"label"\n"1"\t"a b"\t"x"\n \n"2"\t"c d"\t"y"\n"3"\t"e f"\t"x"\n')
    assert targets_in(path) == [("x", "a b"), ("y", "c d"), ("x", "e f")]


def test_numbers_are_names_only_in_a_header_of_numbers():
    assert targets_in(write("a", ",0,1\n0,a b,x\n"), text="0", label="1") == [("x", "a b")]
    assert targets_in(write("a", "3\t2\ta b\n4\t1\tc d\n"), text="3", label="2")[0] == ("2", "a b")


@pytest.mark.parametrize(
    ("table", "columns", "key", "value", "first"),
    [
        ("said\tmood\n" + BODY, NUMBERS, "header", True, ("x", "a b c d")),
        ("so good\tz\n" + BODY, NUMBERS, "header", False, ("z", "so good")),
        ("a b, c;x\nd e, f;y\n", NUMBERS, "delimiter", ";", ("x", "a b, c")),
        ("text,label\n1,a b,x\n2,c d,y\n", {}, "row_names", True, ("x", "a b")),
        ('text,label\n"a b,x\nc d,y\n', {}, "quoted", False, ("x", '"a b')),
        ('text,label\n"a,x\nb",x\n', {}, "quoted", True, ("x", "a,x b")),
        ("text,label,start\na b,x,2019\n", {}, "start", "none", ("x", "a b")),
        ("text,label,doc\na b,x,d\nc d,y,\n", {}, "document", "none", ("x", "a b")),
        ("text,label,span\na b,x,b\n", {}, "word", "span", ("x", "b")),
        ("text,label,target\na b a,x,a\n", {}, "word", "none", ("x", "a b a")),
        ("text,label,label\na b,x,y\n", {}, "label", "3", ("y", "a b")),
    ],
)
def test_a_doubt_is_refused_with_the_key_that_settles_it(table, columns, key, value, first):
    with pytest.raises(ProbingError, match=rf"task\.columns\.{key}\b"):
        targets_in(write("a", table), **columns)
    assert targets_in("a", **columns, **{key: value})[0] == first


def test_a_list_of_words_is_a_table_or_a_sentence():
    path, columns = write("a", "goat\tx\nplum\ty\n"), Columns(**NUMBERS)
    with pytest.raises(ProbingError, match=r"task\.format=table.*task\.format=tags.*'goat"):
        read(path, columns=columns)
    assert [len(read(path, columns=columns, format=x)) for x in ("table", "tags")] == [2, 1]


def test_sentences_without_spaces_are_not_words():
    path = write("a", "今天天气很好我们一起去公园散步吧好不好\tx\n\n" * 3)
    assert len(read(path, columns=Columns(**NUMBERS))) == 3


@pytest.mark.parametrize(
    "columns", ["char_span\t(2, 5)", "span\t1:3", "start\tword\t1\tb c", "char_start\tword\t2\tb c"]
)
def test_other_ways_to_give_a_span(columns):
    parts = columns.split("\t")
    names, cells = ("\t".join(x) for x in (parts[: len(parts) // 2], parts[len(parts) // 2 :]))
    assert targets_in(write("a", f"text\tlabel\t{names}\na b c d\tx\t{cells}\n")) == [("x", "b c")]


def test_an_end_that_is_included():
    path = write("a", "text,label,start,end\na b c,x,1,1\n")
    with pytest.raises(ProbingError, match=r"task\.inclusive_end=true"):
        read(path)
    assert labelled(read(path, inclusive_end=True)[0]) == [("x", "b")]


def test_dev_follows_what_train_made_of_a_column():
    train = write("train", "text,label,target\na b,x,tolls\nc d,y,trams\n")
    dev = write("dev", "text,label,target\nno tolls,x,tolls\n")
    corpus, _ = load_with_notes(train=train, dev=dev)
    assert labelled(corpus.splits["dev"].examples[0]) == [("x", "no tolls")]


def test_spans_in_one_file_and_whole_texts_in_another_are_refused():
    train = write("train", "text,label,word\na b,x,a\nc d,y,d\n")
    with pytest.raises(ProbingError, match=r"train, line 2: .*dev, line 2"):
        load_with_notes(train=train, dev=write("dev", "text,label\ne f,x\n"))
