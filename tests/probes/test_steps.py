"""The objectives' gradients against autograd, and importance sampling against the whole batch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from probing.data.batches import TargetTable, single_token_spans
from probing.data.datamodule import Batching, TrainingBatches
from probing.probes.objectives import Classes, LabelSets, Numbers
from probing.probes.sampling import Sampler, keep_probabilities
from probing.probes.standardize import Standardizer


@pytest.mark.parametrize(
    ("objective", "gold", "oracle"),
    [
        (LabelSets(torch.ones(2), True), [[1, 1], [0, 0]], torch.nn.BCEWithLogitsLoss()),
        (Classes(torch.ones(2), False), [[0, 1], [1, 0]], torch.nn.CrossEntropyLoss()),
        (Numbers((0, 1)), [[0.5], [-2]], torch.nn.MSELoss()),
    ],
)
def test_each_objectives_gradient_is_that_of_torchs_loss(objective, gold, oracle):
    gold = torch.tensor(gold).float()
    logits = torch.linspace(-1, 2, gold.numel()).view_as(gold).requires_grad_()
    (due := oracle(logits, gold)).backward()
    torch.testing.assert_close(objective.loss(logits, gold), due)
    torch.testing.assert_close(objective.gradients(logits.detach(), gold) / 2, logits.grad)


@given(st.lists(st.floats(0, 10, width=32), min_size=1, max_size=30), st.floats(0.1, 1))
def test_chances_have_the_share_as_their_mean_but_for_the_floor(sizes, share):
    found = keep_probabilities(np.array(sizes), share)
    assert ((found >= 0.05) & (found <= 1)).all()
    assert share - 1e-6 <= found.mean() <= share + 0.05 + 1e-6
    assert (np.diff(found[np.argsort(sizes)]) >= 0).all()


def test_weighted_samples_have_the_batchs_mean_and_vary_less_than_plain_ones():
    values, targets = np.random.default_rng(0).exponential(size=200) ** 2, np.arange(200)
    sampler = Sampler(200, 0.4, seed=0)
    kept, weights = sampler.draw(targets)
    assert (len(kept), weights.sum()) == (200, pytest.approx(1))
    sampler.update(targets, values**2)
    draws = [sampler.draw(targets) for _ in range(2000)]
    means = [values[kept] @ weights for kept, weights in draws]
    assert np.mean(means) == pytest.approx(values.mean(), rel=0.002)
    assert np.std(means) < 0.2 * values.std() * (0.6 / 80) ** 0.5
    assert set(np.concatenate([kept for kept, _ in draws])) == set(targets)
    assert max(len(kept) for kept, _ in draws) <= 90


@pytest.mark.parametrize(
    ("sentences", "is_nested", "share", "steps"),
    [(800, False, 0.4, 80), (790, False, 1, 198), (800, True, 1, 200)],
)
def test_only_a_large_corpus_without_nested_spans_is_sampled(sentences, is_nested, share, steps):
    words = np.arange(sentences * 10)
    spans = np.column_stack([words // 10 * 10 if is_nested else words, words + 1])[:, None]
    table = TargetTable(spans, sparse.csr_array((len(words), 1)), words // 10, words // 10, 1)
    batches = TrainingBatches(table, words, Batching(4, sample_share=0.4), seed=0)
    assert (batches.sample_share, batches.steps_per_epoch) == (share, steps)


def test_a_label_that_train_lacks_does_not_lower_the_loss():
    gold, units = sparse.csr_array(np.eye(3, dtype=bool)), np.arange(3)
    table = TargetTable(single_token_spans(units), gold, units, units, 2)
    objective = Classes(torch.ones(3, dtype=torch.bool), False)
    assert objective.score(torch.zeros(3, 2), table).loss == pytest.approx(np.log(2))


@pytest.mark.parametrize("normalize", [False, True])
def test_rounding_is_not_scaled_up_into_a_feature(normalize):
    units, vectors = np.arange(8), torch.arange(4.0).repeat(8, 1)
    vectors[::3, 2] = torch.nextafter(vectors[::3, 2], torch.tensor(4.0))
    table = TargetTable(single_token_spans(units), sparse.csr_array((8, 1)), units, units, 1)
    standardize = Standardizer.fit(lambda pieces: {0: vectors[pieces]}, table, normalize)
    assert standardize({0: vectors})[0].abs().max() < 1e-5
