"""The settings of a probe and of its training. Nothing here imports torch."""

import math
from dataclasses import dataclass

from probing.errors import ProbingError, one_of

MODES = ("mix", "top", "cat", "lexical", "layer", "layerwise", "cumulative")


@dataclass
class ProbeOptions:
    mode: str = "mix"
    layer: int | None = None
    normalize: bool | None = None
    """Layer-normalise each vector. If not given: only where a model's layers differ in scale."""
    dropout: float = 0.2
    projection: int = 256

    def __post_init__(self) -> None:
        one_of("probe.mode", self.mode, MODES)
        if self.mode == "layer" and self.layer is None:
            raise ProbingError("probe=layer needs probe.layer=K, where 0 is the embedding output.")
        if not 0 <= self.dropout < 1:
            raise ProbingError(f"probe.dropout={self.dropout} must be at least 0 and below 1.")
        if self.projection < 1:
            raise ProbingError(f"probe.projection={self.projection} must be at least 1.")

    @property
    def is_per_layer(self) -> bool:
        return self.mode in ("layerwise", "cumulative")


@dataclass
class Recipe:
    """conf/recipe/ says what each setting means, and holds the values."""

    name: str
    learning_rate: float
    output_rate_factor: float
    amsgrad: bool
    warmup_steps: int
    clip_norm: float
    center_inputs: bool
    prior_bias: bool
    average_weights: bool
    batch_size: int
    batch_unit: str
    min_batch_targets: int
    batch_by_length: bool
    check_every: int | None
    max_steps: int | None
    min_gain: float
    watch_loss: bool
    lr_patience: int
    lr_factor: float
    min_learning_rate: float
    patience: int

    def __post_init__(self) -> None:
        if self.batch_unit not in ("sentence", "record"):
            raise ProbingError(f"recipe.batch_unit={self.batch_unit} must be sentence or record.")
        positive = ("learning_rate", "clip_norm", "batch_size", "check_every", "max_steps")
        for key in (*positive, "patience", "lr_patience", "lr_factor", "output_rate_factor"):
            if (value := getattr(self, key)) is not None and not 0 < value < math.inf:
                raise ProbingError(f"recipe.{key}={value} must be above 0, and finite.")
        for key in ("warmup_steps", "min_batch_targets", "min_gain", "min_learning_rate"):
            if not 0 <= (value := getattr(self, key)) < math.inf:
                raise ProbingError(f"recipe.{key}={value} must be 0 or more, and finite.")
