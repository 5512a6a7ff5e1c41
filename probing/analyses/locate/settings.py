"""The typed settings of `probing.locate`."""

from dataclasses import dataclass, field

from probing.data.options import HeldOutOptions
from probing.errors import ProbingError
from probing.models.heads.options import BehaviourOptions
from probing.runs.tuned_settings import RevertingSettings


@dataclass
class LocateSettings(RevertingSettings):
    """The keys of `probing.locate`."""

    data: HeldOutOptions = field(default_factory=HeldOutOptions)
    behaviour: BehaviourOptions = field(default_factory=BehaviourOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text and (self.data.test or self.task.name != "custom"):
            raise ProbingError("Give text, or else data.test or task, but not both.")
