"""The LightningModule that fine-tunes a model on any downstream task."""

import math
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from probing.analyses.downstream.task import Batch, Downstream, Scored
from probing.analyses.finetune.datamodule import DownstreamDataModule
from probing.analyses.finetune.settings import TrainingOptions
from probing.errors import ProbingError
from probing.lightning import seed_generators

Point = dict[str, float]

_STEPS_BETWEEN_POINTS = 20


def rate_share(step: int, steps: int, warmup: float) -> float:
    """A linear rise and fall, on which no step has a rate of 0.

    >>> [rate_share(step, 6, warmup=0.34) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """
    rising = int(warmup * steps)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)


class DownstreamModule(pl.LightningModule):
    """AdamW, with a rate that rises and falls linearly."""

    def __init__(
        self,
        task: Downstream[Any],
        data: DownstreamDataModule,
        options: TrainingOptions,
        on_point: Callable[[Point], None],
    ) -> None:
        super().__init__()
        self.model: Any = task.load_model().train()
        self._task, self._data, self._options, self._on_point = task, data, options, on_point
        self.trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self.optimizer = self._new_optimizer()
        self.steps_done = 0
        self.history: list[Point] = []
        self.scored: dict[str, Scored] = {}
        """Of the weights as they are now."""
        self._losses: list[Tensor] = []
        self._predictions: dict[int, Any] = {}

    def _new_optimizer(self) -> torch.optim.Optimizer:
        options, encoder = self._options, set(self.model.base_model.parameters())
        groups = [
            {
                "params": [
                    p
                    for p in self.trained.values()
                    if (p in encoder, p.ndim > 1) == (inside, decays)
                ],
                "peak": (None if inside else options.head_learning_rate) or options.learning_rate,
                "weight_decay": options.weight_decay * decays,  # Not for biases and gains.
            }
            for inside in (True, False)
            for decays in (True, False)
        ]
        return torch.optim.AdamW([group for group in groups if group["params"]], fused=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def training_step(self, batch: Batch, _: int) -> Tensor:
        seed_generators(batch["seed"], self.device)  # So a resumed run draws the same dropout.
        loss = self._task.loss(self.model, batch) * batch["weight"]
        self._losses.append(loss.detach())
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        share = rate_share(self.steps_done, self._data.steps, self._options.warmup)
        for group in optimizer.param_groups:
            group["lr"] = share * group["peak"]
        nn.utils.clip_grad_norm_(self.trained.values(), self._options.clip_norm, foreach=True)
        self.steps_done += 1
        self.scored = {}
        if self.steps_done % _STEPS_BETWEEN_POINTS == 0 or self.steps_done == self._data.steps:
            loss = float(self.trainer.strategy.reduce(torch.stack(self._losses).mean()))
            self._losses.clear()
            if not math.isfinite(loss):
                raise ProbingError(
                    f"The loss is not finite by step {self.steps_done}. "
                    "Lower training.learning_rate, or set precision=32."
                )
            self._note({"learning_rate": share * self._options.learning_rate, "train/loss": loss})

    def validation_step(self, batch: Batch, _: int) -> None:
        found = self._task.predict(self.model, batch)
        self._predictions.update(zip(batch["numbers"], found, strict=False))

    def on_validation_epoch_end(self) -> None:
        split, shares = self._data.split, [self._predictions] * self.trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, self._predictions)
        self._predictions = {}
        found = sorted(pair for share in shares for pair in share.items())
        self.scored[split] = self._task.score(split, [prediction for _, prediction in found])
        if split == "dev" and self.steps_done:
            self._note({f"dev/{key}": x for key, x in self.scored[split].metrics().items()})

    def _note(self, values: Point) -> None:
        self.history.append({"step": self.steps_done, **values})
        self._on_point(self.history[-1])
