"""What a probe's two hand-written backward passes save, against leaving them to autograd.

The batch has the shape of a dependencies batch on BERT-base, with random activations.
"""

from collections.abc import Callable, Mapping
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import print_ratio
from probing.cli.process import tune_memory
from probing.data.batches import gather_spans
from probing.probes import dense
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.heads import MLPHead
from probing.probes.mixing import HalfLayers
from probing.probes.options import ProbeOptions
from probing.probes.pooling import AttentionPooler
from probing.probes.standardize import Standardizer
from probing.probes.views import ScalarMix

_LAYERS = range(13)
_HIDDEN_SIZE = 768
_LABELS = 49
_TARGETS = 400
_STEPS_IN_A_REPEAT = 100  # The two sides take turns at every step, so that drift falls on both.


class _AutogradMix(ScalarMix):
    """A scalar mix whose gradient is left to autograd."""

    def forward(self, vectors: Mapping[int, Tensor]) -> Tensor:
        weights = self.gamma * self.weights()
        total = vectors[0] * weights[0]
        for layer in self.layers[1:]:
            total.addcmul_(vectors[layer], weights[layer])
        return total


def backward_pass(repeats: int) -> None:
    """Print how much longer a step of `probe=mix` takes with autograd's mix, or without oneDNN."""
    tune_memory()
    rng = np.random.default_rng(0)
    word_starts = np.cumsum([0, *(1 + (rng.random(2 * _TARGETS) < 0.15))])
    dependents = rng.choice(2 * _TARGETS, _TARGETS, replace=False)
    words = np.column_stack([dependents, rng.choice(dependents, _TARGETS)])  # [N, 2]
    tokens, spans = gather_spans(np.stack([word_starts[words], word_starts[words + 1]], axis=2))
    standardize = Standardizer(
        scales=dict.fromkeys(_LAYERS, 1.0), shifts=dict.fromkeys(_LAYERS, torch.zeros(_HIDDEN_SIZE))
    )
    layers = HalfLayers(torch.randn(len(_LAYERS), len(tokens), _HIDDEN_SIZE).half(), standardize)
    logit_grad = torch.randn(_TARGETS, _LABELS)

    def make_step(mix: ScalarMix) -> Callable[[], None]:
        shape = ProbeShape(ProbeOptions(), 2, _LABELS, MLPHead, AttentionPooler)
        network = EdgeNetwork(mix, dict.fromkeys(_LAYERS, _HIDDEN_SIZE), shape)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)

        def step() -> None:
            network(layers, spans).backward(logit_grad)
            optimizer.step()
            optimizer.zero_grad()

        return step

    print_ratio(
        "a step of mix by autograd, against ours",
        make_step(_AutogradMix(_LAYERS)),
        make_step(ScalarMix(_LAYERS)),
        _STEPS_IN_A_REPEAT * repeats,
    )
    if dense.onednn_is_faster():
        without_onednn = patch.object(dense, "onednn_is_faster", lambda: False)
        print_ratio(
            "a step of mix with PyTorch's usual products, against oneDNN's",
            without_onednn(make_step(ScalarMix(_LAYERS))),
            make_step(ScalarMix(_LAYERS)),
            _STEPS_IN_A_REPEAT * repeats,
        )
