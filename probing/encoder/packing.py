"""Lay out a frozen model's matrices once, in the form that the CPU's kernels read."""

from contextlib import suppress
from functools import partial
from typing import Any
from weakref import proxy

import torch
from torch import Tensor, nn

_USUAL_ROWS = 1024
# The plain weights stay, since a model's code may read them.
_MOST_BYTES = 2 * 2**30


def pack_weights(model: nn.Module, precision: str) -> int:
    """Otherwise each batch casts and reorders every matrix again. Returns how many are packed."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    packed, room = 0, _MOST_BYTES
    # These are the operators of torch.compile. A build that lacks them keeps its usual path.
    with suppress(AttributeError, RuntimeError), torch.no_grad():
        for layer in (module for module in model.modules() if type(module) is nn.Linear):
            if (room := room - layer.weight.numel() * dtype.itemsize) > 0:
                weight = torch.ops.mkldnn._reorder_linear_weight(
                    layer.weight.to(dtype).contiguous(), _USUAL_ROWS
                )
                bias = None if layer.bias is None else layer.bias.to(dtype)
                _product(torch.zeros(1, layer.weight.shape[1]), weight, bias)
                layer.forward = partial(_forward, proxy(layer), weight, bias)  # type: ignore[method-assign]
                packed += 1
    return packed


def _forward(layer: Any, weight: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    due = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
    if due != weight.dtype:  # The model keeps this product in another precision.
        return nn.functional.linear(input, layer.weight, layer.bias)
    return _product(input, weight, bias)


def _product(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input.to(weight.dtype), weight, bias, "none", [], "")
