"""A run's single numbers, and the flat keys under which they are logged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Score:
    """One number of a run, such as the `f1` of `dev`."""

    group: str
    name: str
    value: float | None
    is_headline: bool = False
    """Whether it is one of the few scores that stand for the run in a sweep's table."""
    interval: Sequence[float | None] | None = None
    """Its 95% interval. Two Nones stand for one that these data are too few to give."""
    site: str | None = None
    """Where in the model it was measured, such as "layer 3"."""

    @property
    def key(self) -> str:
        """Its name in W&B and in `load_results`, such as `dev/f1`."""
        return f"{self.group}/{self.name}"


def scores_of(
    groups: Mapping[str, Mapping[str, Any]],
    prefix: str = "",
    headline: str | None = None,
    intervals: Mapping[str, Mapping[str, Sequence[float] | None]] | None = None,
) -> list[Score]:
    """Return a score for each single number in each group. Lists are skipped.

    `prefix` goes before each group's name, and `headline` names the scores that are headlines.
    `intervals` has the same layout as `groups`.
    """
    scores = []
    for group, values in groups.items():
        group_intervals = (intervals or {}).get(group, {})
        for name, value in values.items():
            if isinstance(value, list):
                continue
            interval = (group_intervals[name] or (None, None)) if name in group_intervals else None
            scores.append(Score(prefix + group, name, value, name == headline, interval))
    return scores


def flat(scores: Sequence[Score]) -> dict[str, Any]:
    """Return the scores under keys such as `dev/f1`, and then the ends of their intervals."""
    values = {score.key: score.value for score in scores}
    for score in scores:
        if score.interval is not None:
            values |= interval_columns(score.key, score.interval)
    return values


def interval_columns(name: str, interval: Sequence[float | None] | None) -> dict[str, float | None]:
    """Return the ends of an interval under the keys `NAME_low` and `NAME_high`."""
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}
