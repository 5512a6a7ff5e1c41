from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from probing.metrics import layer_similarity
from probing.metrics.layer_similarity import compare_layers
from tests.support.similarity import direct_cka, direct_rsa


def compared(first, second, groups=1, budget=10**9, dtype=float):
    """Each model is a list of layers."""
    models = [[torch.tensor(np.array(x, dtype=dtype)) for x in m] for m in (first, second)]
    readers = [lambda rows, layers, m=m: {k: m[k][rows] for k in layers} for m in models]
    rows = np.array_split(np.arange(len(first[0])), groups)
    return compare_layers(readers, [len(first), len(second)], rows, budget, torch.device("cpu"))


def through_kernels(is_chosen):
    return patch.object(layer_similarity, "_kernels_are_cheaper", return_value=is_chosen)


def scores(x, y, groups=1):
    return compared([x], [y], groups).layers[0]


def test_known_values():
    assert scores([[1, 0], [0, 1], [1, 1]], [[1, 0], [1, 1], [0, 1]])["rsa"] == pytest.approx(-0.5)
    found = scores([[1], [2], [3], [4]], [[1], [3], [2], [4]])
    assert (found["cka"], found["cka_debiased"]) == pytest.approx((0.64, -1 / 26))
    assert found["rsa"] is None  # Every cosine is 1.
    draws = np.random.RandomState(1337)
    x = draws.randn(100, 10)
    found = scores(x, draws.randn(100, 10) + x, groups=3)
    assert (found["cka"], found["cka_debiased"]) == pytest.approx((0.55761, 0.51346), abs=1e-5)
    assert found["rsa"] == pytest.approx(0.493616, abs=1e-6)


def test_only_plain_cka_is_high_on_independent_data():
    found = scores(*np.random.default_rng(0).normal(size=(2, 500, 768)))
    assert found["cka"] == pytest.approx(768 / (500 + 768), abs=0.01)
    assert abs(found["cka_debiased"]) < 0.01 > abs(found["rsa"])


def test_invariances():
    draws = np.random.default_rng(0)
    x = draws.normal(size=(50, 6))
    turned = scores(x, -3 * x @ stats.ortho_group.rvs(6, random_state=0))
    assert [turned[key] for key in ("rsa", "cka", "cka_debiased")] == pytest.approx([1, 1, 1])
    stretched, shifted = scores(x, x * draws.uniform(0.1, 9, (50, 1))), scores(x, x + 1e4)
    assert stretched["rsa"] == pytest.approx(1) and stretched["cka"] < 0.95
    assert (shifted["cka"], shifted["cka_debiased"]) == pytest.approx((1, 1))
    assert scores(x, x + 2)["rsa"] < 0.95


@pytest.mark.parametrize("by_kernels", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_vectors_have_no_score(by_kernels, dtype):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.full((60, 300), 0.1)
    with through_kernels(by_kernels):
        (layer,) = compared([x], [y], groups=3, dtype=dtype).layers
    assert {value for key, value in layer.items() if key != "layer"} == {None}


def test_kernels_in_float32_give_the_scores_of_float64_despite_offsets_and_outliers():
    draws = np.random.default_rng(0)
    shared = draws.normal(size=(300, 8)) @ draws.normal(size=(8, 256))
    first, second = shared + draws.normal(size=(2, 3, 300, 256)) * 3
    for model in (first, second):
        model[1] += 100  # All cosines are above 0.99.
        model[2, [0, 170], 5] = 50_000  # As at a decoder's attention sinks.
    with through_kernels(False):
        expected = compared(first, second, 4, dtype=np.float32)
    with through_kernels(True):
        actual = compared(first, second, 4, budget=1, dtype=np.float32)
    for actual_layer, expected_layer in zip(actual.layers, expected.layers, strict=True):
        for key, value in expected_layer.items():
            # A group with a single outlier cancels large terms, which some CPUs round by 5e-4.
            tolerance = 2e-3 if key == "cka_debiased_interval" else 1e-4
            assert actual_layer[key] == pytest.approx(value, abs=tolerance), key
    for name, matrix in expected.cka_matrix.items():
        np.testing.assert_allclose(actual.cka_matrix[name], matrix, atol=1e-4)


@given(st.integers(0, 10**6), st.integers(12, 600), st.integers(1, 3), st.sampled_from([1, 10**9]))
def test_streamed_sums_equal_the_n_by_n_computation(seed, rows, groups, budget):
    draws = np.random.default_rng(seed)
    first = draws.normal(size=(2, rows, 5)) + 3
    second = [first[0] @ draws.normal(size=(5, 7)) + draws.normal(size=(rows, 7)) for _ in range(3)]
    with through_kernels(seed % 2 and (budget > 1 or rows < 100)):
        found = compared(first, second, groups, budget=budget)
    assert [x["rsa"] for x in found.layers] == pytest.approx(list(map(direct_rsa, first, second)))
    for name, matrix in found.cka_matrix.items():
        expected = [[direct_cka(x, y, name == "debiased") for y in second] for x in first]
        np.testing.assert_allclose(matrix, expected, atol=1e-9)


@pytest.mark.parametrize("shared", [0, 1])
def test_intervals_cover_the_truth_when_tokens_of_a_sentence_are_alike(shared):
    draws = np.random.default_rng(0)

    def drawn(sentences, tokens):
        x, noise = draws.normal(size=(2, sentences, 1, 8)) + draws.normal(
            size=(2, sentences, tokens, 8)
        )
        return x.reshape(-1, 8), (shared * x + noise).reshape(-1, 8)

    truth, trials = scores(*drawn(100_000, 1)), [scores(*drawn(600, 2), 10) for _ in range(100)]
    for key in ("rsa", "cka_debiased"):
        ends = np.array([trial[f"{key}_interval"] for trial in trials])
        assert np.mean((ends[:, 0] <= truth[key]) & (truth[key] <= ends[:, 1])) >= 0.9
        if shared:
            spread = np.std([trial[key] for trial in trials])
            assert np.mean(ends[:, 1] - ends[:, 0]) < 1.5 * 4 * spread
