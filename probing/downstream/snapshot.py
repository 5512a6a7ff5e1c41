"""The state of an unfinished run, so that it can resume: weights, optimiser, step and curves."""

import json
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from torch import Tensor

from probing import atomic, tensor_files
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
            tensors, about = tensor_files.read(self._path)
            progress = json.loads(about["progress"])
        except (ValueError, KeyError):
            messages.print("The last checkpoint is damaged, so training starts again.")
            return
        for name, weight in module.trained.items():
            weight.data.copy_(tensors[name])
            if f"{name}/step" in tensors:
                state = {part: tensors[f"{name}/{part}"].clone() for part in _OPTIMISER_PARTS}
                module.optimizer.state[weight] = state
        module.steps_done, module.history = progress
        self._saved_step = module.steps_done

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        for weight, state in module.optimizer.state.items():
            state.update({part: tensor.to(weight.device) for part, tensor in state.items()})

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        is_due = time.monotonic() - self._saved_at >= self._seconds
        if is_due and trainer.is_global_zero and module.steps_done > self._saved_step:
            self._save(module)

    def _save(self, module: DownstreamModule) -> None:
        if not all(weight.sum().isfinite() for weight in module.trained.values()):
            return  # The run is about to stop, and must be able to resume from a sound state.
        tensors: dict[str, Tensor] = dict(module.trained)
        for name, weight in module.trained.items():
            state = module.optimizer.state.get(weight, {})
            tensors |= {f"{name}/{part}": tensor for part, tensor in state.items()}
        atomic.remove_leftovers(self._path.parent)
        progress = json.dumps([module.steps_done, module.history])
        tensor_files.write(self._path, tensors, {"progress": progress})
        self._saved_at, self._saved_step = time.monotonic(), module.steps_done
