"""The default edge probe's forward and backward pass, written out.

A step is so small that autograd's graph, and the zeros that it scatters gradients into, cost as
much as the matrix products. The tests hold these gradients to autograd's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probing.data.batches import SpanBatch, rows_of
from probing.probes.edge import EdgeNetwork
from probing.probes.heads import MLPHead
from probing.probes.pooling import AttentionPooler

Backward = Callable[[Tensor], Any]
"""Takes the gradient of an output, sets its weights' gradients, and returns its input's."""


def is_written_out(probe: EdgeNetwork) -> bool:
    """Any other head or pooler, or a mean that is subtracted after dropout, needs autograd."""
    return (
        type(probe.head) is MLPHead
        and all(type(pooler) is AttentionPooler for pooler in probe.poolers)
        and not any(mean.any() for mean in probe.means().values())
    )


def forward(
    probe: EdgeNetwork, layers: Mapping[int, Tensor], spans: Sequence[SpanBatch]
) -> tuple[Tensor, Backward]:
    """The logits [N, K] in training, and the function that takes their gradient."""
    viewed = probe.view(layers)  # A mix has few operations, so it is left to autograd.
    with torch.no_grad():
        vectors = viewed * (mask := probe.dropout.mask(viewed))  # [T, D]
        own = [rows_of(vectors, span.pieces) for span in spans]
        steps = zip(probe.projections, probe.poolers, own, spans, strict=True)
        pooled, unpool = zip(
            *(_attend(pooler, _linear(linear, x), span) for linear, pooler, x, span in steps),
            strict=True,
        )
        logits, from_logits = _classify(probe.head, pooled, spans)

    @torch.no_grad()
    def backward(gradient: Tensor) -> None:
        of_vectors = torch.zeros_like(vectors) if viewed.requires_grad else None
        linear: Any
        for linear, back, of_pooled, x, span in zip(
            probe.projections, unpool, from_logits(gradient), own, spans, strict=True
        ):
            _set_gradients(linear, x, gradient := back(of_pooled))
            if of_vectors is not None and span.pieces is None:
                of_vectors.addmm_(gradient, linear.weight)
            elif of_vectors is not None and span.pieces is not None:
                of_vectors.index_add_(0, span.pieces, gradient @ linear.weight)
        if of_vectors is not None:
            viewed.backward(of_vectors.mul_(mask))

    return logits.add_(probe.logit_offset), backward


def _attend(pooler: Any, projected: Tensor, span: SpanBatch) -> tuple[Tensor, Backward]:
    """[S, 256]. A span of one piece is that piece, so only the members of longer ones are scored.

    The score's bias cancels in the softmax, so its gradient is 0.
    """
    members, score, pieces = rows_of(projected, span.members), pooler.score.weight, len(projected)
    pooler.score.bias.grad = torch.zeros_like(pooler.score.bias)
    if (long := span.long) is None:
        score.grad = torch.zeros_like(score)
        return members, lambda gradient: _summed(gradient, span.members, pieces)
    vectors = members.index_select(0, long.members)  # [M', 256]
    scores = torch.mv(vectors, score[0])
    highest = scores.new_full((span.count,), -torch.inf).scatter_reduce_(
        0, long.span, scores, "amax"
    )
    shares = scores.sub_(highest.index_select(0, long.span)).exp_()
    shares = shares.div_(_summed(shares, long.span, span.count).index_select(0, long.span))
    pooled = members.index_select(0, long.firsts).index_fill_(0, long.span, 0)
    pooled.index_add_(0, long.span, vectors * shares[:, None])

    def backward(gradient: Tensor) -> Tensor:
        own = gradient.index_select(0, long.span).mul_(shares[:, None])
        of_scores = torch.linalg.vecdot(own, vectors - pooled.index_select(0, long.span))
        score.grad = of_scores[None] @ vectors
        of_members = gradient.index_select(0, span.span_of_member)
        of_members.index_copy_(0, long.members, own.addr_(of_scores, score[0]))
        return _summed(of_members, span.members, pieces)

    return pooled, backward


def _classify(
    head: Any, pooled: Sequence[Tensor], spans: Sequence[SpanBatch]
) -> tuple[Tensor, Backward]:
    """As `apply_head`: each distinct span is multiplied once by its part of the first layer."""
    first, _, norm, dropout, last = head
    weights = first.weight.split([x.shape[1] for x in pooled], dim=1)
    hidden = first.bias
    for x, weight, span in zip(pooled, weights, spans, strict=True):
        hidden = rows_of(F.linear(x, weight), span.span_of_target).add_(hidden)
    shape, affine = hidden.tanh_().shape[1:], (norm.weight, norm.bias)
    normed, *moments = torch.native_layer_norm(hidden, shape, *affine, norm.eps)
    dropped = normed.mul_(mask := dropout.mask(normed))

    def backward(gradient: Tensor) -> list[Tensor]:
        _set_gradients(last, dropped, gradient)
        gradient, norm.weight.grad, norm.bias.grad = torch.ops.aten.native_layer_norm_backward(
            (gradient @ last.weight).mul_(mask), hidden, shape, *moments, *affine, [True] * 3
        )
        gradient = torch.ops.aten.tanh_backward(gradient, hidden)
        parts = [_summed(gradient, span.span_of_target, span.count) for span in spans]
        first.weight.grad = torch.cat([g.T @ x for g, x in zip(parts, pooled, strict=True)], dim=1)
        first.bias.grad = gradient.sum(dim=0)
        return [part @ weight for part, weight in zip(parts, weights, strict=True)]

    return _linear(last, dropped), backward


def _linear(linear: Any, input: Tensor) -> Tensor:
    return F.linear(input, linear.weight, linear.bias)


def _set_gradients(linear: nn.Linear, input: Tensor, gradient: Tensor) -> None:
    linear.weight.grad, linear.bias.grad = gradient.T @ input, gradient.sum(dim=0)


def _summed(gradient: Tensor, indices: Tensor | None, rows: int) -> Tensor:
    """The reverse of `rows_of`."""
    if indices is None:
        return gradient
    return gradient.new_zeros(rows, *gradient.shape[1:]).index_add_(0, indices, gradient)
