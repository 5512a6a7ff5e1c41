"""Whether a property can be read before and after an edit, by a probe on fresh rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from probing.analyses.intervene.measurements import Check, Gap, Readability
from probing.analyses.intervene.readability import readability_of
from probing.analyses.intervene.targets import Fresh, count_units, training_rows
from probing.data.batches import TargetTable, gold_labels, units_of
from probing.data.corpus import Corpus
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import ACCURACY
from probing.metrics.outcomes import R2
from probing.models.states import Affine
from probing.probes.convex.design import Design
from probing.probes.convex.heads import ConvexHead, Ridge
from probing.probes.convex.probe import Labels, LinearProbe, scores_of
from probing.probes.objectives import Classes, LabelSets, Numbers, Objective
from probing.probes.vectors import TargetVectors
from probing.store.features import Features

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
        vectors = [self._vectors(table, features, layer) for table in self._rows]
        return Reading(vectors, *self._probe(vectors, self._rows))

    def check(self, reading: Reading, edit: Affine) -> tuple[Check, Gap, float]:
        """Return the scores, the lead over the baseline in loss, and the share that stays."""
        after = reading.logits  # A shift leaves a refitted probe as it was.
        if edit.rank:
            _, after = self._probe(list(map(edit, reading.vectors)), self._rows)
        objective, table = self._objective, self._rows.scored
        logits = (reading.logits, after, self._constant)
        scores = (objective.score(x, table).value(self.metric) or 0.0 for x in logits)
        before, edited, trivial = (objective.mean_cost(x, table) for x in logits)
        lead, left = over_seeds([trivial - before]), (trivial - edited).score
        return Check(*scores), Gap.of(lead), left / lead.value if lead.value > 0 else 0.0

    def readability(
        self, reading: Reading, fitted: TargetTable, features: Features, layer: int, seed: int
    ) -> Readability:
        """Probe the intact layer with the edit's own rows, which are most of the training data.

        The check's rows choose the penalty, as dev does in `probing.train`.
        """
        learned, tuning, scored = reading.vectors
        width = learned.shape[1]
        train = training_rows(fitted, width, seed)
        rows = Fresh(train, self._rows.learned.with_rows_of(self._rows.tuning), self._rows.scored)
        vectors = [self._vectors(train, features, layer), torch.cat([learned, tuning]), scored]
        _, logits = self._probe(vectors, rows)
        if isinstance(self._objective, Classes):
            logits = logits.double().log_softmax(dim=1)
        return readability_of(logits.numpy(), rows.scored, count_units(train) / width)

    def _vectors(self, table: TargetTable, features: Features, layer: int) -> Tensor:
        pooled = TargetVectors(table.spans[table.placed], table.joined, self._pooler)
        return torch.from_numpy(pooled.array(features, layer))

    def _probe(self, vectors: list[Tensor], rows: Fresh) -> tuple[LinearProbe, Tensor]:
        """Fit a probe, and return it with its test logits.

        Each probe gets its own penalty, so that what an edit leaves of the property is found.
        """
        learned, tuning, scored = vectors
        are_exclusive, gold = isinstance(self._objective, Classes), _gold(rows.tuning)
        labels = Labels(_gold(rows.learned), are_exclusive)
        design = Design(lambda: [learned.clone()], len(learned))
        probes = [probe for probe, _ in labels.fit(self._head, design, self._head.penalties)]
        candidates = []
        for probe, scores in zip(probes, scores_of(probes, [tuning.clone()]), strict=True):
            is_labels = gold.dtype == torch.bool
            candidate = probe.calibrated(scores, gold, are_exclusive) if is_labels else probe
            loss = self._objective.loss(candidate.outputs(scores, gold.shape[1]), gold.double())
            candidates.append((float(loss), candidate))
        _, best = min(candidates, key=lambda pair: pair[0])
        logits, (scores,) = torch.zeros_like(self._constant), scores_of([best], [scored.clone()])
        logits[rows.scored.placed] = best.outputs(scores, gold.shape[1])
        return best, logits


def _gold(table: TargetTable) -> Tensor:
    return torch.from_numpy(table.output_gold.toarray())
