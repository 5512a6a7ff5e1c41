"""Whether a property can be read before and after an edit, by a probe on fresh rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from probing.analyses.intervene.result import Check, Gap
from probing.analyses.intervene.targets import Fresh
from probing.analyses.probe.vectors import TargetVectors
from probing.data.batches import TargetTable, gold_labels, units_of
from probing.data.corpus import Corpus
from probing.encoder.features import Features
from probing.encoder.states import Affine
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import ACCURACY
from probing.metrics.outcomes import R2
from probing.probes.convex.design import Design
from probing.probes.convex.heads import ConvexHead, Ridge
from probing.probes.convex.probe import Labels, LinearProbe, scores_of
from probing.probes.objectives import Classes, LabelSets, Numbers, Objective

_FOR_NUMBERS = Ridge(alpha=[10.0**power for power in range(-1, 7)])


@dataclass(frozen=True)
class Reading:
    """A probe of the intact layer."""

    vectors: list[Tensor]
    probe: LinearProbe
    logits: Tensor


class Checker:
    """On rows that the edit was fitted on, a probe would score far below chance.

    Probes are chosen and judged by their loss, since accuracy misses a rare class.
    """

    def __init__(self, head: ConvexHead, corpus: Corpus, rows: Fresh, pooler: str) -> None:
        self._rows, self._pooler, self._head = rows, pooler, head
        self.metric = R2 if corpus.task.is_regression else ACCURACY
        if corpus.task.is_regression:
            self._objective: Objective = Numbers(units_of(corpus))
            self._head = head if isinstance(head, Ridge) else _FOR_NUMBERS
        else:
            counted = torch.ones(len(gold_labels(corpus)), dtype=torch.bool)
            kind = LabelSets if corpus.multi_label else Classes
            self._objective = kind(counted, corpus.multi_label)
        prior = self._objective.logits_of(torch.from_numpy(rows.learned.prior()))
        self._constant = prior.repeat(len(rows.scored), 1)

    def read(self, features: Features, layer: int) -> Reading:
        pooled = (TargetVectors(x.spans[x.placed], x.joined, self._pooler) for x in self._rows)
        vectors = [torch.from_numpy(of.array(features, layer)) for of in pooled]
        return Reading(vectors, *self._probe(vectors))

    def check(self, reading: Reading, edit: Affine) -> tuple[Check, Gap, float]:
        """The scores, the lead over the baseline in loss, and the share of it that stays."""
        # A shift leaves a refitted probe as it was.
        after = self._probe(list(map(edit, reading.vectors)))[1] if edit.rank else reading.logits
        objective, table = self._objective, self._rows.scored
        logits = (reading.logits, after, self._constant)
        scores = (objective.score(x, table).value(self.metric) or 0.0 for x in logits)
        before, edited, trivial = (objective.mean_cost(x, table) for x in logits)
        lead, left = over_seeds([trivial - before]), (trivial - edited).score
        return Check(*scores), Gap.of(lead), left / lead.value if lead.value > 0 else 0.0

    def _probe(self, vectors: list[Tensor]) -> tuple[LinearProbe, Tensor]:
        """Each gets its own penalty, so that what is left of the property is found."""
        (learned, tuning, scored), rows = vectors, self._rows
        are_exclusive, gold = isinstance(self._objective, Classes), _gold(rows.tuning)
        labels, x = (
            Labels(_gold(rows.learned), are_exclusive),
            Design(lambda: [learned.clone()], len(learned)),
        )
        probes, found = [probe for probe, _ in labels.fit(self._head, x, self._head.penalties)], []
        for probe, scores in zip(probes, scores_of(probes, [tuning.clone()]), strict=True):
            own = (
                probe.calibrated(scores, gold, are_exclusive) if gold.dtype == torch.bool else probe
            )
            loss = self._objective.loss(own.outputs(scores, gold.shape[1]), gold.double())
            found.append((float(loss), own))
        _, best = min(found, key=lambda pair: pair[0])
        logits, (scores,) = torch.zeros_like(self._constant), scores_of([best], [scored.clone()])
        logits[rows.scored.placed] = best.outputs(scores, gold.shape[1])
        return best, logits


def _gold(table: TargetTable) -> Tensor:
    return torch.from_numpy(table.output_gold.toarray())
