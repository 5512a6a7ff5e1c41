"""The typed settings of a downstream task."""

from dataclasses import dataclass, field

from probing.data.task import TextColumns
from probing.errors import ProbingError, one_of
from probing.runs.settings import require_positive


@dataclass
class DownstreamOptions:
    """The keys `downstream.*`."""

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
