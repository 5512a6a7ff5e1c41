"""Find the stack of a transformers model: the embeddings and the blocks that read text."""

import re
from contextlib import suppress
from inspect import signature
from typing import Any

from torch import Tensor, nn

# The attributes in which multimodal wrappers and DPR keep their text model.
_TEXT_MODELS = ("language_model", "text_model", "text_encoder", "bert_model")
# The modules in which some architectures normalise their embeddings.
_EMBEDDING_NORMS = (
    "embeddings.LayerNorm",
    "embeddings.norm",
    "layernorm_embedding",
    "word_embeddings_layernorm",
)


def text_stack(model: Any) -> Any:
    """Return the embeddings and blocks, without a task head, a decoder or other modalities."""
    encoder = getattr(model, "encoder", None)
    decoder = getattr(model, "decoder", None)
    if not type(model).__module__.startswith("transformers."):
        # A model's own code may do anything around its parts, so it runs whole.
        return model if encoder is None or decoder is None else model.get_encoder()

    candidates = [getattr(model, name, None) for name in _TEXT_MODELS]
    if _takes_ids(encoder) and (decoder is not None or hasattr(encoder, "bert_model")):
        candidates.append(encoder)
    candidates.append(getattr(model, "base_model", None))
    candidates.append(getattr(model, "model", None))  # Llama 4 names its base model wrongly.
    if encoder is None and _takes_ids(decoder):
        candidates.append(decoder)
    for candidate in candidates:
        if isinstance(candidate, nn.Module) and candidate is not model:
            return text_stack(candidate)
    return model


def word_embeddings(stack: Any) -> Any:
    """Return the table of token embeddings, or the largest table if the class names none."""
    with suppress(AttributeError, NotImplementedError):
        return stack.get_input_embeddings()
    tables = (module for module in stack.modules() if isinstance(module, nn.Embedding))
    return max(tables, key=lambda table: table.num_embeddings)


def count_embeddings(stack: Any) -> int:
    """Return the number of tokens that have an embedding."""
    table = word_embeddings(stack)
    return getattr(table, "num_embeddings", None) or len(table.weight)


def lexical_embeddings(stack: Any, ids: Tensor) -> Tensor:
    """Return the tokens' embeddings [B, T, D] without positions, normalised if the model does."""
    modules = [word_embeddings(stack)]
    for name in _EMBEDDING_NORMS:
        with suppress(AttributeError):
            modules.append(stack.get_submodule(name))
            break
    values = ids
    for module in modules:
        output = module(values)
        values = output[0] if isinstance(output, tuple) else output  # I-BERT adds a scale.
    return values


def block_lists(stack: nn.Module) -> list[str]:
    """Return the names of the lists that may hold the blocks, the one with most weights first."""
    sizes = {}
    for name, module in stack.named_modules():
        is_inside_a_list = re.search(r"\.\d+\.", name)
        if isinstance(module, nn.ModuleList | nn.Sequential) and not is_inside_a_list:
            sizes[name] = sum(weight.numel() for weight in module.parameters())
    return sorted((name for name in sizes if sizes[name]), key=lambda name: -sizes[name])


def plain_blocks(stack: nn.Module, count: int) -> Any:
    """Return the largest list of exactly that many modules, or None if there is none."""
    lists: Any = map(stack.get_submodule, block_lists(stack))
    return next((modules for modules in lists if len(modules) == count), None)


def run_stack(stack: Any, **inputs: Any) -> Any:
    """Run a forward pass that keeps no key-value cache, and return its output."""
    if getattr(getattr(stack, "config", None), "use_cache", False):
        inputs["use_cache"] = False
    return stack(**inputs, return_dict=True)


def _takes_ids(module: object) -> bool:
    """Return whether this is a module whose `forward` takes `input_ids`."""
    return isinstance(module, nn.Module) and "input_ids" in signature(module.forward).parameters
