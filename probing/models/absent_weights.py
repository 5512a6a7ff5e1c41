"""Find the weights that a checkpoint lacks, and tell by use whether they matter."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from probing.models.layers import trial_inputs
from probing.models.stack import block_lists, run_stack


def find_unreported(model: Any) -> list[str]:
    """Return the absent weights that the model's class keeps out of the loading report.

    That is harmless only for tables that are computed. So each is initialised a second time, and
    counts as absent if it comes out different.
    """
    patterns = model._keys_to_ignore_on_load_missing or ()
    random_keys = []
    for key, weight in model.named_parameters():
        is_loaded = getattr(weight, "_is_hf_initialized", False)
        if is_loaded or not any(re.search(pattern, key) for pattern in patterns):
            continue
        module_name, _, name = key.rpartition(".")
        module_copy = deepcopy(model.get_submodule(module_name))
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            getattr(module_copy, name).fill_(torch.nan)
            model._init_weights(module_copy)
        if not torch.equal(getattr(module_copy, name), weight):
            random_keys.append(key)
    return random_keys


@torch.no_grad()
def find_used(model: Any, stack: Any, keys: Sequence[str]) -> list[str]:
    """Return those of the named tensors on which the stack's activations depend."""
    tensors = model.state_dict(keep_vars=True)
    in_stack = _tensor_ids(stack)
    suspects = {key: tensors[key] for key in sorted(keys) if id(tensors.get(key)) in in_stack}
    if not suspects:
        return []

    # No trial input reaches every expert of a block, so all of a block counts as used.
    lists = block_lists(stack)
    in_blocks = _tensor_ids(stack.get_submodule(lists[0])) if lists else set()
    for tensor in suspects.values():
        if id(tensor) in in_blocks or not tensor.is_floating_point():
            return list(suspects)

    stack.float()
    with torch.random.fork_rng(devices=[]):
        intact = _output_with_nans(stack, [])
        if torch.allclose(intact, _output_with_nans(stack, list(suspects.values()))):
            return []
        used = [
            key
            for key, tensor in suspects.items()
            if not torch.allclose(intact, _output_with_nans(stack, [tensor]))
        ]
    return used or list(suspects)


def _tensor_ids(module: Any) -> set[int]:
    return {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}


def _output_with_nans(stack: Any, tensors: Sequence[Tensor]) -> Tensor:
    """Return the stack's output on a trial input, while these tensors are filled with NaN."""
    inputs = dict(trial_inputs(torch.device("cpu")))
    if hasattr(stack, "encoder") and hasattr(stack, "decoder"):
        inputs["decoder_input_ids"] = inputs["input_ids"]
    originals = [tensor.data for tensor in tensors]
    for tensor in tensors:
        tensor.data = torch.full_like(tensor, torch.nan)
    try:
        return run_stack(stack, **inputs)[0].nan_to_num()
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original
