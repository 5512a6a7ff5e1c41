"""One interface to a run's vectors, whether they are stored or computed as they are asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from probing.data.batches import Indices
from probing.encoder.forward import FrozenEncoder
from probing.encoder.pooled import Input, vectors_in
from probing.encoder.shards import HalfVectors, is_exact
from probing.transfer import pinned, sent

Fetched = Callable[[], dict[int, Tensor]]
"""Gives vectors that are ready on the host, by doing what is left on the device."""
Rows = tuple[Tensor, Tensor | None]
"""Vectors in float16, and their scales unless those are all 1."""

_PIECES_AT_ONCE = 2**16


class Features(nn.Module):
    """Each layer's vectors, by the numbers of their pieces."""

    def __init__(self, layers: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.layers, self.device = list(layers), device

    def forward(self, pieces: Indices, layers: Sequence[int] | None = None) -> dict[int, Tensor]:
        """For each layer, or for just those given, the float32 vectors [T, D] of these pieces."""
        return self.fetch(pieces, layers or self.layers)()

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        """The host's part of reading, which another thread may do in advance."""
        raise NotImplementedError

    def holding(self, pieces: Callable[[], Indices]) -> "Features":
        """For several reads among these pieces."""
        return self

    def widths(self) -> dict[int, int]:
        return {layer: v.shape[1] for layer, v in self(np.zeros(1, dtype=np.int64)).items()}


class GivenFeatures(Features):
    """Vectors that were made elsewhere. Each row counts as one piece."""

    def __init__(self, layers: Mapping[int, Tensor], device: torch.device) -> None:
        super().__init__(list(layers), device)
        self._given = layers

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        rows = torch.from_numpy(pieces)
        return lambda: {k: sent(self._given[k][rows].float(), self.device) for k in layers}


class _HeldFeatures(GivenFeatures):
    def __init__(self, features: Features, pieces: Indices) -> None:
        super().__init__(features(pieces), features.device)
        self._pieces = pieces

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        return super().fetch(np.searchsorted(self._pieces, pieces), layers)


class EncodedFeatures(Features):
    """The pieces of `sequences` are numbered one after another. A pooled text counts as one."""

    def __init__(
        self, encoder: FrozenEncoder, sequences: Sequence[Input], layers: Sequence[int]
    ) -> None:
        super().__init__(layers, encoder.device)
        self.encoder, self.sequences = encoder, sequences
        self._starts = np.cumsum([0, *map(vectors_in, sequences)])

    def _places(self, pieces: Indices) -> tuple[Indices, Indices]:
        """Each piece's sequence, and its position there."""
        sequence = np.searchsorted(self._starts, pieces, side="right") - 1
        return sequence, pieces - self._starts[sequence]


class LiveFeatures(EncodedFeatures):
    """Runs the encoder for every batch, and rounds as the store does, so that scores agree."""

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        return partial(self._encode, *self._places(pieces), layers)

    def holding(self, pieces: Callable[[], Indices]) -> Features:
        return _HeldFeatures(self, np.unique(pieces()))

    def _encode(
        self, sequence: Indices, position: Indices, layers: Sequence[int]
    ) -> dict[int, Tensor]:
        distinct, which = np.unique(sequence, return_inverse=True)
        wanted = [self.sequences[index] for index in distinct]
        order: list[int] = []
        encoded = []
        for batch in self.encoder.batches(wanted):
            order += batch
            encoded.append(self.encoder([wanted[index] for index in batch], layers))
        starts = np.empty(len(wanted), dtype=np.int64)
        starts[order] = np.cumsum([0, *(vectors_in(wanted[index]) for index in order)])[:-1]
        rows = torch.from_numpy(starts[which] + position).to(self.encoder.device)
        return {
            layer: HalfVectors.of(torch.cat(parts)[rows], is_exact(wanted)).float()
            for layer, *parts in zip(layers, *encoded, strict=True)
        }


@dataclass(frozen=True)
class StoredLayer:
    """Where each sequence lies in one layer's shards."""

    shards: list[HalfVectors]
    shard_of: Indices
    first_row: Indices


class StoredFeatures(EncodedFeatures):
    """Copies just the rows that are asked for out of memory-mapped shards."""

    def __init__(
        self,
        encoder: FrozenEncoder,
        sequences: Sequence[Input],
        layers: dict[int, StoredLayer],
    ) -> None:
        super().__init__(encoder, sequences, list(layers))
        self._stored = layers
        self._values = {k: [shard.values.numpy() for shard in x.shards] for k, x in layers.items()}
        self._scaled = {k: any((s.scales != 1).any() for s in x.shards) for k, x in layers.items()}

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        copied, device = self.copy(pieces, layers), self.encoder.device
        return lambda: {
            layer: _restored(sent(values, device), None if scales is None else sent(scales, device))
            for layer, (values, scales) in copied.items()
        }

    def copy(self, pieces: Indices, layers: Sequence[int]) -> dict[int, Rows]:
        sequence, position = self._places(pieces)
        copied = {}
        for number in layers:
            layer, values, scales = self._stored[number], self._values[number], None
            # One gather for each shard: a sampled batch has hundreds of scattered pieces.
            shard_of, rows = layer.shard_of[sequence], layer.first_row[sequence] + position
            order = np.argsort(shard_of, kind="stable")
            groups = np.split(order, np.flatnonzero(np.diff(shard_of[order])) + 1)
            half = np.empty((len(rows), values[0].shape[1]), values[0].dtype)
            if self._scaled[number]:
                scales = torch.empty(len(rows))
            for own in groups:
                half[own] = values[shard_of[own[0]]][rows[own]]
                if scales is not None:
                    scales[own] = layer.shards[shard_of[own[0]]].scales[rows[own]]
            copied[number] = pinned(torch.from_numpy(half), self.encoder.device), scales
        return copied


class ResidentFeatures(EncodedFeatures):
    """Holds all of a run's stored vectors on the device."""

    def __init__(self, stored: StoredFeatures) -> None:
        super().__init__(stored.encoder, stored.sequences, stored.layers)
        device, count = self.encoder.device, int(self._starts[-1])
        dtype = torch.float32 if is_exact(self.sequences) else torch.float16
        self._held: dict[int, Rows] = {}
        for layer, width in stored.widths().items():
            values = torch.empty(count, width, dtype=dtype, device=device)
            scales = []
            for first in range(0, count, _PIECES_AT_ONCE):
                end = min(count, first + _PIECES_AT_ONCE)
                values[first:end], of_part = stored.copy(np.arange(first, end), [layer])[layer]
                scales += [] if of_part is None else [of_part]
            self._held[layer] = values, torch.cat(scales).to(device) if scales else None

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        def gather() -> dict[int, Tensor]:
            rows = sent(torch.from_numpy(pieces), self.encoder.device)
            return {
                layer: _restored(values[rows], None if scales is None else scales[rows])
                for layer, (values, scales) in ((layer, self._held[layer]) for layer in layers)
            }

        return gather


def _restored(values: Tensor, scales: Tensor | None) -> Tensor:
    return values.float() if scales is None else values.float().mul_(scales[:, None])
