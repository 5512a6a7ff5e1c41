"""A model is loaded whole or refused: no tensor or scale is dropped, and none is misread."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from probing import environment, fingerprints
from probing.analyses.finetune.base_model import BaseModel
from probing.errors import ProbingError
from probing.models.model import find_model
from probing.store.caching import open_features
from probing.store.store import FeatureStore
from probing.terminal import Notes
from tests.models.test_checkpoints import IDS, assert_same, layers, right
from tests.support.models import choose, save_tiny, tiny_tokenizer

CAUSAL = transformers.AutoModelForCausalLM
CLASSIFIER = transformers.AutoModelForSequenceClassification


def configure(folder, file="config.json", **keys):
    path = folder / file
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
    return folder


def tensors_of(folder):
    return {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}


def add_tensors(folder, tensors):
    save_file(tensors_of(folder) | tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def quantize_to_fp8(folder, scale_name="weight_scale_inv", block=16):
    """Quantise each projection block by block, and return the weights that the file then means."""
    meant, quantized = tensors_of(folder), {}
    for key in [key for key in meant if key.endswith("_proj.weight")]:
        rows, columns = meant[key].shape
        scales = (torch.rand(-(-rows // block), -(-columns // block)) + 1) / 1000
        of_values = scales.repeat_interleave(block, 0).repeat_interleave(block, 1)[:rows, :columns]
        quantized[key] = (meant[key] / of_values).to(torch.float8_e4m3fn)
        quantized[key.removesuffix("weight") + scale_name] = scales
        meant[key] = quantized[key].float() * of_values
    add_tensors(folder, quantized)
    return meant


def save_fp8(folder, **changes):
    """Return a folder that holds the same model in float32."""
    meant = quantize_to_fp8(save_tiny(folder, "llama", CAUSAL, **changes))
    configure(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    return add_tensors(save_tiny(folder / "right", "llama", CAUSAL, **changes), meant)


def every_way_to_load(folder):
    model = find_model(str(folder))
    return [
        model.load,
        lambda: model.load_with_head(CLASSIFIER),
        lambda: BaseModel(model.checkpoint).load(CLASSIFIER, pad_id=0),
    ]


def assert_refused(folder, named):
    for load in every_way_to_load(folder):
        with pytest.raises(ProbingError, match=named):
            load()


def test_scales_that_no_config_announces_are_refused(tmp_path):
    quantize_to_fp8(save_tiny(tmp_path, "llama", CAUSAL), "weight_scale")
    assert_refused(tmp_path, r"layers\.0\.mlp\.down_proj\.weight_scale")


@pytest.mark.parametrize("model_class", [transformers.AutoModel, CAUSAL])
def test_spare_biases_are_refused(tmp_path, model_class):
    save_tiny(tmp_path, "llama", model_class, attention_bias=True)
    assert_refused(configure(tmp_path, attention_bias=False), r"self_attn\.k_proj\.bias")


@pytest.mark.parametrize(
    ("kind", "key", "named"),
    [
        ("bert", "num_hidden_layers", r"encoder\.layer\.1\."),
        ("gpt2", "n_layer", r"h\.1\."),
        ("t5", "num_layers", r"encoder\.block\.1\."),
    ],
)
def test_more_blocks_than_the_config_says_are_refused(tmp_path, kind, key, named):
    assert_refused(configure(save_tiny(tmp_path, kind, CLASSIFIER), **{key: 1}), named)


def test_a_spare_tensor_of_the_final_norm_is_refused(tmp_path):
    add_tensors(save_tiny(tmp_path, "llama", CAUSAL), {"model.norm.bias": torch.ones(32)})
    assert_refused(tmp_path, r"norm\.bias")


def test_a_spare_tensor_of_the_head_matters_only_where_the_head_is_used(tmp_path):
    expected = layers(save_tiny(tmp_path, "llama", CLASSIFIER))
    assert_same(layers(add_tensors(tmp_path, {"score.bias": torch.ones(2)})), expected)
    model = find_model(str(tmp_path))
    with pytest.raises(ProbingError, match=r"score\.bias"):
        model.load_with_head(CLASSIFIER)
    with pytest.raises(ProbingError, match=r"score\.bias"):
        BaseModel(model.checkpoint, eval_only=True).load(CLASSIFIER, pad_id=0)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("gpt2", ["h.0.attn.bias", "h.0.attn.masked_bias"]),
        ("gpt_neox", ["layers.1.attention.bias", "layers.1.attention.rotary_emb.inv_freq"]),
        ("bert", ["embeddings.position_ids", "cls.seq_relationship.weight", "crf.transitions"]),
        ("deberta", ["embeddings.word_embeddings._weight"]),
    ],
)
def test_old_buffers_and_other_heads_do_no_harm(tmp_path, kind, keys):
    expected = layers(save_tiny(tmp_path, kind))
    assert_same(layers(add_tensors(tmp_path, {key: torch.ones(4) for key in keys})), expected)


def test_blocks_may_be_left_out_on_purpose(tmp_path):
    checkpoint = find_model(str(save_tiny(tmp_path, "llama", CAUSAL))).checkpoint
    assert len(BaseModel(checkpoint, truncate=1).load(CLASSIFIER, pad_id=0).model.layers) == 1
    configure(tmp_path, num_hidden_layers=1, num_nextn_predict_layers=1)
    assert len(find_model(str(tmp_path)).load().layers) == 1


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "modelopt"),
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"bits": 4, "group_size": 64}, "unknown"),
    ],
)
def test_a_quantisation_that_cannot_be_undone_is_named(tmp_path, settings, method):
    configure(save_tiny(tmp_path, "llama"), quantization_config=settings)
    with pytest.raises(ProbingError, match=f"{method}.*quantization_config"):
        find_model(str(tmp_path))


def test_fp8_is_dequantised_also_beside_a_gpu_that_could_run_it(tmp_path, monkeypatch):
    expected = right(save_fp8(tmp_path))
    quantizer = transformers.quantizers.quantizer_finegrained_fp8.FineGrainedFP8HfQuantizer
    # On such a GPU, this check leaves the weights quantised.
    monkeypatch.setattr(quantizer, "validate_environment", lambda *_, **__: None)
    assert_same(layers(tmp_path), expected)
    rounded = layers(tmp_path, dtype="bfloat16")[2]
    assert (rounded - expected[2]).norm() < 0.02 * expected[2].norm()


def test_a_model_tuned_from_fp8_is_saved_as_an_ordinary_one(tmp_path):
    expected = right(save_fp8(tmp_path / "fp8"))
    tuned = BaseModel(find_model(str(tmp_path / "fp8")).checkpoint).load(CLASSIFIER, pad_id=0)
    for part in (tuned, tiny_tokenizer()):
        part.save_pretrained(tmp_path / "tuned")
    assert_same(layers(tmp_path / "tuned"), expected)
    assert {x.dtype for x in tensors_of(tmp_path / "tuned").values()} == {torch.float32}


def test_fp8_with_a_lost_scale_or_a_partial_block_is_refused(tmp_path):
    save_fp8(tmp_path / "partial", intermediate_size=24)
    with pytest.raises(ProbingError, match=r"down_proj\.weight.*partial"):
        find_model(str(tmp_path / "partial"))
    save_fp8(tmp_path)
    kept = {key: x for key, x in tensors_of(tmp_path).items() if "1.mlp.up_proj.weight_" not in key}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(ProbingError, match=r"1\.mlp\.up_proj\.weight_scale_inv"):
        find_model(str(tmp_path))


def test_mxfp4_experts_are_dequantised(tmp_path):
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = transformers.GptOssForCausalLM(
        transformers.GptOssConfig(vocab_size=len(tokenizer), num_local_experts=4, **sizes, **heads)
    )
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    tensors = model.state_dict()
    for key in [key for key in tensors if key.endswith(("gate_up_proj", "down_proj"))]:
        weight = tensors.pop(key)
        codes = torch.randint(16, weight.mT.shape, dtype=torch.uint8)  # A row is one block of 32.
        weight.copy_(torch.cat([magnitudes, -magnitudes])[codes.long()].mT / 32)
        tensors[f"{key}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4)[:, :, None]
        tensors[f"{key}_scales"] = torch.full((*codes.shape[:2], 1), 127 - 5, dtype=torch.uint8)
    model.save_pretrained(tmp_path / "right")
    for part in (model.config, tokenizer):
        part.save_pretrained(tmp_path)
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    configure(tmp_path, quantization_config={"quant_method": "mxfp4"})
    assert_same(layers(tmp_path), right(tmp_path / "right"))


def test_features_that_an_earlier_release_stored_are_not_read(tmp_path):
    sound = choose(save_tiny(tmp_path / "sound", "llama"))
    misread = save_tiny(tmp_path / "misread", "llama", attention_bias=True)
    misread = choose(configure(misread, attention_bias=False))
    store = FeatureStore(environment.cache_dir())
    with open_features(request := sound.request([IDS], [1]), sound.build(), store, Notes()):
        pass
    released_key = fingerprints.of_values([misread.model.fingerprint, "32"])[:24]
    (store.root / request.encoder_key).rename(store.root / released_key)
    with (
        pytest.raises(ProbingError, match=r"k_proj\.bias"),
        open_features(misread.request([IDS], [1]), misread.build(), store, Notes()),
    ):
        pass
    assert store.prune(0) > 0
