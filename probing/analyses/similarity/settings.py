"""The typed settings of a comparison."""

from dataclasses import dataclass, field

from probing.data.options import check_encoding
from probing.data.task import Columns
from probing.errors import ProbingError, one_of
from probing.runs.settings import (
    CacheOptions,
    ControlOptions,
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
)

_FEWEST_TOKENS = 4


@dataclass
class TextTask:
    """The keys `task.*` that apply to a text without labels."""

    columns: Columns = field(default_factory=Columns)


@dataclass
class SimilaritySettings(RunSettings):
    """The keys of `probing.similarity`."""

    model: ModelOptions
    other: ModelOptions
    text: str = "wikipedia"
    plain_text: bool = False
    encoding: str | None = None
    task: TextTask = field(default_factory=TextTask)
    tokens: str = "5000"
    pool: float = 10.0
    unit: str = "auto"
    control: ControlOptions = field(default_factory=ControlOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    precision: str = field(default="32", kw_only=True)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        check_encoding(self.encoding)
        self.model.refuse_probe_keys()
        self.other.refuse_probe_keys("other")
        one_of("unit", self.unit, ("auto", "word"))
        one_of("control", self.control.name, ("none", "random_encoder"))
        is_count = self.tokens.isdecimal() and len(self.tokens) < 19
        if self.tokens != "all" and not (is_count and int(self.tokens) >= _FEWEST_TOKENS):
            raise ProbingError(f"tokens={self.tokens} must be all, or {_FEWEST_TOKENS} or more.")
        if not 1 <= self.pool < 1e9:
            raise ProbingError(f"pool={self.pool} must be at least 1.")

    @property
    def sample_size(self) -> int | None:
        return None if self.tokens == "all" else int(self.tokens)
