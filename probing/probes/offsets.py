"""Fixed shifts of a probe's inputs and logits, taken from its training targets.

The probe's own biases could learn both, so it expresses no more with them. It only learns sooner:
without them, a large shared mean in the vectors, and rare labels, cost thousands of steps.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from probing.data.batches import Indices, TargetTable
from probing.data.datamodule import EvaluationBatches

_TARGETS_FOR_THE_MEAN = 4096


def mean_vectors(
    read: Callable[[Indices], Mapping[int, Tensor]], table: TargetTable, targets: Indices
) -> dict[int, Tensor]:
    """For each layer, the mean [1, D] over the pieces of evenly spaced targets."""
    sums: dict[int, Tensor] = {}
    count = 0
    for batch in EvaluationBatches(
        table, targets[:: max(1, len(targets) // _TARGETS_FOR_THE_MEAN)]
    ):
        count += len(batch.pieces)
        for layer, vectors in read(batch.pieces).items():
            sums[layer] = vectors.sum(dim=0, keepdim=True) + sums.get(layer, 0)
    return {layer: total / count for layer, total in sums.items()}


def label_shares(table: TargetTable, targets: Indices) -> Tensor:
    """Each label's share [K] of the targets, smoothed so that none is 0 or 1."""
    counts = table.gold[targets].sum(axis=0)[: table.outputs]
    return torch.from_numpy((counts + 0.5).astype(np.float32) / (len(targets) + 1))
