"""Whether a property can be read before and after an edit, by a probe on fresh rows."""

from collections.abc import Callable

import torch
from torch import Tensor

from probing.analyses.intervene.targets import Targets
from probing.analyses.probe.vectors import TargetVectors
from probing.data.batches import TargetTable, gold_labels, units_of
from probing.data.corpus import Corpus
from probing.encoder.features import Features
from probing.metrics.metric import ACCURACY
from probing.metrics.outcomes import R2
from probing.probes.convex.design import Design
from probing.probes.convex.heads import ConvexHead, Ridge
from probing.probes.convex.probe import Labels, LinearProbe, scores_of
from probing.probes.objectives import Classes, LabelSets, Numbers, Objective, Scored

_FOR_NUMBERS = Ridge(alpha=[10.0**power for power in range(-1, 7)])


class Checker:
    """On rows that the edit was fitted on, a probe would score far below chance."""

    def __init__(self, head: ConvexHead, corpus: Corpus, targets: Targets) -> None:
        self._tables = (targets.learned, targets.tuning, targets.scored)
        self._pooler, self._head = targets.poolers[targets.probed], head
        self.metric = R2 if corpus.task.is_regression else ACCURACY
        if corpus.task.is_regression:
            self._objective: Objective = Numbers(units_of(corpus))
            self._head = head if isinstance(head, Ridge) else _FOR_NUMBERS
        else:
            counted = torch.ones(len(gold_labels(corpus)), dtype=torch.bool)
            kind = LabelSets if corpus.multi_label else Classes
            self._objective = kind(counted, corpus.multi_label)
        learned = targets.learned
        self._gold = torch.from_numpy(learned.gold[:, : learned.outputs].toarray())
        constant = self._objective.logits_of(
            torch.from_numpy(targets.fitted[targets.probed].prior())
        )
        self.majority = self._objective.score(
            constant.repeat(len(targets.scored), 1), targets.scored
        )

    def read(self, features: Features, layer: int) -> list[Tensor]:
        """The vectors of the rows that the probe learns from, is tuned on, and is scored on."""
        pooled = (TargetVectors(x.spans[x.placed], x.joined, self._pooler) for x in self._tables)
        return [torch.from_numpy(of.array(features, layer)) for of in pooled]

    def probe(
        self, vectors: list[Tensor], edit: Callable[[Tensor], Tensor] = lambda x: x
    ) -> tuple[LinearProbe, Scored]:
        """Each edit gets its own penalty, so that what is left of the property is found."""
        learned, tuning, scored = map(edit, vectors)
        labels = Labels(self._gold, isinstance(self._objective, Classes))
        x = Design(lambda: [learned.clone()], len(learned))
        probes = [probe for probe, _ in labels.fit(self._head, x, self._head.penalties)]
        best = max(
            probes, key=lambda of: self._score(of, tuning, self._tables[1]).merit(self.metric)
        )
        return best, self._score(best, scored, self._tables[2])

    def _score(self, probe: LinearProbe, vectors: Tensor, table: TargetTable) -> Scored:
        (scores,) = scores_of([probe], [vectors.clone()])
        logits = scores.new_zeros(len(table), table.outputs)
        logits[table.placed] = probe.outputs(scores, table.outputs)
        return self._objective.score(logits, table)
