"""The settings that all commands on a tuned model and its base have."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from probing.data.task import Task
from probing.errors import ProbingError
from probing.runs import series
from probing.runs.settings import (
    CacheOptions,
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
)
from probing.terminal import Notes


@dataclass
class TunedSettings(RunSettings):
    """The keys that `probing.diff`, `probing.locate` and `probing.repair` share."""

    base: str
    tuned: Any = None
    model: ModelOptions = field(default_factory=lambda: ModelOptions(""))
    """The tuned model. `tuned` fills in its path."""
    task: Task = field(default_factory=Task)
    text: str | None = None
    plain_text: bool = False
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    precision: str = field(default="32", kw_only=True)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        self.model.refuse_probe_keys()
        if self.tuned in (None, []) and not self.model.path:
            raise ProbingError("tuned is not set. Give it as tuned=FOLDER_OR_HUB_ID.")

    def for_each_checkpoint(self, options_of: series.OptionsOf, notes: Notes) -> list[Self]:
        """Return the settings of one run for each model that `tuned` stands for."""
        models = series.each_tuned(self.tuned, self.model, self.base, options_of, notes)
        return [replace(self, tuned=None, model=model) for model in models]


@dataclass
class RevertingSettings(TunedSettings):
    """The keys of a command that undoes parts of the tuning, and scores the model on a task."""

    head: dict[str, Any] = field(default_factory=dict)
    pooler: dict[str, Any] = field(default_factory=dict)
    probe: dict[str, Any] = field(default_factory=dict)
    """A task's file may choose these three for its probes. Here they do nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.refuse_edits()
        # They are emptied so that the record does not show them.
        self.head = {}
        self.pooler = {}
        self.probe = {}
