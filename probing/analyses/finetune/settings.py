"""The typed settings of fine-tuning."""

import math
from dataclasses import dataclass, field

from probing.data.options import DownstreamData
from probing.data.task import TextColumns
from probing.errors import ProbingError, one_of
from probing.runs.settings import (
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
    require_positive,
)


@dataclass
class DownstreamOptions:
    """The keys `downstream.*`, which name the task and say how its texts become inputs."""

    name: str
    max_length: int | None = None
    columns: TextColumns = field(default_factory=TextColumns)
    labels: list[str] | None = None
    """The classifier's outputs in order, where its checkpoint does not name them."""
    stride: int = 128
    max_question_length: int = 64
    max_answer_length: int = 30

    def __post_init__(self) -> None:
        one_of("downstream.name", self.name, ("mnli", "squad", "dep"))
        lengths = ("max_length", "stride", "max_question_length", "max_answer_length")
        require_positive("downstream", self, *lengths)
        if self.labels is not None and not 2 <= len(set(self.labels)) == len(self.labels):
            raise ProbingError("downstream.labels needs two or more labels, each once.")


@dataclass
class TrainingOptions:
    """The keys `training.*`. conf/finetune.yaml says what each of them means."""

    epochs: int
    batch_size: int
    learning_rate: float
    head_learning_rate: float | None = None
    max_steps: int | None = None
    accumulate: int = 1
    warmup: float = 0.1
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    checkpoint_minutes: float = 5.0
    series: int | None = None

    def __post_init__(self) -> None:
        counts = ("epochs", "batch_size", "max_steps", "accumulate", "series")
        require_positive(
            "training", self, *counts, "learning_rate", "head_learning_rate", "clip_norm"
        )
        for key, most in (("warmup", 1), ("weight_decay", 1), ("checkpoint_minutes", math.inf)):
            value = getattr(self, key)
            if not 0 <= value <= most:
                raise ProbingError(f"training.{key}={value} must be from 0 to {most}.")


@dataclass
class DeviceOptions(TrainerOptions):
    """The keys `trainer.*` of fine-tuning."""

    devices: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.devices < 1:
            raise ProbingError(f"trainer.devices={self.devices} must be at least 1.")


@dataclass
class FinetuneSettings(RunSettings):
    """The keys of `probing.finetune`."""

    downstream: DownstreamOptions
    training: TrainingOptions
    model: ModelOptions
    freeze: int | None = None
    truncate: int | None = None
    eval_only: bool = False
    data: DownstreamData = field(default_factory=DownstreamData)
    trainer: DeviceOptions = field(default_factory=DeviceOptions)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        self.model.refuse_probe_keys()
        self.model.refuse_edits()
        if self.eval_only and (self.freeze, self.truncate) != (None, None):
            raise ProbingError(
                "eval_only scores a model as it is, so freeze and truncate cannot act."
            )
        if not self.eval_only and self.parts > self.training.batch_size:
            raise ProbingError(
                f"training.batch_size={self.training.batch_size} is a whole step's, and cannot be "
                f"shared out into {self.parts} parts (trainer.devices times training.accumulate)."
            )

    @property
    def parts(self) -> int:
        """Among how many forward passes the examples of one step are shared."""
        return self.trainer.devices * self.training.accumulate
