"""Encode several batches at once on a CPU. With a batch each, two cores encode a fifth more."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from copy import deepcopy
from queue import SimpleQueue

import torch

from probing.models.forward import FrozenEncoder
from probing.models.hardware import sharing_threads
from probing.models.pooled import Input
from probing.store.shards import HalfVectors, is_exact

_MOST_WORKERS = 4  # Each holds a batch's activations.
_BATCHES_AHEAD_OF_A_WORKER = 2


def encode_batches(
    encoder: FrozenEncoder, batches: Sequence[Sequence[Input]], layers: Sequence[int]
) -> Generator[list[HalfVectors], None, None]:
    """For each batch in turn, each layer's vectors."""

    def encode(own: FrozenEncoder, batch: Sequence[Input]) -> list[HalfVectors]:
        return [HalfVectors.of(vectors, is_exact(batch)).cpu() for vectors in own(batch, layers)]

    threads = torch.get_num_threads() if encoder.device.type == "cpu" else 1
    most = max(1, min(_MOST_WORKERS, len(batches) // _BATCHES_AHEAD_OF_A_WORKER))
    workers = max(count for count in range(1, most + 1) if threads % count == 0)
    if workers == 1 or not (twins := _twins(encoder, workers)):
        yield from (encode(encoder, batch) for batch in batches)
        return
    idle: SimpleQueue[FrozenEncoder] = SimpleQueue()
    for twin in twins:
        idle.put(twin)

    def in_a_worker(batch: Sequence[Input]) -> list[HalfVectors]:
        twin = idle.get()
        try:
            return encode(twin, batch)
        finally:
            idle.put(twin)

    coming: deque[Future[list[HalfVectors]]] = deque()
    try:
        with sharing_threads(workers) as pool:
            for batch in batches:
                coming.append(pool.submit(in_a_worker, batch))
                if len(coming) > workers * _BATCHES_AHEAD_OF_A_WORKER:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
    finally:
        encoder.encoded_pieces += sum(twin.encoded_pieces for twin in twins)


def _twins(encoder: FrozenEncoder, count: int) -> list[FrozenEncoder]:
    """They share the weights and nothing else, since hooks and caches belong to one pass."""
    shared = {id(weight): weight for weight in encoder.load().parameters()}
    try:
        twins = [deepcopy(encoder, dict(shared)) for _ in range(count)]
    except Exception:  # A model's own code may hold anything.
        return []
    for twin in twins:
        twin.encoded_pieces = 0
    return twins
