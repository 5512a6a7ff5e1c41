"""The command that a finished run suggests, and how it is written for the user's shell."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from probing.runs.overrides import override
from probing.runs.result import Setup
from probing.runs.settings import LoggerOptions, ModelOptions, RunSettings

TO_REPORT = "set your runs side by side in a report"

_KEYS_THAT_NAME_NO_MODEL = ("path", "label", "series", "step")


@dataclass(frozen=True)
class NextStep:
    """A command that is worth running next."""

    purpose: str
    """What it is for, worded to follow "Next, to"."""
    command: str
    keys: Mapping[str, object]
    """Its overrides. One whose value is None is left out."""
    repeats_arguments: bool = False
    """Whether it also takes all that the user has typed, apart from `keys`."""

    def line(self, typed: Sequence[str] = ()) -> str:
        """Return the command as a line for a shell. `typed` has the last command's arguments."""
        replaced = {*self.keys, "force"}
        words = [word for word in typed if self.repeats_arguments and _key(word) not in replaced]
        added = [override(key, value) for key, value in self.keys.items() if value is not None]
        # Hydra takes overrides only in one unbroken row, with any flags before or after it.
        end = max((number for number, word in enumerate(words, 1) if _key(word)), default=0)
        return shlex.join([*_start_of(self.command), *words[:end], *added, *words[end:]])


def repeat_step(purpose: str, command: str, keys: Mapping[str, object]) -> NextStep:
    """Return the step that runs the user's last arguments again, with some keys changed."""
    return NextStep(purpose, command, keys, repeats_arguments=True)


def report_step(setup: Setup) -> NextStep:
    """Return the step that reports on this run and the others in its `output_dir`."""
    keys: dict[str, object] = {"base": setup.models[0].options.label}
    users_analysis = getattr(setup.config, "analysis", None)
    if users_analysis:
        keys["analyses"] = [users_analysis["_target_"]]
    return NextStep(TO_REPORT, "report", keys | output_keys(setup.config))


def study_step(purpose: str, setup: Setup, base: ModelOptions, tuned: ModelOptions) -> NextStep:
    """Return the step that studies two models. A study skips what does not suit them."""
    return pair_step(purpose, "study", setup, base, tuned, {})


def pair_step(
    purpose: str,
    command: str,
    setup: Setup,
    base: ModelOptions,
    tuned: ModelOptions,
    keys: Mapping[str, object],
) -> NextStep:
    """Return the step that runs a command on a base and a tuned model, where this run ran."""
    config = setup.config
    all_keys = {"base": model_argument(base), "tuned": model_argument(tuned), **keys}
    if setup.is_generated:
        all_keys["data"] = "sample"
    if config.trainer.accelerator != "auto":
        all_keys["trainer.accelerator"] = config.trainer.accelerator
    return NextStep(purpose, command, all_keys | output_keys(config))


def fitted_line(line: str, config: Any) -> str:
    """Return a report's command as the user would start it, with their output folder and logger."""
    name, *words = shlex.split(line.removeprefix("python -m probing")[1:])
    keys = output_keys(config)
    # A callback's report lies in the training's folder, into which a repair refuses to write.
    folders = Path(config.output_dir).expanduser().resolve().parents
    if any(override("tuned", str(folder)) in words for folder in folders):
        keys.pop("output_dir", None)
    return repeat_step("", name, keys).line(words)


def output_keys(config: Any) -> dict[str, object]:
    """Return the overrides by which another command writes and logs where this one did."""
    keys: dict[str, object] = {}
    if config.output_dir != RunSettings.output_dir:
        keys["output_dir"] = config.output_dir
    logger = config.logger
    if logger.name != "wandb":
        return keys | {"logger": logger.name}
    if logger.project != LoggerOptions.project:
        keys["logger.project"] = logger.project
    return keys | {"logger.entity": logger.entity}


def model_argument(model: ModelOptions) -> str:
    """Return the value of `base` or `tuned` that names a model with all its options.

    >>> model_argument(ModelOptions("gpt2")), model_argument(ModelOptions("a b", dtype="float32"))
    ('gpt2', 'model.path="a b" model.dtype=float32')
    """
    defaults = asdict(ModelOptions(""))
    options = [
        override(f"model.{key}", value)
        for key, value in asdict(model).items()
        if key not in _KEYS_THAT_NAME_NO_MODEL and value != defaults[key]
    ]
    return " ".join([override("model.path", model.path), *options]) if options else model.path


def _key(word: str) -> str | None:
    """Return the key that an argument sets, or None for a flag or a flag's value."""
    key, equals, _ = word.partition("=")
    return key.lstrip("+~") if equals and not word.startswith("-") else None


def _start_of(command: str) -> list[str]:
    """Return the words that start a command in the way that this process was started.

    The other way may not be on the user's PATH, or may lead to another environment.
    """
    if Path(sys.argv[0]).stem == "probing":
        return [_shortest_name(sys.argv[0]), command]
    return [_shortest_name(sys.executable), "-m", f"probing.{command}"]


def _shortest_name(program: str) -> str:
    """Return a program's bare name if PATH finds it in the same folder, and else its path."""
    path = Path(program)
    on_path = shutil.which(path.stem)
    return path.stem if on_path and Path(on_path).parent == path.absolute().parent else program
