import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as oracle

from probing.metrics.metric import Resampled
from probing.metrics.outcomes import (
    AUROC,
    BALANCED_ACCURACY,
    MCC,
    PAIR_ACCURACY,
    PEARSON,
    R2,
    RANK_CORRELATION,
    are_pairs,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def counts(gold, score, unit=None):
    """`score` stands for the predicted class too."""
    unit = np.arange(len(gold)) if unit is None else np.array(unit)
    own = {"gold": np.array(gold), "score": np.array(score), "predicted": np.array(score)}
    return {"unit": unit, "targets": np.bincount(unit), **own}


@pytest.mark.parametrize(
    ("metric", "gold", "score", "expected"),
    [
        (AUROC, [0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9], 0.875),
        (AUROC, [0, 0, 1, 1], [3, 3, 3, 3], 0.5),
        (AUROC, [0, 0, 1, 1], [4, 3, 2, 1], 0),
        (AUROC, [1, 1], [0, 1], None),
        (BALANCED_ACCURACY, [1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0, 0, 0], 11 / 15),
        (MCC, [1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0, 0, 0], 7 / 15),
        (MCC, [0, 0, 1, 1, 2, 2], [0, 1, 1, 1, 2, 0], 0.522233),
        (MCC, [0, 1], [1, 1], 0),
        (R2, [1, 2, 3, 4], [1, 2, 2, 5], 0.6),
        (R2, [1, 2, 3, 4], [4, 3, 2, 1], -3),
        (RANK_CORRELATION, [1, 2, 3, 4], [1, 2, 2, 5], 0.948683),
        (RANK_CORRELATION, [1, 2, 3], [7, 7, 7], None),
        (PEARSON, [1, 2, 3], [0.1, 0.1, 0.1], None),
    ],
)
def test_known_values(metric, gold, score, expected):
    assert metric.compute(counts(gold, score)) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_scores_of_classes_equal_scikit_learns(seed, classes):
    draws = np.random.default_rng(seed)
    gold = np.concatenate([np.arange(classes), draws.integers(classes, size=30)])
    shares = special.softmax(draws.integers(3, size=(len(gold), classes)), axis=1)  # With ties.
    score, best = shares[:, 1] if classes == 2 else shares, shares.argmax(axis=1)
    expected = oracle.roc_auc_score(gold, score, multi_class="ovr")
    assert AUROC.compute(counts(gold, score)) == pytest.approx(expected, abs=1e-12)
    for metric, theirs in (
        (BALANCED_ACCURACY, oracle.balanced_accuracy_score),
        (MCC, oracle.matthews_corrcoef),
    ):
        assert metric.compute(counts(gold, best)) == pytest.approx(theirs(gold, best), abs=1e-12)


@given(st.integers(0, 10**6))
def test_a_resample_of_units_equals_the_oracle_on_repeated_rows(seed):
    draws = np.random.default_rng(seed)
    gold, score = draws.normal(size=(2, 40)).round(1)
    unit, weights = np.arange(40) // 2, draws.integers(4, size=20)
    rows = np.repeat(np.arange(40), weights[unit])
    for metric, own, theirs in (
        (R2, gold, oracle.r2_score),
        (PEARSON, gold, lambda *x: stats.pearsonr(*x)[0]),
        (RANK_CORRELATION, gold, lambda *x: stats.spearmanr(*x)[0]),
        (AUROC, np.arange(40) % 2, oracle.roc_auc_score),
    ):
        (found,) = metric.weighted(counts(own, score, unit), weights[None].astype(float))
        assert found == pytest.approx(theirs(own[rows], score[rows]), abs=1e-9)


def test_a_tied_pair_counts_half():
    gold, unit = np.array([1, 0, 0, 1, 1, 0, 1, 0]), np.arange(8) // 2
    assert PAIR_ACCURACY.compute(counts(gold, [2, 1, -5, -4, 3, 3, 0, 9], unit)) == 2.5 / 4
    assert are_pairs(unit, gold) and not are_pairs(unit, np.sort(gold))


def test_copying_the_rows_of_a_group_leaves_its_resamples_alone():
    gold, score = np.arange(50) % 2, np.random.default_rng(0).normal(size=50)
    copied = counts(*(np.repeat(x, 4) for x in (gold, score, np.arange(50))))
    once, fourfold = (
        Resampled.from_counts(AUROC, x).replicates for x in (counts(gold, score), copied)
    )
    assert fourfold == pytest.approx(once)


def test_a_resample_of_tied_numbers_has_no_r2():
    of = counts([0.0, 0.1, 0.1, 0.1], [0.0, 0.2, 0.3, 0.4])
    assert np.isnan(R2.weighted(of, np.array([[0.0, 1, 1, 1]]))).all()
