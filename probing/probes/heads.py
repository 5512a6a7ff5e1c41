"""Heads: from a target's pooled spans [N, width] to one logit for each label [N, K]."""

from torch import nn

from probing.probes.dropout import Dropout


class MLPHead(nn.Sequential):
    """The classifier of Tenney et al. (2019)."""

    def __init__(self, width: int, labels: int, hidden: int = 256, dropout: float = 0.3) -> None:
        if hidden < 1 or not 0 <= dropout < 1:
            raise ValueError("hidden must be at least 1, and dropout at least 0 and below 1")
        super().__init__(
            nn.Linear(width, hidden),
            nn.Tanh(),
            nn.LayerNorm(hidden),
            Dropout(dropout),
            nn.Linear(hidden, labels),
        )


class LinearHead(nn.Linear):
    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
