"""Conditional probing (Hewitt et al. 2021): the bits that a layer adds to another."""

import math
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probing.analyses.edge.online_code import CodingPlan
from probing.analyses.edge.plan import Trained
from probing.analyses.edge.result import Conditional
from probing.analyses.probe.compute import note_shortfalls
from probing.data.batches import TargetTable
from probing.encoder.features import Features
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import Metric, Resampled
from probing.probes.module import OnCheck
from probing.probes.views import Concatenation

_BITS = Metric.ratio("bits", "bits", lambda counts: counts["bits"])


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
        before, copied = (self._bits(logits, table) for logits in floors.logits(table))
        kept = []
        for probe, logits in zip(trained.kept, trained.logits(table), strict=True):
            gain = over_seeds([before - (bits := self._bits(logits, table))])
            found = Conditional(
                bits.score, before.score, gain.value, gain.ends, (before - copied).score
            )
            kept.append(replace(probe, further={**probe.further, "conditional": found}))
        return replace(trained, kept=kept)

    def _bits(self, logits: Tensor, table: TargetTable) -> Resampled:
        """A target's cost, among those that fit a window and have a label of train's."""
        gold = torch.from_numpy(table.gold[:, : table.outputs].toarray()).double()
        counts = torch.from_numpy(table.spans[:, 0, 0] >= 0)
        if self.corpus.multi_label:
            nats = F.binary_cross_entropy_with_logits(logits.double(), gold, reduction="none").sum(
                1
            )
        else:
            nats = F.cross_entropy(logits.double(), gold, reduction="none")
            counts &= gold.any(dim=1)
        sums = {"bits": nats * counts / math.log(2), "targets": counts}
        return Resampled.of(
            _BITS, {k: np.bincount(table.sentence, x.numpy()) for k, x in sums.items()}
        )
