"""Group the runs that may be averaged or subtracted, and compute those means and differences."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import Metric
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult

ResultT = TypeVar("ResultT", bound=Result)
ResultT_co = TypeVar("ResultT_co", bound=Result, covariant=True)
Seeds = Mapping[int, Run[ResultT]]
"""Runs that differ in nothing but their seed, by that seed."""

_MOST_DIFFERENCES_SHOWN = 4
_DATA_KEY = "fingerprints.data"
_SETTING_NAMES = {"method": "method version", "max_length": "model.max_length"}


@dataclass(frozen=True, eq=False)
class Condition(Generic[ResultT_co]):
    """Runs that may be compared, since they differ at most in the model, seed, layer or control."""

    title: str
    runs: Sequence[Run[ResultT_co]]
    apart: str | None
    """How it differs from another condition of the same task, if there is one."""

    @property
    def first(self) -> ResultT_co:
        """The result of its first run, from which to read what all of them share."""
        return self.runs[0].result


def group_runs(runs: Sequence[Run[ResultT]], order: Sequence[str] = ()) -> list[Condition[ResultT]]:
    """Group runs into conditions, sorted by title, with those of the tasks in `order` first.

    Conditions that would share a title are numbered, from the one with the most runs down.
    """
    runs_by_key = defaultdict[str, list[Run[ResultT]]](list)
    for run in runs:
        runs_by_key[json.dumps(run.result.identity().condition, sort_keys=True)].append(run)

    keys_by_title = defaultdict[tuple[int, str], list[str]](list)
    for key in sorted(runs_by_key, key=lambda key: (-len(runs_by_key[key]), key)):
        result = runs_by_key[key][0].result
        rank = order.index(result.task_name) if result.task_name in order else len(order)
        keys_by_title[rank, result.subject].append(key)

    conditions = []
    for (_, title), keys in sorted(keys_by_title.items()):
        if len(keys) == 1:
            conditions.append(Condition(title, runs_by_key[keys[0]], apart=None))
            continue
        settings = [dict(flattened(json.loads(key))) for key in keys]
        for index, key in enumerate(keys):
            compared_with = settings[1] if index == 0 else settings[0]
            apart = _describe_differences(settings[index], compared_with)
            conditions.append(Condition(f"{title} [{index + 1}]", runs_by_key[key], apart))
    return conditions


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested settings with its dotted key, such as `probe.mode`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def lowest_seed_result(runs: Seeds[ResultT]) -> ResultT:
    """Return the result with the lowest seed, from which to read what all the runs share."""
    return runs[min(runs)].result


def shared_seeds(first: Seeds[Result], second: Seeds[Result]) -> list[int]:
    """Return the seeds that both sets of runs have, on which they can be paired."""
    return sorted(first.keys() & second.keys())


def mean_score(
    runs: Seeds[ScoredResult], metric: Metric, layer: int | None = None, split: str = ""
) -> Estimate:
    """Return the mean score over seeds, with the error that comes from the data and the seeds.

    By default it is that of the probe that dev chose, on the split that the runs report.
    """
    return over_seeds([run.resampled(metric, layer, split) for run in runs.values()])


def difference(
    first: Seeds[ScoredResult],
    second: Seeds[ScoredResult],
    metric: Metric,
    layer: int | None = None,
    split: str = "",
) -> Estimate:
    """Return the first runs' mean score minus the second's, paired on their shared seeds."""
    differences = [
        first[seed].resampled(metric, layer, split) - second[seed].resampled(metric, layer, split)
        for seed in shared_seeds(first, second)
    ]
    return over_seeds(differences)


def _describe_differences(settings: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    """Return a list, in words, of the first few flat settings that differ from the other's."""
    keys = [
        key for key in sorted(settings.keys() | other.keys()) if settings.get(key) != other.get(key)
    ]
    # Other data, or another named option, explains most other differences, so those come first.
    keys.sort(key=lambda key: not key.endswith((_DATA_KEY, ".name", "_target_")))
    clauses = []
    for key in keys[:_MOST_DIFFERENCES_SHOWN]:
        if key == _DATA_KEY:
            clauses.append(f"other data or splits (fingerprint {settings[key][:12]})")
        else:
            value, other_value = json.dumps(settings.get(key)), json.dumps(other.get(key))
            clauses.append(f"{_SETTING_NAMES.get(key, key)} is {value}, not {other_value}")
    if len(keys) > _MOST_DIFFERENCES_SHOWN:
        clauses.append(f"and {len(keys) - _MOST_DIFFERENCES_SHOWN} more")
    return "; ".join(clauses)
