"""A whole text under a fixed pooler: an input of the encoder that gives one vector a layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

PieceIds = tuple[int, ...]
"""One input of the encoder, special tokens included. See `forward.in_second_segment`."""
Part = tuple[PieceIds, int, int]
"""An input, and a half-open span of its pieces."""


@dataclass(frozen=True, slots=True)
class PooledText:
    """Stands for the mean, or the maximum, of the pieces in its parts."""

    parts: tuple[Part, ...]
    by_max: bool = False

    @property
    def windows(self) -> list[PieceIds]:
        return list(dict.fromkeys(ids for ids, _, _ in self.parts))

    def __len__(self) -> int:
        """The pieces to encode."""
        return len(self.parts[0][0]) if len(self.parts) == 1 else sum(map(len, self.windows))


Input = PieceIds | PooledText


def vectors_in(input: Input) -> int:
    """How many it gives for each layer."""
    return 1 if isinstance(input, PooledText) else len(input)


def shares_windows(first: Input, second: Input) -> bool:
    """Then the second costs nothing beside the first, as when one text is pooled in two ways."""
    are_pooled = isinstance(first, PooledText) and isinstance(second, PooledText)
    return are_pooled and first.windows == second.windows  # type: ignore[union-attr]


def pieces_in(inputs: Sequence[Input]) -> int:
    """How many go through the encoder."""
    return sum(len(b) for a, b in pairwise([(), *inputs]) if not shares_windows(a, b))


def pool(
    texts: Sequence[PooledText], encode: Callable[[Sequence[PieceIds]], list[Tensor]]
) -> list[Tensor]:
    """For each layer, [N, D]. `encode` gives each layer's pieces [T, D], input after input."""
    windows = list(dict.fromkeys(ids for text in texts for ids in text.windows))
    start = dict(zip(windows, accumulate(map(len, windows), initial=0), strict=False))
    rows = [
        [row for ids, a, b in text.parts for row in range(start[ids] + a, start[ids] + b)]
        for text in texts
    ]
    layers = encode(windows)
    members, offsets = (
        torch.tensor(numbers, device=layers[0].device)
        for numbers in (
            [row for own in rows for row in own],
            [0, *accumulate(map(len, rows[:-1]))],
        )
    )
    mode = "max" if texts[0].by_max else "mean"
    return [torch.nn.functional.embedding_bag(members, x, offsets, mode=mode) for x in layers]
