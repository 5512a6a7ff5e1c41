import csv
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.data.finetuning_corpus import load_finetuning_corpus
from probing.data.options import DownstreamData
from probing.data.task import TextColumns
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.reading import conllu, squad_json, write

ROWS = [('He said "no', "NA", "neutral"), ("b, c", '"Yes," I said', "entailment")]


def load(name, columns=None, notes=None, **data):
    options = DownstreamData(**data)
    return load_finetuning_corpus(name, options, notes or Notes(), columns, "dev" in data)


def rows_of(path, **options):
    return [
        (*x.texts, x.label) for x in load("mnli", dev=str(path), **options).splits["dev"].examples
    ]


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def test_each_layout_gives_the_same_pairs_and_counts_the_dash():
    rows = [*ROWS, ("x", "y", "-")]
    glue = [("index", "sentence1_parse", "sentence1", "sentence2", "label1", "gold_label")]
    glue += [("0", "(S)", a, b, "other", label) for a, b, label in rows]
    keys = ("sentence1", "sentence2", "gold_label")
    for content in (
        "".join("\t".join(row) + "\n" for row in glue),
        "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\r\n" for row in rows),
        as_csv(
            [("prem", "hyp", "label", "annotated_label"), *((*r, "x") for r in rows)],
            delimiter="\t",
        ),
        as_csv([("Premise", "HYPOTHESIS", "Label"), *rows], delimiter=";").encode("utf-16"),
    ):
        notes = Notes()
        assert rows_of(write("pairs", content), notes=notes) == ROWS
        assert [n.count for n in notes.entries if n.kind == "no_consensus"] == [1]


_TEXTS = st.text('ab ,;"é', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(_TEXTS, _TEXTS, st.sampled_from(["x", "y"])), min_size=1, max_size=5))
def test_a_written_table_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "pairs.csv"
    assert rows_of(write(path, as_csv([("text1", "text2", "label"), *rows]))) == rows


def test_one_text_and_named_columns():
    assert rows_of(write("a.tsv", "sentence\tlabel\nfine\t1\n")) == [("fine", "1")]
    path = write("b.csv", "stars,review,text\n5,good,x\n")
    assert rows_of(path, columns=TextColumns(text="review", label="stars")) == [("good", "5")]


def test_the_mismatched_file_is_found_beside_the_matched():
    for name in ("dev_matched.tsv", "dev_mismatched.tsv"):
        write(name, "text\tlabel\na\tb\n")
    assert load("mnli", dev="dev_matched.tsv").scored == ["dev", "dev_mismatched"]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("mnli", "", "bad"),
        ("mnli", "a,b\n1,2\n", "downstream.columns.text=NAME"),
        ("mnli", "text,label\na,\nb,\n", "line 2"),
        ("mnli", "text,label\na,-\n", "bad"),
        ("mnli", '{"text": "a", "label": 1}\n{"text": ', "line 2"),
        ("mnli", '{"text": "a", "label": 1}\n{"label": 1}', "line 2.*'text'"),
        (
            "squad",
            squad_json("a cat", [("q", 1, "cat")]),
            "answer_start, 1.* 2",
        ),
        ("squad", squad_json("a cat", [("q", -3, "cat")]), "answer_start"),
        ("squad", squad_json("a cat", [("q", 2, "cat")], is_impossible=True), "SQuAD 2.0"),
        ("squad", '{"data": [\n{"paragraphs": 3}]}', "article 1.*'paragraphs'"),
        ("squad", '{"data": [\n\n}', "line 3"),
        ("squad", '{"data": []}', "bad"),
        ("dep", conllu("abc", [0, 3, 2]), "line 2.*cycle"),
        ("dep", '{"text": "a", "targets": []}', "bad.*trees"),
    ],
)
def test_bad_files(name, content, named):
    with pytest.raises(ProbingError, match=named):
        load(name, dev=str(write("bad", content)))


def test_a_squad_file_may_be_one_very_long_line():
    path = write("long.json", squad_json("a cat" + " " * 11_000_000, [("q", 2, "cat")]))
    assert load("squad", dev=str(path)).splits["dev"].examples[0].answers == ((2, "cat"),)


def test_the_open_parts(corpora):
    root = corpora("mnli_taxinli", "squad_v1.1", "mnli_glue_samples")
    pairs, questions = load("mnli", source="open"), load("squad", source="open")
    assert pairs.origin.is_part and questions.origin.is_part
    sizes = {name: len(split.examples) for name, split in pairs.splits.items()}
    assert (sizes["train"] + sizes["dev"], sizes["dev_mismatched"]) == (6159, 3912)
    assert not {x.texts[0] for x in pairs.splits["train"].examples} & {
        x.texts[0] for x in pairs.splits["dev"].examples
    }
    train, dev = (
        {x.document for x in questions.splits[name].examples} for name in ("train", "dev")
    )
    assert len(train) + len(dev) == len(train | dev) == 48
    assert len(rows_of(root / "mnli_glue_samples/train.tsv")[0]) == 3

    def scored(history):
        data = DownstreamData("open")
        corpus = load_finetuning_corpus("squad", data, Notes(), eval_only=True, history=history)
        return corpus.splits["dev"].examples

    assert len(scored(None)) == 10_570
    history = SimpleNamespace(data=SimpleNamespace(corpus=questions.origin.name, seed=0))
    assert scored(history) == questions.splits["dev"].examples
