"""Group the runs that may be averaged or subtracted, and say what sets the groups apart."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from probing.reporting.run import Run
from probing.results.terms import terms_of

_PAPER_ORDER = (
    "pos",
    "constituents",
    "dependencies",
    "entities",
    "srl",
    "coref",
    "spr",
    "relations",
)
_DIFFERENCES_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Condition:
    title: str
    runs: list[Run]
    apart: str | None
    """Why it is not joined with others of its task."""


def group_runs(runs: Sequence[Run]) -> list[Condition]:
    groups, by_title = defaultdict(list), defaultdict(list)
    for run in runs:
        groups[json.dumps(terms_of(run.record), sort_keys=True)].append(run)
    for key in sorted(groups, key=lambda key: (-len(groups[key]), key)):
        by_title[_title(groups[key][0])].append(key)
    conditions = []
    for title in sorted(by_title, key=_in_paper_order):
        terms = [dict(flattened(json.loads(key))) for key in by_title[title]]
        for number, key in enumerate(by_title[title]):
            if len(terms) == 1:
                conditions.append(Condition(title, groups[key], None))
            else:
                apart = _differences(terms[number], terms[0 if number else 1])
                conditions.append(Condition(f"{title} [{number + 1}]", groups[key], apart))
    return conditions


def _title(run: Run) -> str:
    config, data = run.config, run.record["data"]
    if run.record["kind"] == "similarity":
        return data["description"] if data["corpus"] == "files" else data["corpus"]
    is_sample = data["corpus"] == "sample"
    about = [
        run.fields["task_name"] == "morphology" and config["task"]["feature"],
        config["data"]["train"] and PurePath(config["data"]["train"]).name,
        "sample" if is_sample else data.get("is_part") and "a part",
        config.get("eval_only") and "scored as it is",
        run.fields["is_mdl"] and "MDL",
    ]
    return run.fields["task_name"] + f" ({', '.join(filter(None, about))})" * any(about)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _differences(own: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    keys = [key for key in sorted(own.keys() | other.keys()) if own.get(key) != other.get(key)]
    shown = [
        f"other data or splits (fingerprint {own[key]})"
        if key == "data"
        else f"{key} is {json.dumps(own.get(key))}, not {json.dumps(other.get(key))}"
        for key in sorted(keys, key=lambda key: not key.endswith(("data", ".name", "_target_")))
    ]
    more = len(shown) - _DIFFERENCES_SHOWN
    return "; ".join(shown[:_DIFFERENCES_SHOWN]) + f"; and {more} more" * (more > 0)


def _in_paper_order(task: str) -> tuple[int, str]:
    return [*_PAPER_ORDER, task.split()[0]].index(task.split()[0]), task
