"""The network of the edge probe of Tenney et al. (2019)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from probing.data.batches import SpanBatch, rows_of
from probing.probes.dense import Dense
from probing.probes.dropout import Dropout
from probing.probes.heads import apply_head
from probing.probes.options import ProbeOptions
from probing.probes.pooling import pool_spans
from probing.probes.views import ProbeNetwork, View


@dataclass(frozen=True)
class ProbeShape:
    """All that an edge probe's network is built from, besides its view."""

    options: ProbeOptions
    spans: int
    labels: int
    head: Callable[..., nn.Module]
    pooler: Callable[..., Any]


class EdgeNetwork(ProbeNetwork):
    """Projects and pools each of a target's spans, and gives them to the head side by side."""

    logit_offset: Tensor

    def __init__(self, view: View, widths: Mapping[int, int], shape: ProbeShape) -> None:
        super().__init__(view)
        input_size = view.width(widths)
        projected_size = shape.options.projection
        self.dropout = Dropout(shape.options.dropout)
        self.projections = nn.ModuleList(
            Dense(input_size, projected_size) for _ in range(shape.spans)
        )
        poolers = [shape.pooler(width=projected_size) for _ in range(shape.spans)]
        self.poolers = nn.ModuleList(poolers)
        pooled_size = sum(pooler.output_width for pooler in poolers)
        self.head = shape.head(width=pooled_size, labels=shape.labels)
        # These buffers stay zero, unless recipe.prior_bias or recipe.center_inputs sets them.
        self.register_buffer("logit_offset", torch.zeros(shape.labels))
        for layer in view.layers:
            self.register_buffer(_mean_name(layer), torch.zeros(1, widths[layer]))

    def means(self) -> dict[int, Tensor]:
        """Return the vector [1, D] that is subtracted from each layer after dropout."""
        return {layer: getattr(self, _mean_name(layer)) for layer in self.view.layers}

    def output_weights(self) -> list[nn.Parameter]:
        """Return the head's last matrix, if it has one."""
        return [weight for weight in self.head.parameters() if weight.ndim > 1][-1:]

    def forward(self, layers: Mapping[int, Tensor], spans: Sequence[SpanBatch]) -> Tensor:
        """Return the logits [N, K] of a batch's targets."""
        vectors = self.dropout(self.view(layers), shift=-self.view(self.means()))  # [T, D]
        pooled = []
        for projection, pooler, span in zip(self.projections, self.poolers, spans, strict=True):
            # A token is projected once, however many spans hold it.
            projected = projection(rows_of(vectors, span.tokens))
            pooled.append(pool_spans(pooler, projected, span))  # [S, projection]
        logits = apply_head(self.head, pooled, [span.span_of_target for span in spans])  # [N, K]
        targets = len(pooled[0] if spans[0].span_of_target is None else spans[0].span_of_target)
        expected = [targets, len(self.logit_offset)]
        if list(logits.shape) != expected:
            raise ValueError(f"the head returns the shape {list(logits.shape)}, not {expected}")
        return logits + self.logit_offset


def _mean_name(layer: int) -> str:
    """Return the name under which a probe's file holds a layer's mean."""
    return f"mean_{layer}" if layer >= 0 else "mean_lexical"
