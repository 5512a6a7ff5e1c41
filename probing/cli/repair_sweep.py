"""Keep a sweep of repairs from writing into a model's folder, as a single repair never does."""

import glob
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from probing.analyses.repair.analysis import require_outside
from probing.errors import ForbiddenOutput
from probing.terminal import messages

_MODEL_KEYS = ("base", "tuned", "model.path", "model.base")


class OutsideModels(Callback):
    """A Hydra callback, since Hydra writes a sweep's folder before any job can refuse it."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            require_outside(config.output_dir, _model_folders(config))
        except ForbiddenOutput as error:
            messages.print(f"Error: {error}", style="red")
            sys.exit(1)  # Hydra would turn an exception into a warning, and go on.


def _model_folders(config: DictConfig) -> Iterator[Path]:
    """Yield every path that some job of the sweep may name as a model."""
    for key in _MODEL_KEYS:
        for value in _values_of(key, config):
            for name in value if isinstance(value, list) else [value]:
                if name:
                    path = Path(str(name)).expanduser()
                    yield path
                    yield from map(Path, glob.glob(str(path)))  # noqa: PTH207  # It may be absolute.


def _values_of(key: str, config: DictConfig) -> Iterator[Any]:
    """Yield the values that a key takes in the sweep. The config lacks those that are swept."""
    value = OmegaConf.select(config, key)
    yield OmegaConf.to_object(value) if OmegaConf.is_list(value) else value

    saved_axes = config.hydra.sweeper.get("params") or {}
    words = [*config.hydra.overrides.task, *(f"{name}={saved_axes[name]}" for name in saved_axes)]
    parser = OverridesParser.create()
    for override in parser.parse_overrides(words):
        if override.key_or_group == key and override.is_sweep_override():
            for text in override.sweep_string_iterator():
                yield parser.parse_override(f"{key}={text}").value()
