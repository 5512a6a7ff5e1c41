"""A shard: one layer's vectors for some sequences, in one file that never changes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from probing import tensor_files
from probing.models.pooled import Input, PooledText, vectors_in

SUFFIX = ".safetensors"
BYTES_PER_VALUE = 2
_KEY_BYTES = 16
_PARTS = ("keys", "lengths", "scales", "values")


@dataclass(frozen=True)
class HalfVectors:
    """Vectors in float16. A row past its range is divided by a power of two, kept in `scales`.

    Those of pooled texts are so few that they stay `exact`, in float32.
    """

    values: Tensor  # [T, D]
    scales: Tensor  # [T]

    @classmethod
    def of(cls, vectors: Tensor, exact: bool = False) -> Self:
        if exact:
            return cls(vectors, torch.ones_like(vectors[:, 0]))
        excess = torch.maximum(vectors.amax(dim=1), -vectors.amin(dim=1)) / 2**15
        scales = excess.clamp(min=1).log2().ceil().exp2()
        return cls((vectors / scales[:, None] if scales.max() > 1 else vectors).half(), scales)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(torch.cat([p.values for p in parts]), torch.cat([p.scales for p in parts]))

    def cpu(self) -> Self:
        return type(self)(self.values.cpu(), self.scales.cpu())

    def float(self) -> Tensor:
        return self.values.float() * self.scales[:, None]


def is_exact(sequences: Sequence[Input]) -> bool:
    """Whether these inputs, which are all of one kind, are stored in float32."""
    return isinstance(sequences[0], PooledText)


def key_of(sequence: Input) -> bytes:
    """Piece ids already reflect the words, the tokenizer, the alignment and the windowing."""
    kind = b""
    if isinstance(sequence, PooledText):
        kind = b"max" if sequence.by_max else b"mean"
        sequence = tuple(x for ids, a, b in sequence.parts for x in (len(ids), a, b, *ids))
    ids = np.asarray(sequence, dtype="<i4")
    return hashlib.blake2b(ids.tobytes(), digest_size=_KEY_BYTES, person=kind).digest()


def write_shard(folder: Path, sequences: Sequence[Input], vectors: HalfVectors) -> Path:
    keys = bytearray(b"".join(map(key_of, sequences)))
    tensors = {
        "keys": torch.frombuffer(keys, dtype=torch.uint8),
        "lengths": torch.tensor(list(map(vectors_in, sequences))),
        "scales": vectors.scales,
        "values": vectors.values,
    }
    path = folder / f"{_checksum(tensors)}{SUFFIX}"
    tensor_files.save(path, tensors)
    return path


def read_index(path: Path) -> dict[bytes, int]:
    """The first row of each sequence in the shard."""
    tensors = _map(path)
    keys, lengths = tensors["keys"].numpy().tobytes(), tensors["lengths"]
    starts = (lengths.cumsum(0) - lengths).tolist()
    return {keys[i * _KEY_BYTES : (i + 1) * _KEY_BYTES]: row for i, row in enumerate(starts)}


def map_vectors(path: Path) -> HalfVectors:
    """Memory-map the vectors, after checking the content against the file's name."""
    tensors = _map(path)
    if _checksum(tensors) != path.stem:
        raise tensor_files.Damaged(path)
    return HalfVectors(tensors["values"], tensors["scales"])


def _map(path: Path) -> dict[str, Tensor]:
    tensors, _ = tensor_files.read(path)
    if tensors.keys() != set(_PARTS):
        raise tensor_files.Damaged(path)
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for name in _PARTS:
        digest.update(f"{tensors[name].dtype}{tuple(tensors[name].shape)}".encode())
        digest.update(tensors[name].view(torch.uint8).numpy().data)
    return digest.hexdigest()
