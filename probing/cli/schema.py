"""The typed schema of each command."""

from dataclasses import dataclass, field

from hydra.core.config_store import ConfigStore

from probing.data.options import check_encoding
from probing.data.task import Task
from probing.runs.finetune.settings import FinetuneSettings
from probing.runs.similarity.settings import SimilaritySettings
from probing.runs.study.settings import StudySettings
from probing.settings import CacheOptions, LoggerOptions, TrainSettings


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


@dataclass
class ReportSettings:
    output_dir: str = "outputs"
    base: str | None = None
    logger: LoggerOptions = field(default_factory=LoggerOptions)


@dataclass
class DashboardSettings:
    name: str = "Probing"
    logger: LoggerOptions = field(default_factory=LoggerOptions)


def register() -> None:
    schemas = {
        "train": TrainSettings,
        "convert": ConvertSettings,
        "cache": CacheSettings,
        "similarity": SimilaritySettings,
        "finetune": FinetuneSettings,
        "report": ReportSettings,
        "study": StudySettings,
        "dashboard": DashboardSettings,
    }
    for name, schema in schemas.items():
        # As a bare name, not a group, so that --help does not offer it as an option.
        ConfigStore.instance().store(name=f"{name}_schema", node=schema)
