"""Read tensors by name from safetensors files and pickles, and find a model's among them."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors.torch import load_file
from torch import Tensor

from probing.errors import ProbingError, file_error
from probing.models.weight_files import without_wrappers

StateDict = dict[str, Tensor]

# Where Lightning, DeepSpeed and hand-written loops put the weights among their other state.
_ENTRIES = ("state_dict", "model_state_dict", "model", "module")
# Training scripts save their settings in these. They are never imported, built or called.
_SETTINGS = ("argparse.", "omegaconf.", "pathlib.", "typing.", "collections.defaultdict")
_PLAIN_TYPES = {f"builtins.{kind.__name__}" for kind in (dict, list, tuple, int, float, str, bool)}


class _Ignored:
    """An inert object that takes the place of a saved setting when a pickle is read."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def read_state_dict(paths: Sequence[Path]) -> StateDict:
    """Return the tensors of these files, mapped from the disk, and without wrappers' prefixes."""
    state: StateDict = {}
    for path in paths:
        tensors = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
        for key, tensor in tensors.items():
            if state.setdefault(without_wrappers(key), tensor) is not tensor:
                cause = f"it holds '{without_wrappers(key)}' twice. Save one model to a file."
                raise file_error(path, None, cause)
    return state


def model_within(name: str, state: StateDict, embeddings: Sequence[str]) -> StateDict:
    """Return the tensors of the transformers model within a training module's state dict.

    The module kept the model in some attribute, whose name prefixes its keys. That prefix is found
    from the word embeddings, for which `embeddings` lists the names inside the model itself.
    """
    for suffix in embeddings:
        # Tied tensors share an address, and so count once.
        keys_by_address = {
            tensor.data_ptr(): key
            for key, tensor in state.items()
            if f".{key}".endswith(f".{suffix}")
        }
        prefixes = sorted(key.removesuffix(suffix) for key in keys_by_address.values())
        if len(prefixes) > 1:
            raise ProbingError(
                f"model.path={name} holds {len(prefixes)} models, under "
                f"{' and '.join(map(repr, prefixes))}. Save the state dict of the one that you "
                "mean to a file of its own, and give that."
            )
        if prefixes:
            return {
                key.removeprefix(prefixes[0]): tensor
                for key, tensor in state.items()
                if key.startswith(prefixes[0])
            }
    return state


def _unpickled(path: Path) -> StateDict:
    """Return the state dict in a pickle, without running any code that the file names."""
    try:
        is_zip = is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        ignored: list[Any] = [
            (_Ignored, name) for name in named if name.startswith(_SETTINGS) or name in _PLAIN_TYPES
        ]
        with torch.serialization.safe_globals(ignored):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        raise file_error(
            path,
            None,
            "it is damaged, or holds objects other than tensors, and loading those could run code. "
            "If you trust it, load it yourself and save the model with save_pretrained().",
        ) from error
    if isinstance(saved, Mapping):
        entries = (saved[key] for key in _ENTRIES if isinstance(saved.get(key), Mapping))
        state = next(entries, saved)
        tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
        if tensors:
            return tensors
    raise file_error(path, None, "it holds no state dict. Save model.state_dict(), and give that.")
