"""The typed settings of a run. conf/ holds the values that the commands start from."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from probing.data.options import DataOptions
from probing.data.task import Task
from probing.encoder.checkpoint import Checkpoint, find_checkpoint
from probing.errors import ProbingError, one_of
from probing.mdl.cuts import MdlOptions
from probing.probes.options import MODES, ProbeOptions, Recipe

_LARGEST_SEED = 2**32 - 1
_STRUCTURAL = ("probing.probes.heads.LinearHead", "probing.probes.pooling.MeanPooler")


def check_seed(key: str, seed: int) -> None:
    if not 0 <= seed <= _LARGEST_SEED:
        raise ProbingError(f"{key}={seed} must be between 0 and {_LARGEST_SEED}.")


@dataclass
class ModelOptions:
    path: str
    revision: str | None = None
    label: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    max_length: int | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if not self.label:
            parts = PurePath(self.path).parts or (self.path,)
            # Every fine-tuning run has a checkpoint-500, so that name alone says nothing.
            self.label = "/".join(parts[-2:]) if parts[-1].startswith("checkpoint-") else parts[-1]

    def find(self, key: str = "model") -> Checkpoint:
        """`key` is the name of these settings, for messages."""
        try:
            return find_checkpoint(
                self.path, self.revision, self.tokenizer, self.base, self.trust_remote_code
            )
        except ProbingError as error:
            named = re.sub(r"\bmodel\.(?=path|tokenizer|base)", f"{key}.", str(error))
            raise ProbingError(named) from error


@dataclass
class Control:
    name: str = "none"
    seed: int = 0
    keep_embeddings: bool = False

    def __post_init__(self) -> None:
        one_of("control.name", self.name, ("none", "random_encoder", "random_labels"))
        check_seed("control.seed", self.seed)


@dataclass
class TrainerOptions:
    accelerator: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        one_of("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda"))
        if self.threads is not None and self.threads < 1:
            raise ProbingError(f"trainer.threads={self.threads} must be at least 1, or null.")


@dataclass
class LoggerOptions:
    name: str = "none"
    project: str = "probing"
    entity: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        one_of("logger.name", self.name, ("wandb", "csv", "none"))


@dataclass
class CacheOptions:
    budget_gb: float | None = None
    layers_for: list[str] | None = None
    """Layer modes whose layers a probe's run stores too, if it has to encode."""

    def __post_init__(self) -> None:
        for mode in self.layers_for or ():
            one_of("cache.layers_for", mode, MODES)
        if self.budget_gb is not None and not 0 <= self.budget_gb < 1e9:
            raise ProbingError(f"cache.budget_gb={self.budget_gb} must be 0 or more gigabytes.")


@dataclass(kw_only=True)
class RunSettings:
    """What every command that computes results has."""

    logger: LoggerOptions = field(default_factory=LoggerOptions)
    precision: str = "auto"
    output_dir: str = "outputs"
    force: bool = False

    def __post_init__(self) -> None:
        one_of("precision", self.precision, ("auto", "32", "bf16"))


@dataclass
class TrainSettings(RunSettings):
    task: Task
    model: ModelOptions
    recipe: Recipe
    head: dict[str, Any]
    pooler: dict[str, Any]
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    control: Control = field(default_factory=Control)
    mdl: MdlOptions = field(default_factory=MdlOptions)
    data: DataOptions = field(default_factory=DataOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        for key in ("head", "pooler"):
            if "_target_" not in getattr(self, key):
                raise ProbingError(f"{key} needs a _target_: the dotted name of its class.")
        if self.task.is_tree:
            self._refuse_edge_settings()
        elif self.recipe.name in ("hewitt", "fast_tree"):
            raise ProbingError(f"recipe={self.recipe.name} is for tree tasks. Use fast or jiant.")

    def _refuse_edge_settings(self) -> None:
        usual = ProbeOptions()
        classes = (self.head["_target_"], self.pooler["_target_"])
        for given, what, reason in (
            (self.mdl.is_on, "MDL", "a code needs label probabilities, and this probe gives none"),
            (self.control.name == "random_labels", "control=random_labels", "a tree has no labels"),
            (
                self.recipe.name == "jiant",
                "recipe=jiant",
                "its reference schedule is recipe=hewitt",
            ),
            (classes != _STRUCTURAL, "Another head or pooler", "it maps the mean piece linearly"),
            (self.probe.dropout != usual.dropout, "probe.dropout", "this probe has no dropout"),
            (
                self.probe.projection != usual.projection,
                "probe.projection",
                "its size is task.rank",
            ),
        ):
            if given:
                raise ProbingError(f"{what} has no meaning for task={self.task.name}: {reason}.")
