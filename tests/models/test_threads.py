"""Batches that are encoded at once give what they give in turn."""

import random
import threading

import pytest
import torch

from probing.errors import ProbingError
from probing.models.forward import LEXICAL
from probing.models.hardware import torch_settings
from probing.store.threads import encode_batches
from tests.support.models import CONFIGS, choose, save_tiny

_DRAWS = random.Random(0)
BATCHES = [[tuple(_DRAWS.choices(range(5, 60), k=n + 3)) for _ in range(3)] for n in range(12)]


def watched(encoder):
    threads = set()
    embeddings = encoder.load().get_input_embeddings()
    embeddings.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    return threads


@pytest.mark.parametrize("kind", CONFIGS)
def test_threads_change_no_vector(tmp_path, kind):
    encoder = choose(save_tiny(tmp_path, kind)).build()
    for layers in ([LEXICAL, 1], [0, 2]):  # The first stops early, by hooks.
        expected = [encoder(batch, layers) for batch in BATCHES]
        before, threads = encoder.encoded_pieces, watched(encoder)
        with torch_settings(2):
            found = [[x.float() for x in of] for of in encode_batches(encoder, BATCHES, layers)]
            assert torch.get_num_threads() == 2
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
        assert threads and threading.get_ident() not in threads
        assert encoder.encoded_pieces - before == sum(len(x) for of in BATCHES for x in of)


def test_a_threads_error_reaches_the_caller(tiny_bert):
    encoder, running = choose(tiny_bert).build(), set(threading.enumerate())
    with torch_settings(2):
        with pytest.raises(ProbingError, match="beyond the model's"):
            list(encode_batches(encoder, [[(10**6,)], *BATCHES], [2]))
        assert torch.get_num_threads() == 2
    assert not [x for x in set(threading.enumerate()) - running if "Executor" in x.name]


def test_a_model_that_cannot_be_copied_gets_one_thread(tiny_bert):
    encoder = choose(tiny_bert).build()
    encoder.load().lock, threads = threading.Lock(), watched(encoder)
    with torch_settings(2):
        assert len(list(encode_batches(encoder, BATCHES, [2]))) == len(BATCHES)
    assert threads == {threading.get_ident()}
