"""The typed settings of fine-tuning."""

from dataclasses import dataclass, field

from probing.downstream.options import DownstreamData, DownstreamOptions, TrainingOptions
from probing.errors import ProbingError
from probing.settings import (
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
)


@dataclass
class DeviceOptions(TrainerOptions):
    devices: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.devices < 1:
            raise ProbingError(f"trainer.devices={self.devices} must be at least 1.")


@dataclass
class FinetuneSettings(RunSettings):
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
        return self.trainer.devices * self.training.accumulate
