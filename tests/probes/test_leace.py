import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from probing.metrics.loss_data import level_of
from probing.probes.leace import Moments

CORNERS = torch.tensor([[0.0, 0], [2, 2], [2, 0], [4, 2]]).double()


def moments(x, z, rows=1000, **options):
    z = np.eye(max(z) + 1)[z] if np.ndim(z) == 1 else z
    return Moments.from_blocks(x.split(rows), sparse.csr_array(z), **options)


def projection(eraser):
    return (torch.eye(len(eraser.mean)) - eraser.write @ eraser.read.T).numpy()


def test_the_values_of_a_worked_example():
    plain = moments(CORNERS, [0, 0, 1, 1], shrinks=False)
    eraser = plain.eraser()
    assert projection(eraser) == pytest.approx(np.array([[0, 1], [0, 1]]))
    assert eraser(CORNERS).numpy() == pytest.approx(np.array([[1, 0], [3, 2]] * 2))
    assert plain.edit_share(eraser) * plain.variance == pytest.approx(1)
    assert projection(moments(CORNERS, [0, 0, 1, 1]).eraser())[0, 1] == pytest.approx(
        0.068966, abs=1e-6
    )


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(2, 6), st.booleans(), st.booleans())
def test_it_equals_concept_erasure(seed, classes, shrinks, are_numbers):
    draws = np.random.default_rng(seed)
    z = (
        draws.normal(size=(300, classes))
        if are_numbers
        else np.eye(classes)[np.arange(300) % classes]
    )
    x = (draws.normal(size=(300, 10)) + z @ draws.normal(size=(classes, 10))) @ draws.normal(
        size=(10, 10)
    )
    x = torch.tensor(x + 50)
    options = {"shrinkage": shrinks, "svd_tol": 1e-6, "constrain_cov_trace": False}
    oracle = LeaceEraser.fit(x, torch.tensor(z), **options)
    eraser, streamed = (moments(x, z, rows, shrinks=shrinks).eraser() for rows in (300, 7))
    assert eraser.rank == classes - (not are_numbers) == round(10 - np.trace(projection(eraser)))
    assert eraser(x).numpy() == pytest.approx(oracle(x).numpy(), abs=1e-6)
    assert projection(streamed) == pytest.approx(projection(eraser), abs=1e-9)
    assert eraser(eraser(x)).numpy() == pytest.approx(eraser(x).numpy())


def test_a_class_of_one_in_a_thousand_is_erased_too():
    draws = np.random.default_rng(0)
    z = np.where(np.arange(20_000) < 20, 2, np.arange(20_000) % 2)
    x = torch.tensor(draws.normal(size=(20_000, 16)) + 4 * np.eye(3, 16)[z])
    found = moments(x, z, shuffles=[draws.permutation(len(z))])
    assert [found.eraser(*how).rank for how in ((), (1,), (0, 1), (0, 0))] == [2, 2, 1, 0]
    erased = found.eraser()(x).numpy()
    for label in range(3):
        assert erased[z == label].mean(axis=0) == pytest.approx(erased.mean(axis=0), abs=1e-9)
    assert (
        roc_auc_score(z == 2, x[:, 2]) > 0.99
        and abs(roc_auc_score(z == 2, erased[:, 2]) - 0.5) < 0.1
    )
    shares = np.bincount(z) / len(z)
    fitted = LogisticRegression(tol=1e-8, max_iter=500).fit(erased, z).predict_proba(erased)
    assert log_loss(z, fitted) == pytest.approx(-shares @ np.log(shares), abs=1e-5)


def test_a_constant_vector_is_left_alone():
    assert moments(torch.ones(8, 3), [0, 1] * 4).eraser().rank == 0


def test_a_loss_data_curve_at_no_loss_is_its_whole_area():
    assert level_of([10, 100, 1000], [0.8, 0.4, 0.1], 0).surplus_bits == pytest.approx(134)
