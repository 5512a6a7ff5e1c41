import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from probing.errors import ProbingError
from probing.models.model import find_model
from probing.models.site import residual_sites
from tests.models.test_vectors import LONG, direct
from tests.support.models import choose, save_tiny

ADAPTERS = {
    "causal": ("llama", transformers.AutoModelForCausalLM, "CAUSAL_LM", {}),
    "classifier": (
        "bert",
        transformers.AutoModelForSequenceClassification,
        "SEQ_CLS",
        {"num_labels": 3},
    ),
    "masked": ("roberta", transformers.AutoModelForMaskedLM, None, {}),
    "bare": ("bert", transformers.AutoModel, "FEATURE_EXTRACTION", {}),
    "seq2seq": ("t5", transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM", {}),
}


def save_adapter(folder, case):
    kind, model_class, task, options = ADAPTERS[case]
    base = model_class.from_pretrained(save_tiny(folder / "base", kind), **options)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=task, init_lora_weights=False))
    model.save_pretrained(folder / "adapter")
    return model


@pytest.mark.parametrize("case", ADAPTERS)
def test_states_are_the_adapted_models_and_not_the_bases(tmp_path, case):
    unmerged = save_adapter(tmp_path, case).get_base_model()
    expected = direct(unmerged.encoder if case == "seq2seq" else unmerged.base_model, LONG)[2]
    adapter, base = choose(tmp_path / "adapter"), choose(tmp_path / "base")
    torch.testing.assert_close(
        adapter.build().read_all([LONG], residual_sites([2]))[0], expected, atol=1e-4, rtol=1e-4
    )
    assert not torch.allclose(
        base.build().read_all([LONG], residual_sites([2]))[0], expected, atol=1e-3
    )
    assert adapter.model.fingerprint != base.model.fingerprint


@pytest.mark.parametrize("fault", ["renamed", "missing"])
def test_unmatched_adapter_keys_are_an_error(tmp_path, fault):
    save_adapter(tmp_path, "causal")
    path = tmp_path / "adapter/adapter_model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    key, tensor = tensors.popitem()
    save_file(tensors | ({f"wrapper.{key}": tensor} if fault == "renamed" else {}), path)
    module = key.split(".lora_")[0].split(".", 2)[2]
    with pytest.raises(ProbingError, match=rf"{module}\.lora_.*task_type"):
        choose(tmp_path / "adapter").build().load()


def test_a_moved_base_can_be_named(tmp_path):
    save_adapter(tmp_path, "bare")
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(ProbingError, match=r"model\.base="):
        find_model(str(tmp_path / "adapter"))
    assert find_model(str(tmp_path / "adapter"), base=str(moved)).checkpoint.folder == moved


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_added_tokens_and_a_tied_output_layer(tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "base", "gpt2"))
    base.resize_token_embeddings(base.config.vocab_size + 2)
    targets = ["c_attn", "lm_head"]
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    ids = (*LONG, base.config.vocab_size - 1)
    found = choose(tmp_path / "adapter").build().read_all([ids], residual_sites([0, 1, 2]))
    torch.testing.assert_close(found, direct(base.base_model, ids), atol=1e-4, rtol=1e-4)
