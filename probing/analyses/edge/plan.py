"""The plan of an edge probe's run, and how it fits its probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from probing.analyses.analysis import Inputs
from probing.analyses.edge.result import EdgeSetup
from probing.analyses.probe.plan import Plan
from probing.analyses.probe.run import Kept
from probing.data.batches import TargetTable, gold_labels, units_of
from probing.data.corpus import Corpus
from probing.errors import ProbingError, first_line, quoted
from probing.metrics.metric import ACCURACY, F1, LOSS, Metric
from probing.metrics.outcomes import HEADLINES
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.edge_module import EdgeProbeModule, centre_inputs, start_at_prior
from probing.probes.module import Fitting, OnCheck
from probing.probes.objectives import LabelSets, Numbers, Objective, Scored
from probing.probes.standardize import PREFIX
from probing.probes.training import fit
from probing.probes.views import View
from probing.store.features import Features
from probing.terminal import print_table, results, shown_score

State = Mapping[str, Tensor]

_LABELS_SHOWN = 60


@dataclass(frozen=True)
class Trained:
    """A run's probes, one for each view, fitted to one training set."""

    kept: Sequence[Kept]
    logits: Callable[..., list[Tensor]]
    """[N, K] of each, for a table. If other features are given too, it reads those."""

    @property
    def best(self) -> int:
        """The one that dev chooses."""
        return max(range(len(self.kept)), key=lambda number: self.kept[number].merit)


class EdgePlan(Plan[EdgeSetup, TargetTable, EdgeNetwork]):
    """Trains once, on all of train, and keeps the probe with the best headline on dev."""

    def __init__(self, inputs: Inputs[EdgeSetup, Corpus]) -> None:
        super().__init__(inputs)
        corpus = self.corpus
        if corpus.task.is_regression:
            self.objective: Objective = Numbers(units_of(corpus))
        else:
            scored = torch.tensor(list(map(corpus.task.scores, gold_labels(corpus))))
            self.objective = self._objective(scored)
        self._take_headline()
        self._try_probe()

    @property
    def chosen_by(self) -> Metric:
        return self._chosen_by

    def main_metrics(self, scored: Scored, *more: Metric) -> list[Metric]:
        """Those that get an interval at every layer."""
        wanted = dict.fromkeys((self.objective.headline, *more, ACCURACY))
        return [metric for metric in wanted if metric in scored.measured]

    def train(self, features: Features, scratch: Path, on_check: OnCheck) -> Trained:
        """The run's own probes."""
        return self.choose(features, self.tables["train"], self.tables["dev"], "Training", on_check)

    def choose(
        self,
        features: Features,
        train: TargetTable,
        dev: TargetTable,
        title: str,
        on_check: OnCheck = lambda *_: None,
    ) -> Trained:
        """As `fit`. Under cross-validation, a head that needs no dev then learns from both."""
        return self.fit(features, train, dev, title, on_check)

    def fit(
        self,
        features: Features,
        train: TargetTable,
        dev: TargetTable,
        title: str,
        on_check: OnCheck = lambda *_: None,
        warm_states: Sequence[State] = (),
    ) -> Trained:
        """Nothing but `train` is learned from, and `dev` only chooses when to stop."""
        data, probes = self.data(train, dev), self.new_probes(features.widths())
        fitting = self.fitting(features, train, on_check)
        for probe, state in zip(probes, warm_states, strict=False):
            probe.load_state_dict({k: x for k, x in state.items() if not k.startswith(PREFIX)})
        if not warm_states:
            self._start(probes, fitting, train)
        module = EdgeProbeModule(fitting, probes, self.objective, dev, self.chosen_by)
        fit(module, data, schedule := self.schedule(data), title)
        kept = [Kept.of(learner, fitting, data, schedule) for learner in module.learners]
        return Trained(kept, module.logits)

    @property
    def shape(self) -> str:
        corpus = self.corpus
        kind = "several labels" if corpus.multi_label else "one label"
        texts = {1: "a whole text", 2: "a pair of texts"}
        about = texts.get(corpus.texts, f"{corpus.spans} span(s)")
        return f"{about} and {'a number' if corpus.task.is_regression else kind} for a target"

    def constant_answers(self, train: TargetTable) -> dict[str, list[str]]:
        """The baselines' labels. An unscored majority would have an F1 of 0."""
        corpus = self.corpus
        if corpus.task.is_regression:
            return {"majority": []}
        shares = dict(zip(corpus.labels, train.gold.sum(axis=0) / len(train), strict=False))
        majority = [label for label, share in shares.items() if share >= 0.5]
        if not corpus.multi_label:
            majority = [max(shares, key=shares.__getitem__)]
        if any(map(corpus.task.scores, majority)):
            return {"majority": majority}
        scored = max(filter(corpus.task.scores, shares), key=shares.__getitem__)
        return {"majority": majority, "commonest_scored": [scored]}

    def constant_logits(self, name: str, train: TargetTable, table: TargetTable) -> Tensor:
        """Of a probe that always gave that answer; for numbers, their mean."""
        answers = self.constant_answers(train)
        labels = answers.get(name, answers["majority"])
        logits = torch.tensor([1.0 if label in labels else -1.0 for label in self.corpus.labels])
        if self.corpus.task.is_regression:
            logits = torch.from_numpy(train.prior())
        return logits.expand(len(table), -1)

    def print_baseline(self) -> None:
        train, metrics = self.tables["train"], dict.fromkeys((self.objective.headline, ACCURACY))
        if self.corpus.task.is_regression:
            results.print(
                "Train's numbers: mean {:.6g}, deviation {:.6g}".format(*units_of(self.corpus))
            )
            return
        self._print_labels()
        majority = self.constant_answers(train)["majority"]
        results.print(f"Majority baseline, always {quoted(majority, 200)}:")
        for name in list(self.corpus.splits)[1:]:
            table = self.tables[name]
            scored = self.objective.score(self.constant_logits("majority", train, table), table)
            shown = (f"{x.title} {shown_score(scored.value(x))}" for x in metrics)
            results.print(f"  {name}: {', '.join(shown)}")

    def _objective(self, scored: Tensor) -> Objective:
        return LabelSets(scored, self.corpus.multi_label, self._usual_headline())

    def _usual_headline(self) -> Metric:
        return F1

    def _take_headline(self) -> None:
        """`task.metric` must suit the targets. Where dev leaves it undefined, the loss chooses."""
        dev, given = self.tables["dev"], self.settings.task.metric
        trial = self.objective.score(
            torch.arange(len(dev) * dev.outputs).view(len(dev), -1).sin(), dev
        )
        valid = [metric.name for metric in trial.measured if metric.name in HEADLINES]
        if given and given not in valid:
            raise ProbingError(
                f"task.metric={given} is not defined for these targets. "
                f"Use one of: {', '.join(valid)}."
            )
        if given:
            self.objective = replace(self.objective, headline=HEADLINES[given])  # type: ignore[type-var]
        headline = self.objective.headline
        self._chosen_by = LOSS if trial.value(headline) is None else headline

    def _start(self, probes: Sequence[EdgeNetwork], fitting: Fitting, train: TargetTable) -> None:
        if fitting.recipe.center_inputs and not fitting.recipe.standardize:
            centre_inputs(probes, fitting, train)
        if fitting.recipe.prior_bias:
            start_at_prior(probes, self.objective, train)

    def _place(self) -> dict[str, TargetTable]:
        return self.source.place(self.corpus, self.settings.fixed_pooler)

    def _new_probe(self, view: View, widths: Mapping[int, int]) -> EdgeNetwork:
        settings, train = self.settings, self.tables["train"]
        head, pooler = partial(self.build, settings.head), partial(self.build, settings.pooler)
        shape = ProbeShape(settings.probe, train.spans.shape[1], train.outputs, head, pooler)
        return EdgeNetwork(view, widths, shape)

    def _try_probe(self) -> None:
        """A head or pooler that does not fit should fail now, not after the encoding."""
        batch = self.tables["train"].batch(self.tables["train"].placed[:2])
        vectors = torch.zeros(len(batch.pieces), self.source.width)
        with self.torch_settings():
            try:
                self.new_probes()[0].eval()(dict.fromkeys(self.layers, vectors), batch.spans)
            except ProbingError:
                raise
            except Exception as error:  # The user's own code may raise anything.
                raise ProbingError(
                    f"The probe cannot be run ({first_line(error)}). "
                    "Check head.* and pooler.*; docs/python.md gives their interface."
                ) from error

    def _print_labels(self) -> None:
        corpus, counts = self.corpus, self.corpus.label_counts
        ranked = sorted(corpus.all_labels, key=lambda label: -counts["train"][label])
        more = f"; the {_LABELS_SHOWN} most frequent" if len(ranked) > _LABELS_SHOWN else ""
        results.print(f"{len(corpus.labels):,} labels in train{more}:")
        rows = [
            [
                label,
                *(f"{of[label]:,}" for of in counts.values()),
                "yes" if corpus.task.scores(label) else "no",
            ]
            for label in ranked[:_LABELS_SHOWN]
        ]
        print_table(["label", *counts, "in F1"], rows)
