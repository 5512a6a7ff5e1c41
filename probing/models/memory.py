"""Hold no more of a model than a run needs: fewer blocks, 16-bit matrices, or several GPUs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from probing.errors import ProbingError
from probing.models.stack import block_lists, plain_blocks
from probing.models.weight_files import SavedTensor

LARGE = 500_000_000
"""A model of more weights than this keeps the 16-bit type of its files."""

_HALVES = {"BF16": torch.bfloat16, "F16": torch.float16}
_SHARE_OF_GPU = 0.8  # The rest is for activations.


@contextmanager
def keeping_saved_type(saved: Mapping[str, SavedTensor]) -> Iterator[None]:
    """While this lasts, a float32 model that is loaded from large 16-bit files maps its matrices.

    They are then read only if they are used. Asking transformers for a 16-bit model would also
    round the rest of it, such as tables of positions.
    """
    sizes = {x: sum(t.values for t in saved.values() if t.dtype == x) for x in _HALVES}
    name = max(sizes, key=sizes.__getitem__)
    if sizes[name] <= LARGE:
        yield
        return
    # A larger matrix than this cannot have been saved in another type.
    others = sum(t.values for t in saved.values() if t.dtype != name and "F" in t.dtype)

    def plan(model: nn.Module, _: torch.dtype) -> dict[str, torch.dtype]:
        weights = model.named_parameters(remove_duplicate=False)
        return {key: _HALVES[name] for key, x in weights if x.ndim > 1 and x.numel() > others}

    with patch.object(PreTrainedModel, "_get_dtype_plan", plan, create=True):
        yield


def drop_blocks_above(stack: nn.Module, depth: int, deepest: int) -> None:
    """They stay in their list without weights, so that the others compute as they did."""
    blocks = plain_blocks(stack, depth) or []
    shared = {id(weight) for block in blocks[:deepest] for weight in block.parameters()}
    for weight in (weight for block in blocks[deepest:] for weight in block.parameters()):
        if id(weight) not in shared:
            weight.data = torch.empty(0)


def set_weight_type(stack: nn.Module, dtype: str) -> None:
    """The type in memory, as `model.dtype` gives it. The model still computes in float32."""
    weights = [weight for weight in stack.parameters() if weight.is_floating_point()]
    is_large = sum(weight.numel() for weight in weights) > LARGE
    for weight in weights:
        if dtype == "bfloat16" and weight.ndim > 1:
            weight.data = weight.data.bfloat16()
        elif weight.dtype in _HALVES.values() and (dtype != "auto" or not is_large):
            weight.data = weight.data.float()
    for module in list(stack.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.dtype in _HALVES.values():
                _widen_when_used(module, name, weight)


def place(stack: Any, device: torch.device) -> Any:
    """Move it to the device. accelerate spreads one that is too large for a GPU over all."""
    size = sum(weight.nbytes for weight in stack.parameters())
    if device.type != "cuda":
        return stack.to(device)
    torch.cuda.empty_cache()
    if size <= _room(0):
        return stack.to(device)

    import accelerate

    room: dict[int | str, int | str] = {x: _room(x) for x in range(torch.cuda.device_count())}
    blocks = [block for name in block_lists(stack) for block in stack.get_submodule(name)]
    whole = sorted({type(block).__name__ for block in blocks})
    where = accelerate.infer_auto_device_map(stack, room, no_split_module_classes=whole)
    if not set(where.values()) <= set(room):
        raise ProbingError(
            f"The model's weights ({size / 1e9:.1f} GB) do not fit the free memory of the GPUs. "
            "Set model.dtype=bfloat16, probe a lower layer, or set trainer=cpu."
        )
    return accelerate.dispatch_model(stack, where)


def _room(gpu: int) -> int:
    return int(torch.cuda.mem_get_info(gpu)[0] * _SHARE_OF_GPU)


class _Widen(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def forward(self, bits: Tensor) -> Tensor:
        return bits.view(self._dtype).float()


def _widen_when_used(module: Any, name: str, weight: Tensor) -> None:
    is_lookup = type(module) is nn.Embedding and module.max_norm is None
    widen = _Widen(weight.dtype)
    # Held as integers, or a model would take its own type, and that of its masks, from them.
    setattr(module, name, nn.Parameter(weight.data.view(torch.int16), requires_grad=False))
    if isinstance(module, parametrize.ParametrizationList):  # An adapter's update follows.
        module.insert(0, widen)
    else:
        parametrize.register_parametrization(module, name, widen, unsafe=True)
    if is_lookup:  # Only the rows that are looked up.
        module.forward = lambda input: widen(module.parametrizations.weight.original[input])
