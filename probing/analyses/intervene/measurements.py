"""What an intervention records of one layer."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from probing.metrics.intervals import Estimate
from probing.runs.result import Score, optional, scores_of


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
    """Test accuracy (for numbers, R²) of a probe that is fitted to rows that the edit never saw."""

    before: float
    after: float
    majority: float


@dataclass(frozen=True)
class Arms:
    """One measure of the model. The controls' are means over their draws."""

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
    """From the texts, and from how much one more draw of the control could differ."""

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        variances = [(float(part), free) for part, free in estimate.variances]
        return cls(estimate.value + 0.0, estimate.ends, variances)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, tuple(self.variances))

    @property
    def p_above_zero(self) -> float:
        """The two-sided p-value if the gap is positive, and otherwise 1."""
        return self.estimate.p_zero if self.value > 0 else 1.0

    def shown(self) -> str:
        ends = " ({:+.3f} to {:+.3f})".format(*self.interval) if self.interval else ""
        return f"{self.value:+.3f}{ends}"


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


@dataclass(frozen=True, kw_only=True)
class Dose:
    """One size of the edit."""

    amount: float
    """Its rank, its strength, or its number of neurons."""
    behaviour: Arms
    gaps: dict[str, Gap]
    edit_share: Arms
    """The mean squared edit of a vector, over the vectors' variance."""
    kl_bits: Arms | None = optional()
    label_probability: Arms | None = optional()
    change: Gap | None = optional()
    """From the intact model, in the units of the gaps."""
    margin: float | None = optional()
    """A smaller change counts as none. None if there were too few texts to show that."""

    def scores(self) -> list[Score]:
        names = ("behaviour", "edit_share", "kl_bits", "label_probability")
        groups = {name: vars(getattr(self, name)) for name in names if getattr(self, name)}
        groups["gap"] = _gap_scores(self.gaps)
        return scores_of(groups, headline="edited")


@dataclass(frozen=True, kw_only=True)
class Layer(Dose):
    """With the figures of its largest dose."""

    layer: int
    probe: Check
    lead: Gap
    """Of the probe over the baseline before the edit: in bits a target, or in squared error."""
    lead_left: float
    """The share of that which stays; the larger, if two kinds of position are checked."""
    readability: Readability | None = optional()
    """Measured only where `lead` leaves doubt."""
    probe_at_head: Check | None = optional()
    """At the mask, or at the token that a classifier reads, which has an eraser of its own."""
    verdict: Verdict
    doses: list[Dose] | None = optional()
    curve: Curve | None = optional()
    """Of a classifier that is steered towards one of its own labels, at several strengths."""

    @property
    def all_doses(self) -> list[Dose]:
        return self.doses or [self]

    @property
    def clearest_dose(self) -> Dose:
        """The dose that beats both controls most surely; of equals, the largest."""
        return min(self.all_doses, key=lambda x: (p_beyond(x.gaps), -abs(x.amount), -x.amount))

    @property
    def deciding_gaps(self) -> dict[str, Gap]:
        return (self.curve or self.clearest_dose).gaps

    @property
    def least_gap(self) -> Gap:
        """To the control that is least surely beaten, since that one decides the verdict."""
        return min(self.deciding_gaps.values(), key=lambda gap: (gap.interval or [gap.value])[0])

    def scores(self) -> list[Score]:
        groups = {"probe": vars(self.probe)}
        if self.probe_at_head:
            groups["probe_at_head"] = vars(self.probe_at_head)
        if self.readability:
            groups["readability"] = {"score": self.readability.score}
        if self.curve:
            groups["curve_gap"] = _gap_scores(self.curve.gaps)
        return scores_of(groups) + super().scores()


def p_beyond(gaps: dict[str, Gap]) -> float:
    """Return the p-value of doing more than every control."""
    return max(gap.p_above_zero for gap in gaps.values())


def _gap_scores(gaps: dict[str, Gap]) -> dict[str, float | None]:
    scores: dict[str, float | None] = {name: gap.value for name, gap in gaps.items()}
    for name, gap in gaps.items():
        low, high = gap.interval or (None, None)
        scores |= {f"{name}_low": low, f"{name}_high": high}
    return scores
