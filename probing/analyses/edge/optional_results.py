"""The parts of an edge probe's result that only some runs have, such as codes and transfers."""

from dataclasses import dataclass
from enum import StrEnum

from probing.analyses.edge.flagging_results import ThresholdAttempt
from probing.metrics.loss_data import Level
from probing.runs.result import optional
from probing.runs.scored import Intervals, Metrics

Scores = dict[str, float | None]
"""The scores on one split, by the metric's name."""

ATTEMPTS = {"as_is": "as it is", "mapped": "after the map", "refitted": "refitted"}
"""The three ways in which a probe is tried on another model, each with its wording."""
KEPT_WITHIN = 0.1
"""A probe counts as kept if it loses at most this share of its lead over the baseline."""
MOSTLY = 0.5
"""The share of a lead, or of a loss, that counts as most of it."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A predictor that needs no model, scored in the same way as the probe."""

    labels: list[str] | None = optional()
    """Its answer, if it gives the same one for every target."""
    metrics: Metrics
    gap_intervals: Intervals
    """The paired intervals of the probe's scores minus these."""


@dataclass(frozen=True, kw_only=True)
class Cuts:
    """Where an online code cuts the training set into blocks."""

    cuts: list[int]
    """The sizes of the prefixes, in sentences. The last is the whole training set."""


@dataclass(frozen=True, kw_only=True)
class Block:
    """Some training targets, coded by a probe that has seen only the sentences before them."""

    seen_sentences: int
    targets: int
    bits: float
    bits_per_target: float
    converged: bool | None = optional()
    dev: Scores | None = optional()


@dataclass(frozen=True)
class LossData:
    """The loss-data curve: the dev loss, in bits per target, for each size of the training set."""

    targets: list[int]
    bits: list[float]
    levels: list[Level]


@dataclass(frozen=True)
class Conditional:
    """What a layer adds to a given one (Hewitt et al. 2021), in bits per target.

    All of it is measured on the reported split.
    """

    bits: float
    """The loss of a probe that reads both layers."""
    given_bits: float
    """The loss of a probe that reads only the given layer."""
    gain_bits: float
    gain_interval: list[float] | None
    copy_gain_bits: float
    """What a second copy of the given layer seems to add, which shows the noise in the gain."""


@dataclass(frozen=True, kw_only=True)
class Code(Cuts):
    """The online code of the training labels (Voita and Titov 2020)."""

    codelength_bits: float
    uniform_bits: float
    compression: float
    label_frequency_bits: float
    data_bits: float
    model_bits: float
    blocks: list[Block]
    loss_data: LossData | None = optional()


@dataclass(frozen=True, kw_only=True)
class PenaltyChoice:
    """The penalty that dev chose for a convex head, and those that it chose from."""

    penalty: float | None
    objective: float | None
    """The minimum that the solver reached, in scikit-learn's scaling."""
    penalties: list[float | None]
    dev_scores: list[float | None]
    """The score under each of `penalties`."""
    neurons: list[int] | None = optional()
    """The coordinates that the probe kept, the best first."""


@dataclass(frozen=True, kw_only=True)
class FoldScores:
    """The scores on one fold's held-out targets, and what that fold's own dev split chose."""

    metrics: Scores
    targets: int
    layer: int | None
    convex: PenaltyChoice | None = optional()


class Case(StrEnum):
    """What became of a property in another model. transfer.py and evidence.py have the rules."""

    KEPT = "kept"
    MOVED = "moved"
    RESHAPED = "reshaped"
    MOVED_OR_RESHAPED = "moved or reshaped"
    WEAKENED = "weakened"
    LOST = "lost"
    GAINED = "gained"
    ABSENT = "absent"
    OPEN = "undecided"


@dataclass(frozen=True)
class Attempt:
    """A probe's scores on another model, when it is tried in one of the ways of `ATTEMPTS`."""

    metrics: Scores
    gap: float
    """Its headline score minus that of the probe on its own model."""
    gap_interval: list[float] | None


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """The scores of one trained probe on one other file, or on one other model."""

    data: str | None = optional()
    model: str | None = optional()
    model_number: int | None = optional()
    """The model's index in `transfer_models`."""
    layer: int | None
    is_best_on_dev: bool
    targets: int
    metrics: Scores
    intervals: dict[str, list[float] | None]
    majority: Scores
    attempts: dict[str, Attempt] | None = optional()
    case: Case | None = optional()
    lead_interval: list[float] | None = optional()
    """The paired interval of the probe's headline score on its own model minus the majority's."""
    threshold: dict[str, ThresholdAttempt] | None = optional()
    """Under `head.fpr`, by the keys of `THRESHOLD_ATTEMPTS`. A file has only `as_is`."""
    at_layers_of_folds: "Transfer | None" = optional()
    """Under folds, the chosen probe also has the scores at the layer that each fold chose."""

    @property
    def reported(self) -> "Transfer":
        """The scores that stand for the run. Under folds, its chosen layer saw some tested rows."""
        return self.at_layers_of_folds or self

    @property
    def name(self) -> str:
        """The name of the other file or model."""
        return str(self.data or self.model)


@dataclass(frozen=True)
class NeuronPoint:
    """The headline scores of probes that read only `size` coordinates, chosen in three ways."""

    size: int
    top: float | None
    bottom: float | None
    random: float | None
    """The mean over several random sets."""


@dataclass(frozen=True, kw_only=True)
class Neurons:
    """How the score grows with the number of coordinates, at the layer that dev chose."""

    metric: str
    random_sets: int
    curves: list[NeuronPoint]
