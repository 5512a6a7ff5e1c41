from itertools import accumulate
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.data.corpus import Corpus, Origin
from probing.data.example import Example, Target
from probing.data.splits import Split
from probing.data.task import Task
from probing.errors import ProbingError
from probing.models.alignment import Aligner
from probing.models.placement import UNPLACED, place_targets
from probing.models.windows import WordWindows, centred_windows, sliding_windows
from probing.terminal import Notes
from tests.support.models import tiny_tokenizer


def place(words, *spans, second=None):
    example = Example(tuple(words), tuple(Target(span, second, ("X",)) for span in spans), "f", 3)
    corpus = Corpus(
        Task(),
        Origin("files", "", None),
        dict.fromkeys(["dev", "train"], Split.from_examples([example])),
    )
    tokenizer, notes = tiny_tokenizer(), Notes()
    sequences, tables = place_targets(corpus, Aligner(tokenizer, 512), notes)
    placement = SimpleNamespace(sequences=sequences, spans=tables["dev"].spans, table=tables["dev"])
    pieces = tokenizer.convert_ids_to_tokens([i for ids in placement.sequences for i in ids])
    return placement, pieces, {note.kind: note for note in reversed(notes.entries)}


def test_a_late_target_of_a_long_text_goes_through_a_window():
    words = ["the"] * 590 + ["lamp"] + ["the"] * 9
    placement, pieces, notes = place(words, (590, 591), (0, 1), second=(599, 600))
    (start, end), unplaced = placement.spans[:, 0]
    assert pieces[start:end] == ["lamp"]
    assert list(map(len, placement.sequences)) == [512]
    assert list(unplaced) == [UNPLACED, UNPLACED]
    assert notes["windowed_texts"].count == notes["unplaced_targets"].count == 1
    for place_named in ("f, line 3", "[0, 1)", "[599, 600)"):
        assert place_named in notes["unplaced_targets"].message


def test_a_split_whose_targets_all_overflow_is_an_error():
    with pytest.raises(ProbingError, match="f, line 3"):
        place(["the"] * 600, (0, 1), second=(599, 600))


@pytest.mark.parametrize("words", [["the", "lamp", "qqq"] * 400, ["lamp." * 700]])
def test_a_long_text_is_pooled_over_each_of_its_pieces_once(words):
    placement, pieces, notes = place(words, (0, len(words)))
    numbers = placement.table.tokens_at(np.arange(*placement.spans[0, 0]))
    assert [pieces[n] for n in numbers] == tiny_tokenizer().tokenize(" ".join(words))
    assert max(map(len, placement.sequences)) <= 512 and "unplaced_targets" not in notes


def test_words_without_pieces_and_unknown_pieces_are_counted():
    placement, pieces, notes = place(["\xad", "猫", "lamp"], (2, 3))
    assert pieces == ["[CLS]", "[UNK]", "[UNK]", "lamp", "[SEP]"]
    assert placement.spans.tolist() == [[[3, 4]]]
    assert notes["words_without_pieces"].count == notes["unknown_pieces"].count == 1


@given(st.lists(st.integers(1, 12), min_size=1, max_size=40), st.integers(4, 30), st.data())
def test_any_target_that_can_fit_gets_a_window_that_fits(sizes, capacity, data):
    starts = [0, *accumulate(sizes)]
    first = data.draw(st.integers(0, len(sizes) - 1))
    end = data.draw(st.integers(first + 1, min(first + 6, len(sizes))))
    window = WordWindows(starts, capacity).holding(first, end)
    if starts[end] - starts[first] > capacity:
        assert window is None
    else:
        assert window[0] <= first < end <= window[1]
        assert starts[window[1]] - starts[window[0]] <= capacity


@given(st.integers(1, 80), st.integers(4, 20), st.integers(1, 25))
def test_sliding_windows_cover_the_text_and_stop_at_its_end(length, size, stride):
    windows = sliding_windows(length, size, stride)
    assert {token for window in windows for token in range(*window)} == set(range(length))
    assert [end == length for _, end in windows] == [False] * (len(windows) - 1) + [True]
    assert [token for window in sliding_windows(length, size) for token in range(*window)] == list(
        range(length)
    )


@given(st.integers(1, 80), st.integers(4, 20))
def test_centred_windows_are_full_and_give_each_token_once(length, size):
    tokens = []
    for (start, end), (low, high) in centred_windows(length, size):
        assert start <= low <= high <= end and end - start == min(size, length)
        tokens += range(low, high)
    assert tokens == list(range(length))


def test_the_window_with_the_most_context_is_chosen():
    assert WordWindows(range(41), 20).holding(18, 19) == (10, 30)
