"""The setup and the result of an edge probe's run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probing.analyses.edge import evidence, summary
from probing.analyses.edge.optional_results import (
    ATTEMPTS,
    Code,
    Conditional,
    Cuts,
    FoldScores,
    Neurons,
    Solved,
    Transfer,
)
from probing.analyses.probe.result import FittedProbe, ProbeResult, ProbeSetup, TaskData
from probing.metrics.metric import ACCURACY, F1, Metric
from probing.metrics.outcomes import HEADLINES, R2
from probing.runs import record
from probing.runs.leads import BaselineCheck
from probing.runs.result import (
    BaseClue,
    Identity,
    Method,
    Rows,
    Score,
    UsedModel,
    as_record,
    flat,
    optional,
    scores_of,
)
from probing.runs.scored import Intervals, Metrics
from probing.terminal import results, shown_score

_ASKED_FOR = ("folds", "transfer", "neurons")
_SURFACE = ("length", "bag_of_words")
_CONVEX = {
    "logistic": "logistic regressions",
    "ridge": "ridge regressions",
    "mean_difference": "nearest class means",
}


@dataclass(frozen=True, kw_only=True)
class EdgeData(TaskData):
    """With the probe's labels, in the order of its outputs."""

    labels: list[str]
    spans: int
    multi_label: bool
    texts: int | None = optional()
    """If the targets are whole texts: 1, or 2 for pairs."""


@dataclass(frozen=True, kw_only=True)
class ScoredLabels:
    """Those that count in the headline."""

    labels: list[str]


@dataclass(frozen=True, kw_only=True)
class Scoring(ScoredLabels):
    """How the outputs were read, and the probe chosen."""

    threshold: float | None
    chosen_on: str = "dev"
    chosen_by: str
    headline: str = F1.name
    units: tuple[float, float] | None = optional()
    """Of numbers: train's mean and deviation, in which the probe and its loss count."""


@dataclass(frozen=True)
class LabelScores:
    """Of one label on one split."""

    precision: float
    recall: float
    f1: float
    support: int
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What needs no model, scored as the probe is."""

    labels: list[str] | None = optional()
    """Its answer, if it gives every target the same."""
    metrics: Metrics
    gap_intervals: Intervals
    """Of the probe's score less this one's, paired."""


@dataclass(frozen=True, kw_only=True)
class EdgeSetup(ProbeSetup):
    """With the labels, and the cuts of any code."""

    data: EdgeData
    scoring: ScoredLabels
    mdl: Cuts | None = optional()
    control_of: str | None = optional()
    """For a run on random labels, the name of the same run on the real ones."""
    transfer_fingerprints: list[str] | None = optional()
    transfer_models: list[UsedModel] | None = optional()

    @property
    def models(self) -> list[UsedModel]:
        return [*super().models, *(self.transfer_models or ())]

    @property
    def tags(self) -> list[str]:
        config, head = self.config, self.config.convex_head
        tags = [f"{config.data.folds} folds"] * bool(config.data.folds) + ["MDL"] * bool(self.mdl)
        if (given := config.probe.given) is not None:
            tags.append(
                "given the word embeddings" if given == "lexical" else f"given layer {given}"
            )
        if head is None:
            return tags
        pooler = [f"{config.fixed_pooler} pooler"] * (config.fixed_pooler != "mean")
        return [head.name, *pooler, *[f"{head.neurons} neurons"] * bool(head.neurons), *tags]

    def identity(self) -> Identity:
        task, options = self.config.task, self.config.mdl
        code = self.mdl and {
            "cuts": self.mdl.cuts,
            "strict": options.strict,
            "warm": options.warm_start,
        }
        more = {"mdl": code, "epsilon": options.epsilon, "given": self.config.probe.given}
        transfer: dict[str, Any] = {"transfer": self.transfer_fingerprints}
        if others := [model.key for model in self.transfer_models or ()]:
            transfer["transfer_models"] = [others, self.config.transfer.align]
        transfer = {key: value for key, value in transfer.items() if value}
        return super().identity() | Identity(
            {"multi_label": self.data.multi_label}
            | {k: x for k, x in more.items() if x is not None},
            # Random labels lack those that train lacks.
            {"scored_labels": self.scoring.labels} | transfer,
            {f"task.{key}": getattr(task, key) for key in ("scored_labels", "unscored_labels")},
        )

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"is_mdl": self.mdl is not None}


@dataclass(frozen=True, kw_only=True)
class FittedEdgeProbe(FittedProbe):
    """With its code, if the run has one."""

    mdl: Code | None = optional()
    convex: Solved | None = optional()
    conditional: Conditional | None = optional()

    def _further(self) -> list[Score]:
        penalty = self.convex and self.convex.penalty
        own = [Score("convex", "penalty", penalty)] if penalty else []
        return own + [x for of in (self.mdl, self.conditional) if of for x in of.scores()]


@dataclass(frozen=True, kw_only=True)
class EdgeResult(EdgeSetup, ProbeResult, FittedEdgeProbe):
    """A finished edge probe."""

    table_names = (*ProbeResult.table_names, "per_label", "mdl_blocks", "loss_data", *_ASKED_FOR)
    curves_figure = ("layer_curves", "Edge probes by layer")

    loss: str
    scoring: Scoring
    per_label: dict[str, dict[str, LabelScores]]
    baselines: dict[str, Baseline] | None = optional()
    mdl: Code | None = optional()
    layers: Sequence[FittedEdgeProbe] | None = optional()
    folds: list[FoldScores] | None = optional()
    transfer: list[Transfer] | None = optional()
    neurons: Neurons | None = optional()

    def __post_init__(self) -> None:
        if self.scoring.headline not in HEADLINES:
            raise ValueError(f"this release does not know its headline, {self.scoring.headline}")
        super().__post_init__()
        object.__setattr__(self, "transfer", evidence.supported_transfers(self))

    def baseline_checks(self) -> list[BaselineCheck]:
        return evidence.baseline_checks(self)

    @property
    def measures(self) -> list[Metric]:
        """A split with one class has no AUROC, and a constant no correlation."""
        usual = R2 if self.scoring.units else F1
        found = (of.metrics for of in (self, *self.probes))
        is_defined = all(
            x.get(self.scoring.headline) is not None for of in found for x in of.values()
        )
        return [HEADLINES[self.scoring.headline] if is_defined else usual]

    @property
    def plain_measure(self) -> Metric:
        """What selectivity is counted in."""
        return R2 if self.scoring.units else ACCURACY

    @property
    def depends_on_seed(self) -> bool:
        return self.convex is None

    @property
    def loss_name(self) -> str:
        return self.loss

    @property
    def is_comparable(self) -> bool:
        return self.mdl is None and self.conditional is None

    @property
    def base_clue(self) -> BaseClue | None:
        return BaseClue("gives its probes to others") if self.transfer_models else super().base_clue

    def brief(self) -> str:
        """A transfer to other models is run for their scores, so it shows those."""
        if not self.transfer_models:
            return super().brief()
        numbers = range(len(self.transfer_models))
        return self.marked("; ".join(self._brief_on_model(number) for number in numbers))

    def _brief_on_model(self, number: int) -> str:
        entries, metric = self.on_model(number), self.headline.name
        chosen = next(entry for entry in entries if entry.is_best_on_dev)
        scores = ", ".join(
            f"{shown_score(attempt.metrics.get(metric))} {ATTEMPTS[name]}"
            for name, attempt in (chosen.attempts or {}).items()
        )
        text = f"{self.split}/{metric} on {self.models[number + 1].options.label}: {scores}"
        if self.is_generated:
            return text
        cases = Counter(str(entry.case) for entry in entries)
        return f"{text} (layers: {', '.join(f'{count} {case}' for case, count in cases.items())})"

    def on_file(self) -> dict[str, list[Transfer]]:
        """For each file of `transfer.data`, an entry for each probe."""
        names = dict.fromkeys(x.data for x in self.transfer or () if x.data)
        return {name: [x for x in self.transfer or () if x.data == name] for name in names}

    def on_model(self, number: int) -> list[Transfer]:
        """The same for one of `transfer_models`."""
        return [entry for entry in self.transfer or () if entry.model_number == number]

    def reference(self) -> tuple[str, Metrics] | None:
        name = "mean" if self.scoring.units else "majority"
        return (name, self.baselines["majority"].metrics) if self.baselines else None

    def rivals(self) -> dict[str, Metrics]:
        found = self.baselines or {}
        return {x.replace("_", " "): found[x].metrics for x in _SURFACE if x in found}

    def scores(self) -> list[Score]:
        chosen = {f"transfer/{x.name}": x.metrics for x in self.transfer or () if x.is_best_on_dev}
        return super().scores() + scores_of(chosen)

    def rows(self) -> Rows:
        config, rows = self.config, super().rows()
        for number, of in enumerate(self.transfer or ()):
            rows[number % len(rows)] |= flat(scores_of({f"transfer/{of.name}": of.metrics}))
        about = {"head": config.convex_head.name} if config.convex_head else {}
        return [row | about for row in rows]

    def _reference_scores(self) -> list[Score]:
        baselines = (self.baselines or {}).items()
        return [x for name, of in baselines for x in scores_of(of.metrics, f"{name}/")]

    def tables(self) -> dict[str, Rows]:
        scored = set(self.scoring.labels)
        per_label = [
            {"split": split, "label": label, "scored": label in scored, **as_record(scores)}
            for split, labels in self.per_label.items()
            for label, scores in labels.items()
        ]
        blocks = [
            ({} if probe.layer is None else {"layer": probe.layer}) | block.row()
            for probe in self.layers or [self]
            for block in (probe.mdl.blocks if probe.mdl else ())
        ]
        tables = {"per_label": per_label} | super().tables()
        tables |= {"mdl_blocks": blocks, "transfer": [x.row() for x in self.transfer or ()]}
        tables["folds"] = [
            {"layer": x.layer, "penalty": x.convex and x.convex.penalty, "targets": x.targets}
            | x.metrics
            for x in self.folds or ()
        ]
        tables["loss_data"] = [
            ({} if probe.layer is None else {"layer": probe.layer}) | as_record(level)
            for probe in self.layers or [self]
            for level in (probe.mdl.loss_data.levels if probe.mdl and probe.mdl.loss_data else ())
        ]
        tables["neurons"] = as_record(self.neurons.curves) if self.neurons else []
        return {name: rows for name, rows in tables.items() if rows}

    def shown_tables(self) -> dict[str, Rows]:
        own = self.tables().items()
        return super().shown_tables() | {x.title(): rows for x, rows in own if x in _ASKED_FOR}

    def logged(self, folder: Path) -> dict[str, Any]:
        gaps = self._selectivity(folder)
        of_best = gaps[self.best_layer or 0] if gaps else {}
        return super().logged(folder) | {f"{x}/selectivity": gap for x, gap in of_best.items()}

    def methods(self) -> list[Method]:
        config = self.config
        if head := config.convex_head:
            probes = Method(
                f"Linear probes were {_CONVEX[head.name]} on the frozen model's vectors, pooled by "
                f"{config.fixed_pooler} and standardised on the training split; the development "
                "split chose any penalty and the layer"
            )
        else:
            parts = (x["_target_"].rsplit(".", 1)[-1] for x in (config.pooler, config.head))
            probes = Method(
                f"Edge probes read the frozen model through a projection to "
                f"{config.probe.projection} dimensions, {' and '.join(parts)}; they were trained "
                f"by Adam at a rate of {config.recipe.learning_rate:g}, and the development split "
                "chose when to stop",
                ("tenney2019what",),
            )
        is_mapped = any("mapped" in (x.attempts or ()) for x in self.transfer or ())
        used = {
            Method("Codelengths are those of the online code", ("voita2020information",)): self.mdl,
            Method(
                "The same cuts gave surplus description lengths", ("whitney2020evaluating",)
            ): self.mdl and self.mdl.loss_data,
            Method(
                "Conditional probes measured the bits that a layer adds to another",
                ("hewitt2021conditional",),
            ): self.conditional,
            Method(
                "To tell a lost property from a moved one, the base's probes were scored on the "
                "other model unchanged"
                + ", after an orthogonal Procrustes map," * is_mapped
                + " and refitted"
            ): self.transfer_models,
            Method(f"Scores are out of {config.data.folds} folds"): self.folds,
        }
        return [probes, *super().methods(), *(method for method, of in used.items() if of)]

    def print_scores(self, folder: Path) -> None:
        summary.print_scores(self)
        if self.control_of:
            self._print_selectivity(folder)

    def _print_selectivity(self, folder: Path) -> None:
        if not (of_probes := self._selectivity(folder)):
            results.print(
                "Selectivity needs the real run: run this with control=none, then repeat this one."
            )
        for layer, gaps in enumerate(of_probes):
            place = f", layer {layer}" if self.layers else ""
            shown = ", ".join(f"{split} {gap:.4f}" for split, gap in gaps.items())
            results.print(
                f"Selectivity (real {self.plain_measure.title} less this){place}: {shown}"
            )

    def _selectivity(self, folder: Path) -> list[dict[str, float]]:
        """For each probe, if the real run lies beside it. It needs both, so neither holds it."""
        name, key = f"{self.prefix}-{self.control_of}", self.plain_measure.name
        real = record.load(folder.with_name(name), EdgeResult) if self.control_of else None
        return [
            {
                split: (of_real.metrics[split][key] or 0) - (own[key] or 0)
                for split, own in of_control.metrics.items()
            }
            for of_real, of_control in zip(
                real.result.probes if real else (), self.probes, strict=False
            )
        ]
