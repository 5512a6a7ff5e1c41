"""Fit a plan's probes to some targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from probing.data.batches import TargetTable
from probing.encoder.features import Features
from probing.probes.edge_module import EdgeProbeModule
from probing.probes.module import OnCheck
from probing.probes.training import fit
from probing.runs.edge.plan import EdgePlan


@dataclass(frozen=True)
class Fitter:
    plan: EdgePlan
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
        plan, data = self.plan, self.plan.data(train, dev)
        probes = plan.new_probes(self.features.widths())
        for probe, state in zip(probes, warm_states, strict=False):
            probe.load_state_dict(state)
        fitting = plan.fitting(self.features, on_check)
        module = EdgeProbeModule(fitting, probes, plan.scorer, train, dev, fresh=not warm_states)
        fit(module, data, plan.schedule(data), title)
        return module
