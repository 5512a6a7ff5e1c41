"""The model that is fine-tuned, with its lower blocks frozen or its upper blocks cut off."""

from dataclasses import dataclass
from typing import Any

from transformers import AutoModel, PretrainedConfig, PreTrainedModel

from probing.errors import ProbingError
from probing.models.architecture import describe, load_config
from probing.models.checkpoint import Checkpoint
from probing.models.hooks import weights_below
from probing.models.loading import load_pretrained, loading
from probing.models.site import Site


@dataclass(frozen=True)
class BaseModel:
    """A checkpoint to fine-tune or to score. Making one checks that it allows the ablations."""

    checkpoint: Checkpoint
    freeze: int | None = None
    """The embeddings and this many blocks are not trained."""
    truncate: int | None = None
    """Only this many blocks are kept."""
    eval_only: bool = False

    def __post_init__(self) -> None:
        name = self.checkpoint.name
        blocks = describe(self.checkpoint).blocks
        if not hasattr(load_config(self.checkpoint), "num_hidden_layers"):
            raise ProbingError(
                f"{name} is a wrapper around its text model, so it can be probed but not "
                "fine-tuned. Save the text model alone, and give that."
            )
        if self.truncate is not None and not 1 <= self.truncate <= blocks:
            raise ProbingError(f"truncate={self.truncate} must be from 1 to the model's {blocks}.")
        kept = self.truncate or blocks
        if self.freeze is not None and not 0 <= self.freeze <= kept:
            raise ProbingError(
                f"freeze={self.freeze} must be from 0 (only the embeddings) to the {kept} blocks."
            )
        is_ablated = self.freeze is not None or self.truncate is not None
        if is_ablated and getattr(self.config(), "is_encoder_decoder", False):
            raise ProbingError(
                f"freeze and truncate need one stack of blocks, but {name} has an encoder and a "
                "decoder. Leave them out, or use another model."
            )

    def config(self) -> PretrainedConfig:
        """Return a new copy of the checkpoint's config, with only the blocks that are kept."""
        config: Any = load_config(self.checkpoint)
        if self.truncate:
            config.num_hidden_layers = self.truncate
            if getattr(config, "layer_types", None):
                config.layer_types = config.layer_types[: self.truncate]
        return config

    def load(self, model_class: Any, pad_id: int, **config_changes: Any) -> PreTrainedModel:
        """Load the weights into a transformers class, and freeze those that are not trained.

        To be scored as it is, a checkpoint must hold every weight, also its head's.
        """
        config = self.config()
        config.update({"pad_token_id": pad_id, **config_changes})
        needs_saved_head = self.eval_only and model_class is not AutoModel
        with loading(self.checkpoint):
            model = load_pretrained(
                self.checkpoint,
                model_class,
                with_head=needs_saved_head,
                to_train=True,
                config=config,
            )
        if self.freeze is not None:
            for weight in weights_below(model.base_model, Site(self.freeze)):
                weight.requires_grad_(False)
        return model
