"""The written-out step against autograd, and importance sampling against the whole batch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from probing.data.batches import TargetTable, gather_spans, single_token_spans
from probing.data.datamodule import Batching, TrainingBatches
from probing.probes import backprop
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.heads import LinearHead, MLPHead
from probing.probes.objectives import Classes, LabelSets, Numbers
from probing.probes.options import ProbeOptions
from probing.probes.pooling import AttentionPooler, MeanPooler
from probing.probes.sampling import Sampler, keep_probabilities
from probing.probes.standardize import Standardizer
from probing.probes.views import Concatenation, ScalarMix


def probe_of(view, spans, head=MLPHead, pooler=AttentionPooler, dropout=0.25):
    torch.manual_seed(0)
    shape = ProbeShape(ProbeOptions(projection=6, dropout=dropout), spans, 3, head, pooler)
    return EdgeNetwork(view([0, 1]), {0: 5, 1: 5}, shape).double()


@given(
    st.sampled_from([Concatenation, ScalarMix]),
    st.integers(1, 2),
    st.integers(1, 9),
    st.integers(1, 4),
    st.sampled_from([0, 0.25]),
    st.integers(0, 1000),
)
def test_the_written_out_pass_equals_autograd(view, places, targets, longest, dropout, seed):
    draws = np.random.default_rng(seed)
    starts = draws.integers(8, size=(targets, places))
    ends = starts + draws.integers(1, longest + 1, size=starts.shape)
    pieces, spans = gather_spans(np.stack([starts, ends], axis=2))
    layers = {layer: torch.from_numpy(draws.normal(size=(len(pieces), 5))) for layer in (0, 1)}
    gradient = torch.from_numpy(draws.normal(size=(targets, 3)))
    oracle = probe_of(view, places, dropout=dropout)
    own = deepcopy(oracle)
    torch.manual_seed(seed)
    (due := oracle(layers, spans)).backward(gradient)
    torch.manual_seed(seed)
    logits, backward = backprop.forward(own, layers, spans)
    backward(gradient)
    torch.testing.assert_close(logits, due)
    found, wanted = ({k: w.grad for k, w in of.named_parameters()} for of in (own, oracle))
    torch.testing.assert_close(found, wanted)


def test_other_parts_are_left_to_autograd():
    class OwnHead(MLPHead):
        pass

    probe = probe_of(ScalarMix, 1)
    assert backprop.supports(probe)
    probe.means()[0].fill_(1)
    others = [{"head": LinearHead}, {"head": OwnHead}, {"pooler": MeanPooler}]
    assert not any(map(backprop.supports, [probe, *(probe_of(ScalarMix, 1, **x) for x in others)]))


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
