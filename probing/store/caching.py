"""Encode once: find a run's features in the store, add what is missing, or go live."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from probing.errors import ProbingError
from probing.models.forward import FrozenEncoder
from probing.models.hardware import room_for_features
from probing.models.pooled import Input, pieces_in, vectors_in
from probing.store import shards
from probing.store.features import (
    EncodedFeatures,
    LiveFeatures,
    ResidentFeatures,
    StoredFeatures,
    StoredLayer,
)
from probing.store.shards import HalfVectors
from probing.store.store import FeatureStore, Lease, readable_size
from probing.store.threads import encode_batches
from probing.tensor_files import Damaged
from probing.terminal import Notes, progress

# A killed run loses at most one shard of work, and memory holds at most one for each layer.
_SHARD_PIECES = 16384
_BUFFER_BYTES = 256 * 2**20
_READERS = 4  # Checking a shard mostly waits for the disk.

Places = dict[int, tuple[Path, int]]
"""For each stored sequence, by its index in the run: its shard and its first row there."""
Groups = dict[tuple[int, ...], list[int]]


@dataclass(frozen=True)
class FeatureRequest:
    encoder_key: str
    encoder_name: str
    sequences: Sequence[Input]
    layers: Sequence[int]
    width: int
    spare_layers: Sequence[int] = ()
    """Stored in the same pass for later runs, if they fit."""

    @property
    def vector_bytes(self) -> int:
        return self.width * shards.BYTES_PER_VALUE * (1 + shards.is_exact(self.sequences))

    def size(self, sequences: Sequence[int], layers: int) -> int:
        """The bytes that these sequences take in that many layers: vectors, scales and index."""
        vectors = sum(vectors_in(self.sequences[index]) for index in sequences)
        return layers * (vectors * (self.vector_bytes + 4) + 24 * len(sequences))


class _NoRoom(Exception):
    """The run's features do not fit the budget."""


@contextmanager
def open_features(
    request: FeatureRequest, encoder: FrozenEncoder, store: FeatureStore, notes: Notes
) -> Iterator[EncodedFeatures]:
    lease = Lease(store)
    encoder.hold_up_to(max([*request.layers, *request.spare_layers]))
    try:
        features: EncodedFeatures
        size = request.size(range(len(request.sequences)), len(request.layers))
        try:
            features = stored = _stored_features(request, encoder, store, lease, notes)
            encoder.unload()
            if size <= room_for_features(encoder.device):
                with suppress(torch.OutOfMemoryError):  # Another process took the room.
                    features = ResidentFeatures(stored)
        except _NoRoom:
            lease.release()
            beside = " beside those that other runs are using" if size <= store.budget() else ""
            notes.add(
                "live_features",
                f"this run's features ({readable_size(size)}) do not fit the store's budget "
                f"({readable_size(store.budget())}){beside}, so the encoder runs at every step. "
                "The score is the same but comes slowly: raise cache.budget_gb if the disk allows.",
            )
            features = LiveFeatures(encoder, request.sequences, request.layers)
        except OSError as error:
            raise ProbingError(
                f"The feature store in {store.root} cannot be written ({error}). "
                "Free some space, or point PROBING_CACHE at another folder."
            ) from error
        yield features
    finally:
        lease.release()


def locate(request: FeatureRequest, store: FeatureStore) -> tuple[dict[int, Places], list[Path]]:
    """What each layer has of the request, and the shards that cannot be opened."""
    index_of = {shards.key_of(sequence): i for i, sequence in enumerate(request.sequences)}
    found: dict[int, Places] = {}
    damaged = []
    for layer in request.layers:
        found[layer] = {}
        for path in sorted(store.folder(request.encoder_key, layer).glob(f"*{shards.SUFFIX}")):
            try:
                rows = shards.read_index(path)
            except Damaged:
                damaged.append(path)
                continue
            except FileNotFoundError:  # Pruned a moment ago.
                continue
            for key in rows.keys() & index_of.keys():
                found[layer][index_of[key]] = (path, rows[key])
    return found, damaged


def missing(request: FeatureRequest, found: dict[int, Places]) -> Groups:
    """The sequences to encode, grouped by the layers that they lack."""
    groups = defaultdict(list)
    for index in range(len(request.sequences)):
        if lacking := tuple(layer for layer in request.layers if index not in found[layer]):
            groups[lacking].append(index)
    return groups


def size_of(request: FeatureRequest, groups: Groups) -> int:
    return sum(request.size(indices, len(layers)) for layers, indices in groups.items())


def _stored_features(
    request: FeatureRequest, encoder: FrozenEncoder, store: FeatureStore, lease: Lease, notes: Notes
) -> StoredFeatures:
    mapped: dict[Path, HalfVectors] = {}

    def claim() -> dict[int, Places]:
        """Lease, map and check the shards that serve the request; delete the damaged ones."""
        while True:
            with store.bookkeeping:
                found, damaged = locate(request, store)
                paths = {path for places in found.values() for path, _ in places.values()}
                lease.hold(paths)
            with ThreadPoolExecutor(_READERS) as pool:
                reads = {x: pool.submit(shards.map_vectors, x) for x in paths - mapped.keys()}
            for path, read in reads.items():
                try:
                    mapped[path] = read.result()
                except (Damaged, FileNotFoundError):
                    damaged.append(path)
            if not damaged:
                return found
            for path in damaged:
                path.unlink(missing_ok=True)
            message = f"{len(damaged)} damaged files of the feature store are computed again."
            notes.add("damaged_features", message, len(damaged))

    found = claim()
    if missing(request, found):
        with store.writing(request.encoder_key):
            groups = missing(request, claim())
            if groups:
                encoder.load()  # A broken model must fail before anything is pruned for it.
                _encode(request, _widened(request, groups, store), encoder, store, lease)
            found = claim()
        if missing(request, found):
            raise OSError("features that were just written do not read back")
    elif not store.is_read_only:
        store.make_room(0)
    layers = {layer: _stored_layer(found[layer], mapped) for layer in request.layers}
    return StoredFeatures(encoder, request.sequences, layers)


def _widened(request: FeatureRequest, groups: Groups, store: FeatureStore) -> Groups:
    if not request.spare_layers:
        return groups
    wide = replace(request, layers=[*request.layers, *request.spare_layers])
    needed = {index for indices in groups.values() for index in indices}
    lacking = missing(wide, locate(wide, store)[0])
    widened = {k: own for k, of in lacking.items() if (own := [i for i in of if i in needed])}
    return widened if store.make_room(size_of(request, widened)) else groups


def _stored_layer(places: Places, mapped: dict[Path, HalfVectors]) -> StoredLayer:
    paths, rows = zip(*(places[index] for index in range(len(places))), strict=True)
    number = {path: n for n, path in enumerate(dict.fromkeys(paths))}
    shard_of = np.array([number[path] for path in paths])
    return StoredLayer([mapped[path] for path in number], shard_of, np.array(rows))


def _encode(
    request: FeatureRequest,
    groups: Groups,
    encoder: FrozenEncoder,
    store: FeatureStore,
    lease: Lease,
) -> None:
    if not store.make_room(size_of(request, groups)):
        raise _NoRoom
    store.describe(request.encoder_key, request.encoder_name)
    total = pieces_in([request.sequences[i] for indices in groups.values() for i in indices])
    done = 0
    with progress(f"Encoding {total:,} pieces") as update:
        for layers, indices in groups.items():
            folders = [store.folder(request.encoder_key, layer) for layer in layers]
            sequences = [request.sequences[index] for index in indices]
            row_bytes = len(layers) * request.vector_bytes
            batches = [[sequences[i] for i in batch] for batch in encoder.batches(sequences)]
            waiting: list[Input] = []
            vectors: list[list[HalfVectors]] = []
            with closing(encode_batches(encoder, batches, layers)) as encoded:
                for batch, of_batch in zip(batches, encoded, strict=True):
                    waiting += batch
                    vectors.append(of_batch)
                    done += pieces_in(batch)
                    update(done, total, "")
                    size = row_bytes * sum(map(vectors_in, waiting))
                    is_full = sum(map(len, waiting)) >= _SHARD_PIECES or size >= _BUFFER_BYTES
                    if is_full or batch is batches[-1]:
                        _write(store, lease, folders, waiting, vectors, size)
                        waiting, vectors = [], []


def _write(
    store: FeatureStore,
    lease: Lease,
    folders: Sequence[Path],
    sequences: Sequence[Input],
    of_batches: Sequence[Sequence[HalfVectors]],
    size: int,
) -> None:
    with store.bookkeeping:
        # Other models' runs may have filled the store since the first check.
        if not store.make_room(size):
            raise _NoRoom
        lease.hold(
            shards.write_shard(folder, sequences, HalfVectors.joined(parts))
            for folder, *parts in zip(folders, *of_batches, strict=True)
        )
