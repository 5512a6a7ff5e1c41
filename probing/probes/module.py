"""The LightningModule: a frozen encoder's features, and the probes that learn from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probing.data.batches import Indices
from probing.data.datamodule import EvaluationBatches, Table
from probing.encoder.features import Features
from probing.errors import ProbingError
from probing.lightning import seed_generators
from probing.probes.learner import Learner
from probing.probes.options import Recipe
from probing.probes.probe import Probe

OnCheck = Callable[[int, dict[str, float]], None]
"""Takes a probe's number and a point of its curves."""


class Tally(Protocol):
    """Gathers one probe's outputs over a split."""

    def add(self, output: Any, batch: Any) -> None: ...

    def metrics(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class Fitting:
    """What the probes of a run share."""

    features: Features
    recipe: Recipe
    normalize: bool
    seed: int
    on_check: OnCheck

    def read(self, pieces: Indices) -> dict[int, Tensor]:
        layers: dict[int, Tensor] = self.features(pieces)
        return normalized(layers) if self.normalize else layers


def normalized(layers: dict[int, Tensor]) -> dict[int, Tensor]:
    return {k: F.layer_norm(v, v.shape[1:], eps=1e-12) for k, v in layers.items()}


class ProbeModule(pl.LightningModule):
    """Probes share each batch's features and nothing else, so each equals one trained alone."""

    def __init__(self, fitting: Fitting, probes: Sequence[Probe], by_loss: bool) -> None:
        super().__init__()
        self.features, self._fitting = fitting.features, fitting
        self._step_seeds = torch.Generator().manual_seed(fitting.seed)
        self._dev_tallies: list[Tally] = []
        self.learners = [Learner(probe, fitting.recipe, by_loss) for probe in probes]
        self._registered = nn.ModuleList(self.learners)

    def _loss(self, output: Any, batch: Any) -> Tensor:
        raise NotImplementedError

    def _dev_tally(self) -> Tally:
        raise NotImplementedError

    @property
    def active(self) -> list[Learner]:
        return [learner for learner in self.learners if not learner.plateau.reached]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": g} for learner in self.learners for g in learner.parameter_groups()]
        return torch.optim.Adam(groups, amsgrad=self._fitting.recipe.amsgrad, fused=True)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        return batch.to(device)

    def training_step(self, batch: Any, _: int) -> Tensor:
        layers = self._fitting.read(batch.pieces)
        seed = int(torch.randint(2**62, (), generator=self._step_seeds))
        losses = []
        for learner in self.active:
            seed_generators(seed, self.device)  # Its dropout is the same whoever trains beside it.
            losses.append(self._loss(learner.probe(layers, batch.spans), batch))
            learner.note_loss(losses[-1])
        return torch.stack(losses).sum()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        rates = [rate for learner in self.learners for rate in learner.learning_rates()]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        for learner in self.active:
            learner.clip_gradients()

    def on_train_batch_end(self, *_: Any) -> None:
        for learner in self.active:
            learner.finish_step()

    def on_validation_epoch_start(self) -> None:
        self._dev_tallies = [self._dev_tally() for _ in self.active]

    def validation_step(self, batch: Any, _: int) -> None:
        self._tally(self._dev_tallies, [learner.candidate for learner in self.active], batch)

    def on_validation_epoch_end(self) -> None:
        for learner, tally in zip(self.active, self._dev_tallies, strict=True):
            dev = tally.metrics()
            if not math.isfinite(dev["loss"]):
                raise ProbingError(
                    f"The probe's loss is not finite at step {learner.steps}. "
                    "Lower recipe.learning_rate, or set probe.normalize=true."
                )
            self._fitting.on_check(self.learners.index(learner), learner.check(dev))
        self._dev_tallies = []
        self.trainer.should_stop = not self.active

    @torch.no_grad()
    def _tally_best(self, table: Table, tallies: Sequence[Tally]) -> None:
        """Run each probe's best snapshot over the table."""
        device = self.features.encoder.device
        self.to(device)  # Lightning moves a module to the CPU when it has fitted it.
        probes = [learner.best() for learner in self.learners]
        for batch in EvaluationBatches(table, table.placed):
            self._tally(tallies, probes, batch.to(device))

    def _tally(self, tallies: Sequence[Tally], probes: Sequence[Probe], batch: Any) -> None:
        layers = self._fitting.read(batch.pieces)
        for tally, probe in zip(tallies, probes, strict=True):
            tally.add(probe(layers, batch.spans), batch)
