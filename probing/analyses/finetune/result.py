"""The setup and the result of a fine-tuning run."""

from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from probing.analyses.finetune.settings import FinetuneSettings
from probing.errors import ProbingError
from probing.fingerprints import determinants
from probing.metrics.metric import Metric
from probing.runs.result import BaseClue, CurvePoint, Data, Identity, Setup, optional
from probing.runs.scored import Metrics, ScoredResult

_MEASURES = {
    "mnli": [Metric.share("accuracy", "accuracy")],
    "squad": [Metric.share("f1", "F1"), Metric.share("exact_match", "exact match")],
    "dep": [Metric.share("las", "LAS"), Metric.share("uas", "UAS")],
}
_EXTRA_MEASURES = {"dep": [Metric.share("las_universal", "LAS without subtypes")]}


def series_beside(model: Path) -> Path:
    """Return the folder of the checkpoints that were saved on the way to a tuned model."""
    return model.with_name(f"{model.name}-series")


@dataclass(frozen=True, kw_only=True)
class DownstreamSplits(Data):
    """The data of a downstream task, with the number of targets in each split."""

    is_part: bool
    """Whether it is only a part of the corpus. Its scores then differ from published ones."""
    targets: dict[str, int]
    labels: list[str] | None = optional()


@dataclass(frozen=True, kw_only=True)
class FinetuneSetup(Setup):
    """A model and the downstream task on which it is to be tuned, or only scored."""

    config: FinetuneSettings
    data: DownstreamSplits

    @property
    def task_name(self) -> str:
        return self.config.downstream.name

    @property
    def ablations(self) -> dict[str, int | None]:
        """The number of frozen blocks and of kept blocks. None means no such ablation."""
        return {"freeze": self.config.freeze, "truncate": self.config.truncate}

    @property
    def all_metrics(self) -> list[Metric]:
        """All that the task is scored by, including the metrics that a report leaves out."""
        return _MEASURES[self.task_name] + _EXTRA_MEASURES.get(self.task_name, [])

    def identity(self) -> Identity:
        """Add the task, the ablations and, unless the model is only scored, how it is trained."""
        config = self.config
        general = super().identity()
        general.varied["fingerprints"].pop("tuned_weights", None)  # That is what the run made.
        shared: dict[str, Any] = {
            "kind": self.kind,
            "downstream": determinants(config.downstream, "columns"),
            "training": None,
            "max_length": config.model.max_length,
        }
        varied: dict[str, Any] = {"ablation": list(self.ablations.values())}
        if not config.eval_only:
            shared["training"] = determinants(config.training, "checkpoint_minutes", "accumulate")
            # Each part of a step draws its own dropout, on whichever device.
            varied["training"] = {"parts": config.parts, "seed": config.seed}
        return general | Identity(shared, varied)

    @property
    def prefix(self) -> str:
        return f"{'evaluate' if self.config.eval_only else 'finetune'}-{self.task_name}"

    @property
    def title(self) -> str:
        config = self.config
        task = f"{self.task_label} (a part)" if self.data.is_part else self.task_label
        parts = [task, str(config.model.label)]
        parts += [f"{key} {blocks}" for key, blocks in self.ablations.items() if blocks is not None]
        parts.append("scored as it is" if config.eval_only else f"seed {config.seed}")
        return " / ".join(parts)


@dataclass(frozen=True)
class Tuning:
    """How the training went: its length, how many weights it changed, and what it logged."""

    steps: int
    steps_per_epoch: int
    trained_weights: int
    history: list[CurvePoint]


@dataclass(frozen=True, kw_only=True)
class FinetuneResult(FinetuneSetup, ScoredResult):
    """A finished fine-tuning, or the scores of a tuned model."""

    table_names = ("metrics", "curves")

    baseline: Metrics
    baseline_rule: str
    """How the baseline predicts, in words."""
    checkpoint: str
    training: Tuning | None = optional()

    def saved_model(self, folder: Path) -> Path:
        """Return where the tuned model lies now, given that the run's folder may have moved."""
        return folder.resolve() / PureWindowsPath(self.checkpoint).name  # Either kind of slash.

    @property
    def measures(self) -> list[Metric]:
        return _MEASURES[self.task_name]

    def reference(self) -> tuple[str, Metrics]:
        return "baseline", self.baseline

    def tolerates(self, changed: Path) -> bool:
        """Accept a change to any file but the weights.

        Intact weights are worth hours, and a model's settings are often edited on purpose.
        """
        return changed.suffix != ".safetensors"

    def require_whole(self, folder: Path) -> None:
        """Refuse a stored run whose tuned model has been deleted."""
        saved = self.saved_model(folder)
        if self.training and not saved.is_dir():
            raise ProbingError(
                f"This run has finished, but {saved} is gone. force=true makes it again."
            )

    @property
    def subject(self) -> str:
        qualifiers = []
        if self.config.data.train:
            qualifiers.append(PurePath(self.config.data.train).name)
        if self.data.is_part and not self.is_generated:
            qualifiers.append("a part")
        if self.config.eval_only:
            qualifiers.append("scored as it is")
        return f"{self.task_label} ({', '.join(qualifiers)})" if qualifiers else self.task_label

    @property
    def base_clue(self) -> BaseClue | None:
        return BaseClue("was tuned") if self.training else None
