"""Apply a LoRA that targets parameters, such as the stacked experts of a mixture.

peft adds and removes a parametrisation at every pass. That goes wrong on a weight that has one
already, as the 16-bit matrices of a large model do, so the update is attached once instead.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class _LowRankUpdate(nn.Module):
    """Adds `scale * left @ right` to each expert's matrix."""

    def __init__(self, left: Tensor, right: Tensor, scale: float) -> None:
        super().__init__()
        self.left = nn.Parameter(left.contiguous(), requires_grad=False)  # [experts, rows, rank]
        self.right = nn.Parameter(right.contiguous(), requires_grad=False)  # [experts, rank, cols]
        self.scale = scale

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return torch.baddbmm(weight.float(), self.left, self.right, alpha=self.scale)


@torch.no_grad()
def attach_parameter_updates(module: nn.Module) -> None:
    """Replace each of peft's wrappers of a parameter by the layer that it wraps, updated."""
    from peft.tuners.lora import ParamWrapper

    for name, child in module.named_children():
        while isinstance(child, ParamWrapper):  # There is one for each parameter of a layer.
            _attach(child)
            child = child.base_layer
            setattr(module, name, child)
        attach_parameter_updates(child)


def _attach(wrapper: Any) -> None:
    """Add a wrapper's low-rank update to the parameter that it wraps."""
    (adapter,) = wrapper.active_adapters
    weight = wrapper.get_param()
    saved = weight.data
    weight.data = saved.float()  # peft rounds an update to its weight's type.
    if wrapper.num_experts == 1:  # A single matrix, such as a router's, is small enough to merge.
        weight.data = weight.data + wrapper.get_delta_weight(adapter)
        return
    update = _LowRankUpdate(*wrapper.get_delta_factors(adapter))
    weight.data = saved
    layer = wrapper.get_base_layer()
    parametrize.register_parametrization(layer, wrapper.parameter_name, update, unsafe=True)
