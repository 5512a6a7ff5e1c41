"""The text baselines with many labels: as strong as a logistic regression, and far smaller."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

import probing
from probing.analyses.edge import baselines, many_labels
from tests.support.vectors import write_table


def topical_texts(rows, classes, vocabulary):
    """Common words, and in most texts one of three words that belong to the class."""
    draws, labels = np.random.default_rng(0), np.arange(rows) % classes
    shares = 1 / np.arange(1, vocabulary + 1)
    fillers = draws.choice(vocabulary, (rows, 10), p=shares / shares.sum())
    texts = [" ".join(f"w{word}" for word in words) for words in fillers]
    for row in np.flatnonzero(draws.random(rows) < 0.8):
        texts[row] += f" c{labels[row]}x{draws.integers(3)}"
    return texts, labels


def one_hot(labels):
    return sparse.csr_array(np.eye(labels.max() + 1, dtype=bool)[labels])


def run_on(texts, labels, width=8, settings=None, **columns):
    np.save("vectors.npy", np.random.default_rng(1).normal(size=(len(texts), width)).astype("f4"))
    data = write_table("rows.csv", text=texts, label=labels, **columns)
    usual = {"model.features": "vectors.npy", "head": "ridge"}
    return probing.run_probe(None, data=data, settings=usual | (settings or {})).record


def test_the_ridge_regression_is_scikit_learns():
    texts, labels = topical_texts(400, 70, 300)
    features, gold = TfidfVectorizer().fit_transform(texts), one_hot(labels)
    prior = gold.toarray().mean(axis=0)
    oracle = Ridge(many_labels.RIDGE_PENALTY, fit_intercept=False)
    expected = oracle.fit(features.toarray(), gold.toarray() - prior).predict(features) + prior
    assert many_labels.sparse_ridge(features, gold)(features) == pytest.approx(expected, abs=0.01)


def test_the_discriminant_is_scikit_learns():
    draws, labels = np.random.default_rng(0), np.arange(900) % 30
    features = draws.normal(size=(30, 4))[labels] + draws.normal(size=(900, 4))
    expected = LinearDiscriminantAnalysis("lsqr").fit(features, labels).predict_proba(features)
    scores = many_labels.linear_discriminant(features, one_hot(labels))(features)
    assert special.softmax(scores, axis=1) == pytest.approx(expected, abs=0.005)


def test_the_gain_recovers_the_scale_that_the_classes_were_drawn_with():
    draws = np.random.default_rng(0)
    scores = draws.normal(size=(5000, 25)).astype(np.float32)
    classes = (3 * scores + draws.gumbel(size=scores.shape)).argmax(axis=1)
    assert many_labels.best_gain(scores, classes) == pytest.approx(3, rel=0.06)


def test_a_bag_of_words_is_as_accurate_as_a_logistic_regression():
    texts, labels = topical_texts(1600, 40, 500)
    split = np.repeat(["train", "train", "dev", "test"], 400)
    record = run_on(texts, [f"l{x}" for x in labels], split=split)
    features = TfidfVectorizer(sublinear_tf=True).fit(texts[:800]).transform(texts)
    oracle = LogisticRegression(C=10, max_iter=300).fit(features[:800], labels[:800])
    accuracy = record["baselines"]["bag_of_words"]["metrics"]["test"]["accuracy"]
    assert accuracy >= oracle.score(features[1200:], labels[1200:]) > 0.7


def test_a_class_that_is_the_texts_length_is_found_in_every_fold():
    texts = [" ".join([f"w{row:03}"] * (1 + row % 25)) for row in range(500)]
    record = run_on(texts, [f"l{row % 25}" for row in range(500)], settings={"data.folds": 3})
    assert record["baselines"]["length"]["metrics"]["test"]["accuracy"] == 1


def test_many_label_sets_are_read_from_their_words():
    draws = np.random.default_rng(0)
    tags = [[f"t{x}" for x in draws.choice(40, 2, replace=False)] for _ in range(1000)]
    rows = [{"text": f"n{row} on {a} and {b}", "label": [a, b]} for row, (a, b) in enumerate(tags)]
    np.save("vectors.npy", draws.normal(size=(1000, 8)).astype("f4"))
    settings = {"model.features": "vectors.npy", "head": "ridge", "task.multi_label": True}
    record = probing.run_probe(None, data=rows, settings=settings).record
    assert record["baselines"]["bag_of_words"]["metrics"]["test"]["f1"] > 0.99


@pytest.mark.slow
def test_with_a_thousand_classes_a_baseline_allocates_less_than_the_probes_scores(monkeypatch):
    peaks, score = [], baselines._score

    def traced(*arguments):
        tracemalloc.start()
        try:
            return score(*arguments)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    monkeypatch.setattr(baselines, "_score", traced)
    texts, labels = topical_texts(5000, 1000, 8000)
    record = run_on(texts, [f"l{x}" for x in labels], width=128)
    assert record["baselines"]["bag_of_words"]["metrics"]["test"]["accuracy"] > 0.2
    scores_in_float64 = 5000 * 1000 * 8
    assert len(peaks) == 3 and max(peaks) < scores_in_float64
