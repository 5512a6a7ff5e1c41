"""An edge probe's heads, which map a target's pooled spans [N, width] to logits [N, K]."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from probing.data.batches import rows_of
from probing.probes.dense import Dense, dense
from probing.probes.dropout import Dropout


class MLPHead(nn.Sequential):
    """The classifier of Tenney et al. (2019), with one hidden layer."""

    def __init__(self, width: int, labels: int, hidden: int = 256, dropout: float = 0.3) -> None:
        if hidden < 1 or not 0 <= dropout < 1:
            raise ValueError("hidden must be at least 1, and dropout at least 0 and below 1")
        super().__init__(
            Dense(width, hidden),
            nn.Tanh(),
            nn.LayerNorm(hidden),
            Dropout(dropout),
            Dense(hidden, labels),
        )


class LinearHead(nn.Linear):
    """One linear layer on the pooled spans."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)


def apply_head(head: nn.Module, pooled: Sequence[Tensor], rows: Sequence[Tensor | None]) -> Tensor:
    """Return the head's logits [N, K] for each target.

    `pooled` holds the vectors of the distinct first spans and, if there are any, of the distinct
    second spans. `rows` says which of those each target has.
    """
    if type(head) is not MLPHead or len(pooled) == 1:
        return head(torch.cat(list(map(rows_of, pooled, rows)), dim=1))
    # The first layer is a sum over the two spans, so a span is multiplied once for all its targets.
    first_layer, *later_layers = cast(Iterable[Any], head)
    left, right = first_layer.weight.split([vectors.shape[1] for vectors in pooled], dim=1)
    hidden = rows_of(dense(pooled[0], left), rows[0])
    hidden = hidden + rows_of(dense(pooled[1], right, first_layer.bias), rows[1])
    for layer in later_layers:
        hidden = layer(hidden)
    return hidden
