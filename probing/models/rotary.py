"""Keep a text's rotary position embeddings independent of the other texts in its batch.

LongRoPE (Phi-3) has one set of frequencies for short inputs and another for long ones, and
transformers chooses by the padded length of the batch. The hooks here choose for each row.

Dynamic scaling needs no hook: it starts above `max_position_embeddings`, and no input is that long.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probing.errors import ProbingError

_LONG_ROPE = ("longrope", "su")
_LIMIT = "original_max_position_embeddings"

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def choose_frequencies_by_row(stack: Any) -> None:
    """Make each row of a batch that is padded on the right get the vectors that it has alone."""
    limit = _longest_short_input(getattr(stack, "config", None))
    if limit is None:
        return
    if not type(stack).__module__.startswith("transformers."):
        stack.register_forward_pre_hook(partial(_refuse_mixed_batch, limit), with_kwargs=True)
        return
    stack.register_forward_pre_hook(partial(_stop_positions_at_padding, limit), with_kwargs=True)
    for module in stack.modules():
        if hasattr(module, "rope_type"):
            module.register_forward_hook(partial(_embed_rows_alone, limit), with_kwargs=True)


def _longest_short_input(config: Any) -> int | None:
    """Return the length above which the frequencies change, or None if they never do."""
    parameters = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in parameters.values() if isinstance(value, Mapping)]
    limits = [
        rope.get(_LIMIT) or getattr(config, _LIMIT, None) or config.max_position_embeddings
        for rope in per_layer_type or [parameters]
        if rope.get("rope_type", rope.get("type")) in _LONG_ROPE
    ]
    return min(limits, default=None)


def _stop_positions_at_padding(
    limit: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments | None:
    """Make padding repeat its row's last position, so that the largest tells the row's length."""
    mask = kwargs.get("attention_mask")
    if mask is None or mask.shape[-1] <= limit or kwargs.get("position_ids") is not None:
        return None
    return args, kwargs | {"position_ids": mask.long().cumsum(dim=-1) - 1}


def _embed_rows_alone(
    limit: int, rotary: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _: Any
) -> tuple[Tensor, ...] | None:
    """Replace the batch's cosines and sines [B, T, D] by those of each row alone."""
    kwargs = dict(kwargs)
    states, *others = args
    positions = kwargs.pop("position_ids") if "position_ids" in kwargs else others.pop(0)
    if len(positions) == 1 or positions.shape[-1] <= limit:
        return None
    rows = [rotary.forward(states[:1], row, *others, **kwargs) for row in positions.split(1)]
    return tuple(torch.cat(parts) for parts in zip(*rows, strict=True))


def _refuse_mixed_batch(
    limit: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Refuse a batch with rows on both sides of the limit.

    A model's own code may choose its frequencies anywhere, so it cannot be corrected.
    """
    mask = kwargs.get("attention_mask")
    if mask is not None and mask.sum(dim=-1).min() <= limit < mask.shape[-1]:
        raise ProbingError(
            f"This model's own code changes its position embeddings above {limit:,} tokens, so a "
            f"text's vectors would depend on its batch. Set model.max_length={limit}, or leave "
            "out model.trust_remote_code."
        )
