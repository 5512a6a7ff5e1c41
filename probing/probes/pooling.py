"""Poolers, which turn the tokens of each span into one vector.

A pooler is built with `width`, reports `output_width`, and is called with the vectors [M, D] of
the spans' tokens in the order of the text, the span of each token [M], and the number of spans S.
"""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from probing.data.batches import SpanBatch, rows_of


def pool_spans(pooler: nn.Module, vectors: Tensor, batch: SpanBatch) -> Tensor:
    """Return one vector for each span [S, D], from the vectors of the spans' tokens."""
    if len(batch.parts) == 1:
        return pooler(rows_of(vectors, batch.members), batch.span_of_member, batch.count)

    def pool_part(vectors: Tensor, members: slice, spans: slice) -> Tensor:
        tokens = vectors[members] if batch.members is None else vectors[batch.members[members]]
        return pooler(tokens, batch.span_of_member[members] - spans.start, spans.stop - spans.start)

    # Thousands of long spans have gigabytes of tokens, so the backward pass gathers them again.
    return torch.cat(
        [checkpoint(pool_part, vectors, *part, use_reentrant=False) for part in batch.parts]
    )


class AttentionPooler(nn.Module):
    """Weights a span's tokens by the softmax of a learned score, and adds them up."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width
        self.score = nn.Linear(width, 1)

    def forward(self, vectors: Tensor, span: Tensor, spans: int) -> Tensor:
        scores = self.score(vectors).squeeze(1)  # [M]
        highest = scores.new_zeros(spans).scatter_reduce(
            0, span, scores.detach(), "amax", include_self=False
        )
        weights = (scores - highest.index_select(0, span)).exp()
        totals = weights.new_zeros(spans).index_add(0, span, weights)
        weighted = vectors * (weights / totals.index_select(0, span))[:, None]
        return vectors.new_zeros(spans, vectors.shape[1]).index_add_(0, span, weighted)


class MeanPooler(nn.Module):
    """Takes the mean of a span's tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width

    def forward(self, vectors: Tensor, span: Tensor, spans: int) -> Tensor:
        sizes = vectors.new_zeros(spans).index_add_(0, span, vectors.new_ones(len(span)))
        sums = vectors.new_zeros(spans, vectors.shape[1]).index_add_(0, span, vectors)
        return sums.div_(sizes[:, None])


class FirstPooler(MeanPooler):
    """Takes a span's first token."""

    def forward(self, vectors: Tensor, span: Tensor, spans: int) -> Tensor:
        return vectors[torch.searchsorted(span, torch.arange(spans, device=span.device))]


class LastPooler(MeanPooler):
    """Takes a span's last token, which in a decoder is the only one to have seen them all."""

    def forward(self, vectors: Tensor, span: Tensor, spans: int) -> Tensor:
        ends = torch.searchsorted(span, torch.arange(spans, device=span.device), right=True)
        return vectors[ends - 1]


class MaxPooler(MeanPooler):
    """Takes each coordinate's maximum over a span's tokens."""

    def forward(self, vectors: Tensor, span: Tensor, spans: int) -> Tensor:
        return vectors.new_zeros(spans, vectors.shape[1]).scatter_reduce(
            0, span[:, None].expand_as(vectors), vectors, "amax", include_self=False
        )


class ClsPooler(MeanPooler):
    """Takes the model's leading special token, which is all that a whole text's span holds."""


class EndPooler(MeanPooler):
    """Takes the input's last token, such as a template's end, which is all that the span holds."""


def mean_of_spans(vectors: Tensor, spans: SpanBatch) -> Tensor:
    """Return the mean over each target's span [N, D], from a batch's token vectors [T, D]."""
    vectors = rows_of(vectors, spans.tokens)
    if len(spans.span_of_member) > spans.count:
        vectors = MeanPooler(0)(rows_of(vectors, spans.members), spans.span_of_member, spans.count)
    else:
        vectors = rows_of(vectors, spans.members)
    return rows_of(vectors, spans.span_of_target)
