"""The typed settings of `probing.repair`."""

from dataclasses import dataclass, field

from probing.data.options import SourceOptions
from probing.errors import ProbingError, one_of
from probing.models.general_text import DEFAULT_TEXTS
from probing.models.heads.options import BehaviourOptions
from probing.runs.tuned_settings import RevertingSettings


@dataclass
class RepairData(SourceOptions):
    """The keys `data.*` of `probing.repair`, which reads held-out rows of the tuning's task."""

    split: str = "test"
    """Which split is read from a task's open corpus, or from a table with a split column."""

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("data.split", self.split, ("train", "dev", "test"))
        if self.train or self.dev:
            raise ProbingError(
                "Give the held-out rows as data.test. Half of them choose the repair, and the "
                "other half score it."
            )


@dataclass
class RepairSettings(RevertingSettings):
    """The keys of `probing.repair`."""

    keep: float = 0.95
    """The least share of the tuning's gain that a repair must keep on dev."""
    data: RepairData = field(default_factory=RepairData)
    texts: int = DEFAULT_TEXTS
    """How many general texts measure forgetting, or how many sentences in each split of a probe."""
    probes: list[str] = field(default_factory=lambda: ["pos", "dependencies"])
    """The tasks or files whose probes measure forgetting, unless both are language models."""
    checkpoints: int = 3
    """How many earlier checkpoints of a series are scored beside the candidates."""
    behaviour: BehaviourOptions = field(default_factory=BehaviourOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.data.test and self.task.name == "custom":
            raise ProbingError(
                "A repair must know what the model was tuned for. Give held-out rows of that task "
                "as data.test=FILE, or name an open corpus, such as task=sentiment."
            )
        if not 0 < self.keep <= 1:
            raise ProbingError(f"keep={self.keep} must be above 0 and at most 1, such as 0.95.")
        if self.texts < 4:
            raise ProbingError(f"texts={self.texts} must be at least 4.")
        if self.checkpoints < 0:
            raise ProbingError(f"checkpoints={self.checkpoints} must be 0 or more.")
        if not self.probes:
            raise ProbingError("probes is empty. Name a task or a file, as in 'probes=[pos]'.")
