"""Fit a probe's LightningModule with a Lightning Trainer."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch

from probing.data.datamodule import Batching, ProbeDataModule, TrainingBatches
from probing.lightning import quiet_trainer
from probing.probes.module import ProbeModule
from probing.probes.options import Recipe
from probing.probes.sampling import SAMPLES_ON
from probing.probes.views import ProbeNetwork
from probing.terminal import Update, progress

_FEWEST_STEPS_BETWEEN_CHECKS = 100
_MOST_STEPS_BETWEEN_CHECKS = 2000
_MOST_CHECKS = 250
_MOST_EPOCHS = 40
_STEPS_IN_A_CHUNK = 16
_TIMED_STEPS = 5
# jiant's steps between checks, and its most checks, where they are not 1000 and 250.
_JIANT_SCHEDULES = {
    "spr": (100, 100),
    "relations": (100, 100),
    "dpr": (100, 100),
    "tacred": (500, 100),
}


@dataclass(frozen=True)
class Schedule:
    """When dev is checked, and when training ends at the latest."""

    check_every: int
    max_steps: int
    check_at_start: bool = False

    @classmethod
    def for_recipe(cls, recipe: Recipe, steps_per_epoch: int, task: str, corpus: str) -> Self:
        """Return the schedule that a recipe gives for this task and size of data."""
        if recipe.schedule == "jiant":
            every, checks = _JIANT_SCHEDULES.get(corpus, _JIANT_SCHEDULES.get(task, (1000, 250)))
        elif recipe.schedule == "epochs":
            every, checks = steps_per_epoch, _MOST_EPOCHS
        else:
            epochs = math.ceil(_FEWEST_STEPS_BETWEEN_CHECKS / steps_per_epoch)
            every, checks = min(epochs * steps_per_epoch, _MOST_STEPS_BETWEEN_CHECKS), _MOST_CHECKS
        every = recipe.check_every or every
        return cls(every, recipe.max_steps or every * checks)

    @property
    def chunks_between_checks(self) -> int:
        """How many chunks of steps, which Lightning takes for batches, lie between two checks."""
        return math.ceil(min(self.check_every, self.max_steps) / _STEPS_IN_A_CHUNK)

    def chunks(self) -> Iterator[int]:
        """Yield the number of steps in each chunk.

        A last, shorter interval has as many chunks as the others, so it too ends on a check.

        >>> list(Schedule(check_every=21, max_steps=43).chunks())
        [10, 11, 10, 11, 0, 1]
        """
        parts = self.chunks_between_checks
        for done in range(0, self.max_steps, self.check_every):
            steps = min(self.check_every, self.max_steps - done)
            yield from ((steps + part) // parts for part in range(parts))


def batching_of(recipe: Recipe) -> Batching:
    """Return the part of a recipe that the DataModule needs."""
    return Batching(
        recipe.batch_size,
        recipe.batch_unit,
        recipe.min_batch_targets,
        recipe.batch_by_length,
        recipe.sample_share,
    )


def fit(module: ProbeModule, data: ProbeDataModule[Any], schedule: Schedule, title: str) -> None:
    """Train until each probe has reached its plateau, or the schedule ends."""
    with (
        progress(title) as update,
        closing(module.feed(data.training_batches)) as steps,
        quiet_trainer(
            module.features.device,
            devices=1,
            max_epochs=1,
            val_check_interval=schedule.chunks_between_checks,
            check_val_every_n_epoch=None,
            callbacks=[_Progress(update, schedule)],
        ) as trainer,
    ):
        data.chunks = (islice(steps, count) for count in schedule.chunks())
        if schedule.check_at_start:  # If learning only harms, the untrained probe is kept.
            trainer.validate(module, datamodule=data, verbose=False)
        trainer.fit(module, datamodule=data)


def time_steps(
    probe: ProbeNetwork, batches: TrainingBatches, width: int, device: torch.device
) -> tuple[float, float]:
    """Return the seconds of a training step and of one target's forward pass, on dummy vectors."""
    optimizer = torch.optim.Adam(probe.to(device).parameters(), fused=True)
    share = batches.sample_share if device.type in SAMPLES_ON else 1
    rng = np.random.default_rng(0)
    step_seconds, forward_seconds = [], []
    for targets in islice(batches.targets(), _TIMED_STEPS):
        started = time.perf_counter()
        kept = np.sort(rng.permutation(targets)[: math.ceil(share * len(targets))])
        batch = batches.table.batch(kept).to(device)
        shape = len(batch.tokens), width
        # Converting from float16 stands in for reading the store.
        layers = {
            layer: torch.ones(shape, device=device).half().float() for layer in probe.view.layers
        }
        output = probe(layers, batch.spans)
        groups = output if isinstance(output, list) else [output]
        total = torch.stack([group.sum() for group in groups]).sum()
        total.item()  # This waits for the device.
        forward_seconds.append((time.perf_counter() - started) / len(kept))
        total.backward()
        optimizer.step()
        total.item()
        step_seconds.append(time.perf_counter() - started)
    return median(step_seconds), median(forward_seconds)


class _Progress(pl.Callback):
    """Shows a progress bar that runs to the earliest step at which training could stop."""

    def __init__(self, update: Update, schedule: Schedule) -> None:
        self._update = update
        self._schedule = schedule
        self._end = 0
        self._status = ""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.on_validation_end(trainer, module)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        plateaus = [learner.plateau for learner in module.active]
        checks = max(
            (plateau.recipe.patience - plateau.stale_checks for plateau in plateaus), default=0
        )
        self._end = min(
            module.steps + checks * self._schedule.check_every, self._schedule.max_steps
        )
        points = [point for learner in module.learners for point in learner.history]
        if points:
            metric = module.learners[0].chosen_by
            best = max((point[f"dev/{metric.name}"] for point in points), key=metric.oriented)
            self._status = f"best dev {metric.title} {best:.4f}"
        self._update(module.steps, self._end, self._status)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._update(module.steps, self._end, self._status)
