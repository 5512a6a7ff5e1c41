"""What an intervention records of one layer."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from probing.metrics.intervals import Estimate
from probing.runs.result import optional


class Verdict(StrEnum):
    """What the evidence shows of one layer. Only UNUSED and UNREADABLE claim an absence."""

    USED = "used"
    UNUSED = "readable, with no sign of use"
    UNDECIDED = "readable, with use undecided"
    UNTESTED = "readable, with use untested"
    UNREADABLE = "not readable"
    TOO_FEW_ROWS = "undecided for too few rows"


@dataclass(frozen=True)
class Check:
    """The test accuracy (for numbers, R²) of the check probe, before and after the edit.

    The check probe is fitted to rows that the edit never saw. `majority` is its baseline.
    """

    before: float
    after: float
    majority: float


@dataclass(frozen=True)
class Arms:
    """One measure of the model: intact, under the edit, and under each of the two control edits.

    A control's value is the mean over its draws.
    """

    intact: float
    edited: float
    random: float
    shuffled: float


@dataclass(frozen=True)
class Gap:
    """How much more the edit does than a control. Above 0 is harm or, in steering, the aim."""

    value: float
    interval: list[float] | None
    variances: list[tuple[float, float]]
    """The variance from the texts and that from the draws, each with its degrees of freedom."""

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self:
        """Return an estimate in the form that the record stores."""
        variances = [(float(variance), degrees) for variance, degrees in estimate.variances]
        value = estimate.value + 0.0  # This turns -0.0 into 0.0.
        return cls(value, estimate.ends, variances)

    @property
    def estimate(self) -> Estimate:
        """The gap in the form that gives p-values, and intervals at other levels."""
        return Estimate(self.value, tuple(self.variances))

    @property
    def p_above_zero(self) -> float:
        """The two-sided p-value if the gap is positive, and otherwise 1."""
        return self.estimate.p_zero if self.value > 0 else 1.0

    def at_level(self, alpha: float) -> Self:
        """Return the gap with an interval that misses the truth with probability `alpha`."""
        half_width = self.estimate.half_width(alpha)
        interval = [self.value - half_width, self.value + half_width]
        return replace(self, interval=interval if self.variances else None)


@dataclass(frozen=True)
class Excess:
    """How much more the edit does than whichever control does most."""

    value: float
    interval: list[float] | None

    @classmethod
    def beyond_all(cls, gaps: Collection[Gap]) -> Self:
        """Return the smallest of the gaps. Each end of its interval is the lowest of theirs."""
        value = min(gap.value for gap in gaps)
        intervals = [gap.interval for gap in gaps if gap.interval]
        if len(intervals) < len(gaps):
            return cls(value, None)
        return cls(value, [min(ends) for ends in zip(*intervals, strict=True)])


@dataclass(frozen=True)
class Readability:
    """The test score of a probe of the intact layer that learned from the edit's own rows."""

    measure: str
    score: float | None
    above_chance: Gap
    margin: float | None
    """A smaller lead over chance counts as none. None if there were too few rows to show that."""


@dataclass(frozen=True)
class Curve:
    """The change in a label's log-odds per unit of strength, averaged over all strengths."""

    slopes: Arms
    gaps: dict[str, Gap]


@dataclass(frozen=True)
class Written:
    """What a language model wrote after each prompt under one edit, and how fluent that is."""

    texts: list[str]
    bits: float
    """The mean cost of a written token under the unedited model."""
    repeated: float
    """The share of token trigrams that occur earlier in their own text."""


@dataclass(frozen=True)
class SteeredTexts:
    """What was written at one strength: along the label's direction, and along a random one."""

    strength: float
    edited: Written
    random: Written


@dataclass(frozen=True)
class Samples:
    """Continuations of a few held-out prompts, by the intact model and at each strength."""

    prompts: list[str]
    intact: Written
    strengths: list[SteeredTexts]


@dataclass(frozen=True, kw_only=True)
class Dose:
    """What the edit does at one size."""

    amount: float
    """Its rank, its strength, or its number of neurons."""
    behaviour: Arms
    gaps: dict[str, Gap]
    """How much more the edit does than each control, by the control's name."""
    edit_share: Arms
    """The mean squared change of the activations, divided by their variance."""
    kl_bits: Arms | None = optional()
    label_probability: Arms | None = optional()
    change: Gap | None = optional()
    """The change from the intact model, in the units of the gaps."""
    margin: float | None = optional()
    """A smaller change counts as none. None if there were too few texts to show that."""


@dataclass(frozen=True, kw_only=True)
class LayerEffects(Dose):
    """All that is measured at one layer. The fields of `Dose` are those of the largest dose."""

    layer: int
    probe: Check
    lead: Gap
    """The check probe's lead over its baseline before the edit, in bits or in squared error."""
    lead_left: float
    """The share of the lead that the edit leaves; the larger, if two positions are checked."""
    readability: Readability | None = optional()
    """A second test of whether the property is there, made only where `lead` leaves doubt."""
    probe_at_head: Check | None = optional()
    """The check at the mask, or at the token that a classifier reads, which has its own eraser."""
    verdict: Verdict
    doses: list[Dose] | None = optional()
    curve: Curve | None = optional()
    """Set for a classifier that is steered towards one of its labels, at several strengths."""
    samples: Samples | None = optional()
    """Set for a causal language model that is steered."""

    @property
    def all_doses(self) -> list[Dose]:
        """Every dose that was tried, also if there was only one."""
        return self.doses or [self]

    @property
    def clearest_dose(self) -> Dose:
        """The dose that beats both controls most surely; of equals, the largest."""
        return min(
            self.all_doses, key=lambda dose: (p_beyond(dose.gaps), -abs(dose.amount), -dose.amount)
        )

    @property
    def deciding_gaps(self) -> dict[str, Gap]:
        """The gaps that the verdict rests on: the whole curve's, or else the clearest dose's."""
        return (self.curve or self.clearest_dose).gaps

    @property
    def excess(self) -> Excess:
        """What the edit does beyond both controls."""
        return Excess.beyond_all(self.deciding_gaps.values())


def p_beyond(gaps: dict[str, Gap]) -> float:
    """Return the p-value of doing more than every control."""
    return max(gap.p_above_zero for gap in gaps.values())
