"""The mix of float16 layers, and the gradient of distances, against plain float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from probing.probes.mixing import HalfLayers, weighted_sum
from probing.probes.standardize import Standardizer
from probing.probes.structural import squared_distances
from probing.store.features import StoredLayer, _Gather


def layers_of(spread, normalize, pieces=300, width=96):
    """Three layers whose means lie five spreads from 0, and the same standardised in float64."""
    torch.manual_seed(0)
    halves = (spread * (torch.randn(3, pieces, width) + 5 * torch.rand(3, 1, width))).half()
    medians, exact = halves.float().median(dim=1).values, halves.double()
    if normalize:
        exact = F.layer_norm(exact - medians[:, None], (width,), eps=1e-12)
    scales = 0.6 / exact.var(dim=1).mean(dim=1).sqrt()
    shifts = -exact.mean(dim=1) * scales[:, None]
    standardize = Standardizer(
        dict(enumerate(medians)) if normalize else {},
        normalize,
        dict(enumerate(scales.tolist())),
        dict(enumerate(shifts.float())),
    )
    return HalfLayers(halves, standardize), exact * scales[:, None, None] + shifts[:, None]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("spread", [1e-2, 1, 3000])
@pytest.mark.parametrize("weights", [[0.2, 0.9, 0.05], [-0.4, 0.3]])
def test_a_training_step_mixes_within_the_rounding_of_float16(normalize, spread, weights):
    vectors, exact = layers_of(spread, normalize)
    weights, exact = torch.tensor(weights, requires_grad=True), exact[: len(weights)]
    mixed = weighted_sum(weights, vectors, range(len(weights)))
    due = torch.einsum("l,ltd->td", weights.detach().double(), exact)
    assert (mixed - due).abs().max() < 0.005
    # Like the first layer, so that the products are as large as they can be.
    gradient = 1e-7 * (exact[0] + torch.randn_like(due))
    mixed.backward(gradient.float())
    wanted = (exact * gradient).sum(dim=(1, 2))
    assert (weights.grad - wanted).abs().max() < 0.002 * wanted.abs().max()


@pytest.mark.parametrize("normalize", [False, True])
def test_what_is_scored_is_mixed_in_float32(normalize):
    vectors, exact = layers_of(1, normalize)
    mixed = weighted_sum(weights := torch.tensor([0.2, 0.9, 0.05]), vectors, range(3))
    assert (mixed - torch.einsum("l,ltd->td", weights.double(), exact)).abs().max() < 1e-5


def test_weights_and_gradients_of_zero_stay_finite():
    vectors, _ = layers_of(1, False)
    mixed = weighted_sum(weights := torch.zeros(3, requires_grad=True), vectors, range(3))
    mixed.backward(torch.zeros_like(mixed))
    assert not mixed.any() and not weights.grad.any()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1))
def test_rows_come_from_their_shards_in_the_order_asked(places):
    layer = StoredLayer([], np.array([2, 0, 2, 3, 0, 3]), np.array([4, 0, 0, 0, 4, 4]))
    shards = [np.arange(16.0).reshape(8, 2) + 100 * number for number in range(4)]
    due = [shards[layer.shard_of[x]][layer.first_row[x] + place] for x, place in places]
    assert np.array_equal(_Gather(layer, *np.array(places).T)(shards), due)


def test_the_gradient_of_distances_equals_finite_differences():
    torch.manual_seed(0)
    words = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(squared_distances, words)
