"""Centre and scale each layer, so that a score does not depend on its offset or its size."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probing.data.batches import Indices

if TYPE_CHECKING:  # Importing it loads Lightning, which the convex solvers do not need.
    from probing.data.datamodule import BatchableTable

CONSTANT_VECTOR = 1e-5
"""Below this share of its size, a vector varies only by its rounding."""
PREFIX = "inputs."
"""Starts the names of the standardizer's tensors in a probe's file."""

_SPREAD = 0.6  # About that of BERT-base's layers, for which the learning rates were chosen.
_SAMPLED_TOKENS = 2048
_TOKENS_AT_ONCE = 256

Layers = dict[int, Tensor]


@dataclass(frozen=True)
class Standardizer:
    """Transforms each layer's vectors [T, D] before a probe reads them, in its fields' order."""

    medians: Mapping[int, Tensor] = field(default_factory=dict)
    """Subtracted before normalising. A decoder's huge first tokens would drag a mean along."""
    normalize: bool = False
    """Whether each vector is given mean 0 and variance 1 over its coordinates."""
    scales: Mapping[int, float] = field(default_factory=dict)
    shifts: Mapping[int, Tensor] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, read: Callable[[Indices], Layers], train: "BatchableTable", normalize: bool
    ) -> Self:
        """Estimate the statistics from a sample of the training targets' tokens, without labels."""
        tokens = _sample_tokens(train)
        chunks = defaultdict(list)
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            for layer, vectors in read(tokens[start : start + _TOKENS_AT_ONCE]).items():
                chunks[layer].append(vectors)
        sample = {layer: torch.cat(layer_chunks) for layer, layer_chunks in chunks.items()}

        medians = {}
        for layer, vectors in sample.items():
            # Less its median, a constant vector is rounding noise, which normalising would enlarge.
            if normalize and _mean_and_spread(vectors)[1] > 0:
                medians[layer] = vectors.median(dim=0).values

        scales, shifts = {}, {}
        for layer, vectors in cls(medians, normalize)(sample).items():
            mean, spread = _mean_and_spread(vectors)
            scales[layer] = float(np.float32(_SPREAD / spread)) if spread else 1.0
            shifts[layer] = (-mean * scales[layer]).float().to(vectors.device)
        return cls(medians, normalize, scales, shifts)

    def __call__(self, layers: Layers) -> Layers:
        """Return the standardised layers. The given tensors may be overwritten."""
        standardised = {}
        for layer, vectors in layers.items():
            if layer in self.medians:
                vectors = vectors.sub_(self.medians[layer].to(vectors.device))
            if self.normalize:
                vectors = F.layer_norm(vectors, vectors.shape[1:], eps=1e-12)
            if layer in self.shifts:
                shift = self.shifts[layer].to(vectors.device)
                vectors = torch.add(shift, vectors, alpha=self.scales[layer], out=vectors)
            standardised[layer] = vectors
        return standardised

    def tensors(self, layers: list[int]) -> dict[str, Tensor]:
        """Return the statistics of these layers, under their names in a probe's file."""
        parts = {"median": self.medians, "scale": self.scales, "shift": self.shifts}
        return {
            f"{PREFIX}{name}.{layer}": torch.as_tensor(part[layer])
            for name, part in parts.items()
            for layer in layers
            if layer in part
        }

    @classmethod
    def of_tensors(cls, tensors: Mapping[str, Tensor], normalize: bool) -> Self:
        """Rebuild a standardizer from the tensors of a probe's file."""
        parts = defaultdict[str, Layers](dict)
        for key in (key for key in tensors if key.startswith(PREFIX)):
            _, name, layer = key.split(".")
            parts[name][int(layer)] = tensors[key]
        scales = {layer: float(scale) for layer, scale in parts["scale"].items()}
        return cls(parts["median"], normalize, scales, parts["shift"])


def _mean_and_spread(vectors: Tensor) -> tuple[Tensor, float]:
    """Return the mean vector, and a coordinate's typical deviation: 0 if that is mere rounding."""
    variances, mean = torch.var_mean(vectors.cpu().double(), dim=0, correction=0)
    spread = float(variances.mean().sqrt())
    is_constant = spread <= CONSTANT_VECTOR * float(mean.square().mean().sqrt())
    return mean, 0.0 if is_constant else spread


def _sample_tokens(table: "BatchableTable") -> Indices:
    """Return a fixed random sample of the tokens that lie in the targets' spans."""
    spans = table.spans[table.placed].reshape(-1, 2)
    ends = np.cumsum(spans[:, 1] - spans[:, 0])
    count = min(_SAMPLED_TOKENS, ends[-1])
    positions = np.sort(np.random.default_rng(0).choice(ends[-1], count, replace=False))
    span = np.searchsorted(ends, positions, side="right")
    return table.tokens_at(spans[span, 1] - (ends[span] - positions))
