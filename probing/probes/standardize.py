"""Give every layer one centre and one spread, so that a score does not depend on where it lies."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probing.data.batches import Indices
from probing.data.datamodule import Table
from probing.probes.convex.design import CONSTANT_VECTOR

PREFIX = "inputs."
"""Of its tensors in a probe's file."""

_SPREAD = 0.6  # About that of BERT-base's layers, for which the learning rates were chosen.
_SAMPLED_PIECES, _PIECES_AT_ONCE = 2048, 256

Layers = dict[int, Tensor]


@dataclass(frozen=True)
class Standardizer:
    """What is done to each layer's vectors [T, D] before a probe reads them, in this order."""

    medians: Mapping[int, Tensor] = field(default_factory=dict)
    """Subtracted before normalising. A decoder's huge first pieces would drag a mean along."""
    normalize: bool = False
    """Whether each vector is given mean 0 and variance 1 over its coordinates."""
    scales: Mapping[int, float] = field(default_factory=dict)
    shifts: Mapping[int, Tensor] = field(default_factory=dict)

    @classmethod
    def fit(cls, read: Callable[[Indices], Layers], train: Table, normalize: bool) -> Self:
        """On a sample of the pieces of the training targets. It sees no label."""
        parts, pieces = defaultdict(list), _sample(train)
        for first in range(0, len(pieces), _PIECES_AT_ONCE):
            for layer, vectors in read(pieces[first : first + _PIECES_AT_ONCE]).items():
                parts[layer].append(vectors)
        sample = {layer: torch.cat(of_layer) for layer, of_layer in parts.items()}
        # Less its median, a constant vector is rounding noise, which normalising would enlarge.
        centred = (layer for layer, x in sample.items() if normalize and _moments(x)[1])
        medians = {layer: sample[layer].median(dim=0).values for layer in centred}
        scales, shifts = {}, {}
        for layer, vectors in cls(medians, normalize)(sample).items():
            mean, spread = _moments(vectors)
            scales[layer] = float(np.float32(_SPREAD / spread)) if spread else 1.0
            shifts[layer] = (-mean * scales[layer]).float().to(vectors.device)
        return cls(medians, normalize, scales, shifts)

    def __call__(self, layers: Layers) -> Layers:
        """It may overwrite them."""
        found = {}
        for layer, vectors in layers.items():
            if layer in self.medians:
                vectors = vectors.sub_(self.medians[layer].to(vectors.device))
            if self.normalize:
                vectors = F.layer_norm(vectors, vectors.shape[1:], eps=1e-12)
            if layer in self.shifts:
                shift = self.shifts[layer].to(vectors.device)
                vectors = torch.add(shift, vectors, alpha=self.scales[layer], out=vectors)
            found[layer] = vectors
        return found

    def tensors(self, layers: list[int]) -> dict[str, Tensor]:
        """Of these layers, for a probe's file."""
        parts = {"median": self.medians, "scale": self.scales, "shift": self.shifts}
        return {
            f"{PREFIX}{name}.{layer}": torch.as_tensor(part[layer])
            for name, part in parts.items()
            for layer in layers
            if layer in part
        }

    @classmethod
    def of_tensors(cls, tensors: Mapping[str, Tensor], normalize: bool) -> Self:
        """The reverse. Other tensors are passed over."""
        parts = defaultdict[str, Layers](dict)
        for key in (key for key in tensors if key.startswith(PREFIX)):
            _, name, layer = key.split(".")
            parts[name][int(layer)] = tensors[key]
        scales = {layer: float(scale) for layer, scale in parts["scale"].items()}
        return cls(parts["median"], normalize, scales, parts["shift"])


def _moments(vectors: Tensor) -> tuple[Tensor, float]:
    """The mean, and the spread of a coordinate about it: 0 if that is only rounding."""
    variances, mean = torch.var_mean(vectors.cpu().double(), dim=0, correction=0)
    spread = float(variances.mean().sqrt())
    return mean, spread * (spread > CONSTANT_VECTOR * float(mean.square().mean().sqrt()))


def _sample(table: Table) -> Indices:
    spans = table.spans[table.placed].reshape(-1, 2)
    ends = np.cumsum(spans[:, 1] - spans[:, 0])
    count = min(_SAMPLED_PIECES, ends[-1])
    places = np.sort(np.random.default_rng(0).choice(ends[-1], count, replace=False))
    span = np.searchsorted(ends, places, side="right")
    return table.pieces_at(spans[span, 1] - (ends[span] - places))
