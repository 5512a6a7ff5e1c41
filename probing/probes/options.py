"""The settings of a probe, of its training and of MDL. Nothing here imports torch."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Any

from probing.errors import ProbingError, one_of
from probing.fingerprints import determinants
from probing.terminal import Notes

MODES = ("mix", "top", "cat", "lexical", "layer", "layerwise", "cumulative")
FIXED_POOLERS = {
    f"probing.probes.pooling.{name.title()}Pooler": name
    for name in ("mean", "first", "last", "max", "cls", "end")
} | {"probing.probes.convex.tokens.TokenProbe": "tokens"}
"""The names of the poolers without weights, by their `_target_`. `tokens` pools scores."""
USUAL_SCORE_GAIN = 0.001
"""By default, the score on dev must rise by this much to count as a gain."""
USUAL_LOSS_GAIN = 0.01
"""By default, the loss on dev must fall by this share to count as a gain."""

_POSITIVE_RECIPE_KEYS = (
    "learning_rate",
    "clip_norm",
    "batch_size",
    "check_every",
    "max_steps",
    "initial_range",
    "patience",
    "lr_patience",
    "lr_factor",
    "output_rate_factor",
)
_NON_NEGATIVE_RECIPE_KEYS = ("warmup_steps", "min_batch_targets", "min_gain", "min_learning_rate")


@dataclass
class ProbeOptions:
    """The keys `probe.*`: which layers a probe reads, and the size of its network."""

    mode: str = "mix"
    layer: int | None = None
    normalize: bool | None = None
    """Layer-normalise each vector. If not given: only where a model's layers differ in scale."""
    dropout: float = 0.2
    projection: int = 256
    given: Any = None
    """For conditional probing: `lexical` or a layer, which every view then reads too."""

    def __post_init__(self) -> None:
        one_of("probe.mode", self.mode, MODES)
        if self.mode == "layer" and self.layer is None:
            raise ProbingError("probe=layer needs probe.layer=K, where 0 is the embedding output.")
        if self.given == "none":
            self.given = None
        if self.given not in (None, "lexical") and (type(self.given) is not int or self.given < 0):
            raise ProbingError(f"probe.given={self.given} must be none, lexical or a layer from 0.")
        if self.given is not None and self.mode in ("mix", "cumulative", "cat"):
            raise ProbingError(
                f"probe.given asks what one layer adds, and probe={self.mode} reads several. "
                "Use probe=layerwise, top or layer."
            )
        if not 0 <= self.dropout < 1:
            raise ProbingError(f"probe.dropout={self.dropout} must be at least 0 and below 1.")
        if self.projection < 1:
            raise ProbingError(f"probe.projection={self.projection} must be at least 1.")

    @property
    def is_per_layer(self) -> bool:
        """Whether the run has a view for each layer, and not just one."""
        return self.mode in ("layerwise", "cumulative")


@dataclass
class Recipe:
    """The keys `recipe.*`: how a probe is trained. conf/recipe/fast.yaml explains each of them."""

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
    min_gain: float | None
    watch_loss: bool
    lr_patience: int
    lr_factor: float
    min_learning_rate: float
    patience: int
    schedule: str
    absolute_loss_gain: bool
    initial_range: float
    only_for: str
    standardize: bool = False
    sample_share: float = 1.0

    def __post_init__(self) -> None:
        one_of("recipe.schedule", self.schedule, ("adaptive", "jiant", "epochs"))
        one_of("recipe.only_for", self.only_for, ("any", "edges", "trees"))
        if self.batch_unit not in ("sentence", "record"):
            raise ProbingError(f"recipe.batch_unit={self.batch_unit} must be sentence or record.")
        if not 0.1 <= self.sample_share <= 1:
            raise ProbingError(f"recipe.sample_share={self.sample_share} must be from 0.1 to 1.")
        for key in _POSITIVE_RECIPE_KEYS:
            value = getattr(self, key)
            if value is not None and not 0 < value < math.inf:
                raise ProbingError(f"recipe.{key}={value} must be above 0, and finite.")
        for key in _NON_NEGATIVE_RECIPE_KEYS:
            value = getattr(self, key)
            if value is not None and not 0 <= value < math.inf:
                raise ProbingError(f"recipe.{key}={value} must be 0 or more, and finite.")

    def determinants(self) -> dict[str, Any]:
        """Return the settings that enter a run's name."""
        return determinants(self, "only_for")


@dataclass
class MdlOptions:
    """The keys `mdl.*`: where the training set is cut into blocks."""

    preset: list[float] = field(default_factory=list)
    """The fractions of `mdl=voita` or `mdl=coarse`. `fractions` and `sizes` replace them."""
    fractions: list[float] | None = None
    sizes: list[int] | None = None
    strict: bool = False
    warm_start: bool = False
    epsilon: list[float] | None = None
    """The losses, in bits a target, at which the loss-data curve is read."""

    def __post_init__(self) -> None:
        if self.epsilon is not None:
            are_losses = all(0 <= loss < math.inf for loss in self.epsilon)
            if not (self.epsilon and are_losses):
                raise ProbingError(f"mdl.epsilon={self.epsilon} needs one or more losses, from 0.")
        if self.fractions is not None and self.sizes is not None:
            raise ProbingError("Give mdl.fractions or mdl.sizes, not both.")
        for key, cuts in (("fractions", self.fractions), ("sizes", self.sizes)):
            if cuts is not None and not (cuts and all(cut > 0 for cut in cuts)):
                raise ProbingError(f"mdl.{key}={cuts} needs at least one cut, each above 0.")
            if any(after < before for before, after in pairwise(cuts or ())):
                raise ProbingError(
                    f"mdl.{key}={cuts} must increase: each is the size of a prefix, not of a block."
                )
        if not all(0 < fraction <= 1 for fraction in self.fractions or self.preset):
            raise ProbingError(
                "mdl.fractions are shares of 1, not percentages: write 0.25 for 25%."
            )
        if (self.strict or self.warm_start or self.epsilon) and not self.is_on:
            raise ProbingError(
                "mdl.strict, warm_start and epsilon need cuts too, such as mdl=voita."
            )

    @property
    def is_on(self) -> bool:
        """Whether the run computes an online code."""
        return bool(self.sizes or self.fractions or self.preset)


def resolve_cuts(options: MdlOptions, sentences: int, notes: Notes) -> list[int]:
    """Return the size of each prefix, in sentences. The whole training set is always the last.

    >>> resolve_cuts(MdlOptions(fractions=[0.001, 0.0625, 0.5]), 6851, Notes())
    [6, 428, 3425, 6851]
    """
    fractions = options.fractions or options.preset
    wanted = options.sizes or [int(Fraction(str(share)) * sentences) for share in fractions]
    smallest = 2 if options.strict else 1  # One sentence to learn from, and one to stop on.
    cuts = [*sorted({cut for cut in wanted if smallest <= cut < sentences}), sentences]
    if len(cuts) == 1:
        raise ProbingError(
            f"None of the MDL cuts {wanted} divides the {sentences:,} training sentences that have "
            f"targets. Give mdl.sizes from {smallest} to below that number."
        )
    kept = len(cuts) if sentences in wanted else len(cuts) - 1
    merged = len(wanted) - kept
    message = (
        f"the MDL probes train on {cuts} sentences. {merged} of the sizes that were asked for "
        "are too small, repeated or larger than the data."
    )
    notes.add("merged_cuts", message, merged)
    return cuts
