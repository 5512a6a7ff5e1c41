"""The typed settings of the commands that are no analysis and have no folder of their own."""

from dataclasses import dataclass, field

from probing.data.options import check_encoding
from probing.data.task import Task
from probing.runs.settings import CacheOptions, LoggerOptions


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
