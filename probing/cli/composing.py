"""Compose a command's typed settings from override strings, and list the built-in options."""

import os
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, cast

import hydra
import msgspec
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError, safe_load

from probing import fingerprints, registry
from probing.analyses.registration import Command
from probing.cli.config_errors import explain, refuse_shadowed_options, refuse_unknown_keys
from probing.errors import ProbingError, first_line
from probing.prepared import Entry
from probing.runs.series import MODEL_OVERRIDES, Composer, words_of
from probing.runs.settings import ModelOptions

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf/config.yaml").is_file() else _PACKAGE.parent / "conf"
# conf/multirun is a symlink, which git checks out as a plain file on Windows.
_UNLINKED_SWEEPS = [] if (CONF / "multirun").is_dir() else [*CONF.parent.glob("multirun/*.yaml")]
CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)


def register(config_name: str | None = None) -> None:
    """Tell Hydra of one config's schema or of all, and of what it cannot find in conf/ itself."""
    all_names = [command.config_name for command in registry.commands().values()]
    for name in [config_name] if config_name else all_names:
        _register_schema(name)
    OmegaConf.register_new_resolver("probing_usage", _usage, replace=True)
    OmegaConf.register_new_resolver("probing_options", _listed_options, replace=True)
    for path in _UNLINKED_SWEEPS:
        ConfigStore.instance().store(
            path.stem, safe_load(path.read_bytes()), "multirun", "_global_"
        )


@cache
def _register_schema(config_name: str) -> None:
    """Store a config's dataclass with Hydra. That takes a twentieth of a second, so do it once."""
    command = _command_of(config_name)
    # It is a bare name, and in no group, so that --help does not offer it as an option.
    schema = pkgutil.resolve_name(command.settings)
    ConfigStore.instance().store(name=f"{command.name}_schema", node=schema)


def _command_of(config_name: str) -> Command:
    """Return the first command that uses a config. `check` shares the config of `train`."""
    commands = registry.commands().values()
    return next(command for command in commands if command.config_name == config_name)


def _usage(config_name: str) -> str:
    """Return the opening lines of the help of the commands that use a config."""
    return "\n".join(
        f"{command.invocation} [key=value ...]   {command.purpose}"
        for command in registry.commands().values()
        if command.config_name == config_name
    )


def with_model_paths(words: Sequence[str]) -> list[str]:
    """Rewrite `model=` as `model.path=` where its value is a folder or a hub id, not a preset."""
    if any(re.match(r"--config-dir|-cd|hydra\.searchpath", word) for word in words):
        return list(words)  # The user's own presets may be named like paths.
    rewritten = []
    for word in words:
        key, _, value = word.partition("=")
        name = value.strip("'\"")
        if key == "model" and name not in options_of(key) and ("/" in name or Path(name).is_dir()):
            word = f"model.path={value}"
        rewritten.append(word)
    return rewritten


def typed(config: DictConfig) -> Any:
    """Return a composed config as its dataclass, after checking its keys and values."""
    settings = OmegaConf.to_object(config)
    refuse_unknown_keys(settings, config)
    return _with_base_paths(settings)


def _with_base_paths(settings: Any) -> Any:
    """Replace a preset's name in any `model.base` by its hub id."""
    for model in vars(settings).values():
        if isinstance(model, ModelOptions) and model.base:
            model.base = path_of(model.base)
    return settings


def name_launcher(config: DictConfig, hydra_config: Any) -> None:
    """Give a command that has the key `launcher` the option that was chosen in that group."""
    if "launcher" in config:
        config.launcher = hydra_config.runtime.choices.get("launcher")


def compose_here(config_name: str, overrides: Sequence[str]) -> Any:
    """Return typed settings from the Hydra of the running command, so its --config-dir counts."""
    with _explaining_errors():
        return typed(_compose(config_name, overrides))


def compose_once(config_name: str, overrides: Sequence[str]) -> Any:
    """Do as `compose_here`, and keep the outcome in the cache, since a study composes dozens.

    Only the built-in configs are kept. A user's own, or an interpolation, may read anything.
    """
    sources = GlobalHydra.instance().config_loader().get_sources()
    is_built_in = [source.provider for source in sources] == ["hydra", "main", "schema"]
    if not is_built_in or any("${" in word or "hydra" in word for word in overrides):
        return compose_here(config_name, overrides)

    digest, variables = _built_in_configs()
    determinants = [config_name, list(overrides), digest, list(map(os.environ.get, variables))]
    entry = Entry("settings", determinants, dict[str, Any])
    values = entry.load()
    if values is not None:
        schema = pkgutil.resolve_name(_command_of(config_name).settings)
        return _with_base_paths(msgspec.convert(values, schema))
    with _explaining_errors():
        config = _compose(config_name, overrides)
        settings = typed(config)
    entry.save(cast(dict[str, Any], OmegaConf.to_container(config, resolve=True)))
    return settings


def _compose(config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Return the config that the running Hydra composes, without Hydra's own keys."""
    _register_schema(config_name)
    config = hydra.compose(config_name, list(overrides), return_hydra_config=True)
    refuse_shadowed_options(CONF, config.hydra)
    name_launcher(config, config.hydra)
    with open_dict(config):
        del config["hydra"]
    return config


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """Turn an error of Hydra, OmegaConf or YAML into a message for the user."""
    try:
        yield
    except CONFIG_ERRORS as error:
        raise ProbingError(explain(error)) from None


@cache
def _built_in_configs() -> tuple[str, list[str]]:
    """Return a digest of the files in conf/, and the environment variables that they read."""
    paths = sorted([*CONF.rglob("*.yaml"), *_option_files("multirun")])
    texts = {str(path): path.read_text(encoding="utf-8") for path in paths}
    return fingerprints.of_values([texts]), re.findall(r"oc\.env:(\w+)", "".join(texts.values()))


def compose_settings(config_name: str, overrides: Sequence[str]) -> Any:
    """Return the typed settings that a command would get from these overrides."""
    register(config_name)
    with _no_other_hydra(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return compose_here(config_name, overrides)


@contextmanager
def _no_other_hydra() -> Iterator[None]:
    """Set aside the caller's own Hydra for the block, since a process can have only one."""
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def path_of(model: str) -> str:
    """Return a preset's hub id, or any other name as it is. A folder of the same name wins."""
    presets = options_of("model")
    return model if model not in presets or Path(model).exists() else str(presets[model]["path"])


def model_options(name: str, compose: Composer = compose_settings) -> ModelOptions:
    """Return the options of a preset, a path, a hub id, or a model's overrides in one string."""
    if name.startswith(MODEL_OVERRIDES):
        return compose("config", words_of(name)).model
    return ModelOptions(path_of(name))


@cache
def options_of(group: str) -> dict[str, dict[str, Any]]:
    """Return the keys and values of each built-in option of a config group, by its name."""
    options = {}
    for path in _option_files(group):
        content = safe_load(path.read_bytes())
        options[path.stem] = content.get(group, content)  # A global file nests them in the group.
    return options


def groups() -> dict[str, list[str]]:
    """Return the names of the built-in options of each config group."""
    names = {path.name for path in CONF.iterdir() if path.is_dir()} | {"multirun"}
    names.remove("hydra")
    return {group: [path.stem for path in _option_files(group)] for group in sorted(names)}


def _listed_options() -> str:
    """Return a line of options for each group, for the help."""
    return "".join(f"{group}: {', '.join(names)}\n" for group, names in groups().items())


def _option_files(group: str) -> list[Path]:
    """Return the YAML files of a config group's options, sorted by name."""
    files = list((CONF / group).glob("*.yaml"))
    if group == "multirun":
        files += _UNLINKED_SWEEPS
    return sorted(files, key=lambda path: path.stem)


def build(settings: dict[str, Any], **arguments: Any) -> Any:
    """Instantiate a head, a pooler or an analysis from its `_target_`."""
    try:
        return hydra.utils.instantiate(settings, _convert_="all", **arguments)
    except HydraException as error:
        raise ProbingError(
            f"{settings['_target_']} cannot be built ({first_line(error.__cause__ or error)}). "
            "Check its name and its settings; docs/python.md gives the interface."
        ) from error


def help_page(conf: Path, config_name: str, overrides: Sequence[str] = ()) -> str:
    """Return the text of a bare --help.

    Hydra's own takes over a second, because it copies all configs for each group.
    """
    with initialize_config_dir(str(conf), version_base="1.3"):
        config = compose(config_name, list(overrides), return_hydra_config=True)
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    template = Template(config.hydra.help.template)
    return template.substitute(CONFIG=OmegaConf.to_yaml(settings))
