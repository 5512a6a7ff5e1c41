"""Which vectors the encoder gives, against direct calls to transformers."""

import json
import re

import pytest
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from probing.errors import ProbingError
from probing.models.loading import _MissingWeights
from probing.models.model import RandomWeights, find_model
from probing.models.site import LEXICAL, residual_sites
from probing.store.features import LiveFeatures
from tests.support.models import CONFIGS, choose, save_tiny

SHORT, LONG = (2, 30, 31, 3), (2, 40, 41, 42, 43, 44, 45, 46, 3)


def direct(model, ids):
    with torch.no_grad():
        states = model.eval()(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return [state[0] for state in states]


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_layer_equals_a_direct_call_whatever_the_batch_or_depth(tmp_path, kind):
    choice = choose(save_tiny(tmp_path, kind))
    model = transformers.AutoModel.from_pretrained(tmp_path)
    expected = direct(model.get_encoder() if kind in ("t5", "bart") else model, SHORT)
    encoder = choice.build()
    assert choice.architecture.blocks == len(expected) - 1 == 2
    assert choice.architecture.left_context_only == (kind in ("gpt2", "gpt_neox", "llama"))
    for layer, vectors in enumerate(expected):
        (batched,) = encoder.read_all([SHORT, LONG], residual_sites([layer]))
        torch.testing.assert_close(batched[: len(SHORT)], vectors, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_random_twin_differs_and_repeats(tmp_path, kind):
    save_tiny(tmp_path, kind)
    state = torch.get_rng_state()
    trained, first, again, other = (
        choose(tmp_path, random).build().read_all([LONG], residual_sites([LEXICAL, 2]))
        for random in (None, RandomWeights(0), RandomWeights(0), RandomWeights(1))
    )
    for layer in range(2):
        assert torch.equal(first[layer], again[layer])
        assert not torch.allclose(first[layer], trained[layer])
        assert not torch.allclose(first[layer], other[layer])
    assert torch.equal(state, torch.get_rng_state())


def test_the_random_twin_can_keep_its_embeddings(tiny_bert):
    trained = choose(tiny_bert).build().read_all([LONG], residual_sites([LEXICAL, 2]))
    kept = (
        choose(tiny_bert, RandomWeights(keep_embeddings=True))
        .build()
        .read_all([LONG], residual_sites([LEXICAL, 2]))
    )
    assert [torch.equal(a, b) for a, b in zip(kept, trained, strict=True)] == [True, False]


def test_lexical_is_the_normed_embedding_without_position(tiny_bert):
    lexical, layer_0 = choose(tiny_bert).build().read_all([(30, 30)], residual_sites([LEXICAL, 0]))
    embeddings = transformers.AutoModel.from_pretrained(tiny_bert).embeddings
    expected = embeddings.LayerNorm(embeddings.word_embeddings.weight[[30, 30]])
    torch.testing.assert_close(lexical, expected)
    assert not torch.allclose(layer_0[0], layer_0[1])


def test_a_pass_stops_at_the_deepest_layer_needed(tiny_bert):
    encoder, calls = choose(tiny_bert).build(), []
    encoder.load().encoder.layer[1].output.register_forward_hook(lambda *_: calls.append(1))
    encoder.read_all([SHORT], residual_sites([1]))
    assert not calls
    encoder.read_all([SHORT], residual_sites([2]))
    assert calls


def test_train_mode_leaves_dropout_off(tiny_bert):
    encoder = choose(tiny_bert).build()
    before = encoder.read_all([LONG], residual_sites([2]))[0]
    LiveFeatures(encoder, [LONG], [2]).train()
    assert torch.equal(encoder.read_all([LONG], residual_sites([2]))[0], before)


def test_bf16_is_near_float32_and_has_its_own_store_key(tiny_bert):
    full, half = choose(tiny_bert), choose(tiny_bert, precision="bf16")
    a, b = (choice.build().read_all([LONG], residual_sites([2]))[0] for choice in (full, half))
    assert not torch.equal(a, b)
    assert torch.cosine_similarity(a, b).min() > 0.999
    assert full.request([], [2]).encoder_key != half.request([], [2]).encoder_key


def test_a_task_head_is_dropped_and_half_weights_become_float32(tmp_path):
    save_tiny(tmp_path, model_class=transformers.AutoModelForQuestionAnswering)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path).half()
    model.save_pretrained(tmp_path)
    (found,) = choose(tmp_path).build().read_all([SHORT], residual_sites([2]))
    torch.testing.assert_close(found, direct(model.float().bert, SHORT)[2])


def test_keys_with_the_wrong_prefix_are_an_error(tmp_path):
    weights = save_tiny(tmp_path) / "model.safetensors"
    save_file({f"wrapper.{k}": v.clone() for k, v in load_file(weights).items()}, weights)
    with pytest.raises(_MissingWeights, match=r"'wrapper\."):
        find_model(str(tmp_path)).load()


def test_a_cut_weights_file_is_an_error(tmp_path):
    weights = save_tiny(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ProbingError, match=re.escape(str(tmp_path))) as raised:
        find_model(str(tmp_path)).load()
    assert isinstance(raised.value.__cause__, SafetensorError)


def test_a_folder_without_a_tokenizer_can_borrow_one(tmp_path, tiny_bert):
    for path in save_tiny(tmp_path).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ProbingError, match=r"model\.tokenizer="):
        find_model(str(tmp_path))
    assert (
        find_model(str(tmp_path), tokenizer=str(tiny_bert)).checkpoint.tokenizer_folder == tiny_bert
    )


def test_a_models_own_code_is_not_run_unasked(tmp_path):
    config = json.loads((save_tiny(tmp_path) / "config.json").read_text())
    config |= {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text("open('ran', 'w')")
    with pytest.raises(ProbingError, match=r"model\.trust_remote_code=true"):
        choose(tmp_path).build()
    assert not (tmp_path / "ran").exists()


def test_nan_activations_are_an_error(tiny_bert):
    encoder = choose(tiny_bert).build()
    encoder.load().embeddings.word_embeddings.weight[30] = torch.nan
    with pytest.raises(ProbingError, match="NaN"):
        encoder.read_all([SHORT], residual_sites([2]))


def test_a_model_that_reads_its_padding_gets_none(tmp_path, monkeypatch):
    monkeypatch.setitem(CONFIGS, "fnet", CONFIGS["bert"])
    encoder = choose(save_tiny(tmp_path, "fnet")).build()
    batches = encoder.read([LONG, LONG[1:], LONG], residual_sites([2]))
    assert [batch.indices for batch in batches] == [[0, 2], [1]]


def test_weights_that_change_after_they_were_named_are_an_error(tmp_path):
    choice = choose(save_tiny(tmp_path))
    choice.request([], [2])
    save_tiny(tmp_path, seed=1)
    with pytest.raises(ProbingError, match=rf"{re.escape(str(tmp_path))}.*\bchanged\b"):
        choice.build().load()


def test_a_piece_without_an_embedding_is_an_error(tiny_bert):
    with pytest.raises(ProbingError, match=r"model\.tokenizer="):
        choose(tiny_bert).build().read_all([(2, 9999)], residual_sites([2]))
