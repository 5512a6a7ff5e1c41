"""The shortest command that gives a run's settings."""

import shlex
from dataclasses import asdict
from functools import cache
from typing import Any

from probing.cli.composing import compose_here, options_of, override
from probing.reporting.conditions import flattened

# For each config group, the key that tells its options apart.
_GROUPS = {
    "probe": "mode",
    "control": "name",
    "mdl": "preset",
    "head": "_target_",
    "pooler": "_target_",
    "recipe": "name",
    "data": "source",
}
_BARE_OPTIONS = {"head": "linear", "pooler": "mean"}  # They have no keys but `_target_`.
_WITHOUT_EFFECT = ("logger.", "trainer.", "cache.", "force", "output_dir", "seed")


def train_command(config: dict[str, Any], seeds: list[int], output_dir: str) -> str:
    choices = [f"task={config['task']['name']}"]
    usual = _defaults(*choices)
    for group in _GROUPS:
        option = _closest_option(group, config[group])
        if option and (group == "probe" or option != _closest_option(group, usual[group])):
            choices.append(f"{group}={option}")
    wanted, model = dict(flattened(config)), config["model"]
    if wanted["probe.mode"] == "layer":
        choices.append(f"probe.layer={wanted['probe.layer']}")
    given = dict(flattened(_defaults(*choices))) | {"model.path": None}
    given["model.label"] = (
        model["label"] if str(model["path"]).endswith(f"/{model['label']}") else None
    )
    changes = [
        "+" * (key not in given) + override(key, value)
        for key, value in wanted.items()
        if given.get(key, not value) != value and not key.startswith(_WITHOUT_EFFECT)
    ]
    changes += [f"seed={','.join(map(str, seeds))}", override("output_dir", output_dir)]
    return shlex.join(
        ["python", "-m", "probing.train", *["-m"] * (len(seeds) > 1), *choices, *changes]
    )


@cache
def _defaults(*choices: str) -> dict[str, Any]:
    return asdict(compose_here("config", choices))


def _closest_option(group: str, wanted: dict[str, Any]) -> str | None:
    key = _GROUPS[group]
    fitting = (name for name, of in options_of(group).items() if of.get(key) == wanted[key])
    return next(fitting, _BARE_OPTIONS.get(group))
