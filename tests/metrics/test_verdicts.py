"""Two models at their best layers, and what a lead over a baseline shows."""

import numpy as np
import pytest
from scipy import stats

from probing.metrics.intervals import Estimate
from probing.metrics.metric import ACCURACY
from probing.metrics.verdicts import BestLayerDifference
from probing.runs.leads import BaselineCheck, Lead, Standing

PEAKED = np.array([0.60, 0.70, 0.76, 0.80, 0.76, 0.72, 0.68])
FLAT = np.full(7, 0.75)
TRIALS = 400


def told_apart(first, second, dev_rows, test_rows):
    """The shares of trials that find a difference: by the plain interval, and by ours."""
    draws, plain, ours = np.random.default_rng(0), 0, 0

    def answers(accuracies, rows):
        return (draws.random((len(accuracies), rows)) < accuracies[:, None]).astype(float)

    for _ in range(TRIALS):
        dev = [answers(model, dev_rows) for model in (first, second)]
        a, b = [answers(model, test_rows) for model in (first, second)] if test_rows else dev
        best_a, best_b = (rows.mean(axis=1).argmax() for rows in dev)
        chosen = Estimate.of_mean(a[best_a] - b[best_b])
        difference = BestLayerDifference.around(
            chosen,
            [Estimate.of_mean(a[best_a] - layer) for layer in b],
            [Estimate.of_mean(layer - b[best_b]) for layer in a],
            (1, 1) if test_rows else (len(a), len(b)),
        )
        plain += np.prod(chosen.interval) > 0
        ours += np.prod(difference.interval) > 0
    return plain / TRIALS, ours / TRIALS


@pytest.mark.parametrize("second", [PEAKED, PEAKED[::-1], PEAKED[1:5]])
def test_equally_good_models_are_seldom_told_apart_by_their_luck_in_layers(second):
    plain, ours = told_apart(PEAKED, second, dev_rows=100, test_rows=2000)
    assert plain > 0.25 and ours <= 0.05


@pytest.mark.parametrize("second", [FLAT, FLAT[:1]])
def test_nor_where_dev_both_chooses_and_scores(second):
    _, ours = told_apart(FLAT, second, dev_rows=100, test_rows=0)
    assert ours <= 0.05


def test_a_real_difference_is_still_found():
    _, ours = told_apart(PEAKED + 0.1, PEAKED, dev_rows=100, test_rows=2000)
    assert ours > 0.9


def gap(value, error=0.001):
    return Estimate(value, ((error**2, 999),))


def test_the_p_values_are_those_of_the_hardest_layer():
    ahead = BestLayerDifference.around(gap(0.2), [gap(0.003)], [gap(0.25)], (4, 1))
    assert ahead.p_zero == pytest.approx(4 * 2 * stats.t.sf(3, 999))
    assert ahead.interval[0] == pytest.approx(0.003 - 0.001 * stats.t.isf(0.025 / 4, 999))
    # Far poorer layers on either side do not stand in the way of equality.
    equal = BestLayerDifference.around(gap(0), [gap(-0.007), gap(0.3)], [gap(-0.3)])
    assert equal.p_outside(0.01) == pytest.approx(2 * stats.t.sf(3, 999))
    assert equal.p_zero == 1


def standing(score, baseline, half_width, units, best_layer=None, **more):
    ends = [score - baseline - half_width, score - baseline + half_width]
    lead = Lead(ACCURACY, score, baseline, ends, best_layer or score)
    sizes = {"units": units, "trials": units}
    return BaselineCheck(baseline="it", leads=[lead], split="test", **sizes, **more).standing


def test_only_an_interval_that_rules_out_a_lead_means_no_better():
    assert standing(0.5, 0.5, 0.004, 5000) is Standing.NO_BETTER
    assert standing(0.3, 0.5, 0.1, 100) is Standing.NO_BETTER
    assert standing(0.6, 0.5, 0.09, 100) is Standing.ABOVE
    undecided = [
        standing(1.0, 0.6667, 0.4, 12),
        standing(0.5, 0.5, 0.0, 100),  # The two may agree on so few by luck.
        standing(1.0, 0.5, 0.0, 4),
        standing(0.5, 0.5, 0.004, 5000, best_layer=0.6),
        standing(0.5, 0.5, 0.004, 5000, is_converged=False),
        standing(1.0, 1.0, 0.0, 5000),
        standing(0.5, 0.0, 0.1, 100, has_one_class=True),
        standing(0.6, 0.5, 0.09, 100, candidates=13),
    ]
    assert undecided == [Standing.UNDECIDED] * len(undecided)
