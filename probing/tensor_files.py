"""Write safetensors files atomically, with a checksum that is verified when they are read."""

from collections.abc import Mapping
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probing import atomic
from probing.errors import first_line, refuse_newer


class DamagedTensorFile(ValueError):
    """A tensor file is unreadable, or differs from what was written."""


def save(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write tensors without a checksum, for a file that is checked in another way."""
    with atomic.replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would hide the file from the user's group.
        try:
            save_file(dict(tensors), scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"{path.parent}: {error}") from error
        scratch.chmod(mode)


def write(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    """Write tensors, with `metadata` and a checksum of both."""
    plain = {}
    seen_addresses = set()
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        is_tied = address in seen_addresses  # safetensors refuses tensors that share memory.
        plain[name] = tensor.detach().to("cpu", copy=is_tied).contiguous()
        seen_addresses.add(address)
    save(path, plain, {**metadata, "checksum": _checksum(plain, metadata)})


def read(path: Path, newest_format: int = 0) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a file's tensors and metadata, after verifying its checksum if it has one."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = dict(file.metadata() or {})
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
    except SafetensorError as error:
        raise DamagedTensorFile(first_line(error)) from error
    if metadata.get("format", "").isdecimal():
        refuse_newer(path, int(metadata["format"]), newest_format)
    checksum = metadata.pop("checksum", None)
    if checksum and checksum != _checksum(tensors, metadata):
        raise DamagedTensorFile("its checksum does not fit")
    return tensors, metadata


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """Return a digest of the tensors' names, shapes and bytes, and of the metadata's values."""
    digest = xxhash.xxh3_128("".join(metadata[key] for key in sorted(metadata)).encode())
    for name in sorted(tensors):
        digest.update(f"{name}{tuple(tensors[name].shape)}".encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
