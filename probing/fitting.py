"""Fit a plan's probes to some targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from probing.data.batches import TargetTable
from probing.data.datamodule import EdgeDataModule
from probing.encoder.features import Features
from probing.plan import Plan
from probing.probes.module import EdgeProbeModule, OnCheck
from probing.probes.training import batching_of, fit


@dataclass(frozen=True)
class Fitter:
    plan: Plan
    features: Features

    def fit(
        self,
        train: TargetTable,
        dev: TargetTable,
        title: str,
        warm_states: Sequence[Mapping[str, Tensor]] = (),
        on_check: OnCheck = lambda *_: None,
    ) -> EdgeProbeModule:
        """Nothing but `train` is learned from, and `dev` only chooses when to stop."""
        plan, settings = self.plan, self.plan.inputs.settings
        data = EdgeDataModule(train, dev, batching_of(settings.recipe), settings.seed)
        probes = plan.new_probes(self.features.widths())
        for probe, state in zip(probes, warm_states, strict=False):
            probe.load_state_dict(state)
        module = EdgeProbeModule(
            self.features,
            probes,
            plan.scorer,
            settings.recipe,
            data,
            plan.normalize,
            settings.seed,
            on_check,
            fresh=not warm_states,
        )
        fit(module, data, plan.schedule(data.training_batches.steps_per_epoch), title)
        return module
