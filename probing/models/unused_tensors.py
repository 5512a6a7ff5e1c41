"""Find the tensors of a checkpoint that a model left out, and tell whether they matter."""

import re
from collections.abc import Sequence
from typing import Any

from torch import nn

from probing.models.stack import block_lists

# Older versions of transformers saved these masks, position tables and copies. None is learned.
_HARMLESS = re.compile(
    r"""(^|\.)(
        (attn|attention|crossattention|self_attn|self_attention)\.(bias|mask)
        | masked_bias | causal_mask | scale_attn
        | inv_freq | cos_cached | sin_cached | attn\.embed_positions
        | position_ids | token_type_ids | num_batches_tracked
        | decoder\.bias | _\w+
    )$""",
    re.VERBOSE,
)


def find_unused(
    model: Any, part: Any, unexpected: Sequence[str], skipped_blocks: int = 0
) -> list[str]:
    """Return the `unexpected` keys that were meant for `part` of the model.

    Such a key lies in the part's list of blocks, or beside the weight of one of its layers. The
    others belong to task heads, or to other parts. `skipped_blocks` more blocks than the model has
    are left out on purpose.
    """
    path = next(name for name, module in model.named_modules() if module is part)
    layers = {name for name, module in part.named_modules() if _has_weight(module)}
    buffers = {name for name, _ in part.named_buffers(remove_duplicate=False)}
    lists = {name: len(part.get_submodule(name)) for name in block_lists(part)}

    def is_meant_for_part(name: str) -> bool:
        for list_name, depth in lists.items():
            in_block = re.match(rf"{re.escape(list_name)}\.(\d+)\.", name)
            if in_block:
                return not depth <= int(in_block[1]) < depth + skipped_blocks
        return name.rpartition(".")[0] in layers

    prefix = f"{path}." if path else ""
    unused = []
    for key in unexpected:
        spellings = _spellings(key, model.base_model_prefix)
        if _HARMLESS.search(key) or _is_excused(model, spellings):
            continue
        names = [name.removeprefix(prefix) for name in spellings if name.startswith(prefix)]
        if any(name not in buffers and is_meant_for_part(name) for name in names):
            unused.append(key)
    return unused


def _spellings(key: str, base_prefix: str) -> list[str]:
    """Return a key with and without the prefix that a model with a head gives its base model."""
    return [key, key.removeprefix(f"{base_prefix}."), f"{base_prefix}.{key}"]


def _is_excused(model: Any, spellings: Sequence[str]) -> bool:
    """Return whether the model's class lists the tensor as one that it does not need."""
    patterns = model._keys_to_ignore_on_load_unexpected or ()
    return any(re.search(pattern, key) for pattern in patterns for key in spellings)


def _has_weight(module: nn.Module) -> bool:
    """Return whether the module itself, and not a child, has a parameter named `weight`."""
    return "weight" in dict(module.named_parameters(recurse=False))
