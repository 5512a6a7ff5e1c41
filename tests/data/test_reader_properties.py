import csv
import io
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.data.example import Example, Target, span_fault
from probing.data.formats import jiant
from probing.errors import ProbingError
from tests.data.test_resavings import FILES
from tests.support.reading import FIXTURES, labelled, read, write, write_jsonl

word = st.text(st.characters(categories="LNPS"), min_size=1, max_size=5).filter(
    lambda text: not text.startswith("##")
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


@pytest.mark.parametrize("name", FILES)
@given(st.data())
def test_a_damaged_file_gives_valid_examples_or_our_error(name, data):
    text = (FIXTURES / name).read_text(encoding="utf-8")
    for _ in range(data.draw(st.integers(1, 3))):
        at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = (
            text[:at]
            + data.draw(st.text('()[]{}"\t\n ,|*#-_<>019BO', max_size=3))
            + text[at + length :]
        )
    with tempfile.TemporaryDirectory() as folder, suppress(ProbingError):
        for example in read(write(Path(folder, "a"), text), FILES[name]):
            spans = [span for target in example.targets for span in target.spans]
            assert not any(span_fault(span, len(example.words)) for span in spans)
