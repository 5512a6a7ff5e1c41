import math
from itertools import islice

import numpy as np
import pytest
import torch
from scipy import sparse

from probing.data.batches import TargetTable
from probing.data.datamodule import Batching, EvaluationBatches, TrainingBatches
from probing.models.site import LEXICAL
from probing.probes.dropout import Dropout
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.heads import MLPHead
from probing.probes.options import ProbeOptions
from probing.probes.pooling import AttentionPooler, MeanPooler
from probing.probes.views import make_views

# Nested, repeated, equal and reversed pairs; pieces 0, 6, 7 and 8 are in no span.
SPANS = np.array([[[1, 4], [2, 3]], [[9, 10], [1, 4]], [[2, 3], [2, 3]], [[1, 4], [4, 6]]])


def table_of(spans, sentence=None):
    order = np.arange(len(spans))
    gold = sparse.csr_array(np.eye(3, dtype=bool)[order % 3])
    return TargetTable(spans, gold, order, order if sentence is None else sentence, 3)


def probe_of(mode, width, blocks, labels):
    options = ProbeOptions(mode)
    (view,) = make_views(options, blocks)
    shape = ProbeShape(options, 2, labels, MLPHead, AttentionPooler)
    return EdgeNetwork(view, dict.fromkeys(view.layers, width), shape)


def test_a_batch_touches_only_pieces_inside_spans():
    assert table_of(SPANS).batch(np.arange(4)).tokens.tolist() == [1, 2, 3, 4, 5, 9]


@pytest.mark.parametrize("members_in_a_part", [2, 1000])
def test_logits_and_gradients_equal_the_papers_formulas_target_by_target(
    members_in_a_part, monkeypatch
):
    monkeypatch.setattr("probing.data.batches._MEMBERS_IN_A_PART", members_in_a_part)
    torch.manual_seed(0)
    probe, states = probe_of("mix", 8, 2, 3).eval(), torch.randn(3, 10, 8)
    probe.view.scalars.data = torch.tensor([0.5, -1, 0.2])
    mixed = probe.view.gamma * torch.einsum("l,ltd->td", probe.view.scalars.softmax(0), states)

    def pooled(slot, start, end):
        projected = probe.projections[slot](mixed[start:end])
        return (probe.poolers[slot].score(projected).softmax(0) * projected).sum(0)

    expected = probe.head(
        torch.stack([torch.cat([pooled(0, *a), pooled(1, *b)]) for a, b in SPANS])
    )
    batch = table_of(SPANS).batch(np.arange(4))
    assert (len(batch.spans[0].parts) > 1) == (members_in_a_part == 2)
    found = probe(dict(enumerate(states[:, batch.tokens])), batch.spans)
    torch.testing.assert_close(found, expected)
    gradients = [
        torch.autograd.grad(z.square().sum(), probe.parameters()) for z in (found, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("mode", "extra"), [("top", 0), ("mix", 14), ("cat", 2 * 768 * 256)])
def test_it_has_as_many_parameters_as_jiants(mode, extra):
    size = sum(parameter.numel() for parameter in probe_of(mode, 768, 12, 49).parameters())
    assert size == 526_082 + 257 * 49 + extra


@pytest.mark.parametrize(
    ("mode", "layers"),
    [("top", [12]), ("cat", [12, LEXICAL]), ("lexical", [LEXICAL]), ("layer", [5])],
)
def test_only_the_layer_mode_reads_the_layer_number(mode, layers):
    assert make_views(ProbeOptions(mode, layer=5), 12)[0].layers == layers


def test_poolers_with_known_weights():
    vectors, span = torch.tensor([[0.0], [math.log(3)], [1000.0]]), torch.tensor([0, 0, 1])
    attention = AttentionPooler(1)
    attention.score.weight.data.fill_(1)
    assert attention(vectors, span, 2).flatten().tolist() == pytest.approx(
        [0.75 * math.log(3), 1000]
    )
    assert MeanPooler(1)(vectors, span, 2).flatten().tolist() == pytest.approx(
        [math.log(3) / 2, 1000]
    )


def test_dropout_has_the_right_rate_and_scale_and_follows_the_seed():
    dropout, ones = Dropout(0.2), torch.ones(999, 201)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones), first)
    assert torch.equal(dropout.eval()(ones), ones)


def test_a_units_masks_are_independent_from_step_to_step_and_of_its_neighbours():
    torch.manual_seed(0)
    dropout = Dropout(0.2)
    masks = torch.stack([dropout(torch.ones(40)) for _ in range(5000)])
    assert masks.mean(dim=0).tolist() == pytest.approx([1] * 40, abs=0.03)
    pairs = torch.cat([masks[1:], masks[:-1]], dim=1).T.corrcoef() - torch.eye(80)
    assert pairs.abs().max() < 0.07  # Five standard errors.
    large = dropout(torch.ones(5_000_000), shift=torch.tensor(-1.0))
    assert large.unique().tolist() == [-1, 0.25] and large.mean().abs() < 0.002


@pytest.mark.parametrize("by_length", [False, True])
def test_an_epoch_has_each_target_once_and_keeps_sentences_whole(by_length):
    spans = np.arange(100)[:, None, None] + np.array([0, 1])
    table = table_of(spans, sentence=np.arange(100) % 25)
    batches = TrainingBatches(table, table.placed, Batching(4, by_length=by_length), seed=0)
    epoch = [batch.targets for batch in islice(batches, batches.steps_per_epoch)]
    assert sorted(np.concatenate(epoch)) == list(range(100))
    assert all(len(targets) == 4 * len(set(targets % 25)) <= 16 for targets in epoch)


def test_evaluation_has_each_target_once():
    table = table_of(np.tile([[[0, 300]]], (50, 1, 1)))
    batches = [batch.targets for batch in EvaluationBatches(table, table.placed)]
    assert len(batches) > 1
    assert np.concatenate(batches).tolist() == list(range(50))
