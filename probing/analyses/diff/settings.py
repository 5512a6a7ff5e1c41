"""The typed settings of `probing.diff`."""

from dataclasses import dataclass, field

from probing.data.options import HeldOutOptions
from probing.errors import ProbingError, one_of
from probing.models.general_text import DEFAULT_TEXTS
from probing.models.heads.options import LANGUAGE_MODELS
from probing.runs.settings import require_positive
from probing.runs.tuned_settings import TunedSettings

_PAIRS_IN_A_PARADIGM = 1000


@dataclass
class DiffData(HeldOutOptions):
    """The keys `data.*` of `probing.diff`, which name held-out data of the task."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_part and not self.test:
            raise ProbingError(
                "data.limit and data.subsample take a part of data.test, which is not set. "
                "The number of general texts is set with texts=N."
            )


@dataclass
class HeadOptions:
    """The key `behaviour.head`, for a checkpoint whose files do not say which head it has."""

    head: str = "auto"

    def __post_init__(self) -> None:
        one_of("behaviour.head", self.head, ("auto", *LANGUAGE_MODELS))


@dataclass
class RankingOptions:
    """The keys `ranking.*`, which say how boosted and suppressed tokens are counted."""

    top_k: int = 100
    """At each position, so many tokens count as boosted, and so many as suppressed."""
    positions: int = 30
    """Only a text's first so many predictions count, so that long texts do not dominate."""
    floor: float = 1e-5
    """A token must have this probability under the model that prefers it."""

    def __post_init__(self) -> None:
        require_positive("ranking", self, "top_k", "positions")
        if not 0 <= self.floor < 1:
            raise ProbingError(f"ranking.floor={self.floor} must be a probability below 1.")


@dataclass
class DiffSettings(TunedSettings):
    """The keys of `probing.diff`."""

    data: DiffData = field(default_factory=DiffData)
    texts: int | None = DEFAULT_TEXTS
    pairs: int = 20
    samples: int = 0
    sample_tokens: int = 60
    ranking: RankingOptions = field(default_factory=RankingOptions)
    behaviour: HeadOptions = field(default_factory=HeadOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.precision == "bf16":
            raise ProbingError(
                "A diff computes in float32, since bf16's rounding would pass for a change. "
                "Leave out precision. To save memory, set model.dtype=bfloat16."
            )
        self.precision = "32"
        if self.texts is not None and self.texts < 1:
            raise ProbingError(f"texts={self.texts} must be at least 1, or null for all.")
        if not 0 <= self.pairs <= _PAIRS_IN_A_PARADIGM:
            raise ProbingError(
                f"pairs={self.pairs} must be between 0 and {_PAIRS_IN_A_PARADIGM}, which is the "
                "size of a BLiMP paradigm."
            )
        if self.samples < 0:
            raise ProbingError(f"samples={self.samples} must be 0 or more.")
        if self.sample_tokens < 1:
            raise ProbingError(f"sample_tokens={self.sample_tokens} must be at least 1.")
