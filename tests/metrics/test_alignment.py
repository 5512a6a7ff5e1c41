import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes

from probing.metrics.alignment import Rotation, alignment_scores


def scores(x, y):
    return alignment_scores(torch.tensor(x), torch.tensor(y))


def test_the_values_of_the_reference_fixture():
    draws = np.random.RandomState(1337)
    x = draws.randn(100, 10)
    y = draws.randn(100, 10) + x
    due = {"procrustes": 0.726285, "svcca": 0.731014, "pwcca": 0.734668, "neighbour_overlap": 0.279}
    assert {key: scores(x, y)[key] for key in due} == pytest.approx(due, abs=1e-6)
    assert scores(y, x)["pwcca"] == pytest.approx(0.736841, abs=1e-6)
    single = scores(np.array([[1.0], [2], [3], [4]]), np.array([[1.0], [3], [2], [4]]))
    assert (single["svcca"], single["procrustes"]) == pytest.approx((0.8, 0.632456), abs=1e-6)


def test_a_floor_is_the_score_of_independent_noise():
    x = np.random.default_rng(0).normal(size=(500, 128))
    found = scores(x, x)
    due = {"procrustes": 1.08, "svcca": 0.44, "pwcca": 0.44, "neighbour_overlap": 0.02}
    assert {key: found[f"{key}_floor"] for key in due} == pytest.approx(due, abs=0.02)
    assert [found[key] for key in due] == pytest.approx([0, 1, 1, 1], abs=1e-6)
    assert set(scores(x, np.ones_like(x)).values()) == {None}


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 12))
def test_a_rotation_changes_nothing_and_is_found(seed, width):
    draws = np.random.default_rng(seed)
    x, y = draws.normal(size=(2, 60, width))
    turn = np.linalg.qr(draws.normal(size=(width, width)))[0]
    plain, turned = scores(x, y), scores(3 * x @ turn, y)
    for key in ("procrustes", "svcca", "neighbour_overlap"):
        assert turned[key] == pytest.approx(plain[key])
    moved = torch.tensor(x @ turn + 3)
    assert Rotation.fit(moved, torch.tensor(x))(moved).numpy() == pytest.approx(x)
    oracle = orthogonal_procrustes(y - y.mean(0), x - x.mean(0))[0]
    assert Rotation.fit(torch.tensor(y), torch.tensor(x)).matrix.numpy() == pytest.approx(oracle)
