"""Pool each target's activations into one vector, with a pooler that has no weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from probing.data.batches import Indices, expand_spans, tokens_at
from probing.store.features import Features

_TOKENS_AT_ONCE = 4096


class _Block(NamedTuple):
    """Some consecutive targets, laid out as `embedding_bag` takes them."""

    tokens: Indices  # [T] the distinct tokens to read.
    members: Tensor  # [M] indices into `tokens`, span after span.
    span_starts: Tensor  # [S] where each span begins in `members`.
    targets: int


class TargetVectors:
    """Reads one pooled vector for each target. The vectors of two spans stand side by side.

    `spans` is [N, spans, 2], `joined` is as in `TargetTable`, and `pooler` names a fixed pooler.
    """

    def __init__(self, spans: Indices, joined: Indices | None, pooler: str) -> None:
        self._mode = "max" if pooler == "max" else "mean"
        starts, ends = spans[..., 0], spans[..., 1]
        if pooler == "first":
            spans = np.stack([starts, starts + 1], axis=2)
        elif pooler == "last":
            spans = np.stack([ends - 1, ends], axis=2)

        tokens_so_far = (spans[..., 1] - spans[..., 0]).sum(axis=1).cumsum()  # [N]
        cuts = np.flatnonzero(np.diff(tokens_so_far // _TOKENS_AT_ONCE)) + 1
        self._blocks = [_lay_out(part, joined) for part in np.split(spans, cuts) if len(part)]

    def blocks(self, features: Features, layers: Sequence[int]) -> Iterator[Tensor]:
        """Yield the vectors in order, some targets at a time: [n, spans * layers * D]."""
        for block in self._blocks:
            by_layer = features(block.tokens, list(dict.fromkeys(layers)))
            if len(layers) == 1:
                activations = by_layer[layers[0]]
            else:
                activations = torch.cat([by_layer[layer] for layer in layers], dim=1)
            members = block.members.to(activations.device)
            span_starts = block.span_starts.to(activations.device)
            pooled = F.embedding_bag(members, activations, span_starts, mode=self._mode)
            yield pooled.view(block.targets, -1)

    def array(self, features: Features, layer: int) -> NDArray[np.float32]:
        """Return the vectors of all the targets at one layer: [N, spans * D]."""
        return torch.cat([block.cpu() for block in self.blocks(features, [layer])]).numpy()


def _lay_out(spans: Indices, joined: Indices | None) -> _Block:
    """Return the distinct tokens of these spans [N, spans, 2], and which each span pools."""
    flat_spans = spans.reshape(-1, 2)  # [S, 2]
    lengths = flat_spans[:, 1] - flat_spans[:, 0]
    member_numbers, _ = expand_spans(flat_spans)
    tokens, members = np.unique(tokens_at(member_numbers, joined), return_inverse=True)
    span_starts = lengths.cumsum() - lengths
    return _Block(tokens, torch.from_numpy(members), torch.from_numpy(span_starts), len(spans))
