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
    """Stands for a saved setting."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def read_state_dict(paths: Sequence[Path]) -> StateDict:
    """The tensors of these files, mapped from the disk, and without their wrappers' prefixes."""
    state: StateDict = {}
    for path in paths:
        tensors = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
        for key, tensor in tensors.items():
            if state.setdefault(without_wrappers(key), tensor) is not tensor:
                cause = f"it holds '{without_wrappers(key)}' twice. Save one model to a file."
                raise file_error(path, None, cause)
    return state


def model_within(name: str, state: StateDict, embeddings: Sequence[str]) -> StateDict:
    """The tensors below the attribute in which a training module kept the model.

    `embeddings` are the names that the model's word embeddings may have in the model itself.
    """
    for anchor in embeddings:
        found = {x.data_ptr(): key for key, x in state.items() if f".{key}".endswith(f".{anchor}")}
        prefixes = sorted(key.removesuffix(anchor) for key in found.values())
        if len(prefixes) > 1:
            raise ProbingError(
                f"model.path={name} holds {len(prefixes)} models, under "
                f"{' and '.join(map(repr, prefixes))}. Save the state dict of the one that you "
                "mean to a file of its own, and give that."
            )
        for prefix in prefixes:
            return {k.removeprefix(prefix): x for k, x in state.items() if k.startswith(prefix)}
    return state


def _unpickled(path: Path) -> StateDict:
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
        saved = next((saved[x] for x in _ENTRIES if isinstance(saved.get(x), Mapping)), saved)
        if tensors := {str(key): x for key, x in saved.items() if isinstance(x, Tensor)}:
            return tensors
    raise file_error(path, None, "it holds no state dict. Save model.state_dict(), and give that.")
