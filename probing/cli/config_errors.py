"""Say what is wrong with an override, and name the valid choices."""

import dataclasses
import difflib
import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from probing.errors import ProbingError, first_line

_LAUNCHER_PACKAGES = {
    "joblib": "hydra-joblib-launcher",
    "submitit_slurm": "hydra-submitit-launcher",
}


def explain(error: BaseException) -> str:
    """Return a message in the user's terms for an error of Hydra, OmegaConf or YAML."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and option in _LAUNCHER_PACKAGES:
            return f"This launcher is not installed. Run: pip install {_LAUNCHER_PACKAGES[option]}"
        return f"{group}={option} is not an option. {_choices(option, error.options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"'{error.override}' is not an override. Write key=value; put a value with a comma, "
            "a space, an equals sign or an accent in two pairs of quotes: \"key='value'\"."
        )
    if re.match(r"In 'task/\w+': Could not override", str(error)):
        return "This command takes no tree task. For a treebank's arcs, use task=dependencies."
    cause = _deepest_config_error(error)
    if isinstance(cause, MissingMandatoryValue):
        return (
            f"{cause.full_key} is not set. Give it as {cause.full_key}=VALUE; --help has examples."
        )
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.full_key:
        if dataclasses.is_dataclass(cause.object_type):
            keys = [field.name for field in dataclasses.fields(cause.object_type)]
            return f"{cause.full_key} is not a setting. {_choices(str(cause.key), keys)}"
        return f"{cause.full_key} is not a setting. --help lists them; +{cause.full_key}= adds one."
    if cause is not None:
        return f"{cause.full_key or 'A setting'}: {first_line(cause)}. --help lists the settings."
    return re.sub(r"\s*Config search path:.*", "", str(error), flags=re.DOTALL).strip()


def refuse_unknown_keys(settings: Any, config: DictConfig, prefix: str = "") -> None:
    """Refuse a key such as `+data.trian=x`, which passes Hydra's schema and would be ignored."""
    keys = [field.name for field in dataclasses.fields(settings)]
    for key in map(str, config):
        if key not in keys:
            raise ProbingError(f"{prefix}{key} is not a setting. {_choices(key, keys)}")
        part = getattr(settings, key)
        if dataclasses.is_dataclass(part):
            refuse_unknown_keys(part, config[key], f"{prefix}{key}.")


def refuse_shadowed_options(conf: Path, hydra_config: Any) -> None:
    """Refuse a user's file that is named like a chosen built-in option. Hydra would ignore it."""
    for folder in _searched_folders(hydra_config):
        for group, option in hydra_config.runtime.choices.items():
            built_in, users = (root / group / f"{option}.yaml" for root in (conf, folder))
            if (
                built_in.is_file()
                and users.is_file()
                and built_in.read_bytes() != users.read_bytes()
            ):
                raise ProbingError(
                    f"{users} would be ignored, because {group}={option} is built in. Rename it."
                )


def _searched_folders(hydra_config: Any) -> Iterator[Path]:
    """Yield the folders on Hydra's search path, whether they are named as files or as packages."""
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file":
            yield Path(source.path)
        elif source.schema == "pkg":
            with suppress(ImportError, TypeError):  # Hydra warns of a package that is missing.
                package = importlib.import_module(source.path.replace("/", "."))
                yield from map(Path, getattr(package, "__path__", []))


def _deepest_config_error(error: BaseException | None) -> OmegaConfBaseException | None:
    """Return the last OmegaConf error in a chain of causes, preferring one that names its key."""
    deepest = None
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, OmegaConfBaseException) and (deepest is None or error.full_key):
            deepest = error
        error = error.__cause__ or error.__context__
    return deepest


def _choices(typed: str, valid: Sequence[str]) -> str:
    """Return a sentence that lists the valid names, and suggests the closest."""
    close = difflib.get_close_matches(typed, valid, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"Valid: {', '.join(valid)}."
