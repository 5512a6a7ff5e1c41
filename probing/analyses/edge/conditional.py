"""Conditional probing (Hewitt et al. 2021): the bits that a layer adds to another."""

from copy import copy
from dataclasses import replace
from pathlib import Path

from probing.analyses.edge.online_code import CodingPlan
from probing.analyses.edge.optional_results import Conditional
from probing.analyses.edge.plan import Trained
from probing.analyses.probe.run import note_shortfalls
from probing.metrics.intervals import over_seeds
from probing.probes.module import OnCheck
from probing.probes.views import Concatenation
from probing.store.features import Features


class ConditionalPlan(CodingPlan):
    """Each of the run's probes reads its layer beside the given one."""

    def train(self, features: Features, scratch: Path, on_check: OnCheck) -> Trained:
        trained, given = super().train(features, scratch, on_check), self.views[0].layers[-1]
        alone = copy(self)
        # A penalty weighs less on a repeated input, so a copy may seem to add something.
        alone.views = [Concatenation([given]), Concatenation([given, given])]
        title = "Training on the given layer"
        floors = alone.fit(features, self.tables["train"], self.tables["dev"], title)
        note_shortfalls(floors.kept, self.notes)
        table = self.tables.get("test", self.tables["dev"])
        before, copied = (
            self.objective.mean_cost(logits, table) for logits in floors.logits(table)
        )
        kept = []
        for probe, logits in zip(trained.kept, trained.logits(table), strict=True):
            gain = over_seeds([before - (bits := self.objective.mean_cost(logits, table))])
            found = Conditional(
                bits.score, before.score, gain.value, gain.ends, (before - copied).score
            )
            kept.append(replace(probe, further={**probe.further, "conditional": found}))
        return replace(trained, kept=kept)
