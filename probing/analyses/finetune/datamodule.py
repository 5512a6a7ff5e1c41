"""The LightningDataModule of a downstream task."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl

from probing.analyses.downstream.task import Batch, Downstream
from probing.analyses.finetune.settings import TrainingOptions
from probing.data.batches import Indices

_BATCHES_SORTED_TOGETHER = 50
_EVALUATION_PIECES, _EVALUATION_PIECES_GPU = 1024, 16384


class _Batches:
    """Collates as it goes. Lightning would take a plain list for a list of dataloaders."""

    def __init__(
        self, task: Downstream[Any], split: str, batches: Sequence[tuple[Indices, Batch]]
    ) -> None:
        self._task, self._units, self._batches = task, task.units[split], batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        for numbers, about in self._batches:
            batch = self._task.collate([self._units[number] for number in numbers])
            yield batch | about | {"pieces": int(batch["inputs"]["attention_mask"].sum())}


class DownstreamDataModule(pl.LightningDataModule):
    """A step's units depend on the seed alone. Devices and accumulation only share them out."""

    def __init__(self, task: Downstream[Any], options: TrainingOptions, seed: int) -> None:
        super().__init__()
        self._task, self._options, self._seed = task, options, seed
        self._lengths = {s: np.array([u.pieces for u in units]) for s, units in task.units.items()}
        self.steps_per_epoch = math.ceil(len(task.units.get("train", ())) / options.batch_size)
        self.steps = options.max_steps or options.epochs * self.steps_per_epoch
        self.first_step = 0
        self.split = "dev"
        """Which one is evaluated."""

    @property
    def epochs_left(self) -> int:
        if self.first_step >= self.steps:
            return 0
        return (
            math.ceil(self.steps / self.steps_per_epoch) - self.first_step // self.steps_per_epoch
        )

    def steps_of(self, epoch: int) -> list[Indices]:
        """Each step's units: of similar length, so that little is padding."""
        draws, lengths = np.random.default_rng([self._seed, epoch]), self._lengths["train"]
        order, size = draws.permutation(len(lengths)), self._options.batch_size
        pool = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((lengths[order], pool))]
        return [order[step * size :][:size] for step in draws.permutation(self.steps_per_epoch)]

    def train_dataloader(self) -> _Batches:
        assert self.trainer is not None
        epoch = self.first_step // self.steps_per_epoch + self.trainer.current_epoch
        each, rank = self._options.accumulate, self.trainer.global_rank
        parts, batches = each * self.trainer.world_size, []
        for step, units in enumerate(self.steps_of(epoch), epoch * self.steps_per_epoch):
            for part in range(rank * each, (rank + 1) * each) if self._is_due(step) else ():
                own = np.array_split(units, parts)[part]
                # Lightning averages over the parts. One that gets no unit must still take part.
                weight = parts / len(units) if len(own) else 0.0
                seed = np.random.SeedSequence([self._seed, step, part]).generate_state(1)[0]
                batches.append(
                    (own if len(own) else units[:1], {"weight": weight, "seed": int(seed)})
                )
        return _Batches(self._task, "train", batches)

    def val_dataloader(self) -> _Batches:
        """Each unit goes to one process. Lightning's sampler would repeat some to even them out."""
        assert self.trainer is not None
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        limit = _EVALUATION_PIECES_GPU if on_gpu else _EVALUATION_PIECES
        lengths, batches = self._lengths[self.split], list[tuple[Indices, Batch]]()
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            numbers, order = np.split(order, [max(1, limit // max(1, lengths[order[0]]))])
            batches.append((numbers, {"numbers": numbers.tolist()}))
        own = batches[self.trainer.global_rank :: self.trainer.world_size]
        # Without any batch, a process would skip the evaluation that the others wait for it in.
        return _Batches(self._task, self.split, own or [(batches[-1][0][:1], {"numbers": []})])

    def _is_due(self, step: int) -> bool:
        return self.first_step <= step < self.steps
