"""Run a command under Hydra, so that a user's mistake ends in one message and no traceback."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from probing.cli import schema
from probing.cli.config_errors import explain, refuse_shadowed_options, refuse_unknown_keys
from probing.cli.help_page import help_page
from probing.errors import ProbingError, first_line
from probing.terminal import messages

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf/config.yaml").is_file() else _PACKAGE.parent / "conf"

_FAILED, _INTERRUPTED = 1, 130
_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)
_USER_ERRORS = (ProbingError, OSError, *_CONFIG_ERRORS)


def launch(config_name: str, command: Callable[[Any], None]) -> None:
    """Call `command` with the typed settings of each job."""

    @wraps(command)
    def job(config: DictConfig) -> None:
        hydra_config = HydraConfig.get()
        in_sweep = hydra_config.mode == RunMode.MULTIRUN
        if in_sweep:
            overrides = " ".join(hydra_config.overrides.task)
            messages.print(f"\nJob {hydra_config.job.num + 1}: {overrides}", style="bold")
        try:
            refuse_shadowed_options(CONF, hydra_config)
            settings = OmegaConf.to_object(config)
            refuse_unknown_keys(settings, config)
            command(settings)
        except _USER_ERRORS as error:
            _print_error(error)
            # An exit would end the sweep; after an exception, Hydra goes on to the other jobs.
            if in_sweep:
                raise ProbingError("At least one job of the sweep failed; see above.") from None
            sys.exit(_FAILED)
        except Exception:
            if in_sweep:  # A fault of ours. Hydra would show only the sweep's first.
                traceback.print_exc()
            raise

    schema.register()
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(help_page(CONF, config_name))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Makes Hydra raise to us, instead of printing a traceback and exiting.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        hydra.main(version_base="1.3", config_path=str(CONF), config_name=config_name)(job)()
    except _USER_ERRORS as error:
        _print_error(error)
        sys.exit(_FAILED)
    except KeyboardInterrupt:
        messages.print("Interrupted. Finished runs and stored features are kept.")
        sys.exit(_INTERRUPTED)


def compose_settings(config_name: str, overrides: Sequence[str]) -> Any:
    """The typed settings that a command would get from these overrides."""
    schema.register()
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return OmegaConf.to_object(hydra.compose(config_name, list(overrides)))


def build(settings: dict[str, Any], **arguments: Any) -> Any:
    """Instantiate a head or a pooler from its `_target_`."""
    try:
        return hydra.utils.instantiate(settings, _convert_="all", **arguments)
    except HydraException as error:
        raise ProbingError(
            f"{settings['_target_']} cannot be built ({first_line(error.__cause__ or error)}). "
            "Check its name and its settings; docs/extending.md gives the interface."
        ) from error


def _print_error(error: Exception) -> None:
    message = explain(error) if isinstance(error, _CONFIG_ERRORS) else str(error)
    messages.print(f"Error: {message}", style="red")
