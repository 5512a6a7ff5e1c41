"""The typed schema of each command."""

from dataclasses import dataclass, field

from hydra.core.config_store import ConfigStore

from probing.analyses.finetune.settings import FinetuneSettings
from probing.analyses.intervene.settings import InterveneSettings
from probing.analyses.locate.settings import LocateSettings
from probing.analyses.probe.settings import TrainSettings
from probing.analyses.similarity.settings import SimilaritySettings
from probing.data.options import check_encoding
from probing.data.task import Task
from probing.runs.settings import CacheOptions, LoggerOptions
from probing.studies.settings import StudySettings


@dataclass
class ConvertSettings:
    """The keys of `probing.convert`."""

    task: Task
    input: str
    output: str
    encoding: str | None = None
    merge_labels: bool | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


@dataclass
class CacheSettings:
    """The keys of `probing.cache`."""

    prune: bool = False
    remove: str | None = None
    cache: CacheOptions = field(default_factory=CacheOptions)


@dataclass
class ReportSettings:
    """The keys of `probing.report`."""

    output_dir: str = "outputs"
    base: str | None = None
    logger: LoggerOptions = field(default_factory=LoggerOptions)
    analyses: list[str] = field(default_factory=list)
    """The dotted names of the user's own, whose runs are to be shown too."""
    include_superseded: bool = False
    """Whether runs on an older version of a model, a file or code count like the others."""


@dataclass
class DashboardSettings:
    """The keys of `probing.dashboard`."""

    name: str = "Probing"
    logger: LoggerOptions = field(default_factory=LoggerOptions)


def register() -> None:
    """With Hydra's config store. That takes a fifth of a second, so it is done once."""
    if "train_schema.yaml" in ConfigStore.instance().repo:
        return
    schemas = {
        "train": TrainSettings,
        "convert": ConvertSettings,
        "cache": CacheSettings,
        "similarity": SimilaritySettings,
        "finetune": FinetuneSettings,
        "intervene": InterveneSettings,
        "locate": LocateSettings,
        "report": ReportSettings,
        "study": StudySettings,
        "dashboard": DashboardSettings,
    }
    for name, schema in schemas.items():
        # As a bare name, not a group, so that --help does not offer it as an option.
        ConfigStore.instance().store(name=f"{name}_schema", node=schema)
