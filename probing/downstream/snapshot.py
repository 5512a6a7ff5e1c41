"""The state of an unfinished run, so that it can resume: weights, optimiser, step and curves."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probing import atomic
from probing.downstream.module import DownstreamModule
from probing.terminal import messages

_OPTIMISER_PARTS = ("step", "exp_avg", "exp_avg_sq")


class Snapshots(pl.Callback):
    """One file, replaced every few minutes. It is scratch: a damaged one is passed over."""

    def __init__(self, folder: Path, minutes: float) -> None:
        self._path, self._seconds = folder / "snapshot.safetensors", 60 * minutes
        self._saved_at, self._saved_step = time.monotonic(), 0

    def restore(self, module: DownstreamModule) -> None:
        if not self._path.is_file():
            return
        try:
            with safe_open(self._path, framework="pt") as file:
                about = file.metadata()
                tensors = {key: file.get_tensor(key) for key in list(file.keys())}
            is_whole = about["checksum"] == _checksum(tensors, about["progress"])
        except (SafetensorError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            messages.print("The last checkpoint is damaged, so training starts again.")
            return
        for name, weight in module.trained.items():
            weight.data.copy_(tensors[name])
            if f"{name}/step" in tensors:
                state = {part: tensors[f"{name}/{part}"].clone() for part in _OPTIMISER_PARTS}
                module.optimizer.state[weight] = state
        module.steps_done, module.history = json.loads(about["progress"])
        self._saved_step = module.steps_done

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        for weight, state in module.optimizer.state.items():
            state.update({part: tensor.to(weight.device) for part, tensor in state.items()})

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        is_due = time.monotonic() - self._saved_at >= self._seconds
        if is_due and trainer.is_global_zero and module.steps_done > self._saved_step:
            self._save(module)

    def _save(self, module: DownstreamModule) -> None:
        tensors = {
            name: weight.detach().cpu().contiguous() for name, weight in module.trained.items()
        }
        for name, weight in module.trained.items():
            state = module.optimizer.state.get(weight, {})
            tensors |= {
                f"{name}/{part}": tensor.cpu().contiguous() for part, tensor in state.items()
            }
        progress = json.dumps([module.steps_done, module.history])
        for left in self._path.parent.glob(f".*{atomic.PARTIAL_SUFFIX}"):  # By a killed run.
            left.unlink()
        with atomic.replacing(self._path) as scratch:
            try:
                about = {"progress": progress, "checksum": _checksum(tensors, progress)}
                save_file(tensors, scratch, about)
            except SafetensorError as error:
                raise OSError(str(error)) from error
        self._saved_at, self._saved_step = time.monotonic(), module.steps_done


def _checksum(tensors: Mapping[str, Tensor], progress: str) -> str:
    digest = xxhash.xxh3_128(progress.encode())
    for name in sorted(tensors):
        digest.update(f"{name}{tuple(tensors[name].shape)}".encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
