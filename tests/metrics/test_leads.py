"""A lead over a baseline is no more certain than the score itself, and stays possible."""

import numpy as np
import pytest
from scipy import stats

import probing
from probing.metrics.intervals import intervals_of, over_seeds
from probing.metrics.metric import Resampled
from probing.metrics.outcomes import AUROC, BALANCED_ACCURACY


def ranked(gold, score):
    rows = np.arange(len(gold))
    return {"unit": rows, "unit_of": rows, "gold": gold, "score": score, "targets": rows * 0 + 1}


def lead_over_chance(gold, score):
    constant = Resampled.from_counts(AUROC, ranked(gold, np.zeros(len(gold))))
    return over_seeds([Resampled.from_counts(AUROC, ranked(gold, score)) - constant])


@pytest.mark.parametrize("signal", [-1, 0.5, 1, 2, 100])
@pytest.mark.parametrize(("positives", "rows"), [(1, 10), (1, 100), (3, 30), (20, 40)])
def test_a_lead_over_chance_has_the_scores_own_interval(positives, rows, signal):
    gold = (np.arange(rows) < positives).astype(int)
    score = np.random.default_rng(0).normal(size=rows) + signal * gold
    low, high = over_seeds([Resampled.from_counts(AUROC, ranked(gold, score))]).interval
    lead = lead_over_chance(gold, score)
    assert lead.interval == pytest.approx((low - 0.5, high - 0.5))
    assert (lead.p_zero < 0.05) == (not low <= 0.5 <= high)


def test_a_perfect_ranking_has_the_p_value_of_a_score_test():
    gold = np.arange(12) % 2
    assert lead_over_chance(gold, gold * 1.0).p_zero == pytest.approx(2 * stats.norm.sf(6**0.5))


def test_a_constant_answer_has_exactly_no_lead():
    assert lead_over_chance(np.arange(40) % 2, np.zeros(40)).interval == (0, 0)


def test_a_difference_of_aurocs_stays_between_minus_one_and_one():
    gold = np.arange(4) % 2
    first, second = ranked(gold, np.array([0.0, 1, 2, 3])), ranked(gold, np.array([3.0, 2, 1, 0]))
    assert intervals_of([AUROC], {"test": first}, {"test": second})["test"]["auroc"] == [-1, 1]


def test_ranking_one_positive_first_among_ten_beats_nothing():
    labels = ["a", "b"] * 40 + ["b"] + ["a"] * 9  # Chance does so in one of ten trials.
    splits = ["train"] * 60 + ["dev"] * 20 + ["test"] * 10
    np.save("vectors.npy", np.array([[[label == "b", 0] for label in labels]], dtype=np.float32))
    table = {"text": [f"text {n}" for n in range(90)], "label": labels, "split": splits}
    settings = {"model.features": "vectors.npy", "head": "logistic"}
    record = probing.run_probe(None, data=table, settings=settings).record
    assert record["metrics"]["test"]["auroc"] == 1
    assert "at_baseline" in {note["kind"] for note in record["notes"]}


def test_many_classes_of_one_row_each_add_up_to_a_narrow_interval():
    gold = np.arange(200)
    counts = ranked(gold, np.zeros(200)) | {"predicted": gold}
    low, _ = over_seeds([Resampled.from_counts(BALANCED_ACCURACY, counts)]).interval
    assert low == pytest.approx(stats.binomtest(100, 100).proportion_ci(method="wilson").low)
