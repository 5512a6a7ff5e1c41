"""The structural probes of Hewitt and Manning (2019)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from probing.data.batches import rows_of
from probing.data.tree_batches import WordBatch
from probing.probes.pooling import MeanPooler
from probing.probes.probe import Probe
from probing.probes.views import View

REFERENCE_RANGE = 0.05
SMALL_RANGE = 0.01
"""At a low rate, little of a large random start would be unlearned."""


class StructuralProbe(Probe):
    """||B(h_i - h_j)||^2 for distances, or ||B h_i||^2 for depths. h is the mean of the pieces."""

    def __init__(
        self,
        view: View,
        widths: Mapping[int, int],
        rank: int,
        pairwise: bool,
        initial_range: float = SMALL_RANGE,
    ) -> None:
        super().__init__(view)
        self.projection = nn.Linear(view.width(widths), rank, bias=False)
        nn.init.uniform_(self.projection.weight, -initial_range, initial_range)
        self.pooler = MeanPooler(rank)
        self._pairwise = pairwise

    def forward(self, layers: Mapping[int, Tensor], batch: WordBatch) -> list[Tensor]:
        spans = batch.words
        # The map is linear, so the mean can be taken after it, in fewer dimensions.
        members = rows_of(self.projection(self.view(layers)), spans.members)
        words = self.pooler(members, spans.span_of_member, spans.count)  # [S, rank]
        if not self._pairwise:
            depths = words.square().sum(dim=1)
            return [_at(depths, slots) for slots in batch.slots]
        return [squared_distances(_at(words, slots)) for slots in batch.slots]


def squared_distances(words: Tensor) -> Tensor:
    """From [B, W, rank] to [B, W, W], through the Gram matrix."""
    words = words - words[:, :1].detach()  # A large shared offset would cancel badly.
    gram = words @ words.transpose(1, 2)
    norms = gram.diagonal(dim1=1, dim2=2)
    return (norms[:, :, None] + norms[:, None, :] - 2 * gram).clamp(min=0)


def sentence_losses(
    predicted: Sequence[Tensor], gold: Sequence[Tensor], lengths: Sequence[Tensor]
) -> Tensor:
    """Each sentence's mean absolute error over its own W x W distances or W depths."""
    losses = []
    for of_group, wanted, length in zip(predicted, gold, lengths, strict=True):
        shares = (torch.arange(wanted.shape[1], device=length.device) < length[:, None]).float()
        shares /= length[:, None]  # [B, W]
        errors = (of_group - wanted).abs()
        if errors.ndim == 3:
            errors = (errors * shares[:, None]).sum(dim=2)
        losses.append((errors * shares).sum(dim=1))
    return torch.cat(losses)


def _at(values: Tensor, slots: Tensor) -> Tensor:
    return values.index_select(0, slots.flatten()).unflatten(0, slots.shape)
