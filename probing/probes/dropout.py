"""Dropout whose masks are cheap to make."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_LONGEST_SLICE = 2**21


class Dropout(nn.Dropout):
    """Dropout that cuts its masks from one long mask, which is drawn once.

    On a CPU, drawing a fresh mask costs half as much as the probe's matrix products. Here torch's
    generator chooses only where a slice starts, which also gives every device the same masks.
    """

    def forward(self, input: Tensor, shift: Tensor | None = None) -> Tensor:
        """Apply dropout, and then add `shift` in the same pass over memory."""
        if not self.training or self.p in (0, 1):
            dropped = super().forward(input)
            return dropped if shift is None else dropped + shift
        mask = self._mask(input)
        return input * mask if shift is None else torch.addcmul(shift, input, mask)

    def _mask(self, input: Tensor) -> Tensor:
        """Return a new mask for the input. It shares memory, so it must not be written to."""
        long_mask = _long_mask(self.p, input.device)
        starts = torch.randint(_LONGEST_SLICE, (input.numel() // _LONGEST_SLICE + 1,)).tolist()
        slices = []
        for index, start in enumerate(starts):
            length = min(_LONGEST_SLICE, input.numel() - index * _LONGEST_SLICE)
            slices.append(long_mask[start : start + length])
        flat_mask = torch.cat(slices) if len(slices) > 1 else slices[0]
        return flat_mask.view(input.shape)


@lru_cache(maxsize=4)
def _long_mask(p: float, device: torch.device) -> Tensor:
    """Return the fixed mask for a dropout rate: 0 with probability p, and otherwise 1 / (1 - p)."""
    is_kept = np.random.default_rng(round(p * 2**32)).random(2 * _LONGEST_SLICE) >= p
    return torch.from_numpy(is_kept.astype(np.float32) / np.float32(1 - p)).to(device)
