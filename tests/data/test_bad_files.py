"""A malformed file stops the run with its name, the line and the cause."""

import gzip
import os

import pytest

from probing.data import limits
from probing.errors import ProbingError
from tests.support.reading import FIXTURES, read, write

GOOD = '{"text": "a b", "targets": [{"span1": [0, 1], "label": "X"}]}\n'
ROW = "{}\tw\t_\tX\tX\t_\t{}\tdep\t_\t_\n"
CONLL = (FIXTURES / "parts.gold_conll").read_text(encoding="utf-8")

# Each case is a task, the file's content, the line, and any key or value that the error names.
CASES = {
    "empty": ("custom", "\n \n", None, "empty"),
    "broken JSON": ("custom", GOOD * 6 + GOOD[:30] + "\n" + GOOD, 7, "JSON"),
    "broken first line": ("custom", "oops\n" + GOOD, 1, "JSON"),
    "span past the end": (
        "custom",
        GOOD + GOOD.replace("[0, 1]", "[1, 3]"),
        2,
        "[1, 3)",
    ),
    "reversed span": ("custom", GOOD.replace("[0, 1]", "[2, 1]"), 1, "[2, 1)"),
    "empty span": ("custom", GOOD.replace("[0, 1]", "[1, 1]"), 1, "[1, 1)"),
    "negative span": ("custom", GOOD.replace("[0, 1]", "[-1, 1]"), 1, "[-1, 1)"),
    "span of fractions": ("custom", GOOD.replace("[0, 1]", "[0.5, 1]"), 1, "[0.5, 1]"),
    "null label": ("custom", GOOD.replace('"X"', "null"), 1, "label"),
    "no text": ("custom", '{"sentence": "a"}', 1, "'text'"),
    "JSON array": ("custom", f"[{GOOD.strip()}]", 1, "JSONL"),
    "table with other names": (
        "custom",
        "id\tsaid\tintent\n1\tset an alarm\ta\n\n2\tplay it again\tb\n",
        1,
        "task.columns.text",
    ),
    "table without header": (
        "custom",
        "pos\tI liked it\nneg\tI did not\n\n",
        1,
        "task.columns.text",
    ),
    "swallowed rows": (
        "custom",
        'text,label\n"I went,x\nfar,y\nhome.",x\n',
        2,
        "task.columns.quoted",
    ),
    "short row": ("custom", "text,label\na,x\nb\n", 3, ""),
    "merged document cells": (
        "custom",
        "doc,text,label\nd,a,x\n,b,x\n",
        3,
        "task.columns.document",
    ),
    "part of a word": ("custom", "text,label,word\nयह कमी है,x,कम\n", 2, "task.columns.word"),
    "tags as numbers": ("entities", "Ann\t1\nsang\t0\n\n", None, "B-PER"),
    "tree in a tree": ("pos", "(ROOT (S (A a)\n(ROOT (S (A a))))", 1, ""),
    "deep JSON": ("custom", GOOD + '{"text": ' + "[" * 100_000, 2, "JSON"),
    "half a character": ("custom", GOOD.replace("a b", "a \\ud83d"), 1, "\\ud83d"),
    "word pieces": (
        "custom",
        GOOD.replace("a b", "un ##do ##ing ##s"),
        None,
        "task.allow_word_pieces",
    ),
    "long line": ("custom", GOOD + "x" * (limits.LINE_CHARACTERS + 1), 2, "10,000,000"),
    "cut gzip": ("custom", gzip.compress(GOOD.encode() * 50)[:-12], None, "gzip"),
    "workbook": ("custom", b"PK\x03\x04...", None, "Excel"),
    "prose": ("custom", "Dear reader, this is a letter.", 1, "task.format"),
    "short CoNLL-U row": ("pos", ROW.format(1, 0) + ROW.format(2, 1) + "3\tw\n", 3, ""),
    "lost blank line": ("pos", ROW.format(1, 0) * 2, 2, ""),
    "head out of range": ("dependencies", ROW.format(1, 0) + ROW.format(2, 3), 2, "HEAD"),
    "wrong task": ("srl", ROW.format(1, 0), None, "task=dependencies"),
    "open tree": ("pos", "(S (A a))\n(S (A a)\n(S (A a))", 2, ""),
    "extra bracket": ("pos", "(S (A a))\n(S (A a)))", 2, "')'"),
    "untagged word": ("pos", "(S (A a)\n b)", 2, "'b'"),
    "deep tree": ("pos", "(S (A a))\n" + "(S " * 600 + "(A a)" + ")" * 600, 2, "500"),
    "100,000 brackets": ("pos", "(" * 100_000 + "A a" + ")" * 100_000, 1, "500"),
    "100,000 phrases": ("pos", "(S " * 100_000 + "(A a)" + ")" * 100_000, 1, "500"),
    "100,000 spaced brackets": ("pos", "(\n" * 100_000, 1, "500"),
    "100,000 JSON brackets": ("custom", "[" * 100_000 + "]" * 100_000, 1, "JSON"),
    "deep first record": ("custom", '{"text": ' + "[" * 100_000, 1, "JSON"),
    "cut array": ("custom", '[\n{"text": "a", "label": "x"},\n{"text": ', 3, "JSON"),
    "two arrays": ("custom", '[{"text": "a", "label": "x"}]\n[]', 1, "JSON"),
    "one-hot labels": ("custom", '{"text": "a", "label": [0, 1, 0]}', 1, "[0, 1, 0]"),
    "null in a row": ("custom", '[{"text": "a", "label": null}]', 1, "task.columns.label"),
    "cut Parquet": ("custom", b"PAR1...", None, "Parquet"),
    "span cell with a dash": ("custom", "text,span,label\na b c,1-2,x\n", 2, "'1-2'"),
    "stray tab in CoNLL-U": (
        "pos",
        ROW.format(1, 0) + ROW.format(2, 1).replace("w", "w\tx") + ROW.format(3, 1),
        2,
        "",
    ),
    "bad tag": ("entities", "a\tB-X\nb\tO\nc\tPER\n", 3, "'PER'"),
    "missing tag": ("entities", "a\tB-X\nb\tO\nc\n", 3, ""),
    "open mention": ("coref", CONLL.replace("2)\n", "-\n"), 6, ""),
    "open role": ("srl", CONLL.replace("*)       *)", "*        *)"), 4, "ARG1"),
    "skeleton": ("srl", CONLL.replace("Zoë", "[WORD]"), 2, "*_conll"),
    "no relation": ("relations", '1\t"<e1>a</e1> <e2>b</e2>"\n' * 2, 1, ""),
    "no entity": ("relations", '1\t"<e1>a</e1> b"\nOther\n', 1, "<e2>"),
    "unquoted comma": ("custom", "text,label\na,x\nwell, no,x\n", 3, ""),
    "open quote": ("custom", 'text,label\na,x\n"b,x\nc,x\n', 3, "task.columns.quoted"),
    "no label": ("custom", "text,label\n\na,\n", 3, "task.columns.label"),
    "two texts": ("custom", "text,sentence,label\na,b,x\n", 1, "task.columns.text"),
    "half a span": ("custom", "text,label,start\na,x,0\n", 1, "task.columns.end"),
    "characters as words": ("custom", "text,label,start,end\nthe bank,x,4,8\n", 2, "char_start"),
    "ambiguous word": ("custom", "text,label,word\nbank on a bank,x,bank\n", 2, "char_start"),
    "offset and word differ": (
        "custom",
        "text,label,start,end,word\na b,x,0,1,b\n",
        2,
        "'a'",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_place_and_the_key_or_value(case):
    task, content, line, named = CASES[case]
    with pytest.raises(ProbingError) as raised:
        read(write("bad", content), task)
    assert str(raised.value).startswith(f"bad, line {line}: " if line else "bad: ")
    assert named in str(raised.value)


def test_a_retokenized_file_names_the_one_to_use():
    with pytest.raises(ProbingError, match=r" edges/train\.json\.$"):
        read(write("edges/train.json.retokenized.bert-base-uncased", GOOD))


def test_a_missing_file():
    with pytest.raises(ProbingError, match=r"^absent\.json: "):
        read("absent.json")


def test_a_pipe_is_refused_before_it_is_drained():
    os.mkfifo("pipe")
    with pytest.raises(ProbingError, match=r"^pipe: "):
        read("pipe")
