"""Read and write shards. A shard holds one site's activations for some inputs.

Its file is named by the checksum of its content, and never changes.
"""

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
from probing.models.inputs import Input, PooledText, vectors_in

SUFFIX = ".safetensors"
BYTES_PER_VALUE = 2
_KEY_BYTES = 16
_TENSOR_NAMES = ("keys", "lengths", "scales", "values")
_LARGEST_UNSCALED = 2**15


@dataclass(frozen=True)
class HalfVectors:
    """Vectors as they are stored, which is usually in float16.

    A row beyond float16's range is divided by a power of two, which is kept in `scales`.
    """

    values: Tensor  # [T, D]
    scales: Tensor  # [T]

    @classmethod
    def compress(cls, vectors: Tensor, exact: bool = False) -> Self:
        """Round float32 vectors to float16, or keep them as they are if they must be `exact`."""
        if exact:
            return cls(vectors, torch.ones_like(vectors[:, 0]))
        excess = torch.maximum(vectors.amax(dim=1), -vectors.amin(dim=1)) / _LARGEST_UNSCALED
        scales = excess.clamp(min=1).log2().ceil().exp2()
        if scales.max() > 1:
            vectors = vectors / scales[:, None]
        return cls(vectors.half(), scales)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all the parts, one part after another."""
        values = torch.cat([part.values for part in parts])
        return cls(values, torch.cat([part.scales for part in parts]))

    def cpu(self) -> Self:
        """Return the same vectors in the host's memory."""
        return type(self)(self.values.cpu(), self.scales.cpu())

    def float(self) -> Tensor:
        """Return the vectors [T, D] in float32, at their true scale."""
        return self.values.float() * self.scales[:, None]


def is_exact(inputs: Sequence[Input]) -> bool:
    """Tell whether these inputs, which are all of one kind, are stored in float32.

    Pooled texts are, since they give so few vectors.
    """
    return isinstance(inputs[0], PooledText)


def key_of(model_input: Input) -> bytes:
    """Return the hash by which an input is found in a shard.

    Its token ids already reflect the words, the tokenizer, the alignment and the windows.
    """
    if isinstance(model_input, PooledText):
        pooling = b"max" if model_input.by_max else b"mean"
        numbers: list[int] = []
        for window, start, end in model_input.parts:
            numbers += [len(window), start, end, *window]
        content = np.asarray(numbers, dtype="<i4")
    else:
        pooling = b""
        content = np.asarray(model_input, dtype="<i4")
    return hashlib.blake2b(content.tobytes(), digest_size=_KEY_BYTES, person=pooling).digest()


def write_shard(folder: Path, inputs: Sequence[Input], vectors: HalfVectors) -> Path:
    """Write the inputs' vectors as a new shard in the folder, and return its path."""
    keys = bytearray(b"".join(map(key_of, inputs)))
    tensors = {
        "keys": torch.frombuffer(keys, dtype=torch.uint8),
        "lengths": torch.tensor(list(map(vectors_in, inputs))),
        "scales": vectors.scales,
        "values": vectors.values,
    }
    path = folder / f"{_checksum(tensors)}{SUFFIX}"
    tensor_files.save(path, tensors)
    return path


def read_index(path: Path) -> dict[bytes, int]:
    """Return the first row of each input in a shard, by the input's key."""
    tensors = _map_tensors(path)
    keys = tensors["keys"].numpy().tobytes()
    first_rows = (tensors["lengths"].cumsum(0) - tensors["lengths"]).tolist()
    return {keys[i * _KEY_BYTES : (i + 1) * _KEY_BYTES]: row for i, row in enumerate(first_rows)}


def map_vectors(path: Path) -> HalfVectors:
    """Memory-map a shard's vectors, after checking its content against its name."""
    tensors = _map_tensors(path)
    if _checksum(tensors) != path.stem:
        raise tensor_files.DamagedTensorFile(path)
    return HalfVectors(tensors["values"], tensors["scales"])


def _map_tensors(path: Path) -> dict[str, Tensor]:
    """Memory-map a shard's tensors, and refuse a file that has other ones."""
    tensors, _ = tensor_files.read(path)
    if tensors.keys() != set(_TENSOR_NAMES):
        raise tensor_files.DamagedTensorFile(path)
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for name in _TENSOR_NAMES:
        digest.update(f"{tensors[name].dtype}{tuple(tensors[name].shape)}".encode())
        digest.update(tensors[name].view(torch.uint8).numpy().data)
    return digest.hexdigest()
