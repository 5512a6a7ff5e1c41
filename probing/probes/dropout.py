"""Dropout with cheap masks."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """On a CPU, torch's masks cost half as much as the probe's matrix products; NumPy's do not."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1) or input.device.type != "cpu":
            return super().forward(input)
        # Seeded from torch's generator, so that one seed still decides everything.
        bits = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = bits.random_raw((input.numel() + 3) // 4).view(np.uint16)[: input.numel()]
        mask = (draws >= round(self.p * _LEVELS)).astype(np.float32)
        mask *= 1 / (1 - self.p)
        return input * torch.from_numpy(mask).view(input.shape)
