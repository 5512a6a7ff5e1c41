"""One interface to a run's vectors, whether they are stored or computed as they are asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from probing.data.batches import Indices
from probing.models.forward import FrozenEncoder
from probing.models.pooled import Input, vectors_in
from probing.store.shards import HalfVectors, is_exact
from probing.transfer import pinned, sent

Fetched = Callable[[], dict[int, Tensor]]
"""Gives vectors that are ready on the host, by doing what is left on the device."""
Rows = tuple[Tensor, Tensor | None]
"""Vectors in float16, and their scales unless those are all 1."""

Array = NDArray[Any]

_PIECES_AT_ONCE = 2**16
_A_THREADS_WORK = 2**20  # Fewer values are copied before a thread has started.


class Features(nn.Module):
    """Each layer's vectors, by the numbers of their pieces."""

    def __init__(self, layers: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.layers, self.device = list(layers), device
        self.is_half = False
        """Whether the vectors were rounded to float16."""

    def forward(self, pieces: Indices, layers: Sequence[int] | None = None) -> dict[int, Tensor]:
        """For each layer, or for just those given, the float32 vectors [T, D] of these pieces."""
        return self.fetch(pieces, layers or self.layers)()

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        """The host's part of reading, which another thread may do in advance."""
        raise NotImplementedError

    def halves(self, pieces: Indices, layers: Sequence[int]) -> Tensor | None:
        """[L, T, D] of layers of one width, if float16 holds them."""
        if not self.is_half:
            return None
        found = torch.stack(list(self(pieces, layers).values())).half()
        return found if found.isfinite().all() else None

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
        self._pieces, self.is_half = pieces, features.is_half

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        return super().fetch(np.searchsorted(self._pieces, pieces), layers)


class EncodedFeatures(Features):
    """The pieces of `sequences` are numbered one after another. A pooled text counts as one."""

    def __init__(
        self, encoder: FrozenEncoder, sequences: Sequence[Input], layers: Sequence[int]
    ) -> None:
        super().__init__(layers, encoder.device)
        self.encoder, self.sequences, self.is_half = encoder, sequences, not is_exact(sequences)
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
        self._scales = {
            number: [shard.scales.numpy() for shard in layer.shards]
            for number, layer in layers.items()
            if any((shard.scales != 1).any() for shard in layer.shards)
        }
        # Layers that were encoded together lie alike, so their rows are looked up once.
        first: dict[bytes, int] = {}
        self._lies_like = {
            number: first.setdefault(layer.shard_of.tobytes() + layer.first_row.tobytes(), number)
            for number, layer in layers.items()
        }

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        copied, device = self.copy(pieces, layers), self.encoder.device
        return lambda: {
            layer: _restored(sent(values, device), None if scales is None else sent(scales, device))
            for layer, (values, scales) in copied.items()
        }

    def copy(self, pieces: Indices, layers: Sequence[int]) -> dict[int, Rows]:
        copied = {}
        for number, gather in self._gathers(pieces, layers).items():
            values = pinned(torch.from_numpy(gather(self._values[number])), self.encoder.device)
            scales = self._scales.get(number)
            copied[number] = values, torch.from_numpy(gather(scales)) if scales else None
        return copied

    def halves(self, pieces: Indices, layers: Sequence[int]) -> Tensor | None:
        if not self.is_half or self._scales.keys() & set(layers):
            return None
        gathers, width = self._gathers(pieces, layers), self._values[layers[0]][0].shape[1]
        found = torch.empty(len(layers), len(pieces), width, dtype=torch.float16)
        rows, threads = (
            found.numpy(),
            min(torch.get_num_threads(), found.numel() // _A_THREADS_WORK),
        )

        def fill(places: Iterable[int]) -> None:
            for place in places:
                gathers[layers[place]](self._values[layers[place]], rows[place])

        # Scattered rows make a core wait for memory, and several cores wait side by side.
        own, *others = np.array_split(np.arange(len(layers)), max(1, threads))
        with ThreadPoolExecutor(len(layers)) as pool:
            filled = pool.map(fill, others)
            fill(own)
            list(filled)
        return found

    def _gathers(self, pieces: Indices, layers: Sequence[int]) -> dict[int, "_Gather"]:
        places, kinds = self._places(pieces), {self._lies_like[number] for number in layers}
        found = {kind: _Gather(self._stored[kind], *places) for kind in kinds}
        return {number: found[self._lies_like[number]] for number in layers}


class _Gather:
    """One read for each shard, since a sampled batch has hundreds of scattered pieces."""

    def __init__(self, layer: StoredLayer, sequence: Indices, position: Indices) -> None:
        shard_of = layer.shard_of[sequence]
        order = np.argsort(shard_of, kind="stable")
        rows, counts = (layer.first_row[sequence] + position)[order], np.bincount(shard_of)
        ends = enumerate(pairwise([0, *counts.cumsum().tolist()]))
        self._reads = [(shard, rows[a:b], slice(a, b)) for shard, (a, b) in ends if a < b]
        self._places = np.argsort(order)

    def __call__(self, shards: Sequence[Array], out: Array | None = None) -> Array:
        by_shard = np.empty((len(self._places), *shards[0].shape[1:]), shards[0].dtype)
        # In numpy's default mode, `out` is written through a copy. No row needs clipping: each
        # comes from its own shard's index, which the checksum covers.
        for shard, rows, own in self._reads:
            shards[shard].take(rows, axis=0, out=by_shard[own], mode="clip")
        return by_shard.take(self._places, axis=0, out=out, mode="clip")


class ResidentFeatures(EncodedFeatures):
    """Holds all of a run's stored vectors on the device."""

    def __init__(self, stored: StoredFeatures) -> None:
        super().__init__(stored.encoder, stored.sequences, stored.layers)
        device, count = self.encoder.device, int(self._starts[-1])
        dtype = torch.float16 if self.is_half else torch.float32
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
