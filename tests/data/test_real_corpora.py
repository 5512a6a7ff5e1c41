"""Counts from the corpora's own documentation, and conversions made by jiant's scripts."""

from collections import Counter

import pytest

from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus
from probing.data.task import Task
from probing.terminal import Notes
from tests.support.reading import read

pytestmark = pytest.mark.slow

EWT, GUM = [12_544, 2_001, 2_077], [3_707, 438, 491]
COUNTS = {
    "pos": (["ud_ewt"], EWT, [204_577, 25_147, 25_094], 49),
    "dependencies": (["ud_ewt"], EWT, [204_577, 25_147, 25_094], 51),
    "srl": (["ud_ewt", "propbank_ewt"], [12_524, 1_968, 2_058], [81_255, 9_563, 9_321], None),
    "constituents": (["gum"], GUM, [64_737, 9_019, 9_201], None),
    "entities": (["gum"], GUM, [22_330, 2_993, 3_142], 10),
    "coref": (["gum"], GUM, [14_979, 2_403, 2_427], 2),
    "spr": (["spr2", "ud_ewt_r1.2"], [2_226, 291, 276], [4_925, 630, 582], 20),
    "relations": (["semeval2010_task8"], [6_851, 1_149, 2_717], [6_851, 1_149, 2_717], 19),
}


def load(task):
    return load_corpus(Task(task), DataOptions("open"), Notes())


def targets(examples):
    return Counter((e.words, t.spans, frozenset(t.labels)) for e in examples for t in e.targets)


@pytest.mark.parametrize("task", COUNTS)
def test_counts(corpora, task):
    needed, sentences, expected_targets, labels = COUNTS[task]
    corpora(*needed)
    corpus = load(task)
    assert [split.sentences for split in corpus.splits.values()] == sentences
    assert [split.targets for split in corpus.splits.values()] == expected_targets
    assert labels in (None, len(corpus.labels))
    if task == "coref":
        assert [counts["1"] for counts in corpus.label_counts.values()] == [2_594, 473, 350]
    if task == "srl":
        assert len(corpus.all_labels) == 60 - len(["V", "C-V"])
        predicates = [40_424, 4_963, 4_795]
        without = [12_524 - 10_541, 1_968 - 1_531, 2_058 - 1_535]
        records = [len(split.examples) for split in corpus.splits.values()]
        assert records == [a + b for a, b in zip(predicates, without, strict=True)]


@pytest.mark.parametrize(
    ("task", "texts", "records", "units", "labels"),
    [
        ("sentiment", 1, [3_414, 490, 976], [1_707, 245, 488], ["Negative", "Positive"]),
        ("nli", 2, [8_330, 1_000, 2_000], None, ["contradiction", "entailment", "neutral"]),
        ("blimp", 1, [15_600, 5_200, 5_200], [7_800, 2_600, 2_600], ["bad", "good"]),
    ],
)
def test_counts_of_whole_texts(corpora, task, texts, records, units, labels):
    corpora("counterfactual", "blimp")
    corpus = load(task)
    assert [len(split.examples) for split in corpus.splits.values()] == records
    assert [split.sentences for split in corpus.splits.values()] == (units or records)
    assert (corpus.texts, corpus.is_grouped, corpus.labels) == (texts, bool(units), labels)
    assert corpus.rows == 0
    if task == "blimp":
        assert corpus.overlap("dev") == corpus.overlap("test") == corpus.overlap("test", "dev") == 0
        assert corpus.fingerprint.startswith("bebf8eced342")  # The cut is part of the task.
        alone = load_corpus(Task("blimp", paradigm="causative"), DataOptions("open"), Notes())
        assert [split.sentences for split in alone.splits.values()] == [600, 200, 200]
        assert set(alone.splits["test"].examples) < set(corpus.splits["test"].examples)
        assert len({e.source for e in corpus.splits["dev"].only(range(13)).examples}) == 13


@pytest.mark.parametrize(
    ("task", "pattern", "splits"),
    [
        ("spr", "spr2_data/edges.{}.json", ["train", "dev", "test"]),
        ("relations", "semeval_data/{}.json", ["dev", "test"]),
    ],
)
def test_equal_to_jiants_conversion(corpora, task, pattern, splits):
    folder = corpora("jiant_edge_jsonl", *COUNTS[task][0]) / "jiant_edge_jsonl"
    corpus = load(task)
    for name in splits:
        assert targets(corpus.splits[name].examples) == targets(read(folder / pattern.format(name)))


@pytest.mark.parametrize(
    ("path", "task", "sentences", "expected_targets"),
    [
        ("wnut17/wnut17train.conll", "entities", 3_394, 1_975),
        ("wnut17/emerging.dev.conll", "entities", 1_009, 836),
        ("wnut17/emerging.test.annotated", "entities", 1_287, 1_079),
        ("jiant_edge_jsonl/ud_data/en_ewt-ud-dev.json", "dependencies", 2_000, 25_110),
    ],
)
def test_other_peoples_files(corpora, path, task, sentences, expected_targets):
    examples = read(corpora(path.split("/")[0]) / path, task)
    assert (len(examples), targets(examples).total()) == (sentences, expected_targets)


@pytest.mark.parametrize(
    ("path", "sentences"),
    [
        ("UD_Vietnamese-VTB/vi_vtb-ud-train.conllu", 1_400),
        ("UD_Vietnamese-VTB/vi_vtb-ud-test.conllu", 800),
        ("UD_French-GSD/fr_gsd-ud-test.conllu", 416),
    ],
)
@pytest.mark.parametrize("task", ["pos", "dependencies"])
def test_other_languages_lose_no_word(corpora, path, sentences, task):
    path = corpora("ud_other") / "ud_other" / path
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n")]
    forms = [row[1] for row in rows if row[0].isdecimal()]
    examples = read(path, task)
    assert len(examples) == sentences
    assert [word for example in examples for word in example.words] == forms
    assert targets(examples).total() == len(forms)


def test_litbank_loses_no_word_and_no_pair(corpora):
    folder = corpora("litbank") / "litbank"
    text = "\n".join(p.read_text(encoding="utf-8") for p in sorted(folder.rglob("*.conll")))
    blocks = [[r.split("\t") for r in b.split("\n") if "\t" in r] for b in text.split("\n\n")]
    blocks = [block for block in blocks if block]
    mentions = [sum(row[-1].count("(") for row in block) for block in blocks]
    examples = read(folder, "coref")
    assert [list(e.words) for e in examples] == [[row[3] for row in block] for block in blocks]
    assert [len(e.targets) for e in examples] == [n * (n - 1) // 2 for n in mentions]
