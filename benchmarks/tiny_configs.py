"""Shrink any architecture's default config to a few narrow blocks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from transformers import PretrainedConfig

BLOCKS, VOCABULARY = 3, 128

_SIZES = {
    BLOCKS: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth "
    "num_encoder_layers num_decoder_layers num_blocks l_layers",
    VOCABULARY: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size "
    "decoder_vocab_size entity_vocab_size unpadded_vocab_size",
    64: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim "
    "word_embed_proj_dim attention_hidden_size lru_width out_hidden_size projection_dim "
    "input_embedding_size output_embedding_size pooler_hidden_size",
    32: "intermediate_size ffn_dim d_ff d_inner n_inner dff hidden_dim encoder_ffn_dim dim_ff "
    "decoder_ffn_dim ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size "
    "shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size q_lora_rank "
    "kv_lora_rank dense_intermediate_size moe_shared_expert_intermediate_size o_lora_rank",
    4: "num_attention_heads num_heads n_head n_heads num_key_value_heads encoder_attention_heads "
    "decoder_attention_heads num_encoder_attention_heads num_decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts zero_expert_num kv_n_heads",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts num_experts_per_token moe_top_k",
    1: "n_group topk_group first_k_dense_replace n_groups num_expert_group",
    0: "num_kv_shared_layers",
}
_HEAD_SIZES = {16: "head_dim d_kv d_head dim_head rotary_dim attention_head_dim kv_channels"}
_NEEDED = re.compile("expert|^head_dim|key_value_heads|^vocab_size")
_MROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
# What the sizes above leave inconsistent.
_OWN: dict[str, dict[str, Any]] = {
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "dory": {"n_input_layers": 1, "n_output_layers": 1, "n_recurrent_layers": 1},
    "zaya": {"num_experts_per_tok": 1},
    "zamba": {
        "num_hidden_layers": 6,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "layers_block_type": None,
        "attention_hidden_size": 128,
        "attention_head_dim": 32,
    },
    "kolibri1_1": {"index_num_heads": 1},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "dots1": {"n_shared_experts": 1},
    "emu3": {"vocabulary_map": {"<image>": 100, "<|extra_200|>": 101}},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local", "global"], 1]]},
    "granitemoehybrid": _MAMBA,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mamba2": {"num_heads": 8, "head_dim": 16, "chunk_size": 8},
    "mllama_text_model": {"num_hidden_layers": BLOCKS + 1, "cross_attention_layers": [1]},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 4, "clip_qkv": 8.0}},
    "esm": {"pad_token_id": 1, "mask_token_id": 4},
    "layoutlmv3": {"coordinate_size": 12, "shape_size": 8, "visual_embed": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention", "conv"]},
    "lilt": {"hidden_size": 96},
    "reformer": {
        "axial_pos_embds_dim": [32, 32],
        "attn_layers": ["local"] * BLOCKS,
        "is_decoder": False,
    },
    "zamba2": {
        "attention_hidden_size": 128,
        "attention_head_dim": 32,
        "hybrid_layer_ids": [1],
        "layers_block_type": ["mamba", "hybrid", "mamba"],
    },
    **dict.fromkeys(
        ("glm4v_text", "glm_ocr_text", "qwen2_vl_text", "qwen2_5_vl_text", "qwen2_5_omni_text"),
        _MROPE,
    ),
    "xmod": {"default_language": "en_XX"},
}


def tiny_configs(config_class: Any) -> Iterator[Callable[[], Any]]:
    """Ways to make one, since no one rule suits every architecture."""
    for rules in product((True, False), repeat=2):
        yield partial(lambda *chosen: _shrunk(config_class(), *chosen), *rules)


def _shrunk(default: Any, narrow_heads: bool, cuts_lists: bool) -> Any:
    """Return a copy of a default config, and of those nested in it, with tiny sizes."""
    sizes = {key: size for size, keys in _SIZES.items() for key in keys.split()}
    if narrow_heads:
        sizes |= {key: size for size, keys in _HEAD_SIZES.items() for key in keys.split()}
    stated = vars(default)
    depths = {stated.get(key) for key in _SIZES[BLOCKS].split()}
    changes: dict[str, Any] = {}
    for key, value in stated.items():
        if isinstance(value, PretrainedConfig):
            changes[key] = _shrunk(value, narrow_heads, cuts_lists)
        elif key in sizes and (type(value) is int or (value is None and _NEEDED.search(key))):
            changes[key] = sizes[key]
        elif key.endswith("token_id") and isinstance(value, int) and "pad" in key:
            changes[key] = min(value, 1)
        elif isinstance(value, list) and len(value) in depths and cuts_lists:
            kinds = [x for n, x in enumerate(value) if x not in value[:n]]
            changes[key] = [sizes[key]] * BLOCKS if key in sizes else (kinds * BLOCKS)[:BLOCKS]
    return type(default)(**changes | _OWN.get(default.model_type, {}))
