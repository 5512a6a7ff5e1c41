import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score

from probing.metrics.intervals import Estimate, holm, over_seeds
from probing.metrics.metric import ACCURACY, Metric, Resampled

COUNTS = st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=2, max_size=30)


def of_ratio(parts, wholes):
    return Resampled.from_counts(ACCURACY, {"correct": parts, "targets": wholes})


def run_of(counts, times=1):
    right, wrong = np.array(counts).T * times
    return of_ratio(right, right + wrong)


@given(COUNTS)
def test_a_system_against_itself_gives_zero(counts):
    found = over_seeds([run_of(counts) - run_of(counts)])
    assert (found.interval, found.p_zero) == ((0, 0), 1)


@given(COUNTS)
def test_repeating_each_target_within_its_sentence_changes_nothing(counts):
    once, often = (over_seeds([run_of(counts, times)]).interval for times in (1, 7))
    assert often == pytest.approx(once)


def test_a_constant_gap_has_no_width():
    right = np.random.default_rng(0).integers(8, size=50)
    a, b = (of_ratio(right + gap, [10] * 50) for gap in (2, 0))
    assert over_seeds([a - b]).interval == pytest.approx((0.2, 0.2))


def test_seeds_alone_give_the_t_interval():
    runs = [of_ratio([score] * 5, [1] * 5) for score in (1, 2, 3)]
    assert over_seeds(runs).interval == pytest.approx((2 - 2.484138, 2 + 2.484138))


def test_one_seed_agrees_with_scipys_paired_t_test():
    a, b = np.random.default_rng(1).random((2, 300))
    found = over_seeds([of_ratio(a, [1] * 300) - of_ratio(b, [1] * 300)])
    assert found.interval == pytest.approx(stats.ttest_rel(a, b).confidence_interval(), abs=3e-3)
    assert Estimate.of_mean(a - b).p_zero == pytest.approx(stats.ttest_rel(a, b).pvalue)


def test_one_sentence_supports_no_claim():
    found = over_seeds([run_of([(9, 1)]) - run_of([(1, 9)])])
    assert (found.p_zero, found.p_outside(0.01)) == (1, 1)


def test_no_change_needs_the_interval_inside_the_margin():
    found = Estimate(0.002, ((1e-5, 50), (1e-6, 2)))
    assert found.p_outside(found.interval[1]) == pytest.approx(0.05)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_rejects_what_the_stepwise_rule_rejects(p_values):
    passed = [p * (len(p_values) - n) < 0.05 for n, p in enumerate(sorted(p_values))]
    assert sum(p < 0.05 for p in holm(p_values)) == [*passed, False].index(False)


def coverage(seeds, seed_spread, trials=500, sentences=100):
    """Two equally good systems. Sentences differ in length, in difficulty and by system."""
    draws, covered = np.random.default_rng(seeds), 0
    for _ in range(trials):
        targets = draws.integers(1, 30, sentences)
        ease = draws.normal(1.5, 1, sentences) + draws.normal(0, 0.5, (2, 1, sentences))
        ease = ease + draws.normal(0, seed_spread, (2, seeds, 1))
        right = draws.binomial(targets, 1 / (1 + np.exp(-ease)))
        a, b = ([of_ratio(run, targets) for run in system] for system in right)
        low, high = over_seeds([x - y for x, y in zip(a, b, strict=True)]).interval
        covered += low <= 0 <= high
    return covered / trials


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 0), (3, 0.3)])
def test_without_a_true_difference_the_interval_covers_zero(seeds, seed_spread):
    assert 0.92 <= coverage(seeds, seed_spread) <= 0.98


def test_a_metric_that_is_no_ratio_gets_scipys_interval():
    def weighted(counts, weights):
        n, total, squares, errors = (weights @ np.array(counts[key]) for key in counts)
        return 1 - errors / (squares - total**2 / n)

    gold, noise = np.random.default_rng(0).normal(size=(2, 200))
    counts = {"targets": [1] * 200, "y": gold, "yy": gold**2, "errors": (noise / 2) ** 2}
    found = over_seeds([Resampled.from_counts(Metric("r2", "R²", weighted, worst=-np.inf), counts)])
    pair = (gold, gold + noise / 2)
    oracle = stats.bootstrap(pair, r2_score, paired=True, n_resamples=500, method="basic", rng=0)
    assert found.value == pytest.approx(r2_score(*pair))
    assert found.half_width() == pytest.approx(1.972 * oracle.standard_error, rel=0.1)


@pytest.mark.parametrize("right", [0, 40, 97, 100])
def test_a_share_of_independent_trials_gets_wilsons_interval(right):
    found = over_seeds([of_ratio(np.arange(100) < right, [1] * 100)])
    oracle = stats.binomtest(right, 100).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(oracle, abs=0.005)


def test_a_large_split_gets_the_resamples_of_a_small_one(monkeypatch):
    right = np.random.default_rng(0).integers(2, size=61)
    whole = of_ratio(right, [1] * 61).replicates
    monkeypatch.setattr("probing.metrics.metric._MOST_CACHED_UNITS", 7)
    assert of_ratio(right, [1] * 61).replicates == pytest.approx(whole)
