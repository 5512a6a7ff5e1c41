"""Turn a model's counts into its share of the gain kept, and of the forgetting recovered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probing.analyses.repair.result import Interval, Outcome, Setting, Shift
from probing.metrics.behaviour import BITS, SQUARED_ERROR
from probing.metrics.forgetting import NEGLIGIBLE_BITS
from probing.metrics.intervals import is_above_zero, over_seeds
from probing.metrics.metric import Counts, Metric, Resampled

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Measurement:
    """What one model gave on one split. Each count has a value for every independent unit."""

    task: Counts
    general: Sequence[Counts]
    """Those of the general text, or of each probe."""


@dataclass(frozen=True)
class Gap:
    """The difference in one score between a worse and a better model, which others partly close."""

    metric: Metric
    worse: Resampled
    better: Resampled

    @property
    def is_clear(self) -> bool:
        """Whether the better model leads beyond chance, and by enough to matter."""
        lead = self._lead_of(self.better)
        least = NEGLIGIBLE_BITS if self.metric is BITS else 0
        return is_above_zero(over_seeds([lead]).ends) and lead.score >= least

    def share_of(self, score: Resampled) -> tuple[float | None, Interval]:
        """Return the share of the gap that a score closes, with its paired interval.

        The share has no bounded interval if the gap itself may be zero.
        """
        lead, whole = self._lead_of(score), self._lead_of(self.better)
        if whole.score <= 0:
            return None, None
        share = lead.score / whole.score + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        if not self.is_clear:
            return share, None
        with np.errstate(divide="ignore", invalid="ignore"):
            estimate = over_seeds(
                [Resampled(share, lead.replicates / whole.replicates, lead.units)]
            )
        if estimate.half_width() > _ROUNDING or self.metric in (BITS, SQUARED_ERROR):
            return share, estimate.ends
        # If no row's answer changed, no resample shows a change either. Yet by the rule of three,
        # up to 3 in n rows could change.
        margin = 3 / lead.units / whole.score
        return share, [share - margin, share + margin]

    def _lead_of(self, score: Resampled) -> Resampled:
        """Return by how much a score is better than the worse model's."""
        is_higher_better = self.metric.best > self.metric.worst
        return score - self.worse if is_higher_better else self.worse - score


class TradeOff:
    """What the tuning gained and forgot on one split, against which candidates are measured."""

    def __init__(
        self,
        task_metric: Metric,
        general_metric: Metric,
        base_general: Sequence[Counts],
        untuned_task: Counts,
        tuned: Measurement,
    ) -> None:
        self._tuned_task = _mean(task_metric, [tuned.task])
        self.gain = Gap(task_metric, _mean(task_metric, [untuned_task]), self._tuned_task)
        self.forgetting = Gap(
            general_metric,
            _mean(general_metric, tuned.general),
            _mean(general_metric, base_general),
        )

    def measure_gain_from(self, reference: Measurement) -> None:
        """Count the gain of another model than the tuned one as the whole gain."""
        self.gain = replace(self.gain, better=_mean(self.gain.metric, [reference.task]))

    def shifts(self) -> tuple[Shift, Shift]:
        """Return what the tuning did to the task's score, and to the general one."""
        forgetting = _shift(self.forgetting.better, self.forgetting.worse)
        return _shift(self.gain.worse, self._tuned_task), forgetting

    def outcome(self, family: str, setting: Setting, measurement: Measurement) -> Outcome:
        """Place one model between the base and the tuned model."""
        task = _mean(self.gain.metric, [measurement.task])
        general = _mean(self.forgetting.metric, measurement.general)
        kept, kept_interval = self.gain.share_of(task)
        recovered, recovered_interval = self.forgetting.share_of(general)
        return Outcome(
            family=family,
            setting=setting,
            kept=kept,
            recovered=recovered,
            kept_interval=kept_interval,
            recovered_interval=recovered_interval,
            task_score=task.score,
            general_score=general.score,
        )


def _mean(metric: Metric, parts: Sequence[Counts]) -> Resampled:
    """Return the mean score of several sets of counts. Those on the same units are paired."""
    scores = [Resampled.from_counts(metric, counts) for counts in parts]
    return Resampled(
        float(np.mean([score.score for score in scores])),
        np.mean([score.replicates for score in scores], axis=0),
        min(score.units for score in scores),
    )


def _shift(base: Resampled, tuned: Resampled) -> Shift:
    return Shift(base.score, tuned.score, over_seeds([tuned - base]).ends)
