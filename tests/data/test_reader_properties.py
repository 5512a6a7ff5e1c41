import csv
import io
import tempfile
import unicodedata
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from probing.data.example import Example, Target
from probing.data.formats import jiant
from tests.support.reading import labelled, read, write, write_jsonl

word = st.text(st.characters(categories="LNPS"), min_size=1, max_size=5).filter(
    lambda text: not text.startswith("##") and unicodedata.is_normalized("NFC", text)
)


@st.composite
def examples(draw, words=word):
    text = tuple(draw(st.lists(words, min_size=1, max_size=8)))
    start = draw(st.integers(0, len(text) - 1))
    span = (start, draw(st.integers(start + 1, len(text))))
    return Example(text, (Target(span, None, (draw(word),)),))


@given(examples(st.lists(word, min_size=1, max_size=2).map(" ".join)))
def test_jsonl_keeps_the_text_of_each_span_even_with_spaced_words(example):
    with tempfile.TemporaryDirectory() as folder:
        (again,) = read(write_jsonl(Path(folder, "a"), [jiant.to_record(example, False)]))
    assert labelled(again) == labelled(example)


@given(st.lists(examples(), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(written, delimiter):
    rows = [[" ".join(e.words), e.targets[0].labels[0], *e.targets[0].span1] for e in written]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["text", "label", "start", "end"], *rows])
    with tempfile.TemporaryDirectory() as folder:
        assert read(write(Path(folder, "a"), text.getvalue())) == written
