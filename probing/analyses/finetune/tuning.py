"""What each process of a run does: load, resume, train, evaluate and save."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import DDPStrategy
from safetensors import SafetensorError
from torch import Tensor

from probing import atomic, tensor_files
from probing.analyses.downstream.task import Downstream, Scored
from probing.analyses.finetune.datamodule import DownstreamDataModule
from probing.analyses.finetune.module import DownstreamModule, Point
from probing.analyses.finetune.result import Tuning
from probing.analyses.finetune.settings import TrainingOptions
from probing.lightning import quiet_trainer
from probing.models.hardware import torch_settings
from probing.models.loading import quiet_transformers
from probing.terminal import Update, messages, progress


@dataclass(frozen=True)
class Tuned:
    """What the first process hands back."""

    scored: dict[str, Scored]
    training: Tuning
    encoded_pieces: int


@dataclass(frozen=True)
class Tuner:
    """Called in each process."""

    task: Downstream[Any]
    options: TrainingOptions
    seed: int
    device: torch.device
    devices: int
    threads: int | None
    precision: str
    scratch: Path
    output: Path | None
    """Where the model is saved; None if it is only scored."""

    def __call__(self, on_point: Callable[[Point], None]) -> Tuned:
        threads = self.threads or max(1, torch.get_num_threads() // self.devices)
        with torch_settings(threads):
            torch.default_generator.manual_seed(self.seed)  # For the new head.
            data = DownstreamDataModule(self.task, self.options, self.seed)
            module = DownstreamModule(self.task, data, self.options, on_point)
            pieces = self._train_and_score(module, data, on_point)
        if self.output and module.trainer.is_global_zero:
            _save(self.task, module.model, self.output)
        weights = sum(weight.numel() for weight in module.trained.values())
        training = Tuning(module.steps_done, data.steps_per_epoch, weights, module.history)
        return Tuned(module.scored, training, pieces)

    def _train_and_score(
        self,
        module: DownstreamModule,
        data: DownstreamDataModule,
        on_point: Callable[[Point], None],
    ) -> int:
        snapshots = Snapshots(self.scratch, self.options.checkpoint_minutes)
        snapshots.restore(module)
        if module.steps_done:
            messages.print(f"Resuming after step {module.steps_done:,} of {data.steps:,}")
        for point in module.history:
            on_point(point)
        data.first_step = module.steps_done
        epochs, meter = data.epochs_left if self.output else 0, _Meter(data)
        saved = series_steps(data.steps, self.options.series or 0)
        # A pooler that no head reads gets no gradient; uneven evaluation must not wait for buffers.
        ddp = {"find_unused_parameters": True, "broadcast_buffers": False}
        with quiet_trainer(
            self.device,
            devices=self.devices,
            strategy=DDPStrategy(**ddp) if self.devices > 1 else "auto",  # type: ignore[arg-type]
            use_distributed_sampler=False,
            precision="bf16-mixed" if self.precision == "bf16" else "32-true",
            max_epochs=epochs,
            reload_dataloaders_every_n_epochs=1,
            accumulate_grad_batches=self.options.accumulate,
            callbacks=[_Series(self.task, self.scratch, saved), snapshots, meter],
        ) as trainer:
            if epochs:
                with progress(f"Training for {data.steps:,} steps") as meter.update:
                    trainer.fit(module, datamodule=data)
            for data.split in [s for s in self.task.corpus.scored if s not in module.scored]:
                with progress(f"Scoring {data.split}") as meter.update:
                    trainer.validate(module, datamodule=data, verbose=False)
            pieces = torch.tensor(meter.pieces, device=trainer.strategy.root_device)
            return int(trainer.strategy.reduce(pieces, reduce_op="sum"))


def _save(task: Downstream[Any], model: Any, folder: Path) -> None:
    with quiet_transformers():
        try:
            task.save(model, folder)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def series_steps(steps: int, count: int) -> list[int]:
    """After which steps a series is saved.

    >>> series_steps(180, 3), series_steps(2, 3)
    ([60, 120, 180], [1, 2])
    """
    count = min(count, steps)
    return [steps * number // count for number in range(1, count + 1)]


class _Series(pl.Callback):
    """Saves in scratch, and ahead of `Snapshots`, so that no resumed run is past a missing one."""

    def __init__(self, task: Downstream[Any], scratch: Path, steps: list[int]) -> None:
        self._task, self._scratch, self._steps = task, scratch, set(steps)
        self._seen_step = 0

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._seen_step = module.steps_done

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        step = module.steps_done
        if step > self._seen_step and step in self._steps and trainer.is_global_zero:
            _save(self._task, module.model, self._scratch / f"checkpoint-{step}")
        self._seen_step = step


class _Meter(pl.Callback):
    """Shows the progress, and counts the pieces that go through the encoder."""

    update: Update

    def __init__(self, data: DownstreamDataModule) -> None:
        self._data = data
        self.pieces = 0

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, _: Any, batch: Any, __: int
    ) -> None:
        self.pieces += batch["pieces"]
        losses = (p["train/loss"] for p in reversed(module.history) if "train/loss" in p)
        status = next((f"loss {loss:.3f}" for loss in losses), "")
        first = self._data.first_step
        self.update(module.steps_done - first, self._data.steps - first, status)

    def on_validation_batch_end(
        self, trainer: pl.Trainer, module: Any, _: Any, batch: Any, index: int, *__: Any
    ) -> None:
        self.pieces += batch["pieces"]
        if trainer.state.fn != "fit":
            self.update(index + 1, trainer.num_val_batches[0], "")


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
