"""What a model's config says about it: depth, width, reach and direction."""

from dataclasses import dataclass
from typing import Any

import transformers
from transformers import AutoConfig, PretrainedConfig
from transformers.models.auto import modeling_auto

from probing.errors import ProbingError, first_line
from probing.models.checkpoint import Checkpoint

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
# The heads that transformers lists for these say otherwise.
_BOTH_WAYS = {"blip_text_model", "cpmant", "embedding_gemma2_text", "xlnet"}
_ONE_WAY = {
    *(f"{x}_text_model" for x in ("aimv2", "clip", "clipseg", "groupvit", "metaclip_2", "xclip")),
    *("owlv2_text_model", "owlvit_text_model", "higgs_audio_v2", "imagegpt"),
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


def model_class_of(config: Any) -> Any:
    """The class that holds a checkpoint's text model."""
    if config.model_type == "dpr":  # AutoModel takes each of DPR's three for the question encoder.
        return getattr(transformers, (config.architectures or ["DPRQuestionEncoder"])[0])
    if type(config) not in transformers.MODEL_MAPPING and not hasattr(config, "auto_map"):
        for task in ("CausalLM", "Seq2SeqLM", "ImageTextToText"):
            if (
                type(config)
                in (auto := getattr(transformers, f"AutoModelFor{task}"))._model_mapping
            ):
                return auto
        return getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
    return transformers.AutoModel


def describe(checkpoint: Checkpoint) -> Architecture:
    """Of its text model, or of an encoder-decoder's encoder."""
    whole = load_config(checkpoint)
    config = _text_config(whole)
    kind, blocks = config.model_type, _blocks(config)
    if not (blocks and all(getattr(config, key, None) for key in ("hidden_size", "vocab_size"))):
        raise ProbingError(
            f"model.path={checkpoint.name} is a '{whole.model_type}' model, which has no stack of "
            "blocks that reads text. Give a text encoder, a decoder or an encoder-decoder."
        )
    positions = getattr(config, "max_position_embeddings", None)
    if positions and kind in _OFFSET_POSITIONS:
        positions -= 2
    return Architecture(
        blocks=blocks,
        width=config.hidden_size,
        positions=positions if positions and positions > 0 else None,
        vocabulary=config.vocab_size,
        left_context_only=_is_causal(whole, config),
        layers_share_a_scale=kind in _POST_NORM,
        has_segments=(getattr(config, "type_vocab_size", None) or 0) > 1,
    )


def _text_config(config: Any) -> Any:
    for name in ("encoder", "text_config"):
        if isinstance(inner := getattr(config, name, None), PretrainedConfig):
            return _text_config(inner)
    return config


def _blocks(config: Any) -> int | None:
    """How many a text goes through."""
    blocks = getattr(config, "num_hidden_layers", None)
    if not isinstance(blocks, int):
        return None
    if config.model_type == "longcat_flash":  # It counts the two halves of a block.
        return config.num_layers
    if config.model_type == "dory":  # Its middle blocks run several times.
        return blocks + config.n_recurrent_layers * (config.n_recurrent_loops - 1)
    if config.model_type == "mllama_text_model":  # These are skipped without an image.
        return blocks - len(config.cross_attention_layers)
    return blocks


def _is_causal(whole: Any, config: Any) -> bool:
    both_ways = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    if both_ways or getattr(config, "is_causal", None) is False:
        return False
    if getattr(whole, "is_encoder_decoder", False) or config.model_type in _BOTH_WAYS:
        return False
    kinds = {whole.model_type, config.model_type}
    generates = kinds & {
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }
    encodes = kinds & {*modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "bert-generation"}
    if config.model_type in _ONE_WAY or config.model_type.endswith("_text"):
        generates = kinds  # That suffix marks the text model of a multimodal decoder.
    return bool((generates and not encodes) or getattr(config, "is_decoder", False))
