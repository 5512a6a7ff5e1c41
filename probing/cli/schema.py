"""The typed schema of each command."""

from dataclasses import dataclass, field

from hydra.core.config_store import ConfigStore

from probing.data.options import check_encoding
from probing.data.task import Task
from probing.runs.finetune.settings import FinetuneSettings
from probing.runs.similarity.settings import SimilaritySettings
from probing.settings import CacheOptions, TrainSettings


@dataclass
class ConvertSettings:
    task: Task
    input: str
    output: str
    encoding: str | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


@dataclass
class CacheSettings:
    prune: bool = False
    remove: str | None = None
    cache: CacheOptions = field(default_factory=CacheOptions)


def register() -> None:
    schemas = {
        "train": TrainSettings,
        "convert": ConvertSettings,
        "cache": CacheSettings,
        "similarity": SimilaritySettings,
        "finetune": FinetuneSettings,
    }
    for name, schema in schemas.items():
        # As a bare name, not a group, so that --help does not offer it as an option.
        ConfigStore.instance().store(name=f"{name}_schema", node=schema)
