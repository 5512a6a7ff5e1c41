"""The LightningDataModule of a downstream task."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl

from probing.analyses.finetune.settings import TrainingOptions
from probing.analyses.finetune.task import DownstreamTask
from probing.data.batches import Indices
from probing.models.batching import batches_by_length
from probing.models.heads.head import Batch, Encoded, TaskHead

_BATCHES_SORTED_TOGETHER = 50
_EVALUATION_TOKENS = 1024
_EVALUATION_TOKENS_GPU = 16384


class WeightedBatch(NamedTuple):
    """What a training or validation step is given."""

    batch: Batch[Any]
    weight: float
    """Multiplies the loss. It is 0 for a filler, which only keeps a process in step."""
    seed: int
    """Seeds the step's dropout."""
    num_tokens: int


class _PlannedBatch(NamedTuple):
    """The examples of one batch before padding, with its weight in the loss and its seed."""

    examples: Sequence[Encoded]
    weight: float = 1.0
    seed: int = 0


class _Loader:
    """Collates batches as they are asked for.

    Lightning would take a plain list for a list of dataloaders.
    """

    def __init__(self, head: TaskHead[Any], planned: Sequence[_PlannedBatch]) -> None:
        self._head = head
        self._planned = planned

    def __len__(self) -> int:
        return len(self._planned)

    def __iter__(self) -> Iterator[WeightedBatch]:
        for examples, weight, seed in self._planned:
            batch = self._head.collate(examples)
            yield WeightedBatch(batch, weight, seed, int(batch.inputs["attention_mask"].sum()))


class DownstreamDataModule(pl.LightningDataModule):
    """Serves the training steps and the held-out splits.

    A step's examples depend on the seed alone. Devices and accumulation only share them out.
    """

    def __init__(self, task: DownstreamTask, options: TrainingOptions, seed: int) -> None:
        super().__init__()
        self._task = task
        self._options = options
        self._seed = seed
        self.steps_per_epoch = math.ceil(len(task.train) / options.batch_size)
        self.steps = options.max_steps or options.epochs * self.steps_per_epoch
        self.first_step = 0
        """Above 0 if the run is resumed."""
        self.split = "dev"
        """The split that validation scores."""

    @property
    def epochs_left(self) -> int:
        """How many epochs, whole or in part, lie between `first_step` and the last step."""
        if self.first_step >= self.steps:
            return 0
        epochs = math.ceil(self.steps / self.steps_per_epoch)
        return epochs - self.first_step // self.steps_per_epoch

    def train_dataloader(self) -> _Loader:
        """Return this process's parts of the current epoch's steps that are still to be made."""
        assert self.trainer is not None
        epoch = self.first_step // self.steps_per_epoch + self.trainer.current_epoch
        accumulate = self._options.accumulate
        parts = accumulate * self.trainer.world_size
        first_part = accumulate * self.trainer.global_rank
        planned = []
        for step, indices in enumerate(self._shuffled_steps(epoch), epoch * self.steps_per_epoch):
            if self.first_step <= step < self.steps:
                for part in range(first_part, first_part + accumulate):
                    planned.append(self._part_of_step(step, indices, part, parts))
        return _Loader(self._task.head, planned)

    def val_dataloader(self) -> _Loader:
        """Return this process's share of the split.

        Each example goes to one process. Lightning's sampler would repeat some to even them out.
        """
        assert self.trainer is not None
        is_on_gpu = self.trainer.strategy.root_device.type == "cuda"
        max_tokens = _EVALUATION_TOKENS_GPU if is_on_gpu else _EVALUATION_TOKENS
        examples = self._task.held_out[self.split]
        batches = list(batches_by_length([example.num_tokens for example in examples], max_tokens))
        planned = [
            _PlannedBatch([examples[index] for index in indices])
            for indices in batches[self.trainer.global_rank :: self.trainer.world_size]
        ]
        if not planned:  # The process would skip the evaluation in which the others wait for it.
            planned = [_PlannedBatch([examples[batches[-1][0]]], weight=0.0)]
        return _Loader(self._task.head, planned)

    def _shuffled_steps(self, epoch: int) -> list[Indices]:
        """Return the examples of each step. They are of similar length, so little is padding."""
        rng = np.random.default_rng([self._seed, epoch])
        batch_size = self._options.batch_size
        lengths = np.array([example.num_tokens for example in self._task.train])
        order = rng.permutation(len(lengths))
        pools = np.arange(len(order)) // (batch_size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((lengths[order], pools))]
        starts = rng.permutation(self.steps_per_epoch) * batch_size
        return [order[start : start + batch_size] for start in starts]

    def _part_of_step(self, step: int, indices: Indices, part: int, parts: int) -> _PlannedBatch:
        """Return one of the equal parts of a step, weighted so that the step's loss is a mean."""
        seed = int(np.random.SeedSequence([self._seed, step, part]).generate_state(1)[0])
        examples = [self._task.train[index] for index in np.array_split(indices, parts)[part]]
        if not examples:  # Lightning averages over the parts, so an empty one must still run.
            return _PlannedBatch([self._task.train[indices[0]]], 0.0, seed)
        return _PlannedBatch(examples, parts / len(indices), seed)
