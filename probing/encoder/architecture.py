"""What a model's config says about it: depth, width, reach and direction."""

from dataclasses import dataclass

from transformers import AutoConfig, PretrainedConfig
from transformers.models.auto import modeling_auto

from probing.encoder.checkpoint import Checkpoint
from probing.errors import ProbingError, first_line

# Each block of these ends in a LayerNorm, so all their layers have about the same scale.
_POST_NORM = {
    "albert",
    "bart",
    "bert",
    "camembert",
    "deberta",
    "deberta-v2",
    "distilbert",
    "electra",
    "mpnet",
    "roberta",
    "xlm-roberta",
}
# These count positions from the padding id plus one, which costs them two.
_OFFSET_POSITIONS = {
    "camembert",
    "data2vec-text",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
}


@dataclass(frozen=True)
class Architecture:
    blocks: int
    width: int
    positions: int | None
    vocabulary: int
    left_context_only: bool
    layers_share_a_scale: bool
    has_segments: bool


def load_config(checkpoint: Checkpoint) -> PretrainedConfig:
    try:
        return AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
        )
    except Exception as error:  # transformers raises many unrelated types.
        advice = (
            "It brings its own code: if you trust it, set model.trust_remote_code=true."
            if "auto_map" in checkpoint.config and not checkpoint.trust_remote_code
            else "Check its config.json, or upgrade transformers."
        )
        raise ProbingError(
            f"model.path={checkpoint.name} cannot be loaded ({first_line(error)}). {advice}"
        ) from error


def describe(checkpoint: Checkpoint) -> Architecture:
    config = load_config(checkpoint)
    kind = config.model_type
    if not all(hasattr(config, key) for key in ("num_hidden_layers", "hidden_size", "vocab_size")):
        raise ProbingError(
            f"model.path={checkpoint.name} is a '{kind}' model, not a text transformer. "
            "Give a text encoder, a decoder or an encoder-decoder."
        )
    positions = getattr(config, "max_position_embeddings", None)
    if positions and kind in _OFFSET_POSITIONS:
        positions -= 2
    decoder_only = (
        kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and kind not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and not getattr(config, "is_encoder_decoder", False)
        and kind != "xlnet"
    )
    return Architecture(
        blocks=config.num_hidden_layers,
        width=config.hidden_size,
        positions=positions if positions and positions > 0 else None,
        vocabulary=config.vocab_size,
        left_context_only=decoder_only or bool(getattr(config, "is_decoder", False)),
        layers_share_a_scale=kind in _POST_NORM,
        has_segments=(getattr(config, "type_vocab_size", None) or 0) > 1,
    )
