import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.data.example import Example, Target
from probing.data.splits import Split, cut
from probing.errors import ProbingError
from probing.terminal import Notes


def example(text, start=0, document=None, sentence_id=None):
    target = Target((start, start + 1), None, ("X",))
    return Example(tuple(text.split()), (target,), "f", 1, document, sentence_id)


def test_records_of_one_sentence_are_one_unit():
    records = [example("a b"), example("c"), example("a b", 1), example("a b")]
    split = Split.of(records)
    assert split.sentence_of == [0, 1, 0, 2]  # The last repeats a target, so it is another copy.
    assert split.first(1).examples == [records[0], records[2]]


def test_ids_part_equal_sentences():
    assert Split.of([example("a b", 0, "d", "1"), example("a b", 1, "d", "2")]).sentences == 2


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=3), st.integers(0, 9))
def test_nothing_is_dropped_and_no_sentence_is_in_two_splits(drawn, seed):
    records = [example(f"s{text}", document=f"d{document}") for text, document in drawn]
    records += [example(f"own{n}", document=f"e{n}") for n in range(3)]
    splits = cut(records, ["dev", "test"], seed, Notes())
    assert sorted(id(e) for part in splits.values() for e in part) == sorted(map(id, records))
    texts = [{e.words for e in part} for part in splits.values()]
    assert all(texts)
    assert sum(map(len, texts)) == len(set().union(*texts))


def test_documents_stay_whole_and_the_seed_decides():
    records = [example(f"s{n}", document=f"d{n // 5}") for n in range(200)]
    splits = cut(records, ["dev", "test"], 0, Notes())
    assert [len(part) for part in splits.values()] == [160, 20, 20]
    assert sum(len({e.document for e in part}) for part in splits.values()) == 40
    assert cut(records, ["dev", "test"], 0, Notes()) == splits
    assert cut(records, ["dev", "test"], 1, Notes()) != splits


def test_too_few_sentences():
    with pytest.raises(ProbingError, match="too few"):
        cut([example("a"), example("a"), example("b")], ["dev", "test"], 0, Notes())


def test_large_documents_stay_in_train_if_small_ones_will_do():
    sizes = {"a": 100, "b": 99, "c": 98, "d": 5, "e": 5, "f": 60}
    records = [example(f"{d}{n}", document=d) for d, size in sizes.items() for n in range(size)]
    assert [len(part) for part in cut(records, ["dev", "test"], 0, Notes()).values()] == [
        297,
        10,
        60,
    ]


def test_tiny_documents_alone_do_not_make_a_dev_set():
    sizes = [100] * 5 + [2, 3]
    records = [
        example(f"{d}-{n}", document=f"{d}") for d, size in enumerate(sizes) for n in range(size)
    ]
    assert [len(part) for part in cut(records, ["dev", "test"], 0, Notes()).values()] == [
        300,
        105,
        100,
    ]
