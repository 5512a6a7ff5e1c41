"""Lay out a frozen model's matrices once, in the form that the CPU's kernels read."""

from collections.abc import Callable
from contextlib import suppress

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
            size = layer.weight.numel() * dtype.itemsize  # 0 in a block that is not held.
            if size and (room := room - size) > 0:
                layer.forward = _packed_forward(layer.weight, layer.bias, dtype)  # type: ignore[method-assign,assignment]
                packed += 1
    return packed


def _packed_forward(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A plain function, which the copies of a model share."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), _USUAL_ROWS)
    cast_bias = None if bias is None else bias.to(dtype)

    def product(input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            input.to(dtype), packed, cast_bias, "none", [], ""
        )

    def forward(input: Tensor) -> Tensor:
        due = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        # The model may keep this product in another precision.
        return product(input) if due == dtype else nn.functional.linear(input, weight, bias)

    product(torch.zeros(1, weight.shape[1]))  # A missing kernel must fail now.
    return forward
