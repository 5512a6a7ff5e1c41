"""The LightningModule: a frozen encoder's features, and the probes that learn from them."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from probing.data.batches import Indices
from probing.data.datamodule import EvaluationBatches, Table, TrainingBatches
from probing.errors import ProbingError
from probing.metrics.metric import LOSS, Metric
from probing.probes.learner import Learner
from probing.probes.mixing import HalfLayers
from probing.probes.options import Recipe
from probing.probes.standardize import Standardizer
from probing.probes.views import ProbeNetwork, ScalarMix
from probing.store.features import Features
from probing.transfer import read_ahead

# On a CPU, a thread that reads ahead would take a core from the matrix products.
_READS_AHEAD_ON = ("cuda",)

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
    standardize: Standardizer
    seed: int
    on_check: OnCheck
    only_mixes: bool = False
    """Whether the layers need not be converted, since nothing but a mix reads them."""

    def read(self, pieces: Indices, layers: Sequence[int] = ()) -> Mapping[int, Tensor]:
        """Of all the run's layers, or of just these."""
        return self.fetch(pieces, layers)()

    def fetch(
        self, pieces: Indices, layers: Sequence[int] = ()
    ) -> Callable[[], Mapping[int, Tensor]]:
        features, layers = self.features, layers or self.features.layers
        is_lean = self.only_mixes and self.recipe.standardize and features.device.type == "cpu"
        if is_lean and (halves := features.halves(pieces, layers)) is not None:
            return lambda: HalfLayers(halves, self.standardize)
        fetched = features.fetch(pieces, layers)
        return lambda: self.standardize(fetched())


class ProbeModule(pl.LightningModule):
    """Probes share each batch's features and nothing else, so each equals one trained alone."""

    def __init__(self, fitting: Fitting, probes: Sequence[ProbeNetwork], chosen_by: Metric) -> None:
        super().__init__()
        only_mixes = all(isinstance(probe.view, ScalarMix) for probe in probes)
        self.features, self._fitting = fitting.features, replace(fitting, only_mixes=only_mixes)
        self._step_seeds = torch.Generator().manual_seed(fitting.seed)
        self._dev_tallies: list[Tally] = []
        self.learners = [Learner(probe, fitting.recipe, chosen_by) for probe in probes]
        self.automatic_optimization = False
        self.steps = 0
        self._registered = nn.ModuleList(self.learners)

    def _dev_tally(self) -> Tally:
        raise NotImplementedError

    @property
    def active(self) -> list[Learner]:
        return [learner for learner in self.learners if not learner.plateau.reached]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": g} for learner in self.learners for g in learner.parameter_groups()]
        return torch.optim.Adam(groups, amsgrad=self._fitting.recipe.amsgrad, fused=True)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        return batch  # Each step sends its own.

    def feed(self, batches: TrainingBatches) -> Generator[Any, None, None]:
        """What each training step gets."""
        steps = ((batch, self._fitting.fetch(batch.pieces)) for batch in batches)
        return read_ahead(steps) if self.features.device.type in _READS_AHEAD_ON else steps

    def training_step(self, chunk: Iterable[Any], _: int) -> None:
        """Several steps, since Lightning's loop around each would cost a tenth of it."""
        (optimizer,), active = self.trainer.optimizers, self.active
        for step in chunk:
            self._learn(active, step, int(torch.randint(2**62, (), generator=self._step_seeds)))
            for learner in active:
                learner.clip_gradients()
            rates = (rate for learner in self.learners for rate in learner.learning_rates())
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
            optimizer.step()
            for learner in active:
                learner.finish_step()
            self.steps += 1

    def _learn(self, active: Sequence[Learner], step: Any, seed: int) -> None:
        batch, layers = step
        self.backward_pass(active, batch.to(self.device), layers(), seed)

    def backward_pass(
        self, active: Sequence[Learner], batch: Any, layers: Mapping[int, Tensor], seed: int
    ) -> None:
        """Set the gradients. The seed gives a probe the same dropout, with others or alone."""
        raise NotImplementedError

    def on_validation_epoch_start(self) -> None:
        for learner in self.active:
            learner.prepare_check()
        self._dev_tallies = [self._dev_tally() for _ in self.active]

    def validation_step(self, batch: Any, _: int) -> None:
        probes = [learner.candidate for learner in self.active]
        self._tally(self._dev_tallies, probes, batch, self._fitting)

    def on_validation_epoch_end(self) -> None:
        for learner, tally in zip(self.active, self._dev_tallies, strict=True):
            dev = tally.metrics()
            if not math.isfinite(dev[LOSS.name]):
                raise ProbingError(
                    f"The probe's loss is not finite at step {learner.steps}. "
                    "Lower recipe.learning_rate, or set probe.normalize=true."
                )
            self._fitting.on_check(self.learners.index(learner), learner.check(dev))
        self._dev_tallies = []
        self.trainer.should_stop = not self.active

    @torch.no_grad()
    def _tally_best(
        self, table: Table, tallies: Sequence[Tally], features: Features | None = None
    ) -> None:
        """Run each probe's best snapshot over the table, in its own features or in those."""
        fitting = replace(self._fitting, features=features or self.features)
        self.to(self.features.device)  # Lightning leaves a fitted module on the CPU.
        probes = [learner.best() for learner in self.learners]
        for batch in EvaluationBatches(table, table.placed):
            self._tally(tallies, probes, batch, fitting)

    def _tally(
        self, tallies: Sequence[Tally], probes: Sequence[ProbeNetwork], batch: Any, fitting: Fitting
    ) -> None:
        layers, batch = fitting.read(batch.pieces), batch.to(self.device)
        layers = dict(layers) if len(probes) > 1 else layers  # Converted once for all.
        for tally, probe in zip(tallies, probes, strict=True):
            tally.add(probe(layers, batch.spans), batch)
