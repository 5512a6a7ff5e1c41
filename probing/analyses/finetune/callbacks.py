"""The callbacks of fine-tuning: progress, snapshots to resume from, and a series of checkpoints."""

import json
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from safetensors import SafetensorError
from torch import Tensor

from probing import atomic, tensor_files
from probing.analyses.finetune.datamodule import DownstreamDataModule, WeightedBatch
from probing.analyses.finetune.module import DownstreamModule
from probing.models.heads.head import TrainableHead
from probing.models.loading import quiet_transformers
from probing.terminal import Update, messages

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def save_model(head: TrainableHead[Any], model: Any, folder: Path) -> None:
    """Save a model with its head. A failed write raises OSError, as it does elsewhere."""
    with quiet_transformers():
        try:
            head.save(model, folder)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def series_steps(steps: int, count: int) -> list[int]:
    """Return the evenly spaced steps after which a series of `count` checkpoints is saved.

    >>> series_steps(180, 3), series_steps(2, 3)
    ([60, 120, 180], [1, 2])
    """
    count = min(count, steps)
    return [steps * number // count for number in range(1, count + 1)]


class SeriesSaver(pl.Callback):
    """Saves the model after certain steps, for `training.series`.

    It must run before `Snapshots`, so that no resumed run is past a checkpoint that is missing.
    """

    def __init__(self, head: TrainableHead[Any], folder: Path, steps: list[int]) -> None:
        self._head = head
        self._folder = folder
        self._steps = set(steps)
        self._last_step = 0

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._last_step = module.steps_done

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        step = module.steps_done
        is_new_step = step > self._last_step  # With accumulation, a step has several batches.
        if is_new_step and step in self._steps and trainer.is_global_zero:
            save_model(self._head, module.model, self._folder / f"checkpoint-{step}")
        self._last_step = step


class ProgressMeter(pl.Callback):
    """Shows the progress, and counts the tokens that go through the model."""

    update: Update
    """Moves the progress bar that is being shown."""

    def __init__(self, data: DownstreamDataModule) -> None:
        self._data = data
        self.tokens = 0

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, _: Any, batch: WeightedBatch, __: int
    ) -> None:
        self.tokens += batch.num_tokens
        losses = (point["train/loss"] for point in module.history[::-1] if "train/loss" in point)
        latest = next(losses, None)
        status = "" if latest is None else f"loss {latest:.3f}"
        first_step = self._data.first_step
        self.update(module.steps_done - first_step, self._data.steps - first_step, status)

    def on_validation_batch_end(
        self, trainer: pl.Trainer, module: Any, _: Any, batch: WeightedBatch, index: int, *__: Any
    ) -> None:
        self.tokens += batch.num_tokens
        if trainer.state.fn != "fit":
            self.update(index + 1, trainer.num_val_batches[0], "")


class Snapshots(pl.Callback):
    """Keeps the weights and the optimiser's state in one file, replaced every few minutes."""

    def __init__(self, folder: Path, minutes: float) -> None:
        self._path = folder / "snapshot.safetensors"
        self._interval_seconds = 60 * minutes
        self._saved_at = time.monotonic()
        self._saved_step = 0

    def restore(self, module: DownstreamModule) -> None:
        """Put the module back to its last snapshot. A damaged snapshot is passed over."""
        if not self._path.is_file():
            return
        try:
            tensors, metadata = tensor_files.read(self._path)
            progress = json.loads(metadata["progress"])
        except (ValueError, KeyError):
            messages.print("The last checkpoint is damaged, so training starts again.")
            return
        for name, weight in module.trainable_weights.items():
            weight.data.copy_(tensors[name])
            if f"{name}/step" in tensors:
                state = {key: tensors[f"{name}/{key}"].clone() for key in _ADAM_STATE}
                module.optimizer.state[weight] = state
        module.steps_done, module.history = progress
        self._saved_step = module.steps_done

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Move the restored state of the optimiser to where Lightning has put the weights."""
        for weight, state in module.optimizer.state.items():
            state.update({key: tensor.to(weight.device) for key, tensor in state.items()})

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        is_due = time.monotonic() - self._saved_at >= self._interval_seconds
        if is_due and trainer.is_global_zero and module.steps_done > self._saved_step:
            self._save(module)

    def _save(self, module: DownstreamModule) -> None:
        """Write the weights, the optimiser's state and the curves, from which a run can resume."""
        if not all(weight.sum().isfinite() for weight in module.trainable_weights.values()):
            return  # The run is about to stop, and must be able to resume from a sound state.
        tensors: dict[str, Tensor] = dict(module.trainable_weights)
        for name, weight in module.trainable_weights.items():
            for key, tensor in module.optimizer.state.get(weight, {}).items():
                tensors[f"{name}/{key}"] = tensor
        atomic.remove_leftovers(self._path.parent)
        progress = json.dumps([module.steps_done, module.history])
        tensor_files.write(self._path, tensors, {"progress": progress})
        self._saved_at = time.monotonic()
        self._saved_step = module.steps_done
