"""Each kind of checkpoint gives the right model's vectors, or is refused with the cause."""

import argparse
import json
import os
import pickle
from pathlib import Path

import pytest
import torch
import transformers
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file

from probing import fingerprints
from probing.analyses.finetune.base_model import BaseModel
from probing.errors import ProbingError
from probing.models.checkpoint import essentials
from probing.models.model import RandomWeights, find_model
from probing.models.site import residual_sites
from probing.store.encoder_choice import EncoderChoice
from tests.models import cases
from tests.models.test_vectors import direct
from tests.support.models import choose, save_tiny

IDS = (2, 5, 7, 8, 3)


@pytest.fixture
def case(tmp_path):
    def build(name):
        torch.manual_seed(0)
        getattr(cases, name)(tmp_path / name)
        return tmp_path / name

    return build


def layers(path, ids=IDS, **options):
    return (
        EncoderChoice(find_model(str(path), **options), "32", "cpu")
        .build()
        .read_all([ids], residual_sites([0, 1, 2]))
    )


def right(folder, ids=IDS):
    return direct(transformers.AutoModel.from_pretrained(folder), ids)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def rewrite(folder, rename):
    path = folder / "model.safetensors"
    save_file({rename(k): x.clone() for k, x in load_file(path).items() if rename(k)}, path)


@pytest.mark.parametrize("name", ["opt_random_weights", "pickled_weights"])
def test_wrapped_and_pickled_weights_load(case, name):
    folder = case(name)
    assert_same(layers(folder), right(folder / "right"))


@pytest.mark.parametrize("name", ["mamba_layer_shift", "rwkv_layer_shift"])
def test_layers_start_with_the_embeddings_where_hidden_states_do_not(case, name):
    model = transformers.AutoModel.from_pretrained(folder := case(name)).requires_grad_(False)
    output = model(ids := torch.tensor([IDS]), output_hidden_states=True)
    expected = model.get_input_embeddings()(ids), output.hidden_states[0], output.last_hidden_state
    assert_same(layers(folder), [state[0] for state in expected])


@pytest.mark.parametrize(
    ("name", "was_right"),
    [("mamba_layer_shift", False), ("opt_random_weights", False), ("opt_projected", True)],
)
def test_only_a_model_that_once_gave_wrong_vectors_has_a_new_fingerprint(case, name, was_right):
    model = find_model(str(folder := case(name)))
    config = fingerprints.of_values([essentials(model.checkpoint.config)])
    released = fingerprints.of_values([config, fingerprints.of_file(folder / "model.safetensors")])
    assert (model.fingerprint == released) == was_right


def test_a_single_file_beside_newer_shards_is_refused(case):
    folder = case("stale_single_file")
    with pytest.raises(ProbingError, match=r"model\.safetensors\b.*model\.safetensors\.index"):
        find_model(str(folder))
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_text("an older copy, which is never read")
    assert_same(layers(folder), right(folder / "right"))
    shard = next(folder.glob("model-*"))
    shard.unlink()
    with pytest.raises(ProbingError, match=rf"index\.json.*{shard.name}"):
        find_model(str(folder))


def test_pickled_shards_load(case):
    folder = case("pickled_weights")
    state = torch.load(folder / "pytorch_model.bin")
    (folder / "pytorch_model.bin").unlink()
    shard_of = {key: f"pytorch_model-{n % 2}.bin" for n, key in enumerate(state)}
    for shard in set(shard_of.values()):
        part = {f"module.{key}": state[key] for key in state if shard_of[key] == shard}
        torch.save(part, folder / shard, _use_new_zipfile_serialization="0" in shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_same(layers(folder), right(folder / "right"))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_that_holds_code_is_refused(case):
    path = (folder := case("pickled_weights")) / "pytorch_model.bin"
    torch.save(torch.load(path) | {"extra": MakesAFolder()}, path)
    with pytest.raises(ProbingError, match=r"pytorch_model\.bin") as raised:
        layers(folder)
    assert isinstance(raised.value.__cause__, pickle.UnpicklingError)
    assert not Path("ran").exists()


@pytest.mark.parametrize("file", ["last.ckpt", "state_dict.pt"])
def test_a_file_of_weights_loads_with_its_base(case, file):
    folder = case("lightning_checkpoint")
    base = str(folder / "base")
    assert_same(layers(folder / file, base=base), right(folder / "right"))
    assert not torch.allclose(layers(folder / file, base=base)[2], layers(base)[2])
    assert find_model(str(folder / file), base=base).fingerprint != find_model(base).fingerprint
    with pytest.raises(ProbingError, match=r"model\.base="):
        find_model(str(folder / file))
    with pytest.raises(ProbingError, match=file):
        find_model(str(folder))


def test_a_lightning_checkpoint_may_hold_its_settings(case):
    path = (folder := case("lightning_checkpoint")) / "last.ckpt"
    settings = [argparse.Namespace(out=Path("out")), OmegaConf.create({"rates": [0.1], "a": {}})]
    torch.save(torch.load(path) | {"hyper_parameters": settings}, path)
    assert_same(layers(path, base=str(folder / "base")), right(folder / "right"))


def test_a_file_of_two_models_or_of_a_deeper_one_is_refused(case):
    folder = case("lightning_checkpoint")
    deeper = transformers.BertConfig(**cases.BLOCKS | {"num_hidden_layers": 3})
    wrong = {
        "'student.' and 'teacher.'": {"student": cases.bert(), "teacher": cases.bert()},
        "more blocks": {"model": transformers.BertForMaskedLM(deeper)},
    }
    for cause, modules in wrong.items():
        torch.save(torch.nn.ModuleDict(modules).state_dict(), folder / "wrong.pt")
        with pytest.raises(ProbingError, match=cause):
            layers(folder / "wrong.pt", base=str(folder / "base"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_saved_embeddings(case):
    folder, ids = case("lora_saved_embeddings"), (2, 198, 5, 199, 3)
    assert_same(layers(folder, ids), right(folder / "right", ids))
    assert choose(folder).build().load().get_input_embeddings().num_embeddings == 200


@pytest.mark.parametrize(
    ("name", "model_class", "part"),
    [
        ("dpr_context_encoder", "DPRContextEncoder", ""),
        ("gemma3_wrapper", "AutoModel", "language_model"),
        ("bert2bert", "EncoderDecoderModel", "encoder"),
    ],
)
def test_the_text_model_is_found_inside_a_wrapper(case, name, model_class, part):
    whole = getattr(transformers, model_class).from_pretrained(folder := case(name))
    expected = direct(whole.get_submodule(part), IDS)
    assert_same(layers(folder), expected)
    found = choose(folder).architecture
    assert (found.blocks, found.width, found.left_context_only) == (2, 16, "gemma" in name)
    twin = (
        choose(folder, RandomWeights(1, keep_embeddings=True))
        .build()
        .read_all([IDS], residual_sites([2]))[0]
    )
    assert not torch.allclose(twin, expected[2], atol=1e-3)


def test_a_projected_top_layer_cannot_be_mixed_and_the_error_names_a_mode(case, train):
    folder = case("opt_projected")
    assert_same(layers(folder), right(folder))
    small = [f"model.path={folder}", "task=pos", "data=sample", "data.limit=10"]
    assert "probe=top" in train(*small).err


def test_an_older_sentence_transformers_folder(tmp_path):
    inner = save_tiny(tmp_path / "0_Transformer")
    (tmp_path / "modules.json").write_text('[{"path": "0_Transformer"}, {"path": "1_Pooling"}]')
    assert_same(layers(tmp_path), right(inner))


def test_a_trainers_folder_names_its_checkpoints(tmp_path):
    for step in (1000, 500):
        (tmp_path / f"checkpoint-{step}").mkdir()
    with pytest.raises(ProbingError, match="checkpoint-500, checkpoint-1000"):
        find_model(str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "absent", "is_used"),
    [
        ("bert", "pooler.", False),
        ("bert", "token_type_embeddings", True),
        ("llama", "norm.weight", True),
        ("gpt2", "ln_f.bias", True),
        ("t5", "decoder.", False),
    ],
)
def test_a_tensor_may_be_absent_only_if_no_layer_depends_on_it(tmp_path, kind, absent, is_used):
    expected = layers(save_tiny(tmp_path, kind))
    rewrite(tmp_path, lambda key: None if key.startswith(absent) or f"s.{absent}" in key else key)
    if is_used:
        with pytest.raises(ProbingError, match=f"{absent}.*would be random"):
            layers(tmp_path)
    else:
        assert_same(layers(tmp_path), expected)


def test_a_class_cannot_excuse_a_random_tensor(tmp_path, monkeypatch):
    rewrite(save_tiny(tmp_path), lambda key: None if "position_embeddings" in key else key)
    monkeypatch.setattr(transformers.BertModel, "_keys_to_ignore_on_load_missing", ["position_e"])
    with pytest.raises(ProbingError, match="position_embeddings"):
        layers(tmp_path)


def test_fine_tuning_needs_the_decoder_too(tmp_path):
    rewrite(save_tiny(tmp_path, "bart"), lambda key: None if "decoder.embed_pos" in key else key)
    with pytest.raises(ProbingError, match=r"decoder\.embed_positions"):
        base = BaseModel(find_model(str(tmp_path)).checkpoint)
        base.load(transformers.AutoModelForSequenceClassification, 0)


def test_a_wrapper_is_not_fine_tuned_since_truncating_it_would_do_nothing(case):
    with pytest.raises(ProbingError, match="not fine-tuned"):
        BaseModel(find_model(str(case("gemma3_wrapper"))).checkpoint, truncate=1)


def test_a_trusted_models_own_forward_pass_is_not_bypassed(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    folder = save_tiny(tmp_path / "mine", model_class=transformers.AutoModelForMaskedLM)
    expected = right(folder, tuple(piece + 1 for piece in IDS))
    (folder / "mine.py").write_text(
        "import transformers\n"
        "class Mine(transformers.BertForMaskedLM):\n"
        "    def forward(self, input_ids, **more):\n"
        "        return super().forward(input_ids + 1, **more)\n"
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoModel": "mine.Mine"}})
    )
    assert_same(layers(folder, trust_remote_code=True), expected)


def test_large_files_are_hashed_once_until_they_change(tmp_path, monkeypatch):
    monkeypatch.setattr("probing.models.weight_files._REMEMBERED_FROM_BYTES", 0)
    monkeypatch.setattr("probing.models.weight_files._SETTLED_NS", 0)
    read, of_file = [], fingerprints.of_file
    monkeypatch.setattr(fingerprints, "of_file", lambda path: read.append(path) or of_file(path))
    first = find_model(str(save_tiny(tmp_path))).fingerprint
    assert (find_model(str(tmp_path)).fingerprint, len(read)) == (first, 1)
    assert find_model(str(save_tiny(tmp_path, seed=1))).fingerprint != first
