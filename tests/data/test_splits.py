from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.data.cuts import cut
from probing.data.example import Example, Target
from probing.data.folds import cut_folds
from probing.data.splits import Split
from probing.data.units import find_units
from probing.errors import ProbingError
from probing.terminal import Notes


def example(text, start=0, document=None, sentence_id=None):
    target = Target((start, start + 1), None, ("X",))
    return Example(tuple(text.split()), (target,), "f", 1, document, sentence_id)


def test_records_of_one_sentence_are_one_unit():
    records = [example("a b"), example("c"), example("a b", 1), example("a b")]
    split = Split.from_examples(records)
    assert split.sentence_of == [0, 1, 0, 2]  # The last repeats a target, so it is another copy.
    assert split.only(range(1)).examples == [records[0], records[2]]


def test_ids_part_equal_sentences():
    assert (
        Split.from_examples([example("a b", 0, "d", "1"), example("a b", 1, "d", "2")]).sentences
        == 2
    )


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=3), st.integers(0, 9))
def test_nothing_is_dropped_and_no_sentence_is_in_two_splits(drawn, seed):
    records = [example(f"s{text}", document=f"d{document}") for text, document in drawn]
    records += [example(f"own{n}", document=f"e{n}") for n in range(3)]
    splits = cut(records, ["dev", "test"], seed, Notes())
    assert Counter(e for part in splits.values() for e in part) == Counter(records)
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
    with pytest.raises(ProbingError, match=r"data\.dev="):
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


# Stratified cuts and folds


def text(words, label, group=None):
    words = tuple(words.split())
    target = Target.for_whole_text(len(words), (str(label),))
    return Example(words, (target,), "f", 1, texts=(" ".join(words),), group=group)


def of_classes(**sizes):
    return [text(f"{label} {n}", label) for label, size in sizes.items() for n in range(size)]


def classes(examples):
    return Counter(example.targets[0].labels[0] for example in examples)


def three_splits(records, seed=0, **options):
    return list(cut(records, ["dev", "test"], seed, Notes(silent=True), **options).values())


def records_of(split, units):
    return split.only(set(units)).examples


linked = st.lists(
    st.tuples(st.integers(0, 60), st.sampled_from("aaabbc"), st.none() | st.integers(0, 25)),
    max_size=50,
).map(
    lambda drawn: (
        [text(f"s{n}", label, None if g is None else f"g{g}") for n, label, g in drawn]
        + of_classes(a=5, b=5)
    )
)


def assert_apart(parts, records):
    """No text and no group lies in two parts. Only a stock phrase may leave one of its groups."""
    links = {(e.letters, e.group) for e in records if e.group}
    stock_phrases = set()
    if find_units(records).moved:
        stock_phrases = {x for x, groups in Counter(x for x, _ in links).items() if groups > 1}
    for key in (lambda e: e.letters, lambda e: None if e.letters in stock_phrases else e.group):
        keys = [set(map(key, part)) - {None} for part in parts]
        assert sum(map(len, keys)) == len(set().union(*keys))


@pytest.mark.parametrize("seed", range(3))
def test_each_split_has_its_share_of_each_class_and_rare_ones_reach_train_first(seed):
    parts = three_splits(of_classes(a=800, b=190, three=3, two=2, one=1), seed)
    assert list(map(classes, parts)) == [
        {"a": 640, "b": 152, "three": 1, "two": 1, "one": 1},
        {"a": 80, "b": 19, "three": 1, "two": 1},
        {"a": 80, "b": 19, "three": 1},
    ]


def test_many_tiny_classes_do_not_drain_train():
    train, dev, test = three_splits(of_classes(**{f"c{n}": 3 for n in range(300)}))
    assert len(classes(train)) == 300
    assert len(dev) == pytest.approx(90, abs=10) and len(test) == pytest.approx(90, abs=10)


def test_large_groups_reach_dev_and_test_too():
    sizes = [5] * 20 + [1] * 100
    records = [text(f"{g} {n}", g % 2, f"{g}") for g, size in enumerate(sizes) for n in range(size)]
    found = [Counter(Counter(e.group for e in x).values()) for x in three_splits(records)]
    assert found == [{5: 16, 1: 80}, {5: 2, 1: 10}, {5: 2, 1: 10}]


def test_numbers_are_cut_by_quantile():
    records = [text(f"t{n}", float(n * n)) for n in range(200)]
    for part in three_splits(records, is_regression=True)[1:]:
        assert Counter(int(e.words[0][1:]) // 20 for e in part) == dict.fromkeys(range(10), 2)


@pytest.mark.parametrize("rare", [-1.0, 1.0])
def test_a_rare_number_reaches_every_split(rare):
    records = [text(f"t{n}", rare if n < 4 else 0.0) for n in range(100)]
    assert all(len(classes(x)) == 2 for x in three_splits(records, is_regression=True))


def test_the_cut_is_pinned():
    """Runs are named by their splits, so these must outlive releases and Python versions."""
    _, dev, test = three_splits(of_classes(a=10, b=10))
    assert [e.texts[0] for e in dev + test] == ["a 1", "b 5", "a 0", "b 6"]


def test_a_chain_of_groups_and_copies_is_one_component():
    chain = [text(f"link {(n + 1) // 2}", "ab"[n % 2], f"g{n // 2}") for n in range(12)]
    for seed in range(5):
        parts = three_splits(chain + of_classes(a=20, b=20), seed)
        assert sorted(sum(e.group is not None for e in part) for part in parts) == [0, 0, 12]


@given(linked, st.integers(0, 9))
def test_a_stratified_cut_keeps_everything_and_parts_nothing(records, seed):
    parts = three_splits(records, seed)
    assert Counter(e for part in parts for e in part) == Counter(records)
    assert_apart(parts, records)
    assert classes(parts[0]).keys() == classes(records).keys()
    assert all({"a", "b"} <= classes(part).keys() for part in parts)
    renamed = [replace(e, source="g", group=e.group and f"x{e.group}") for e in records[::-1]]
    assert [part[::-1] for part in three_splits(renamed, seed)] == parts


@given(linked, st.integers(2, 5), st.integers(0, 9))
def test_folds_partition_the_units(records, count, seed):
    whole = Split.from_examples(records)
    splits, folds = cut_folds(whole, count, seed, False, Notes(silent=True))
    units = list(range(whole.sentences))
    assert len(folds) == count and splits["test"] == whole
    assert sorted(unit for fold in folds for unit in fold.test) == units
    for fold in folds:
        assert sorted(fold.train + fold.dev + fold.test) == units
        assert all(part and part == sorted(part) for part in fold)
        train, dev, test = (records_of(whole, part) for part in fold)
        assert_apart([train, dev, test], records)
        assert classes(train).keys() >= classes(dev).keys()
    assert_apart([splits["train"].examples, splits["dev"].examples], records)
    assert classes(splits["train"].examples) + classes(splits["dev"].examples) == classes(records)


@given(st.lists(st.integers(6, 40), min_size=2, max_size=4), st.integers(2, 6))
def test_folds_are_as_even_as_scikit_learns(sizes, count):
    from sklearn.model_selection import StratifiedKFold

    records = of_classes(**{f"c{n}": size for n, size in enumerate(sizes)})
    labels = [e.targets[0].labels[0] for e in records]
    ours = [
        f.test
        for f in cut_folds(Split.from_examples(records), count, 0, False, Notes(silent=True))[1]
    ]
    theirs = [test for _, test in StratifiedKFold(count).split(labels, labels)]
    for label in (*set(labels), None):
        found, expected = (
            sorted(sum(label in (labels[n], None) for n in test) for test in tests)
            for tests in (ours, theirs)
        )
        assert found == expected
