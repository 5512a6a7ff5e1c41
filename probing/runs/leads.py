"""Decide whether a run beats a baseline, and word the caution for one that does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from probing.metrics.metric import Metric
from probing.metrics.units import Quantity
from probing.metrics.verdicts import FEWEST_UNITS, MARGIN, lower_end_after_choice, usable_margin
from probing.terminal import Note

# The kinds of note for a run that is not shown to beat a baseline.
AT_BASELINE = "at_baseline"
AT_TEXT_BASELINE = "at_text_baseline"


class Standing(Enum):
    """Where a run stands against a baseline."""

    ABOVE = auto()
    NO_BETTER = auto()
    """A lead of 1 point is ruled out."""
    UNDECIDED = auto()


@dataclass(frozen=True)
class Lead:
    """A run's score beside a baseline's, by one metric."""

    metric: Metric
    score: float
    baseline_score: float
    interval: Sequence[float] | None
    """The 95% interval of the score minus the baseline's."""
    best_layer_score: float
    """The highest score of any layer. Dev may have chosen a worse one."""


@dataclass(frozen=True, kw_only=True)
class BaselineCheck:
    """The comparison of a run with one baseline, on the split that the run reports."""

    baseline: str
    """The baseline as a sentence names it, such as "the majority"."""
    leads: Sequence[Lead]
    """A lead by any one of these metrics is enough."""
    split: str
    units: int
    """How many independent units the split has."""
    trials: int
    """How many chances the run and the baseline had to disagree."""
    candidates: int = 1
    """Among how many probes this split itself chose. It is 1 unless the split is dev."""
    has_one_class: bool = False
    is_converged: bool = True
    reads_text: bool = False
    """Whether the baseline learns from the words, where others give a constant answer."""

    @property
    def standing(self) -> Standing:
        """What the intervals show: a lead, the absence of one, or neither."""
        if self.has_one_class or self.units < FEWEST_UNITS:
            return Standing.UNDECIDED
        if any(map(self._is_significant, self.leads)):
            return Standing.ABOVE
        is_fair_test = self.is_converged and not self._is_at_ceiling
        if is_fair_test and all(map(self._is_ruled_out, self.leads)):
            return Standing.NO_BETTER
        return Standing.UNDECIDED

    @property
    def deciding_lead(self) -> Lead:
        """The first lead that the data show, or else the first of all."""
        return next(filter(self._is_significant, self.leads), self.leads[0])

    def note(self) -> Note:
        """Return the caution for a run that is not above this baseline."""
        lead = self.leads[-1]
        quantity = Quantity.of(lead.metric)
        scores = (
            f"{self.split} {lead.metric.title} is {quantity.amount(lead.score)} against "
            f"{quantity.amount(lead.baseline_score)}, a difference of "
            f"{quantity.change(lead.score - lead.baseline_score, lead.interval)}"
        )
        if self.standing is Standing.NO_BETTER:
            message = f"no better than {self.baseline}: {scores}. A lead of 1 point is ruled out."
        else:
            message = f"not shown to beat {self.baseline}: {scores}. {self._why_undecided()}"
        message = f"The run is {message}"
        if self.reads_text:
            return Note(AT_TEXT_BASELINE, 1, message)
        return Note(AT_BASELINE, 1, f"{message} This run supports no finding.")

    def _is_significant(self, lead: Lead) -> bool:
        """Return whether the lead's interval lies above 0, allowing for the choice of a probe."""
        if lead.interval is None:
            return False
        value = lead.score - lead.baseline_score
        return lower_end_after_choice(value, lead.interval[0], self.units, self.candidates) > 0

    def _is_ruled_out(self, lead: Lead) -> bool:
        """Return whether the interval excludes a usable lead, even at the best layer."""
        if lead.interval is None:
            return False
        return lead.interval[1] + lead.best_layer_score - lead.score < usable_margin(self.trials)

    @property
    def _is_at_ceiling(self) -> bool:
        """Whether a constant answer is already almost perfect, so that no model could beat it."""
        return not self.reads_text and any(
            lead.baseline_score > lead.metric.best - MARGIN for lead in self.leads
        )

    def _why_undecided(self) -> str:
        """Return the sentence that says why the data show neither a lead nor its absence."""
        if self.has_one_class:
            return f"The {self.split} split holds one label only, so it cannot tell."
        if self._is_at_ceiling:
            return "That baseline is almost perfect here, so these data cannot tell."
        if not self.is_converged and all(map(self._is_ruled_out, self.leads)):
            return "Training was cut short, so a lead is not ruled out."
        if all(lead.interval and lead.interval[1] < MARGIN for lead in self.leads):
            # The interval seems to rule out a lead, so say what it does not cover.
            has_better_layer = any(lead.best_layer_score > lead.score for lead in self.leads)
            where = "at another layer or on rarer texts" if has_better_layer else "on rarer texts"
            return (
                f"{self.units:,} independent texts or documents are too few to rule out a lead "
                f"{where}."
            )
        reason = f"{self.units:,} independent texts or documents are too few to tell"
        if self.candidates > 1:
            reason += f", given that they also chose the best of {self.candidates:,} probes"
        return f"{reason}."
