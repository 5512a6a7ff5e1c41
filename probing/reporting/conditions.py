"""Which runs may be averaged or subtracted: those with the same data, probe and training."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from probing.reporting.run import Run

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


def group_runs(
    runs: Sequence[Run], task_of: Callable[[Run], str], terms_of: Callable[[Run], Mapping[str, Any]]
) -> list[Condition]:
    by_task: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_task[task_of(run)][json.dumps(terms_of(run), sort_keys=True)].append(run)
    conditions = []
    for task in sorted(by_task, key=_in_paper_order):
        groups = sorted(by_task[task].items(), key=lambda group: (-len(group[1]), group[0]))
        terms = [dict(flattened(json.loads(key))) for key, _ in groups]
        for number, (_, of_group) in enumerate(groups):
            if len(groups) == 1:
                conditions.append(Condition(task, of_group, None))
            else:
                apart = _differences(terms[number], terms[0 if number else 1])
                conditions.append(Condition(f"{task} [{number + 1}]", of_group, apart))
    return conditions


def probe_task(run: Run) -> str:
    task, data = run.config["task"], run.config["data"]
    about = [task["feature"]] if task["name"] == "morphology" else []
    about += [PurePath(data["train"]).name] if data["train"] else []
    about += ["sample"] if run.fields["corpus"] == "sample" else []
    about += ["MDL"] if run.fields["is_mdl"] else []
    return task["name"] + (f" ({', '.join(about)})" if about else "")


def probe_terms(run: Run) -> dict[str, Any]:
    """The encoder's precision is left out: it moves a score less than a thread count does."""
    record, config = run.record, run.config
    is_tree, task = record["kind"] == "tree", config["task"]
    scoring = ("rank", "punctuation") if is_tree else ("scored_labels", "unscored_labels")
    code = {"cuts": record["mdl"]["cuts"]} if "mdl" in record else {}
    return {
        **data_terms(run),
        "loss": record.get("loss"),
        "mdl": code and code | {key: config["mdl"][key] for key in ("strict", "warm_start")},
        "task": {key: task[key] for key in scoring}
        | {"multi_label": record["data"].get("multi_label")},
        "probe": {key: x for key, x in config["probe"].items() if key not in ("mode", "layer")},
        **{key: config[key] for key in ("recipe", "head", "pooler")},
        "model.max_length": config["model"]["max_length"],
    }


def data_terms(run: Run) -> dict[str, Any]:
    record = run.record
    return {
        "data": record["fingerprints"]["data"][:12],
        "method version": record["versions"]["method"],
    }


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
