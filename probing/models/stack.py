"""The part of a transformers model that reads text, and its list of blocks."""

import re
from contextlib import suppress
from inspect import signature
from typing import Any

from torch import nn

# The attributes in which multimodal wrappers and DPR keep their text model.
_TEXT_MODELS = ("language_model", "text_model", "text_encoder", "bert_model")


def text_stack(model: Any) -> Any:
    """The embeddings and blocks, without task head, decoder or other modalities."""
    encoder, decoder = getattr(model, "encoder", None), getattr(model, "decoder", None)
    if not type(model).__module__.startswith("transformers."):
        # A model's own code may do anything around its parts, so it runs whole.
        return model if encoder is None or decoder is None else model.get_encoder()
    inner = [getattr(model, name, None) for name in _TEXT_MODELS]
    if _takes_ids(encoder) and (decoder is not None or hasattr(encoder, "bert_model")):
        inner.append(encoder)
    inner.append(getattr(model, "base_model", None))
    inner.append(getattr(model, "model", None))  # Llama 4 names its base model wrongly.
    inner.append(decoder if encoder is None and _takes_ids(decoder) else None)
    found = next((x for x in inner if isinstance(x, nn.Module) and x is not model), None)
    return model if found is None else text_stack(found)


def word_embeddings(stack: Any) -> Any:
    """Its table of pieces; the largest table, where the class does not name it."""
    with suppress(AttributeError, NotImplementedError):
        return stack.get_input_embeddings()
    tables = (module for module in stack.modules() if isinstance(module, nn.Embedding))
    return max(tables, key=lambda table: table.num_embeddings)


def block_lists(stack: nn.Module) -> list[str]:
    """The names of the lists that may hold its blocks, the likeliest first."""
    sizes = {
        name: sum(weight.numel() for weight in module.parameters())
        for name, module in stack.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and not re.search(r"\.\d+\.", name)
    }
    return sorted(filter(sizes.__getitem__, sizes), key=lambda name: -sizes[name])


def plain_blocks(stack: nn.Module, count: int) -> Any:
    """The largest list of that many modules, or None."""
    lists: Any = map(stack.get_submodule, block_lists(stack))
    return next((found for found in lists if len(found) == count), None)


def run_stack(stack: Any, **inputs: Any) -> Any:
    """Its output, without a decoder's cache."""
    cache = (
        {"use_cache": False} if getattr(getattr(stack, "config", None), "use_cache", False) else {}
    )
    return stack(**inputs, return_dict=True, **cache)


def _takes_ids(module: object) -> bool:
    return isinstance(module, nn.Module) and "input_ids" in signature(module.forward).parameters
