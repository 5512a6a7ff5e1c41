"""The LightningModule: a frozen encoder's features, and the probes that learn from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probing.data.batches import Batch, Indices, TargetTable
from probing.data.datamodule import EdgeDataModule, EvaluationBatches
from probing.encoder.features import Features
from probing.errors import ProbingError
from probing.probes import offsets
from probing.probes.edge import EdgeProbe
from probing.probes.learner import Learner
from probing.probes.options import Recipe
from probing.probes.scoring import Scored, Scorer

OnCheck = Callable[[int, dict[str, float]], None]
"""Takes a probe's number and a point of its curves."""


class EdgeProbeModule(pl.LightningModule):
    """Probes share each batch's features and nothing else, so each equals one trained alone."""

    def __init__(
        self,
        features: Features,
        probes: Sequence[EdgeProbe],
        scorer: Scorer,
        recipe: Recipe,
        data: EdgeDataModule,
        normalize: bool,
        seed: int,
        on_check: OnCheck,
        fresh: bool = True,
    ) -> None:
        super().__init__()
        self.features = features
        self._scorer, self._recipe, self._dev = scorer, recipe, data.dev
        self._normalize, self._on_check = normalize, on_check
        self._step_seeds = torch.Generator().manual_seed(seed)
        self._dev_logits: list[Tensor] = []
        if fresh:
            self._set_offsets(probes, data)
        self.learners = [Learner(probe, recipe, by_loss=scorer.coding) for probe in probes]
        self._registered = nn.ModuleList(self.learners)

    @property
    def active(self) -> list[Learner]:
        return [learner for learner in self.learners if not learner.plateau.reached]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": g} for learner in self.learners for g in learner.parameter_groups()]
        return torch.optim.Adam(groups, amsgrad=self._recipe.amsgrad, fused=True)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, _: int) -> Batch:
        return batch.to(device)

    def training_step(self, batch: Batch, _: int) -> Tensor:
        layers = self._read(batch.pieces)
        seed = int(torch.randint(2**62, (), generator=self._step_seeds))
        losses = []
        for learner in self.active:
            seed_generators(seed, self.device)  # Its dropout is the same whoever trains beside it.
            losses.append(self._scorer.loss(learner.probe(layers, batch.spans), batch.gold))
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
        self._dev_logits = [torch.zeros(len(self._dev), self._dev.outputs) for _ in self.active]

    def validation_step(self, batch: Batch, _: int) -> None:
        self._fill(self._dev_logits, [learner.candidate for learner in self.active], batch)

    def on_validation_epoch_end(self) -> None:
        for learner, logits in zip(self.active, self._dev_logits, strict=True):
            dev = self._scorer.score(logits, self._dev).metrics()
            if not math.isfinite(dev["loss"]):
                raise ProbingError(
                    f"The probe's loss is not finite at step {learner.steps}. "
                    "Lower recipe.learning_rate, or set probe.normalize=true."
                )
            self._on_check(self.learners.index(learner), learner.check(dev))
        self._dev_logits = []
        self.trainer.should_stop = not self.active

    @torch.no_grad()
    def evaluate(self, table: TargetTable) -> list[Scored]:
        """Score each probe's best snapshot."""
        device = self.features.encoder.device
        self.to(device)  # Lightning moves a module to the CPU when it has fitted it.
        probes = [learner.best() for learner in self.learners]
        logits = [torch.zeros(len(table), table.outputs) for _ in probes]
        for batch in EvaluationBatches(table, table.placed):
            self._fill(logits, probes, batch.to(device))
        return [self._scorer.score(of_probe, table) for of_probe in logits]

    def _set_offsets(self, probes: Sequence[EdgeProbe], data: EdgeDataModule) -> None:
        if self._recipe.center_inputs:
            means = offsets.mean_vectors(self._read, data.train, data.train.placed)
            for probe in probes:
                for layer, mean in probe.means().items():
                    mean.copy_(means[layer])
        if self._recipe.prior_bias or self._scorer.coding:
            shares = offsets.label_shares(data.train, data.train.placed)
            for probe in probes:
                probe.logit_offset.copy_(self._scorer.logits_of(shares))
                if (
                    self._scorer.coding
                ):  # Random logits would cost bits that the frequencies do not.
                    for weight in probe.output_weights():
                        nn.init.zeros_(weight)

    def _fill(self, logits: list[Tensor], probes: list[EdgeProbe], batch: Batch) -> None:
        layers = self._read(batch.pieces)
        for of_probe, probe in zip(logits, probes, strict=True):
            of_probe[batch.targets] = probe(layers, batch.spans).cpu()

    def _read(self, pieces: Indices) -> dict[int, Tensor]:
        layers: dict[int, Tensor] = self.features(pieces)
        if self._normalize:
            return {k: F.layer_norm(v, v.shape[1:], eps=1e-12) for k, v in layers.items()}
        return layers


def seed_generators(seed: int, device: torch.device) -> None:
    """torch.manual_seed visits every backend, which is too slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
