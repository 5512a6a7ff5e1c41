"""Hand each of the user's settings to the runs that have it."""

import dataclasses
import pkgutil
import re
from collections.abc import Sequence

from probing import registry

_COMMANDS = ("train", "finetune", "similarity")
# These say where and how a run computes, and not what. A record states its precision itself.
_NEUTRAL_KEYS = ("trainer", "logger", "cache", "precision", "force")


def changing_results(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that make another experiment, and so belong in a job's record."""
    return [word for word in overrides if _key_of(word) not in _NEUTRAL_KEYS]


def taken_by(command: str, overrides: Sequence[str]) -> list[str]:
    """Leave out the overrides that only other commands have.

    One that no command has stays, so that the first run refuses it.
    """
    all_keys = set[str]().union(*map(_keys_of, _COMMANDS))
    keys_of_others = all_keys - _keys_of(command)
    return [word for word in overrides if _key_of(word) not in keys_of_others]


def _keys_of(command: str) -> set[str]:
    settings = pkgutil.resolve_name(registry.commands()[command].settings)
    return {field.name for field in dataclasses.fields(settings)}


def _key_of(override: str) -> str:
    """Return the first part of an override's key, such as `data` for `+data.limit=5`."""
    return re.split(r"[.=@/]", override.lstrip("+~"))[0]
