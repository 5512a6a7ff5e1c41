"""The plan of a run with a convex head: each layer is solved, and dev chooses its penalty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from probing.analyses.edge.optional_results import Solved
from probing.analyses.edge.plan import EdgePlan, State, Trained
from probing.analyses.probe.result import Training
from probing.analyses.probe.run import Kept
from probing.data.batches import TargetTable
from probing.errors import ProbingError
from probing.metrics.metric import F1, Metric
from probing.metrics.outcomes import AUROC
from probing.models.hardware import operations_a_second
from probing.probes.convex.closed_form import Solution
from probing.probes.convex.design import Design
from probing.probes.convex.heads import ConvexHead, Logistic
from probing.probes.convex.probe import Labels, LinearProbe, scores_of
from probing.probes.module import OnCheck
from probing.probes.objectives import Classes, LabelSets, Objective
from probing.probes.vectors import TargetVectors
from probing.store.features import Features
from probing.terminal import progress

_USUAL_STEPS = 25
_OUTPUTS_THAT_COST_NO_MORE = 20  # Up to here, a step waits for memory.
_SHORTFALL = "the solver stopped short of the optimum, so the score may be too low. Lower head.C."


class Part:
    """Some targets as a convex head reads them: those that fit a window."""

    def __init__(self, table: TargetTable, features: Features, pooler: str) -> None:
        self.table, self._features, self._placed = table, features, table.placed
        self._vectors = TargetVectors(table.spans[self._placed], table.joined, pooler)
        # Apple's GPUs have no float64.
        self._device = features.device if features.device.type == "cuda" else torch.device("cpu")

    def gold(self) -> Tensor:
        """[n, K]"""
        return torch.from_numpy(self.table.output_gold[self._placed].toarray())

    def blocks(self, layers: Sequence[int]) -> Iterator[Tensor]:
        return (block.to(self._device) for block in self._vectors.blocks(self._features, layers))

    def design(self, layers: Sequence[int]) -> Design:
        return Design(partial(self.blocks, layers), len(self._placed))

    def labels(self, are_exclusive: bool) -> Labels:
        return Labels(self.gold().to(self._device), are_exclusive)

    def logits(self, probe: LinearProbe, scores: Tensor) -> Tensor:
        """[N, K], with a row for the other targets too."""
        logits = scores.new_zeros(len(self.table), self.table.outputs)
        logits[self._placed] = probe.outputs(scores, self.table.outputs)
        return logits

    def logits_at(self, probe: LinearProbe, layers: Sequence[int]) -> Tensor:
        return self.logits(probe, *scores_of([probe], self.blocks(layers)))


@dataclass(frozen=True)
class Choice:
    """The probe that dev chose among a head's penalties."""

    probe: LinearProbe
    solution: Solution
    merit: tuple[float, float]
    solved: Solved

    def kept(self) -> Kept:
        steps, converged = self.solution.steps, self.solution.converged
        training = Training(steps=steps, best_step=steps, converged=converged, history=[])
        further, shortfall = {"convex": self.solved}, None if converged else _SHORTFALL
        return Kept(self.merit, training, self.probe.tensors(), further, shortfall)


class ConvexPlan(EdgePlan):
    """One layer's vectors are in memory at a time."""

    @property
    def head(self) -> ConvexHead:
        assert self.settings.convex_head
        return self.settings.convex_head

    @property
    def normalize(self) -> bool:
        return False

    @property
    def are_exclusive(self) -> bool:
        return isinstance(self.objective, Classes)

    def training_cost(self, device: torch.device) -> tuple[float, float]:
        speed = operations_a_second(device, "32")
        train, fits = self.tables["train"], len(self.views) * self.trainings
        steps = _USUAL_STEPS * len(self.head.penalties) * isinstance(self.head, Logistic)
        each = self._width + steps * 4 * max(train.outputs, _OUTPUTS_THAT_COST_NO_MORE)
        return fits * (len(train) * self._width * each + 20 * self._width**3) / speed, 2 * fits

    @property
    def _width(self) -> int:
        return self.tables["train"].spans.shape[1] * len(self.views[0].layers) * self.source.width

    def part(self, table: TargetTable, features: Features) -> Part:
        return Part(table, features, str(self.settings.fixed_pooler))

    def choose(
        self,
        features: Features,
        train: TargetTable,
        dev: TargetTable,
        title: str,
        on_check: OnCheck = lambda *_: None,
    ) -> Trained:
        return self._fit(features, train, dev, title, refits=bool(self.corpus.folds))

    def fit(
        self,
        features: Features,
        train: TargetTable,
        dev: TargetTable,
        title: str,
        on_check: OnCheck = lambda *_: None,
        warm_states: Sequence[State] = (),
    ) -> Trained:
        """An optimum does not depend on where the search starts."""
        return self._fit(features, train, dev, title, refits=False)

    def solve(
        self, x: Design, labels: Labels, dev: Part, layers: Sequence[int], kept: Tensor | None
    ) -> Choice:
        """Of equally good penalties, the strongest."""
        probes, solutions = zip(*labels.fit(self.head, x, self.head.penalties, kept), strict=True)
        found, path, gold = [], [], dev.gold()
        needs_gain = gold.dtype == torch.bool and not isinstance(self.head, Logistic)
        for probe, scores in zip(probes, scores_of(probes, dev.blocks(layers)), strict=True):
            probe = probe.calibrated(scores, gold, self.are_exclusive) if needs_gain else probe
            scored = self.objective.score(dev.logits(probe, scores), dev.table)
            found.append((scored.merit(self.chosen_by), probe))
            path.append(scored.value(self.chosen_by))
        best = max(range(len(found)), key=lambda number: found[number][0])
        (merit, probe), solution = found[best], solutions[best]
        solved = Solved(
            penalty=solution.penalty,
            objective=solution.objective,
            penalties=[x.penalty for x in solutions],
            dev_scores=path,
            neurons=None if kept is None else kept.tolist(),
        )
        return Choice(probe, solution, merit, solved)

    def _fit(
        self, features: Features, train: TargetTable, dev: TargetTable, title: str, refits: bool
    ) -> Trained:
        learned, held_out = self.part(train, features), self.part(dev, features)
        both = self.part(train.with_rows_of(dev), features) if refits else None
        labels, choices, dev_logits = learned.labels(self.are_exclusive), [], []
        with progress(title) as update:
            for done, layers in enumerate((view.layers for view in self.views), 1):
                x = learned.design(layers)
                choice = self.solve(x, labels, held_out, layers, self._neurons(x, labels))
                del x
                if both:
                    dev_logits.append(held_out.logits_at(choice.probe, layers))
                choices.append(self._refitted(choice, both, layers) if both else choice)
                update(done, len(self.views), "")

        def logits(table: TargetTable, read: Features = features) -> list[Tensor]:
            if both and table is dev:  # The probes that were chosen had not yet learned from it.
                return dev_logits
            part, pairs = self.part(table, read), zip(choices, self.views, strict=True)
            return [part.logits_at(choice.probe, view.layers) for choice, view in pairs]

        return Trained([choice.kept() for choice in choices], logits)

    def _refitted(self, choice: Choice, both: Part, layers: Sequence[int]) -> Choice:
        x, labels = both.design(layers), both.labels(self.are_exclusive)
        penalty, kept = choice.solution.penalty, self._neurons(x, labels)
        ((probe, solution),) = labels.fit(self.head, x, [penalty] if penalty else [], kept)
        neurons = None if kept is None else kept.tolist()
        solved = replace(choice.solved, objective=solution.objective, neurons=neurons)
        return Choice(replace(probe, gain=choice.probe.gain), solution, choice.merit, solved)

    def _neurons(self, x: Design, labels: Labels) -> Tensor | None:
        return None if self.head.neurons is None else labels.ranking(x)[: self.head.neurons]

    def _objective(self, scored: Tensor) -> Objective:
        kind = LabelSets if self.corpus.multi_label else Classes
        return kind(scored, self.corpus.multi_label, self._usual_headline())

    def _usual_headline(self) -> Metric:
        corpus = self.corpus
        is_binary = len(corpus.labels) == 2 and not corpus.multi_label
        return AUROC if is_binary and all(map(corpus.task.scores, corpus.labels)) else F1

    def _try_probe(self) -> None:
        if (self.head.neurons or 0) > (width := self._width):
            raise ProbingError(
                f"head.neurons={self.head.neurons} is more than the {width:,} coordinates that "
                "the probe reads. Lower it."
            )
