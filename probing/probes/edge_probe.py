"""The edge probe of Tenney et al. (2019) as an estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from probing.data.batches import TargetTable
from probing.data.datamodule import ProbeDataModule
from probing.errors import ProbingError, first_line
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.edge_module import EdgeProbeModule, centre_inputs, start_at_prior
from probing.probes.module import Fitting
from probing.probes.objectives import Objective
from probing.probes.protocol import Dataset
from probing.probes.trained import TrainedProbe
from probing.probes.training import Schedule
from probing.probes.views import View

_FEWEST_STEPS_BETWEEN_EARLY_CHECKS = 10


@dataclass(kw_only=True, eq=False)
class EdgeProbe(TrainedProbe[TargetTable, Tensor, EdgeNetwork]):
    """Projects and pools each span's activations, and classifies the spans with a head."""

    shape: ProbeShape
    objective: Objective
    starts_at_frequencies: bool = False
    """Whether the untrained probe predicts exactly the labels' frequencies. Where bits are
    counted, random logits would cost bits that the frequencies do not."""
    checks_early: bool = False
    """Whether dev is checked before the first step, and then each epoch. A tiny training set is
    overfitted long before the usual first check."""
    _module: EdgeProbeModule = field(init=False, repr=False)

    def logits(self, data: Dataset[TargetTable]) -> list[Tensor]:
        """Return the logits [N, K] of each view's best snapshot."""
        return self._module.logits(data.table, data.features)

    def check_head_and_pooler(self, train: TargetTable, hidden_size: int) -> None:
        """Run two targets on zeros, so that a user's faulty module fails before any encoding."""
        batch = train.batch(train.placed[:2])
        hidden_sizes = self._every_layer(hidden_size)
        zeros = dict.fromkeys(hidden_sizes, torch.zeros(len(batch.tokens), hidden_size))
        try:
            network = self.new_networks(hidden_sizes)[0].eval()
            network(zeros, batch.spans)
        except ProbingError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            raise ProbingError(
                f"The probe cannot be run ({first_line(error)}). "
                "Check head.* and pooler.*; docs/python.md gives their interface."
            ) from error

    def _new_network(self, view: View, hidden_sizes: Mapping[int, int]) -> EdgeNetwork:
        return EdgeNetwork(view, hidden_sizes, self.shape)

    def _initialize(
        self, networks: list[EdgeNetwork], fitting: Fitting, train: TargetTable
    ) -> None:
        if self.recipe.center_inputs and not self.recipe.standardize:
            centre_inputs(networks, fitting, train)
        if self.recipe.prior_bias or self.starts_at_frequencies:
            start_at_prior(networks, self.objective, train)
        if self.starts_at_frequencies:
            for network in networks:
                for weight in network.output_weights():
                    nn.init.zeros_(weight)

    def _new_module(
        self, fitting: Fitting, networks: list[EdgeNetwork], dev: TargetTable
    ) -> EdgeProbeModule:
        self._module = EdgeProbeModule(fitting, networks, self.objective, dev, self.chosen_by)
        return self._module

    def _schedule(self, data: ProbeDataModule[TargetTable]) -> Schedule:
        """Return the usual schedule, or under `checks_early`, one that checks dev from step 0."""
        usual = super()._schedule(data)
        if not self.checks_early:
            return usual
        epoch = max(data.training_batches.steps_per_epoch, _FEWEST_STEPS_BETWEEN_EARLY_CHECKS)
        check_every = self.recipe.check_every or min(usual.check_every, epoch)
        return Schedule(check_every, usual.max_steps, check_at_start=True)
