"""Which runs may be averaged or subtracted, what sets the others apart, and their means."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import Metric
from probing.runs.record import R, Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult

P = TypeVar("P", bound=Result)
Seeds = Mapping[int, Run[P]]
"""Runs that differ in nothing but their seed."""

_DIFFERENCES_SHOWN = 4
_DATA = "fingerprints.data"
_SHOWN_AS = {"method": "method version", "max_length": "model.max_length"}


@dataclass(frozen=True, eq=False)
class Condition(Generic[R]):
    """Runs whose identities agree in all that they must share."""

    title: str
    runs: Sequence[Run[R]]
    apart: str | None
    """Why it is not joined with others of its task."""

    @property
    def first(self) -> R:
        return self.runs[0].result


def group_runs(runs: Sequence[Run[P]], order: Sequence[str] = ()) -> list[Condition[P]]:
    """Those of the tasks in `order` come first."""
    groups, by_title = defaultdict[str, list[Run[P]]](list), defaultdict(list)
    for run in runs:
        groups[json.dumps(run.result.identity().condition, sort_keys=True)].append(run)
    for key in sorted(groups, key=lambda key: (-len(groups[key]), key)):
        result = groups[key][0].result
        by_title[[*order, result.task_name].index(result.task_name), result.subject].append(key)
    conditions = []
    for (_, title), keys in sorted(by_title.items()):
        settings = [dict(flattened(json.loads(key))) for key in keys]
        for number, key in enumerate(keys):
            if len(keys) == 1:
                conditions.append(Condition(title, groups[key], None))
            else:
                apart = _differences(settings[number], settings[0 if number else 1])
                conditions.append(Condition(f"{title} [{number + 1}]", groups[key], apart))
    return conditions


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings under dotted keys."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def any_of(runs: Seeds[P]) -> P:
    """For what they all have in common."""
    return runs[min(runs)].result


def shared_seeds(a: Seeds[Result], b: Seeds[Result]) -> list[int]:
    """Those on which the two can be paired."""
    return sorted(a.keys() & b.keys())


def mean_score(
    runs: Seeds[ScoredResult], metric: Metric, layer: int | None = None, split: str = ""
) -> Estimate:
    """With the error that comes from sentences and from seeds."""
    return over_seeds([run.resampled(metric, layer, split) for run in runs.values()])


def difference(
    a: Seeds[ScoredResult],
    b: Seeds[ScoredResult],
    metric: Metric,
    layer: int | None = None,
    split: str = "",
) -> Estimate:
    """a less b, on the seeds that both have."""
    pairs = ((a[seed], b[seed]) for seed in shared_seeds(a, b))
    return over_seeds(
        [x.resampled(metric, layer, split) - y.resampled(metric, layer, split) for x, y in pairs]
    )


def _differences(own: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    keys = [key for key in sorted(own.keys() | other.keys()) if own.get(key) != other.get(key)]
    shown = [
        f"other data or splits (fingerprint {own[key][:12]})"
        if key == _DATA
        else f"{_SHOWN_AS.get(key, key)} is {json.dumps(own.get(key))}, "
        f"not {json.dumps(other.get(key))}"
        for key in sorted(keys, key=lambda key: not key.endswith((_DATA, ".name", "_target_")))
    ]
    more = len(shown) - _DIFFERENCES_SHOWN
    return "; ".join(shown[:_DIFFERENCES_SHOWN]) + f"; and {more} more" * (more > 0)
