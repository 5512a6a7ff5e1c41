import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from probing.errors import ProbingError
from probing.models.model import RandomWeights
from probing.models.packing import pack_weights
from probing.models.site import residual_sites
from probing.store import caching
from probing.store.caching import open_features
from probing.store.features import LiveFeatures, ResidentFeatures, StoredFeatures
from probing.store.store import FeatureStore
from probing.terminal import Notes
from tests.models.test_vectors import direct
from tests.support.models import choose, hub_files, save_tiny

SEQUENCES = [(2, *range(10 + n, 12 + 3 * n), 3) for n in range(12)]
TOKENS = sum(map(len, SEQUENCES))
FLOAT16 = {"rtol": 1e-3, "atol": 1e-4}


def store(budget_gb=None):
    return FeatureStore(Path.cwd() / "cache", budget_gb)


@contextmanager
def opened(model, sequences=SEQUENCES, layers=(2,), budget_gb=None, random=None, notes=None):
    choice = choose(model, random)
    request = choice.request(sequences, layers)
    with open_features(request, choice.build(), store(budget_gb), notes or Notes()) as features:
        yield features


def encoded(*args, **kwargs):
    with opened(*args, **kwargs) as features:
        return features.runner.encoded_pieces


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_stored_features_equal_a_direct_call_even_if_the_tokenizer_pads_left(tmp_path, kind):
    save_tiny(tmp_path, kind)
    transformers.AutoTokenizer.from_pretrained(tmp_path, padding_side="left").save_pretrained(
        tmp_path
    )
    model = transformers.AutoModel.from_pretrained(tmp_path)
    with opened(tmp_path, layers=(0, 1, 2)) as features:
        for layer, found in features(np.arange(TOKENS)).items():
            expected = torch.cat([direct(model, ids)[layer] for ids in SEQUENCES])
            torch.testing.assert_close(found, expected, **FLOAT16)


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "distilbert/distilgpt2"])
@pytest.mark.slow
def test_a_trained_model_from_words_to_vectors_with_and_without_a_first_token(name):
    folder = hub_files(name, "*.json", "*.txt", "model.safetensors")
    choice, text = choose(folder), "Unseaworthy ferries can't sail"
    aligner = choice.aligner(None)
    ids = aligner.prefix + aligner.align([text.split()])[0].ids + aligner.suffix
    model = transformers.AutoModel.from_pretrained(folder)
    expected = direct(model, transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids)
    with opened(folder, [ids, *SEQUENCES], range(len(expected))) as features:
        for layer, found in features(np.arange(len(ids))).items():
            torch.testing.assert_close(found, expected[layer], rtol=1e-3, atol=1e-3)


def test_live_and_stored_read_the_same_rows_across_shards(tiny_bert, monkeypatch):
    monkeypatch.setattr(caching, "_SHARD_TOKENS", 10)
    pieces = np.random.default_rng(0).permutation(TOKENS)[:100]
    notes = Notes()
    with opened(tiny_bert, budget_gb=0, notes=notes) as live, opened(tiny_bert) as stored:
        assert (type(live), type(stored)) == (LiveFeatures, StoredFeatures)
        assert len(store().shards()) > 2
        for rows in (pieces, np.sort(pieces)):
            torch.testing.assert_close(live(rows), stored(rows), **FLOAT16)
    assert [note.kind for note in notes.entries] == ["live_features"]


def test_only_what_is_missing_is_encoded(tiny_bert):
    assert encoded(tiny_bert) == TOKENS
    assert encoded(tiny_bert, SEQUENCES[::-1]) == 0
    assert encoded(tiny_bert, [*SEQUENCES[1:], (2, 99, 3)]) == 3
    size = store().size()
    assert encoded(tiny_bert, layers=(1, 2)) == TOKENS
    assert store().size() < 2 * size
    assert encoded(tiny_bert, layers=(1,)) == 0


def test_the_key_is_the_content_and_never_the_name(tmp_path):
    assert encoded(save_tiny(tmp_path / "a")) == TOKENS
    assert encoded(save_tiny(tmp_path / "copy")) == 0
    assert encoded(tmp_path / "a", random=RandomWeights()) == TOKENS
    assert encoded(save_tiny(tmp_path / "a", seed=1)) == TOKENS
    assert encoded(save_tiny(tmp_path / "a", seed=1, hidden_act="relu")) == TOKENS


def test_features_that_fit_the_device_are_held_there(tmp_path, monkeypatch):
    model = transformers.AutoModel.from_pretrained(save_tiny(tmp_path, "t5"))
    model.shared.weight.data[10:20] *= 1e5  # So that layer 0 has scales.
    model.save_pretrained(tmp_path)
    pieces = np.random.default_rng(0).permutation(TOKENS)[:100]
    with opened(tmp_path, layers=(0, 2)) as stored:
        monkeypatch.setattr(caching, "room_for_features", lambda device: 10**9)
        monkeypatch.setattr("probing.store.features._TOKENS_AT_ONCE", 50)
        with opened(tmp_path, layers=(0, 2)) as held:
            assert (type(stored), type(held)) == (StoredFeatures, ResidentFeatures)
            torch.testing.assert_close(held(pieces), stored(pieces), rtol=0, atol=0)


def test_batches_shrink_once_memory_runs_out(tiny_bert):
    encoder, sizes = choose(tiny_bert).build(), []
    expected = encoder.read_all(SEQUENCES, residual_sites([1, 2]))

    def refuse_large(_, inputs, output):
        sizes.append(inputs[0].numel())
        if sizes[-1] > 60:
            raise torch.OutOfMemoryError

    encoder.model.get_input_embeddings().register_forward_hook(refuse_large)
    torch.testing.assert_close(
        encoder.read_all(SEQUENCES, residual_sites([1, 2])), expected, rtol=1e-4, atol=1e-5
    )
    assert encoder.encoded_pieces == 2 * TOKENS and max(sizes) > 60
    sizes.clear()
    encoder.read_all(SEQUENCES, residual_sites([2]))
    assert max(sizes) <= 60
    with pytest.raises(torch.OutOfMemoryError):
        encoder.read_all([(5,) * 61], residual_sites([2]))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize(("precision", "tolerance"), [("32", 1e-5), ("bf16", 1e-2)])
def test_packed_weights_give_the_plain_products(precision, tolerance, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    if precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this CPU has no bf16 kernels")
    layers = [
        torch.nn.Linear(24, 40),
        transformers.Conv1D(9, 40),
        torch.nn.Linear(9, 8, bias=False),
    ]
    layers[1].bias.data.uniform_()
    model = torch.nn.Sequential(*layers)
    inputs = torch.randn(3, 24, 5).transpose(1, 2)
    with torch.no_grad(), torch.autocast("cpu", enabled=precision == "bf16"):
        expected = model(inputs)
        assert pack_weights(model, precision) == 3
        torch.testing.assert_close(model(inputs), expected, rtol=0, atol=tolerance)


def test_float32_weights_are_not_packed_without_avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert pack_weights(torch.nn.Sequential(torch.nn.Linear(24, 40)), "32") == 0


def test_huge_activations_are_stored_finite(tmp_path):
    model = transformers.AutoModel.from_pretrained(save_tiny(tmp_path, "t5"))
    model.shared.weight.data[10:20] *= 1e5
    model.save_pretrained(tmp_path / "huge")
    transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "huge")
    expected = torch.cat([direct(model.encoder, ids)[0] for ids in SEQUENCES])
    assert expected.abs().max() > 1e5
    with opened(tmp_path / "huge", layers=(0,)) as features:
        torch.testing.assert_close(features(np.arange(TOKENS))[0], expected, **FLOAT16)


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_shard_is_computed_again(tiny_bert, damage):
    encoded(tiny_bert)
    (shard,) = store().shards()
    whole = shard.path.read_bytes()
    shard.path.write_bytes(whole[:-9] if damage == "cut" else whole[:-1] + bytes([whole[-1] ^ 1]))
    notes = Notes()
    assert encoded(tiny_bert, notes=notes) == TOKENS
    assert shard.path.read_bytes() == whole
    assert notes.entries[0].kind == "damaged_features"


def test_past_the_budget_the_least_recently_used_goes(tiny_bert):
    encoded(tiny_bert, layers=(0,))
    budget_gb = 2.5 * store().size() / 1e9
    encoded(tiny_bert, layers=(1,))
    for shard in store().shards():
        os.utime(shard.path, (0, int(shard.layer)))
    encoded(tiny_bert, layers=(0,))
    encoded(tiny_bert, layers=(2,), budget_gb=budget_gb)
    assert {shard.layer for shard in store().shards()} == {"0", "2"}


def test_features_in_use_are_never_pruned(tiny_bert):
    with opened(tiny_bert):
        size = store().size()
        store().prune(0)
        assert store().size() == size > 0
        with opened(tiny_bert, layers=(1,), budget_gb=1.5 * size / 1e9) as second:
            assert isinstance(second, LiveFeatures)
    assert store().prune(0) >= size and not store().shards()


def test_the_lease_of_a_killed_process_holds_nothing(tiny_bert):
    encoded(tiny_bert)
    script = (
        "import pathlib, sys; from probing.store.store import *;"
        "s = FeatureStore(pathlib.Path(sys.argv[1])); lease = Lease(s);"
        "lease.hold(f.path for f in s.shards()); print(flush=True); input()"
    )
    arguments = [sys.executable, "-c", script, Path.cwd() / "cache"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        size = store().size()
        store().prune(0)
        assert store().size() == size > 0
        holder.kill()
    assert store().prune(0) > 0


def test_two_runs_at_once_encode_once_between_them(tiny_bert):
    choice = choose(tiny_bert)
    encoders = [choice.build(), choice.build()]
    for encoder in encoders:
        encoder.load()

    def run(encoder):
        with open_features(choice.request(SEQUENCES, [2]), encoder, store(), Notes()):
            return encoder.encoded_pieces

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, encoders)) == [0, TOKENS]


def test_a_store_that_cannot_be_written(tiny_bert):
    Path("cache").write_text("a file in the way")
    with pytest.raises(ProbingError, match="PROBING_CACHE"):
        encoded(tiny_bert)
