"""The setup and the result of a fine-tuning run."""

import shlex
from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from probing.analyses.finetune.settings import FinetuneSettings
from probing.errors import ProbingError
from probing.fingerprints import determinants
from probing.metrics.metric import Metric
from probing.runs.result import (
    BaseClue,
    Data,
    Identity,
    Method,
    Point,
    Rows,
    Score,
    Setup,
    flat,
    optional,
    scores_of,
)
from probing.runs.scored import Metrics, ScoredResult, interval_ends
from probing.terminal import results

_MEASURES = {
    "mnli": [Metric.share("accuracy", "accuracy")],
    "squad": [Metric.share("f1", "F1"), Metric.share("exact_match", "exact match")],
    "dep": [Metric.share("las", "LAS"), Metric.share("uas", "UAS")],
}
_FURTHER = {"dep": [Metric.share("las_universal", "LAS without subtypes")]}


def series_beside(model: Path) -> Path:
    """The folder of the checkpoints that were saved on the way to a model."""
    return model.with_name(f"{model.name}-series")


@dataclass(frozen=True, kw_only=True)
class DownstreamSplits(Data):
    """A downstream task's data. A part of it does not give the task's own scores."""

    is_part: bool
    targets: dict[str, int]
    labels: list[str] | None = optional()


@dataclass(frozen=True, kw_only=True)
class FinetuneSetup(Setup):
    """A model to tune, or only to score."""

    config: FinetuneSettings
    data: DownstreamSplits

    @property
    def task_name(self) -> str:
        return self.config.downstream.name

    @property
    def ablations(self) -> dict[str, int | None]:
        return {"freeze": self.config.freeze, "truncate": self.config.truncate}

    @property
    def all_metrics(self) -> list[Metric]:
        return _MEASURES[self.task_name] + _FURTHER.get(self.task_name, [])

    def identity(self) -> Identity:
        config, usual = self.config, super().identity()
        usual.varied["fingerprints"].pop("tuned_weights", None)  # That is what the run made.
        training = determinants(config.training, "checkpoint_minutes", "accumulate")
        # Each part of a step draws its own dropout, on whichever device.
        draws = {"training": {"parts": config.parts, "seed": config.seed}}
        return usual | Identity(
            {
                "kind": self.kind,
                "downstream": determinants(config.downstream, "columns"),
                "training": None if config.eval_only else training,
                "max_length": config.model.max_length,
            },
            {"ablation": list(self.ablations.values())} | ({} if config.eval_only else draws),
        )

    @property
    def prefix(self) -> str:
        return f"{'evaluate' if self.config.eval_only else 'finetune'}-{self.task_name}"

    @property
    def title(self) -> str:
        config = self.config
        parts = [self.task_label + " (a part)" * self.data.is_part, str(config.model.label)]
        parts += [f"{key} {n}" for key, n in self.ablations.items() if n is not None]
        return " / ".join(
            [*parts, "scored as it is" if config.eval_only else f"seed {config.seed}"]
        )


@dataclass(frozen=True)
class Tuning:
    """How the model learned."""

    steps: int
    steps_per_epoch: int
    trained_weights: int
    history: list[Point]


@dataclass(frozen=True, kw_only=True)
class FinetuneResult(FinetuneSetup, ScoredResult):
    """A finished fine-tuning, or the scores of a tuned model."""

    table_names = ("metrics", "curves")

    baseline: Metrics
    baseline_rule: str
    checkpoint: str
    training: Tuning | None = optional()

    def saved_model(self, folder: Path) -> Path:
        """Where the tuned model lies now: the run's folder may have moved."""
        return folder.resolve() / PureWindowsPath(self.checkpoint).name  # Either kind of slash.

    @property
    def measures(self) -> list[Metric]:
        return _MEASURES[self.task_name]

    def reference(self) -> tuple[str, Metrics]:
        return "baseline", self.baseline

    def scores(self) -> list[Score]:
        own = scores_of(self.metrics, headline=self.measures[0].name)
        return (
            own + scores_of(self.baseline, "baseline/") + scores_of(interval_ends(self.intervals))
        )

    def brief(self) -> str:
        return super().brief() + " (a part)" * (self.data.is_part and self.data.corpus != "sample")

    def rows(self) -> Rows:
        return [self.ablations | flat(self.scores())]

    def csv_tables(self) -> dict[str, Rows]:
        curves: dict[str, Any] = {"curves": self.curves()} if self.curves() else {}
        return {"metrics": self.metrics_table()} | curves

    def curves(self) -> list[Point]:
        return self.training.history if self.training else []

    def methods(self) -> list[Method]:
        if not self.training:
            return [Method(f"Tuned models were scored on {self.task_name} as they are")]
        options = self.config.training
        text = (
            f"Fine-tuning on {self.task_name} took {self.training.steps:,} steps of AdamW, with "
            f"batches of {options.batch_size} and a peak rate of {options.learning_rate:g}"
        )
        return [Method(text)]

    def tolerates(self, changed: Path) -> bool:
        """Sound weights are worth hours, and a model's settings are often edited on purpose."""
        return changed.suffix != ".safetensors"

    def require_whole(self, folder: Path) -> None:
        if self.training and not (saved := self.saved_model(folder)).is_dir():
            raise ProbingError(
                f"This run has finished, but {saved} is gone. force=true makes it again."
            )

    @property
    def subject(self) -> str:
        train, data = self.config.data.train, self.data
        about = [
            train and PurePath(train).name,
            data.is_part and not self.is_generated and "a part",
            self.config.eval_only and "scored as it is",
        ]
        return self.task_label + f" ({', '.join(x for x in about if x)})" * any(about)

    @property
    def base_clue(self) -> BaseClue | None:
        return BaseClue("was tuned") if self.training else None

    def print_scores(self, folder: Path) -> None:
        self.print_metrics(self.all_metrics, "model", self.data.targets)
        results.print(f"The baseline: {self.baseline_rule}.")
        if self.training:
            override = shlex.quote(f'model.path="{self.saved_model(folder)}"')
            results.print(f"To probe the model: python -m probing.train {override}")
        if self.training and self.config.training.series:
            models = (
                f'base="{self.config.model.path}"',
                f'tuned="{series_beside(self.saved_model(folder))}"',
            )
            results.print(f"To follow the series: python -m probing.study {shlex.join(models)}")
