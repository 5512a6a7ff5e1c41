"""Lay out a frozen model's matrices once, in the form that the CPU's kernels read."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from probing.models.moving import identity

_USUAL_ROWS = 1024
# The plain weights stay, since a model's code may read them.
_MOST_BYTES = 2 * 2**30


def pack_weights(model: nn.Module, precision: str) -> int:
    """Make the model's linear layers use packed weights, and return how many of them do.

    Otherwise each batch would cast and reorder every matrix again.
    """
    if not _packing_gains(precision):
        return 0
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    packed = 0
    total_bytes = 0
    forwards: dict[Hashable, Callable[[Tensor], Tensor]] = {}  # Two models may share a layer.
    # These are the operators of torch.compile. A build that lacks them keeps its usual path.
    with suppress(AttributeError, RuntimeError), torch.no_grad():
        for layer, weight in _linear_layers(model):
            size = weight.numel() * dtype.itemsize  # It is 0 in a block that is not loaded.
            key = tuple(map(identity, layer.parameters()))
            if size and key not in forwards and total_bytes + size < _MOST_BYTES:
                forwards[key] = _packed_forward(weight, layer.bias, dtype)
                total_bytes += size
            if key in forwards:
                layer.forward = forwards[key]
                packed += 1
    return packed


def _linear_layers(model: nn.Module) -> Iterator[tuple[Any, Tensor]]:
    """Yield each plain linear layer, with its weight [outputs, inputs]."""
    from transformers import Conv1D  # Here, since a run on stored features needs no transformers.

    for module in model.modules():
        if type(module) is nn.Linear:
            yield module, module.weight
        elif type(module) is Conv1D:  # GPT-2's linear layer, which holds its weight transposed.
            yield module, module.weight.t()


def _packing_gains(precision: str) -> bool:
    """Tell whether oneDNN's kernels beat PyTorch's usual ones on this CPU, at this precision.

    They do with AVX-512. With AVX2 alone, their float32 products take about a seventh longer.
    """
    return precision == "bf16" or torch.backends.cpu.get_cpu_capability() == "AVX512"


def _packed_forward(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """Return a layer's new forward pass, as a plain function that copies of the model share."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), _USUAL_ROWS)
    cast_bias = None if bias is None else bias.to(dtype)

    def product(input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            input.to(dtype), packed, cast_bias, "none", [], ""
        )

    def forward(input: Tensor) -> Tensor:
        is_autocast = torch.is_autocast_enabled("cpu")
        wanted = torch.get_autocast_dtype("cpu") if is_autocast else input.dtype
        # The model may keep this product in another precision.
        return product(input) if wanted == dtype else nn.functional.linear(input, weight, bias)

    product(torch.zeros(1, weight.shape[1]))  # A missing kernel must fail now.
    return forward
