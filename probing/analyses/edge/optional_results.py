"""What an edge run's record holds only on request: codes, folds, transfer and the like."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from probing.metrics.loss_data import Level
from probing.metrics.metric import ACCURACY, F1, LOSS
from probing.runs.result import (
    Score,
    optional,
    scores_of,
)
from probing.runs.scored import interval_ends

Scores = dict[str, float | None]

ATTEMPTS = {"as_is": "as it is", "mapped": "after the map", "refitted": "refitted"}
KEPT_WITHIN, MOSTLY = 0.1, 0.5
"""The shares of a probe's lead over its baseline that separate the cases."""


@dataclass(frozen=True, kw_only=True)
class Cuts:
    """The prefixes of an online code, in sentences. The last is the whole training set."""

    cuts: list[int]


@dataclass(frozen=True, kw_only=True)
class Block:
    """Some training targets, coded by a probe that has seen only the sentences before them."""

    seen_sentences: int
    targets: int
    bits: float
    bits_per_target: float
    converged: bool | None = optional()
    dev: Scores | None = optional()

    def row(self) -> dict[str, Any]:
        own = {key: x for key, x in vars(self).items() if key not in ("converged", "dev")}
        return own | {f"dev/{x.name}": (self.dev or {}).get(x.name) for x in (F1, ACCURACY, LOSS)}


@dataclass(frozen=True)
class LossData:
    """The dev loss, in bits a target, after learning from so many targets."""

    targets: list[int]
    bits: list[float]
    levels: list[Level]


@dataclass(frozen=True)
class Conditional:
    """Bits a target on the reported split: from both layers, and from the given one alone."""

    bits: float
    given_bits: float
    gain_bits: float
    gain_interval: list[float] | None
    copy_gain_bits: float
    """What a second copy of the given layer seems to add."""

    def scores(self) -> list[Score]:
        return scores_of({"conditional": vars(self)}, headline="gain_bits")


@dataclass(frozen=True, kw_only=True)
class Code(Cuts):
    """The online code of the training labels."""

    codelength_bits: float
    uniform_bits: float
    compression: float
    label_frequency_bits: float
    data_bits: float
    model_bits: float
    blocks: list[Block]
    loss_data: LossData | None = optional()

    def scores(self) -> list[Score]:
        single = {key: x for key, x in vars(self).items() if isinstance(x, int | float)}
        return [Score("mdl", key, x, key == "compression") for key, x in single.items()]

    def summary(self, loss: str) -> str:
        return (
            f"Codelength: {self.codelength_bits:,.0f} bits, of which {self.model_bits:,.0f} for "
            f"the model and {self.data_bits:,.0f} for the data\n"
            f"Compression: {self.compression:.2f}\n"
            f"Uniform code: {self.uniform_bits:,.0f} bits; "
            f"label frequencies alone: {self.label_frequency_bits:,.0f} bits\n"
            f"The scores above are those of a {loss} probe that was chosen by its dev loss."
        )


@dataclass(frozen=True, kw_only=True)
class Solved:
    """What dev chose for a convex head."""

    penalty: float | None
    objective: float | None
    """The minimum that was reached, in scikit-learn's scaling."""
    penalties: list[float | None]
    dev_scores: list[float | None]
    """For each of those."""
    neurons: list[int] | None = optional()
    """The coordinates that it kept, the best first."""


@dataclass(frozen=True, kw_only=True)
class FoldScores:
    """Of one fold's held-out targets, with what its own dev chose."""

    metrics: Scores
    targets: int
    layer: int | None
    convex: Solved | None = optional()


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
    """One of `ATTEMPTS` on another model."""

    metrics: Scores
    gap: float
    """Its headline less that of the probe on its own model."""
    gap_interval: list[float] | None


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """One frozen probe on one other file, or on one other model."""

    data: str | None = optional()
    model: str | None = optional()
    model_number: int | None = optional()
    """Its place in `transfer_models`."""
    layer: int | None
    is_best_on_dev: bool
    targets: int
    metrics: Scores
    intervals: dict[str, list[float] | None]
    majority: Scores
    attempts: dict[str, Attempt] | None = optional()
    case: Case | None = optional()
    lead_interval: list[float] | None = optional()
    """Of the probe's headline on its own model less the majority's, paired."""

    @property
    def name(self) -> str:
        return str(self.data or self.model)

    def row(self) -> dict[str, Any]:
        about: dict[str, Any] = {"data": self.data} if self.data else {"model": self.model}
        about |= {"layer": self.layer, "is_best_on_dev": self.is_best_on_dev}
        trivial = {f"baseline_{name}": score for name, score in self.majority.items()}
        row = about | self.metrics | interval_ends({"": self.intervals})[""] | trivial
        for name, attempt in (self.attempts or {}).items():
            ends = interval_ends({"": {f"{name}_gap": attempt.gap_interval}})[""]
            row |= {"case": str(self.case), f"{name}_gap": attempt.gap} | ends
        return row


@dataclass(frozen=True)
class NeuronPoint:
    """The headline of probes on so many coordinates."""

    size: int
    top: float | None
    bottom: float | None
    random: float | None


@dataclass(frozen=True, kw_only=True)
class Neurons:
    """At the layer that dev chose. `random` is the mean over several sets."""

    metric: str
    random_sets: int
    curves: list[NeuronPoint]
