"""An adapter gives peft's own vectors, or is refused with the cause."""

from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import probing
from probing.errors import ProbingError
from probing.models import memory
from probing.models.adapters import merged_weights
from probing.models.graft import Graft
from probing.models.model import Model, find_model
from probing.models.site import residual_sites
from tests.models.test_checkpoints import IDS, assert_same, layers
from tests.models.test_memory import encoder, save_in, size
from tests.models.test_vectors import direct
from tests.models.test_whole_models import CAUSAL, CLASSIFIER, configure
from tests.support.models import CONFIGS, save_tiny, save_tuned, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def train_adapter(base, folder, model_class=CAUSAL, task="CAUSAL_LM", **options):
    """Save an adapter whose tensors have moved as if by training, and return peft's model."""
    torch.manual_seed(0)
    model = model_class.from_pretrained(base, dtype=torch.float32)
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type=task, r=4, **options)).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


def states_of(adapted):
    return direct(adapted.get_base_model().base_model, IDS)


@pytest.fixture
def base(tmp_path):
    return save_tiny(tmp_path / "base", "llama", CAUSAL)


@pytest.fixture
def expert_adapter(tmp_path, monkeypatch):
    """peft's model of an adapter, in `tmp_path`, on a mixture of experts that counts as large."""
    tokenizer = tiny_tokenizer()
    config = transformers.MixtralConfig(
        **CONFIGS["llama"], vocab_size=len(tokenizer), num_key_value_heads=2, num_local_experts=4
    )
    torch.manual_seed(0)
    for part in (tokenizer, transformers.MixtralForCausalLM(config).bfloat16()):
        part.save_pretrained(tmp_path / "base")
    targets = ["experts.gate_up_proj", "experts.down_proj", "gate.weight"]
    monkeypatch.setattr(memory, "LARGE", 0)
    return train_adapter(
        tmp_path / "base", tmp_path, target_modules=["q_proj"], target_parameters=targets
    )


def test_a_lora_on_16_bit_experts_gives_pefts_vectors_at_every_pass(tmp_path, expert_adapter):
    narrow, wide = encoder(tmp_path), encoder(tmp_path, "float32")
    expected = states_of(expert_adapter)
    for model in (narrow, narrow, narrow, wide, wide):
        assert_same(model.read_all([IDS], residual_sites([0, 1, 2])), expected)
    assert not torch.allclose(layers(tmp_path / "base")[2], expected[2], atol=0.01)
    assert size(narrow.load()) < 0.7 * size(wide.load())


def test_a_lora_on_experts_can_be_measured_and_reverted(tmp_path, expert_adapter):
    model = find_model(str(tmp_path))
    expected = states_of(expert_adapter)[2]
    merged = dict(expert_adapter.merge_and_unload().model.named_parameters())
    assert_same({k: x.float() for k, x in merged_weights(model.load_stack())}, merged)
    graft = Graft(model.load_stack(), model.checkpoint, Model(model.checkpoint))
    assert_same(graft.model(torch.tensor([IDS]))[0][0], expected)
    graft.revert([1, 2])
    assert_same(graft.model(torch.tensor([IDS]))[0][0], layers(tmp_path / "base")[2])


@pytest.mark.parametrize("initialisation", ["pissa", "olora"])
def test_an_exact_decomposition_of_a_large_base_is_repeated(base, monkeypatch, initialisation):
    save_in(torch.bfloat16, base, CAUSAL)
    adapted = train_adapter(base, "adapter", init_lora_weights=initialisation)
    monkeypatch.setattr(memory, "LARGE", 0)
    assert_same(layers("adapter"), states_of(adapted))


@pytest.mark.parametrize("initialisation", ["pissa_niter_4", "corda", "lora_ga"])
def test_a_change_of_the_base_that_cannot_be_repeated_is_refused(base, tmp_path, initialisation):
    train_adapter(base, tmp_path)
    configure(tmp_path, "adapter_config.json", init_lora_weights=initialisation)
    with pytest.raises(ProbingError, match=f"{initialisation}.*path_initial_model_for_weight_conv"):
        layers(tmp_path)


def test_replicated_layers_are_named(base):
    train_adapter(base, "adapter", layer_replication=[[0, 2], [1, 2]])
    with pytest.raises(ProbingError, match="layer_replication"):
        layers("adapter")


def drop_tensors(folder, part):
    file = folder / "adapter_model.safetensors"
    save_file({key: x.clone() for key, x in load_file(file).items() if part not in key}, file)


@pytest.mark.parametrize(("kind", "head"), [("llama", "score"), ("bert", "classifier")])
def test_an_adapter_without_its_head_is_probed_but_its_head_is_absent(tmp_path, kind, head):
    base = save_tiny(tmp_path / "base", kind, CLASSIFIER)
    adapted = train_adapter(base, tmp_path, CLASSIFIER, "SEQ_CLS")
    assert not find_model(str(tmp_path)).load_with_head(CLASSIFIER).absent_weights
    drop_tensors(tmp_path, head)
    assert_same(layers(tmp_path), states_of(adapted))
    assert f"{head}.weight" in find_model(str(tmp_path)).load_with_head(CLASSIFIER).absent_weights


def test_an_adapter_without_its_trained_norm_is_refused(base, tmp_path):
    train_adapter(base, tmp_path, modules_to_save=["input_layernorm"])
    drop_tensors(tmp_path, "input_layernorm")
    with pytest.raises(ProbingError, match=r"input_layernorm\.weight.*modules_to_save"):
        layers(tmp_path)


def test_an_adapter_beside_other_full_weights_is_refused(base, tmp_path):
    train_adapter(base, tmp_path)
    save_tuned(base, tmp_path, CAUSAL, size=0.001)
    with pytest.raises(ProbingError, match=r"adapter_model\.safetensors.*\(model\.safetensors"):
        find_model(str(tmp_path))
    # transformers itself puts the adapter on the weights beside it.
    expected = direct(CAUSAL.from_pretrained(tmp_path).model, IDS)
    assert_same(layers(tmp_path, base=str(tmp_path)), expected)


@pytest.mark.parametrize("copy", ["merged", "merged in bf16", "base"])
def test_an_adapter_may_lie_beside_its_merged_copy_or_its_base(base, tmp_path, copy):
    adapted = train_adapter(base, tmp_path)
    expected = states_of(adapted)
    full = adapted.unload() if copy == "base" else adapted.merge_and_unload()
    full.to(torch.bfloat16 if "bf16" in copy else torch.float32).save_pretrained(tmp_path)
    assert_same(layers(tmp_path), expected)


def test_a_base_with_an_adapter_of_its_own_is_refused(base):
    train_adapter(base, "second")
    train_adapter(base, base)
    with pytest.raises(
        ProbingError, match=rf"model\.path=second.*{Path(base).name}.*adapter.*base="
    ):
        find_model("second")


def test_a_qlora_adapter_works_on_its_16_bit_base(base, tmp_path):
    adapted = train_adapter(base, tmp_path / "qlora")
    packed = configure(
        save_tiny(tmp_path / "4bit", "llama", CAUSAL, seed=5),
        quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True},
    )
    configure(tmp_path / "qlora", "adapter_config.json", base_model_name_or_path=str(packed))
    with pytest.raises(ProbingError, match=r"bitsandbytes.*model\.base="):
        find_model("qlora")
    assert_same(layers("qlora", base=str(base)), states_of(adapted))

    texts = [f"the cat saw {number} dogs" for number in range(8)]
    result = probing.locate_change(str(base), "qlora", texts, {"logger": "none"})
    assert (
        result.record["fingerprints"]["weights"] == find_model("qlora", base=str(base)).fingerprint
    )
    assert "adapter_base" in [note["kind"] for note in result.record["notes"]]
