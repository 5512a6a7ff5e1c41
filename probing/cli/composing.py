"""Between override strings and typed settings, outside a command's own launch."""

import json
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from string import Template
from typing import Any

import hydra
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError, safe_load

from probing import registry
from probing.cli.config_errors import explain, refuse_shadowed_options, refuse_unknown_keys
from probing.errors import ProbingError, first_line
from probing.runs.series import MODEL_OVERRIDES, Composer, words_of
from probing.runs.settings import ModelOptions

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf/config.yaml").is_file() else _PACKAGE.parent / "conf"
_UNLINKED_SWEEPS = [] if (CONF / "multirun").is_dir() else [*CONF.parent.glob("multirun/*.yaml")]
CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)

_READ_AS_VALUES = ("null", "true", "false", "inf", "nan")


def register() -> None:
    """The schemas and, in a checkout without symlinks, the sweeps."""
    _register_schemas()
    OmegaConf.register_new_resolver("probing_usage", _usage, replace=True)
    OmegaConf.register_new_resolver("probing_options", _listed_options, replace=True)
    for path in _UNLINKED_SWEEPS:
        ConfigStore.instance().store(
            path.stem, safe_load(path.read_bytes()), "multirun", "_global_"
        )


@cache
def _register_schemas() -> None:
    """Store each command's dataclass with Hydra. That takes a fifth of a second, so do it once."""
    stored_configs = set()
    for command in registry.commands().values():
        if command.config_name not in stored_configs:  # `check` shares the config of `train`.
            stored_configs.add(command.config_name)
            # It is a bare name, and in no group, so that --help does not offer it as an option.
            schema = pkgutil.resolve_name(command.settings)
            ConfigStore.instance().store(name=f"{command.name}_schema", node=schema)


def _usage(config_name: str) -> str:
    """Return the opening lines of the help of the commands that use a config."""
    return "\n".join(
        f"{command.invocation} [key=value ...]   {command.purpose}"
        for command in registry.commands().values()
        if command.config_name == config_name
    )


def with_model_paths(words: Sequence[str]) -> list[str]:
    """`model=` names a preset. A folder or a hub id is meant as `model.path=`."""
    if any(re.match(r"--config-dir|-cd|hydra\.searchpath", word) for word in words):
        return list(words)  # The user's own presets may be named like those.

    def is_path(name: str) -> bool:
        name = name.strip("'\"")
        return name not in options_of("model") and ("/" in name or Path(name).is_dir())

    return [
        f"model.path={value}" if key == "model" and is_path(value) else word
        for word in words
        for key, _, value in [word.partition("=")]
    ]


def typed(config: DictConfig) -> Any:
    """The settings that a composed config stands for."""
    settings = OmegaConf.to_object(config)
    refuse_unknown_keys(settings, config)
    for model in vars(settings).values():
        if isinstance(model, ModelOptions) and model.base:
            model.base = path_of(model.base)
    return settings


def compose_here(config_name: str, overrides: Sequence[str]) -> Any:
    """Inside a command, so that its --config-dir counts."""
    try:
        config = hydra.compose(config_name, list(overrides), return_hydra_config=True)
        refuse_shadowed_options(CONF, config.hydra)
        with open_dict(config):
            del config["hydra"]
        return typed(config)
    except CONFIG_ERRORS as error:
        raise ProbingError(explain(error)) from None


def compose_settings(config_name: str, overrides: Sequence[str]) -> Any:
    """The typed settings that a command would get from these overrides."""
    register()
    with _no_other_hydra(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return compose_here(config_name, overrides)


@contextmanager
def _no_other_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = theirs


def path_of(model: str) -> str:
    """A preset's hub id. A folder of the same name wins."""
    presets = options_of("model")
    return model if model not in presets or Path(model).exists() else str(presets[model]["path"])


def model_options(name: str, compose: Composer = compose_settings) -> ModelOptions:
    """Of a preset, a path, a hub id, or a model's overrides in one string."""
    if name.startswith(MODEL_OVERRIDES):
        return compose("config", words_of(name)).model
    return ModelOptions(path_of(name))


@cache
def options_of(group: str) -> dict[str, dict[str, Any]]:
    """The built-in ones of a config group, by name."""
    found = {path.stem: safe_load(path.read_bytes()) for path in _files_of(group)}
    return {name: option.get(group, option) for name, option in found.items()}


def groups() -> dict[str, list[str]]:
    """The names of each config group's built-in options."""
    names = {path.name for path in CONF.iterdir() if path.is_dir()} | {"multirun"}
    return {x: [path.stem for path in _files_of(x)] for x in sorted(names - {"hydra"})}


def _listed_options() -> str:
    """For the help. Hydra's own list leaves out the search path."""
    return "".join(f"{group}: {', '.join(names)}\n" for group, names in groups().items())


def _files_of(group: str) -> list[Path]:
    files = list((CONF / group).glob("*.yaml"))
    return sorted(files + _UNLINKED_SWEEPS * (group == "multirun"), key=lambda path: path.stem)


def override(key: str, value: object) -> str:
    """
    >>> override("data.train", "a, b.csv"), override("mdl.sizes", [4, 8]), override("task", "pos")
    ('data.train="a, b.csv"', 'mdl.sizes=[4,8]', 'task=pos')
    """
    return f"{key}={_written(value)}"


def _written(value: object) -> str:
    if isinstance(value, str | PurePath):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
        is_plain = re.fullmatch(r"(?!_|\.\d)[A-Za-z_./][\w./-]*", text, re.ASCII)
        quoted = QuotedString(text, Quote.double).with_quotes()
        return text if is_plain and text.lower() not in _READ_AS_VALUES else quoted
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(part)}" for key, part in value.items()) + "}"
    if hasattr(value, "tolist"):  # numpy's.
        return _written(value.tolist())
    if isinstance(value, Sequence):
        return f"[{','.join(map(_written, value))}]"
    return json.dumps(value)


def build(settings: dict[str, Any], **arguments: Any) -> Any:
    """Instantiate a head, a pooler or an analysis from its `_target_`."""
    try:
        return hydra.utils.instantiate(settings, _convert_="all", **arguments)
    except HydraException as error:
        raise ProbingError(
            f"{settings['_target_']} cannot be built ({first_line(error.__cause__ or error)}). "
            "Check its name and its settings; docs/python.md gives the interface."
        ) from error


def help_page(conf: Path, config_name: str) -> str:
    """A bare --help. Hydra's own takes over a second, as it copies all configs for each group."""
    with initialize_config_dir(str(conf), version_base="1.3"):
        config = compose(config_name, return_hydra_config=True)
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    template = Template(config.hydra.help.template)
    return template.substitute(CONFIG=OmegaConf.to_yaml(settings))
