"""Targets as one vector each, under a fixed pooler."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probing.data.batches import Indices, expand_spans, pieces_at
from probing.store.features import Features

_PIECES_AT_ONCE = 4096


class TargetVectors:
    """Of targets with these spans [N, spans, 2]. Two spans stand side by side."""

    def __init__(self, spans: Indices, joined: Indices | None, pooler: str) -> None:
        self._mode = "max" if pooler == "max" else "mean"
        starts, ends = spans[..., 0], spans[..., 1]
        picked = {"first": [starts, starts + 1], "last": [ends - 1, ends]}.get(pooler)
        spans = np.stack(picked, axis=2) if picked else spans
        lengths = np.diff(spans)[..., 0]
        cuts = np.flatnonzero(np.diff(lengths.sum(axis=1).cumsum() // _PIECES_AT_ONCE)) + 1
        self._blocks = []
        for block, sizes in zip(np.split(spans, cuts), np.split(lengths, cuts), strict=True):
            members = pieces_at(expand_spans(block.reshape(-1, 2))[0], joined)
            pieces, places = np.unique(members, return_inverse=True)
            offsets = torch.from_numpy(sizes.cumsum() - sizes.ravel())
            self._blocks += [(pieces, torch.from_numpy(places), offsets, len(block))] * len(
                block[:1]
            )

    def blocks(self, features: Features, layers: Sequence[int]) -> Iterator[Tensor]:
        """Some targets at a time, in order: [n, spans * layers * D]."""
        for pieces, places, offsets, targets in self._blocks:
            read = list(map(features(pieces, list(dict.fromkeys(layers))).__getitem__, layers))
            vectors = read[0] if len(read) == 1 else torch.cat(read, dim=1)
            places, offsets = places.to(vectors.device), offsets.to(vectors.device)
            pooled = torch.nn.functional.embedding_bag(places, vectors, offsets, mode=self._mode)
            yield pooled.view(targets, -1)

    def array(self, features: Features, layer: int) -> NDArray[np.float32]:
        """All of them."""
        return torch.cat([block.cpu() for block in self.blocks(features, [layer])]).numpy()
