"""Batches that are encoded at once give what they give in turn."""

import random
import threading

import pytest
import torch

from probing.errors import ProbingError
from probing.models import runner as runner_module
from probing.models.hardware import torch_settings
from probing.models.site import LEXICAL, Site, residual_sites
from tests.support.models import CONFIGS, choose, save_tiny

_DRAWS = random.Random(0)
INPUTS = [tuple(_DRAWS.choices(range(5, 60), k=3 + n // 3)) for n in range(18)]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(runner_module, "_BATCH_TOKENS", 20)


def watch_threads(runner):
    threads = set()
    embeddings = runner.load().get_input_embeddings()
    embeddings.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    return threads


def contents(batch):
    return [torch.tensor(batch.indices), *batch.by_site.values()]


@pytest.mark.parametrize("kind", CONFIGS)
def test_threads_change_no_vector(tmp_path, kind):
    runner = choose(save_tiny(tmp_path, kind)).build()
    for sites in map(residual_sites, ([LEXICAL, 1], [0, 2])):  # The first stops early, by hooks.
        expected = list(map(contents, runner.read(INPUTS, sites)))
        before, threads = runner.encoded_pieces, watch_threads(runner)
        with torch_settings(2):
            in_threads = list(runner.read_in_threads(INPUTS, sites, contents))
            assert torch.get_num_threads() == 2
        torch.testing.assert_close(in_threads, expected, atol=1e-4, rtol=1e-3)
        assert threads and threading.get_ident() not in threads
        assert runner.encoded_pieces - before == sum(map(len, INPUTS))


def test_a_threads_error_reaches_the_caller(tiny_bert):
    runner, running = choose(tiny_bert).build(), set(threading.enumerate())
    with torch_settings(2):
        with pytest.raises(ProbingError, match=r"model\.tokenizer="):
            list(runner.read_in_threads([(10**6,) * 9, *INPUTS], [Site(2)], contents))
        assert torch.get_num_threads() == 2
    assert not [t for t in set(threading.enumerate()) - running if "Executor" in t.name]


def test_a_model_that_cannot_be_copied_gets_one_thread(tiny_bert):
    runner = choose(tiny_bert).build()
    runner.load().lock = threading.Lock()
    threads = watch_threads(runner)
    with torch_settings(2):
        batches = list(runner.read_in_threads(INPUTS, [Site(2)], lambda batch: batch.indices))
    assert len(batches) >= 4 and sum(map(len, batches)) == len(INPUTS)
    assert threads == {threading.get_ident()}
