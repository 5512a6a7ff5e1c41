import pytest

from probing.metrics.layers import (
    centre_of_gravity,
    differential_scores,
    expected_layer,
    kl_from_uniform,
)

# Cumulative dev F1 of BERT-base, expected layer and K(D), from Tenney et al. (2019).
ROWS = """
88.40 93.48 94.96 95.42 95.97 96.44 96.39 96.42 96.56 96.48 96.59 96.40 96.48  1.76 1.72
75.20 80.56 83.10 84.89 86.04 86.42 86.76 86.76 87.21 87.04 86.98 87.28 87.24  2.38 1.26
85.20 90.24 91.30 92.56 93.66 94.10 94.65 94.90 95.17 95.21 95.10 95.32 95.22  2.52 1.18
89.87 93.33 94.30 94.42 95.19 95.40 95.59 95.68 95.85 95.91 96.00 95.93 96.03  2.42 1.42
79.46 85.27 86.56 87.77 89.14 90.36 90.34 91.05 91.00 90.72 90.47 90.84 91.09  2.59 1.21
80.01 82.52 84.30 85.19 86.94 87.58 88.28 88.89 90.27 90.38 90.57 90.28 90.16  3.62 0.63
77.81 78.76 79.66 80.32 80.90 81.74 82.08 82.86 83.04 83.50 83.46 83.61 83.52  4.29 0.45
81.00 81.69 81.76 82.01 82.16 82.28 82.37 82.80 82.67 82.72 83.14 83.03 83.00  4.18 0.85
58.93 66.05 68.63 70.86 73.97 74.66 77.25 78.25 80.23 81.17 81.64 83.27 82.87  4.16 0.50
"""


@pytest.mark.parametrize("row", ROWS.strip().splitlines())
def test_published_rows(row):
    *percent, layer, kl = map(float, row.split())
    scores = [score / 100 for score in percent]
    assert expected_layer(scores) == pytest.approx(layer, abs=0.02)
    assert kl_from_uniform(differential_scores(scores)) == pytest.approx(kl, abs=0.02)


def test_closed_forms():
    assert expected_layer([0.5, 0.7, 0.8, 0.8]) == pytest.approx(4 / 3)
    assert centre_of_gravity([1 / 13] * 13) == pytest.approx(6)
    assert (kl_from_uniform([0.25] * 4), kl_from_uniform([0, 1, 0, 0])) == (0, 2)


@pytest.mark.parametrize("scores", [[0.7] * 4, [0.8, 0.9, 0.7], [0.5, 0.3, 0.52]])
def test_the_expected_layer_is_undefined(scores):
    assert expected_layer(scores) is None


def test_the_kl_of_no_gains_is_undefined():
    assert kl_from_uniform([0, -0.1]) is None
