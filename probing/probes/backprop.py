"""The default edge probe's forward and backward pass, written by hand.

A training step is so small that autograd's bookkeeping makes it over a tenth slower; see
benchmarks/backward.py. The tests hold these gradients to autograd's.

Shapes: T tokens, M tokens that lie in spans, S distinct spans, N targets, D hidden size,
P projection size, K labels.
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
"""Takes the gradient of an output, sets its weights' gradients, and returns that of its input."""


def supports(network: EdgeNetwork) -> bool:
    """Return whether the network has the default head and poolers, and subtracts no mean."""
    return (
        type(network.head) is MLPHead
        and all(type(pooler) is AttentionPooler for pooler in network.poolers)
        and not any(mean.any() for mean in network.means().values())
    )


def forward(
    network: EdgeNetwork, layers: Mapping[int, Tensor], spans: Sequence[SpanBatch]
) -> tuple[Tensor, Backward]:
    """Return the logits [N, K] in training mode, and the function that backpropagates from them."""
    projections: list[Any] = list(network.projections)
    viewed = network.view(layers)  # A mix has few operations, so it is left to autograd.
    with torch.no_grad():
        dropout_mask = network.dropout.mask(viewed)
        activations = viewed * dropout_mask  # [T, D]
        inputs, pooled, pooler_backwards = [], [], []
        for projection, pooler, span in zip(projections, network.poolers, spans, strict=True):
            inputs.append(rows_of(activations, span.tokens))
            span_vectors, pooler_backward = _attention_pool(pooler, projection(inputs[-1]), span)
            pooled.append(span_vectors)
            pooler_backwards.append(pooler_backward)
        logits, head_backward = _mlp_head(network.head, pooled, spans)

    @torch.no_grad()
    def backward(logit_grad: Tensor) -> None:
        pooled_grads = head_backward(logit_grad)
        # Only a mix of layers has weights below the projections.
        activation_grad = torch.zeros_like(activations) if viewed.requires_grad else None
        for index, (projection, span) in enumerate(zip(projections, spans, strict=True)):
            projected_grad = pooler_backwards[index](pooled_grads[index])
            _set_linear_gradients(projection, inputs[index], projected_grad)
            if activation_grad is None:
                continue
            if span.tokens is None:
                activation_grad.addmm_(projected_grad, projection.weight)
            else:
                activation_grad.index_add_(0, span.tokens, projected_grad @ projection.weight)
        if activation_grad is not None:
            viewed.backward(activation_grad.mul_(dropout_mask))

    return logits.add_(network.logit_offset), backward


def _attention_pool(pooler: Any, projected: Tensor, span: SpanBatch) -> tuple[Tensor, Backward]:
    """Return what `AttentionPooler` gives [S, P], and its backward pass.

    A span of one token is that token, so only the tokens of longer spans are scored.
    """
    token_count = len(projected)
    members = rows_of(projected, span.members)  # [M, P]
    score_weight = pooler.score.weight
    pooler.score.bias.grad = torch.zeros_like(pooler.score.bias)  # It cancels in the softmax.
    long = span.long
    if long is None:
        score_weight.grad = torch.zeros_like(score_weight)
        return members, lambda pooled_grad: _sum_into_rows(pooled_grad, span.members, token_count)

    scored_members = members.index_select(0, long.members)
    scores = torch.mv(scored_members, score_weight[0])
    highest = scores.new_full((span.count,), -torch.inf)
    highest.scatter_reduce_(0, long.span, scores, "amax")
    attention = scores.sub_(highest.index_select(0, long.span)).exp_()
    attention.div_(_sum_into_rows(attention, long.span, span.count).index_select(0, long.span))
    pooled = members.index_select(0, long.firsts).index_fill_(0, long.span, 0)
    pooled.index_add_(0, long.span, scored_members * attention[:, None])

    def backward(pooled_grad: Tensor) -> Tensor:
        weighted_grad = pooled_grad.index_select(0, long.span).mul_(attention[:, None])
        deviations = scored_members - pooled.index_select(0, long.span)
        score_grad = torch.linalg.vecdot(weighted_grad, deviations)
        score_weight.grad = score_grad[None] @ scored_members
        member_grad = pooled_grad.index_select(0, span.span_of_member)
        member_grad.index_copy_(0, long.members, weighted_grad.addr_(score_grad, score_weight[0]))
        return _sum_into_rows(member_grad, span.members, token_count)

    return pooled, backward


def _mlp_head(
    head: Any, pooled: Sequence[Tensor], spans: Sequence[SpanBatch]
) -> tuple[Tensor, Backward]:
    """Return what `apply_head` gives for an `MLPHead` [N, K], and its backward pass."""
    first, _, norm, dropout, last = head
    # Each distinct span is multiplied once by its part of the first layer.
    weight_parts = first.weight.split([vectors.shape[1] for vectors in pooled], dim=1)
    hidden = first.bias
    for vectors, weight, span in zip(pooled, weight_parts, spans, strict=True):
        hidden = rows_of(F.linear(vectors, weight), span.span_of_target).add_(hidden)
    hidden.tanh_()
    shape = hidden.shape[1:]
    normed, mean, rstd = torch.native_layer_norm(hidden, shape, norm.weight, norm.bias, norm.eps)
    dropout_mask = dropout.mask(normed)
    dropped = normed.mul_(dropout_mask)

    def backward(logit_grad: Tensor) -> list[Tensor]:
        _set_linear_gradients(last, dropped, logit_grad)
        normed_grad = (logit_grad @ last.weight).mul_(dropout_mask)
        tanh_grad, norm.weight.grad, norm.bias.grad = torch.ops.aten.native_layer_norm_backward(
            normed_grad, hidden, shape, mean, rstd, norm.weight, norm.bias, [True, True, True]
        )
        hidden_grad = torch.ops.aten.tanh_backward(tanh_grad, hidden)
        span_grads = [_sum_into_rows(hidden_grad, s.span_of_target, s.count) for s in spans]
        weight_grads = [grad.T @ vectors for grad, vectors in zip(span_grads, pooled, strict=True)]
        first.weight.grad = torch.cat(weight_grads, dim=1)
        first.bias.grad = hidden_grad.sum(dim=0)
        return [grad @ weight for grad, weight in zip(span_grads, weight_parts, strict=True)]

    return last(dropped), backward


def _set_linear_gradients(linear: nn.Linear, inputs: Tensor, output_grad: Tensor) -> None:
    """Set the gradients of a linear layer's weight and bias."""
    linear.weight.grad = output_grad.T @ inputs
    linear.bias.grad = output_grad.sum(dim=0)


def _sum_into_rows(values: Tensor, indices: Tensor | None, row_count: int) -> Tensor:
    """Add each value to the row that its index names. This is the backward pass of `rows_of`."""
    if indices is None:
        return values
    return values.new_zeros(row_count, *values.shape[1:]).index_add_(0, indices, values)
