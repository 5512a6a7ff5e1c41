"""The model that is fine-tuned, with its layer ablations."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel

from probing.errors import ProbingError
from probing.models.architecture import describe, load_config
from probing.models.checkpoint import Checkpoint
from probing.models.loading import load_pretrained, loading
from probing.models.numerics import Bf16Failure
from probing.store.frozen import EncoderChoice


class _Reached(Exception):
    """Ends a forward pass at the last frozen vector."""


@dataclass(frozen=True)
class BaseModel:
    """A checkpoint, with the blocks to freeze or to keep."""

    checkpoint: Checkpoint
    freeze: int | None = None
    truncate: int | None = None
    eval_only: bool = False

    def __post_init__(self) -> None:
        name, blocks = self.checkpoint.name, describe(self.checkpoint).blocks
        if not hasattr(load_config(self.checkpoint), "num_hidden_layers"):
            raise ProbingError(
                f"{name} is a wrapper around its text model, so it can be probed but not "
                "fine-tuned. Save the text model alone, and give that."
            )
        if self.truncate is not None and not 1 <= self.truncate <= blocks:
            raise ProbingError(f"truncate={self.truncate} must be from 1 to the model's {blocks}.")
        if self.freeze is not None and not 0 <= self.freeze <= (kept := self.truncate or blocks):
            raise ProbingError(
                f"freeze={self.freeze} must be from 0 (only the embeddings) to the {kept} blocks."
            )
        is_ablated = self.freeze is not None or self.truncate
        if is_ablated and getattr(self.config(), "is_encoder_decoder", False):
            raise ProbingError(f"freeze and truncate need one stack of blocks; {name} has two.")

    def config(self) -> PretrainedConfig:
        config: Any = load_config(self.checkpoint)
        if self.truncate:
            config.num_hidden_layers = self.truncate
            if getattr(config, "layer_types", None):
                config.layer_types = config.layer_types[: self.truncate]
        return config

    def load(self, model_class: Any, pad_id: int, **settings: Any) -> PreTrainedModel:
        """To be scored as it is, a checkpoint must hold every weight, also its head's."""
        config = self.config()
        config.update({"pad_token_id": pad_id, **settings})
        has_head = model_class.__name__ != "AutoModel"
        with loading(self.checkpoint):
            whole = self.eval_only and has_head
            model = load_pretrained(self.checkpoint, model_class, whole, True, config=config)
        if self.freeze is not None:
            for weight in _weights_below(model.base_model, self.freeze):
                weight.requires_grad_(False)
        return model


def tuning_precision(choice: EncoderChoice) -> str:
    """A model that fails in bf16 must do so here, and not in the middle of a Trainer's step."""
    if choice.model.dtype == "bfloat16":
        raise ProbingError("Fine-tuning keeps its weights in float32. Leave out model.dtype.")
    try:
        return choice.chosen_precision
    except Bf16Failure:
        raise
    except ProbingError:  # Some models can be tuned and not probed. Loading names any other fault.
        choice.notes.add("full_precision", f"{choice.model.name} runs in float32: bf16 is untried.")
        return "32"


def _weights_below(encoder: Any, layer: int) -> list[nn.Parameter]:
    """All that this layer depends on. Autograd knows them, whatever they are called."""
    depth = encoder.config.num_hidden_layers
    lists = (module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    blocks = next((found for found in lists if len(found) == depth), None)
    if blocks is None or encoder.config.model_type == "albert":
        raise ProbingError("This model's blocks share their weights, so freeze cannot part them.")
    reached: list[Tensor] = []

    def stop(_: nn.Module, args: Any, kwargs: dict[str, Any], output: Any = None) -> None:
        found = (args or [kwargs["hidden_states"]]) if output is None else output
        reached.append(found if isinstance(found, Tensor) else found[0])
        raise _Reached

    register = (
        blocks[layer - 1].register_forward_hook if layer else blocks[0].register_forward_pre_hook
    )
    with register(stop, with_kwargs=True), suppress(_Reached), torch.enable_grad():
        encoder(input_ids=torch.arange(5, 9)[None])
    weights = [weight for weight in encoder.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(reached[0].sum(), weights, allow_unused=True)
    return [weight for weight, found in zip(weights, gradients, strict=True) if found is not None]
