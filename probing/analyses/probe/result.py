"""The setup and the result of a probe's run, whatever the probe predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar

from probing.analyses.controls import Control, control_for
from probing.analyses.probe.settings import TrainSettings
from probing.data.options import table_name
from probing.fingerprints import determinants
from probing.metrics.metric import Metric
from probing.models.chat import ChatTemplate
from probing.runs.result import (
    BaseClue,
    Data,
    Identity,
    Method,
    Point,
    Rows,
    Score,
    Setup,
    as_record,
    flat,
    optional,
    scores_of,
)
from probing.runs.scored import Intervals, Metrics, ScoredResult, interval_ends
from probing.terminal import print_table, results, shown_bars, shown_interval, shown_score

_COARSE = 5  # Times the usual gain.
READINGS = {
    "top": "the top layer",
    "mix": "a mix of layers",
    "layerwise": "the layer that is best on dev",
    "best layer": "the single layer that is best on dev",
    "cat": "the top layer and the embeddings",
    "cumulative": "the cumulative mix that is best on dev",
    "lexical": "the word embeddings",
}


@dataclass(frozen=True, order=True)
class Mode:
    """Which layers a probe reads."""

    name: str
    layer: int | None = None

    def __str__(self) -> str:
        return self.name if self.layer is None else f"layer {self.layer}"

    @property
    def reading(self) -> str:
        return READINGS.get(self.name, str(self))


@dataclass(frozen=True, kw_only=True)
class TaskData(Data):
    """A task's splits."""

    used_by_paper: bool | None
    records: dict[str, int]
    targets: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class TaskSetup(Setup):
    """A frozen model on a task's corpus, under a control."""

    config: TrainSettings
    data: TaskData

    @property
    def control(self) -> Control:
        return control_for(self.config.control)

    @property
    def task_name(self) -> str:
        return self.config.task.name

    @property
    def task_label(self) -> str:
        return self.marked(self.config.task.label_for(self.config.data.train))

    def identity(self) -> Identity:
        """Settings that only say how to find or read the data are covered by its fingerprint."""
        task, model = self.config.task, self.config.model
        later = {
            "template": model.template,
            "chat_template": self.fingerprints.get("chat") if model.template == "chat" else None,
            "regression": task.is_regression,
            "metric": task.metric,
        }
        return super().identity() | Identity(
            {"task": self.task_name, "max_length": model.max_length}
            | {key: value for key, value in later.items() if value},
            {"control": self.control.determinants(self.versions), "seed": self.config.seed},
        )

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"control_name": self.control.name}


@dataclass(frozen=True, kw_only=True)
class ProbeSetup(TaskSetup):
    """A probe on that."""

    @property
    def mode(self) -> Mode:
        probe = self.config.probe
        return Mode(probe.mode, probe.layer if probe.mode == "layer" else None)

    @property
    def tags(self) -> list[str]:
        """What sets it apart from a plain run, besides a control."""
        return []

    def identity(self) -> Identity:
        config, mode = self.config, self.mode
        trained = {
            "probe": determinants(config.probe, "mode", "layer"),
            "head": config.head,
            "recipe": config.recipe.determinants(),
        }
        head = config.convex_head  # It has no projection, dropout or recipe.
        return super().identity() | Identity(
            {"pooler": config.pooler} | ({"head": head.determinants()} if head else trained),
            {"probe": {"mode": mode.name} | ({} if mode.layer is None else {"layer": mode.layer})},
        )

    @property
    def prefix(self) -> str:
        return f"{self.task_name}-{self.mode.name}"

    @property
    def title(self) -> str:
        parts = [self.task_label, self.config.model.label, self.mode]
        parts += [*[self.control.name] * bool(self.control), *self.tags]
        return " / ".join(map(str, [*parts, f"seed {self.config.seed}"]))

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"mode": str(self.mode)}


@dataclass(frozen=True, kw_only=True)
class Training:
    """How one probe learned. The run's chosen probe also has the schedule."""

    steps: int
    best_step: int
    converged: bool
    history: list[Point]
    steps_per_epoch: int | None = optional()
    check_every: int | None = optional()
    max_steps: int | None = optional()
    check_at_start: bool | None = optional()


@dataclass(frozen=True)
class Mix:
    """A learned mix of layers."""

    weights: list[float]
    gamma: float
    centre_of_gravity: float
    kl_from_uniform: float | None


@dataclass(frozen=True)
class Cumulative:
    """What each layer adds to the mix of those below it."""

    differential: list[float]
    expected_layer: float | None
    kl_from_uniform: float | None


@dataclass(frozen=True)
class Encoder:
    """How the vectors were made."""

    blocks: int
    width: int
    hub_commit: str | None
    device: str
    features: str
    normalized: bool
    pooled: bool | None = optional()
    """Whether whole texts were pooled first, before anything else was done to their pieces."""
    chat_template: ChatTemplate | None = optional()
    """The one that texts were read with, if the model has one or borrowed one."""


@dataclass(frozen=True, kw_only=True)
class FittedProbe:
    """One probe of a run."""

    metrics: Metrics
    intervals: Intervals | None = optional()
    training: Training
    mix: Mix | None = optional()
    layer: int | None = optional()

    def own_scores(self, headline: Metric) -> list[Score]:
        mix = {"mix": as_record(self.mix)} if self.mix else {}
        own = scores_of(self.metrics, headline=headline.name)
        return own + self._further() + scores_of(mix) + scores_of(interval_ends(self.intervals))

    def _further(self) -> list[Score]:
        return []


@dataclass(frozen=True, kw_only=True)
class ProbeResult(ProbeSetup, FittedProbe, ScoredResult):
    """The probe that is best on dev and, where the run has one for each layer, all of them."""

    table_names: ClassVar[tuple[str, ...]] = ("metrics", "curves", "mix_weights", "layers")
    curves_figure: ClassVar[tuple[str, str]]
    """The name and the title of the report's figure of its scores by layer."""

    encoder: Encoder
    layers: Sequence[FittedProbe] | None = optional()
    best_layer: int | None = optional()
    cumulative: dict[str, Cumulative] | None = optional()

    @property
    def probes(self) -> Sequence[FittedProbe]:
        return self.layers or [self]

    @property
    def headline(self) -> Metric:
        return self.measures[0]

    @property
    def is_comparable(self) -> bool:
        """Whether its scores belong in the tables that set models side by side."""
        return True

    @property
    def depends_on_seed(self) -> bool:
        return True

    def is_part_of(self, other: "ProbeResult") -> bool:
        """Whether the other is this probe on all of the data, of which this one had a part."""
        data = self.config.data
        return (
            data.is_part
            and data.train != table_name("train")
            and self.data.corpus == other.data.corpus
            and replace(data, limit=None, subsample=None) == other.config.data
            and (self.config.task, self.mode) == (other.config.task, other.mode)
            and {**self.identity().condition, "fingerprints": None}
            == {**other.identity().condition, "fingerprints": None}
        )

    def rivals(self) -> dict[str, Metrics]:
        """Further baselines that need no model, by their titles."""
        return {}

    def metrics_at(self, layer: int | None) -> Metrics:
        return self.metrics if layer is None else self.probes[layer].metrics

    def scores(self) -> list[Score]:
        curves = scores_of(as_record(self.cumulative or {}), "cumulative/")
        return self.own_scores(self.headline) + curves + self._reference_scores()

    def _reference_scores(self) -> list[Score]:
        return []

    def rows(self) -> Rows:
        about: dict[str, Any] = {"control_seed": self.config.control.seed, "loss": self.loss_name}
        if not self.layers:
            return [about | {"layer": self.mode.layer} | flat(self.scores())]
        about |= flat(self._reference_scores())
        return [
            about | row | {"is_best_on_dev": row["layer"] == self.best_layer}
            for row in self._layer_rows()
        ]

    def tables(self) -> dict[str, Rows]:
        tables = {}
        if self.mix:
            weights = enumerate(self.mix.weights)
            tables["mix_weights"] = [{"layer": layer, "weight": x} for layer, x in weights]
        return tables | ({"layers": self._layer_rows()} if self.layers else {})

    def shown_tables(self) -> dict[str, Rows]:
        rivals = dict(filter(None, [self.reference()])) | self.rivals()
        scores = [
            {"split": split, "score": name, "probe": score}
            | {"95%": shown_interval((self.intervals or {}).get(split, {}).get(name))}
            | {rival: of[split].get(name) for rival, of in rivals.items()}
            for split, of_split in self.metrics.items()
            for name, score in of_split.items()
        ]
        layers = {
            f"Layers; dev chose {self.best_layer}": list(map(self._layer_cells, self.layers or ()))
        }
        return {self.title: scores} | (layers if self.layers else {})

    def csv_tables(self) -> dict[str, Rows]:
        return self.tables() | {"metrics": self.metrics_table(), "curves": self.training.history}

    def curves(self) -> list[Point]:
        points = (curve_point(x, of.layer) for of in self.probes for x in of.training.history)
        return sorted(points, key=lambda point: point["step"])

    def logged(self, folder: Path) -> dict[str, Any]:
        training = {"best_step": self.training.best_step, "converged": self.training.converged}
        return super().logged(folder) | training | {"loss": self.loss_name}

    @property
    def qualifiers(self) -> list[str]:
        """What a report adds to the task's name."""
        task, train = self.config.task, self.config.data.train
        about = [task.name == "morphology" and task.feature, task.name == "blimp" and task.paradigm]
        about.append(train and self.task_label == task.name and PurePath(train).name)
        return [x for x in (*about, *self.tags) if x]

    @property
    def subject(self) -> str:
        return self.task_label + f" ({', '.join(self.qualifiers)})" * bool(self.qualifiers)

    @property
    def base_clue(self) -> BaseClue | None:
        is_baseline = self.mode.name == "lexical" or self.control.changes_model
        return BaseClue("has baselines") if is_baseline else None

    def cautions(self) -> list[str]:
        is_coarse = (self.config.recipe.min_gain or 0) >= _COARSE * self.config.usual_gain
        early = "stop early (recipe.min_gain), which lowers the baselines' scores most"
        return super().cautions() + [early] * (is_coarse and self.depends_on_seed)

    def methods(self) -> list[Method]:
        mixes = "The layers were also read through a learned scalar mix"
        return [Method(mixes, ("tenney2019bert",))] * bool(self.mix) + self.control.methods()

    def print_layers(self) -> None:
        """The part of the summary that is about layers."""
        if mix := self.mix:
            results.print(
                f"Mixing weights, from layer 0: {' '.join(f'{x:.2f}' for x in mix.weights)}"
            )
            results.print(
                f"Their centre of gravity: {mix.centre_of_gravity:.2f}; "
                f"KL from uniform: {mix.kl_from_uniform:.2f} bits"
            )
        if not self.layers:
            return
        whose = (
            "The probe that is kept reads" if self.config.data.folds else "Those are the scores of"
        )
        results.print(f"{whose} layer {self.best_layer}, the best on dev.")
        rows = [self._layer_cells(probe) for probe in self.layers]
        scores = [probe.metrics[self.split][self.headline.name] for probe in self.layers]
        bars = shown_bars(scores, self.reference_score(self.headline))
        print_table([*rows[0], ""], [[*x.values(), bar] for x, bar in zip(rows, bars, strict=True)])
        for split, curve in (self.cumulative or {}).items():
            layer, kl = (
                "undefined for this curve" if value is None else f"{value:.2f}"
                for value in (curve.expected_layer, curve.kl_from_uniform)
            )
            results.print(f"{split}: expected layer {layer}; KL of the gains from uniform {kl}")

    def _layer_cells(self, probe: Any) -> dict[str, str]:
        names, scores = {x.name for x in self.measures}, probe.own_scores(self.headline)
        ends = (probe.intervals or {}).get(self.split, {}).get(self.headline.name)
        return {
            "layer": str(probe.layer),
            **{x.key: shown_score(x.value) for x in scores if x.is_headline or x.name in names},
            f"{self.split}, 95%": shown_interval(ends),
        }

    def _layer_rows(self) -> Rows:
        return [{"layer": x.layer, **flat(x.own_scores(self.headline))} for x in self.probes]


def curve_point(point: Point, layer: int | None) -> Point:
    """Probes that train side by side share the step, and get a curve each."""
    prefix = "" if layer is None else f"layer_{layer}/"
    return {key if key == "step" else prefix + key: value for key, value in point.items()}
