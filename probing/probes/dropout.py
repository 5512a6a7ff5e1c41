"""Dropout with cheap masks."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_POOL = 2**21


class Dropout(nn.Dropout):
    """On a CPU, drawing a mask costs half as much as the probe's matrix products. So a mask is a
    slice of a long one that is drawn once, and torch's generator chooses only where it starts.
    That also gives every device the same masks, whether or not probes are stacked."""

    def forward(self, input: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift` is added afterwards, in the same pass over memory."""
        if not self.training or self.p in (0, 1):
            dropped = super().forward(input)
            return dropped if shift is None else dropped + shift
        mask = self.mask(input)
        return input * mask if shift is None else torch.addcmul(shift, input, mask)

    def mask(self, input: Tensor) -> Tensor:
        """What the input is multiplied by in training. It must not be written to."""
        if not self.p:
            return torch.ones_like(input)
        pool, size = _long_mask(self.p, input.device), input.numel()
        starts = torch.randint(_POOL, (size // _POOL + 1,)).tolist()
        parts = [pool[at : at + min(_POOL, size - n * _POOL)] for n, at in enumerate(starts)]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).view(input.shape)


@lru_cache(maxsize=4)
def _long_mask(p: float, device: torch.device) -> Tensor:
    kept = np.random.default_rng(round(p * 2**32)).random(2 * _POOL) >= p
    return torch.from_numpy(kept.astype(np.float32) / np.float32(1 - p)).to(device)
