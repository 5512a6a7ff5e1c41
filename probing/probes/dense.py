"""The dense layer of trained probes, which uses the faster of the CPU's two matrix libraries.

PyTorch multiplies float32 matrices with MKL. On an AMD CPU with AVX-512, oneDNN is about twice as
fast, and a probe's training step is mostly such products.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SMALLEST_SIDE = 128  # Below this, oneDNN's overhead outweighs its speed.
# oneDNN compiles a kernel for each shape, so rows are padded to leave only a few shapes.
_ROW_MULTIPLE = 32


class Dense(nn.Linear):
    """A linear layer whose results equal `nn.Linear`'s up to rounding."""

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


def dense(vectors: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `vectors @ weight.T + bias`, for vectors [N, D] and a weight [K, D]."""
    is_large = vectors.ndim == 2 and min(len(vectors), *weight.shape) >= _SMALLEST_SIDE
    if not (is_large and vectors.is_cpu and vectors.dtype == torch.float32 and onednn_is_faster()):
        return F.linear(vectors, weight, bias)
    padding = vectors.new_zeros(-len(vectors) % _ROW_MULTIPLE, vectors.shape[1])
    padded = torch.cat([vectors, padding])
    return _OneDnnLinear.apply(padded, weight, bias)[: len(vectors)]


@cache
def onednn_is_faster() -> bool:
    """Tell whether this is an AMD CPU with AVX-512, and PyTorch was built with oneDNN."""
    if not hasattr(torch.cpu, "get_capabilities"):  # Older versions cannot name the CPU.
        return False
    is_amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd and has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's linear operator, for which PyTorch defines no gradient."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(vectors, weight)
        return _product(vectors, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients  # [N, K]
        vectors, weight = context.saved_tensors
        for_vectors, for_weight, for_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if for_vectors else None,
            _product(gradient.T, vectors.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right.T + bias` through oneDNN."""
    # Given a slice of a matrix's columns, oneDNN would fall back to its reference kernel.
    if not right.T.is_contiguous():
        right = right.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
