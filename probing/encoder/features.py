"""One interface to a run's vectors, whether they are stored or computed as they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from probing.encoder.forward import FrozenEncoder, PieceIds
from probing.encoder.shards import HalfVectors

Indices = NDArray[np.int64]


class Features(nn.Module):
    """The vectors of `sequences`, whose pieces are numbered one after another from 0."""

    def __init__(
        self, encoder: FrozenEncoder, sequences: Sequence[PieceIds], layers: Sequence[int]
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.sequences = sequences
        self.layers = list(layers)
        self._starts = np.cumsum([0, *map(len, sequences)])

    def forward(self, pieces: Indices, layers: Sequence[int] | None = None) -> dict[int, Tensor]:
        """For each layer, or for just those given, the float32 vectors [T, D] of these pieces."""
        sequence = np.searchsorted(self._starts, pieces, side="right") - 1
        layers = layers or self.layers
        vectors = self._read(sequence, pieces - self._starts[sequence], layers)
        return dict(zip(layers, vectors, strict=True))

    def widths(self) -> dict[int, int]:
        return {layer: v.shape[1] for layer, v in self(np.zeros(1, dtype=np.int64)).items()}

    def _read(self, sequence: Indices, position: Indices, layers: Sequence[int]) -> list[Tensor]:
        raise NotImplementedError


class LiveFeatures(Features):
    """Runs the encoder for every batch, and rounds as the store does, so that scores agree."""

    def _read(self, sequence: Indices, position: Indices, layers: Sequence[int]) -> list[Tensor]:
        distinct, which = np.unique(sequence, return_inverse=True)
        wanted = [self.sequences[index] for index in distinct]
        order: list[int] = []
        encoded = []
        for batch in self.encoder.batches(wanted):
            order += batch
            encoded.append(self.encoder([wanted[index] for index in batch], layers))
        starts = np.empty(len(wanted), dtype=np.int64)
        starts[order] = np.cumsum([0, *(len(wanted[index]) for index in order)])[:-1]
        rows = torch.from_numpy(starts[which] + position).to(self.encoder.device)
        return [
            HalfVectors.of(torch.cat(part)[rows]).float() for part in zip(*encoded, strict=True)
        ]


@dataclass(frozen=True)
class StoredLayer:
    """Where each sequence lies in one layer's shards."""

    shards: list[HalfVectors]
    shard_of: Indices
    first_row: Indices


class StoredFeatures(Features):
    """Copies just the rows that are asked for out of memory-mapped shards."""

    def __init__(
        self,
        encoder: FrozenEncoder,
        sequences: Sequence[PieceIds],
        layers: dict[int, StoredLayer],
    ) -> None:
        super().__init__(encoder, sequences, list(layers))
        self._stored = layers
        self._values = {k: [shard.values.numpy() for shard in x.shards] for k, x in layers.items()}
        self._scaled = {k: any((s.scales != 1).any() for s in x.shards) for k, x in layers.items()}

    def _read(self, sequence: Indices, position: Indices, layers: Sequence[int]) -> list[Tensor]:
        # Neighbouring pieces of a sequence are neighbouring rows: copy them as one slice.
        breaks = (np.diff(sequence) != 0) | (np.diff(position) != 1)
        firsts = np.flatnonzero(np.concatenate([[True], breaks]))
        lengths = np.diff(firsts, append=len(sequence))
        sequence, position = sequence[firsts], position[firsts]
        result = []
        for number in layers:
            layer, values = self._stored[number], self._values[number]
            starts = layer.first_row[sequence] + position
            runs = np.stack([layer.shard_of[sequence], starts, starts + lengths], axis=1).tolist()
            half = np.concatenate([values[shard][start:end] for shard, start, end in runs])
            vectors = torch.from_numpy(half).to(self.encoder.device).float()
            if self._scaled[number]:
                scales = torch.cat([layer.shards[shard].scales[a:b] for shard, a, b in runs])
                vectors *= scales.to(vectors.device)[:, None]
            result.append(vectors)
        return result
