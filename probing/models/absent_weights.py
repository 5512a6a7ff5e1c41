"""Find the weights that a checkpoint lacks, and tell by use whether they matter."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from probing.models.layers import trial_inputs
from probing.models.stack import block_lists, run_stack


def unreported(model: Any) -> list[str]:
    """A class may keep absent tensors out of the report. That is right only for computed tables."""
    patterns = model._keys_to_ignore_on_load_missing or ()
    found = []
    for key, weight in model.named_parameters():
        is_loaded = getattr(weight, "_is_hf_initialized", False)
        if not is_loaded and any(re.search(pattern, key) for pattern in patterns):
            path, _, name = key.rpartition(".")
            again = deepcopy(model.get_submodule(path))
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                getattr(again, name).fill_(torch.nan)
                model._init_weights(again)
            if not torch.equal(getattr(again, name), weight):
                found.append(key)
    return found


@torch.no_grad()
def used_among(model: Any, stack: Any, keys: Sequence[str]) -> list[str]:
    """Those of the model's tensors on which the stack's vectors depend."""

    def ids(module: Any) -> set[int]:
        return set(map(id, module.state_dict(keep_vars=True).values()))

    tensors, in_stack = model.state_dict(keep_vars=True), ids(stack)
    suspects = {key: tensors[key] for key in sorted(keys) if id(tensors.get(key)) in in_stack}
    if not suspects:
        return []
    # No trial reaches every expert of a block, so all of a block counts as used.
    in_blocks = {x for name in block_lists(stack)[:1] for x in ids(stack.get_submodule(name))}
    if any(id(x) in in_blocks or not x.is_floating_point() for x in suspects.values()):
        return list(suspects)
    inputs = dict(trial_inputs(torch.device("cpu")))
    if hasattr(stack, "encoder") and hasattr(stack, "decoder"):
        inputs["decoder_input_ids"] = inputs["input_ids"]
    stack.float()

    def output(*spoiled: Tensor) -> Tensor:
        kept = [x.data for x in spoiled]
        for x in spoiled:
            x.data = torch.full_like(x, torch.nan)
        try:
            return run_stack(stack, **inputs)[0].nan_to_num()
        finally:
            for x, data in zip(spoiled, kept, strict=True):
                x.data = data

    with torch.random.fork_rng(devices=[]):
        if torch.allclose(intact := output(), output(*suspects.values())):
            return []
        used = [key for key, x in suspects.items() if not torch.allclose(intact, output(x))]
    return used or list(suspects)
