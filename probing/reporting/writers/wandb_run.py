"""One W&B run. It is only a view of the results, so losing it must cost nothing else."""

import os
import shlex
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

from probing.errors import ProbingError, first_line
from probing.reporting.table import Row, columns_of
from probing.runs.settings import LoggerOptions
from probing.runs.sweep import Sweep
from probing.terminal import messages

_MODES_WITHOUT_SERVER = ("offline", "dryrun", "disabled")
_TIMEOUT_SECONDS = {"init_timeout": 15.0, "finish_timeout": 20.0}
_SECONDS_TO_STOP = 5
_FAILED = "wandb-failed"
"""The key under which a job tells the later jobs of its sweep to log offline."""


class WandbRun:
    """A W&B run that never prompts, never hangs, and does nothing more once W&B has failed."""

    def __init__(
        self, options: LoggerOptions, output_dir: Path, sweep: Sweep, **init_arguments: Any
    ) -> None:
        """Start the run, offline if the server fails. `init_arguments` go to `wandb.init`."""
        import wandb

        self._wandb = wandb
        self._sweep = sweep
        self._is_lost = False
        self._run: Any = self._start(self._init_arguments(options, output_dir, init_arguments))
        self._is_enabled = not self._run.disabled
        self.offline_folder = str(Path(self._run.dir).parent) if self._run.offline else None
        self._url = self._run.url if self._is_enabled and not self.offline_folder else None
        self._send(lambda: self._run.define_metric("*", step_metric="step"))
        # It is said now, so that a command ends with its answer.
        if self.offline_folder:
            say_how_to_sync(self.offline_folder, sweep)
        elif self._url and sweep.is_first_to_say("wandb-online"):
            messages.print(f"W&B: {self._run.project_url if sweep.has_many_jobs else self._url}")

    def log(self, point: Mapping[str, float]) -> None:
        """Add a point to the curves. Its key `step` is the x value."""
        self._send(lambda: self._run.log(point))

    def log_table(self, name: str, rows: Sequence[Row]) -> None:
        """Log rows as a W&B table."""
        columns = columns_of(rows)
        cells = [[row.get(column) for column in columns] for row in rows]

        def log() -> None:
            self._run.log({name: self._wandb.Table([*columns], cells)})

        # W&B asks its server about the table's artifact, and sets no time limit of its own.
        self._send(lambda: _call_with_timeout(log))

    def log_file(self, name: str, path: Path) -> None:
        """Log a PNG file as an image, and any other file as an HTML page."""

        def load_media() -> Any:
            if path.suffix == ".png":
                return self._wandb.Image(str(path))
            return self._wandb.Html(path.read_text(encoding="utf-8"), inject=False)

        self._send(lambda: self._run.log({name: load_media()}))

    def update_summary(self, values: dict[str, Any]) -> None:
        """Set single values in the run's summary."""
        self._send(lambda: self._run.summary.update(values))

    def finish(self, failed: bool = False) -> bool:
        """End the run, and return whether W&B has all of it."""
        finish_run = partial(self._run.finish, exit_code=int(failed))
        if self._is_lost:
            with suppress(Exception):  # Unless it is ended, its threads die with a traceback.
                _call_with_timeout(finish_run, _SECONDS_TO_STOP)
        self._send(finish_run)
        # After a teardown, a sweep's next job starts a new service. But a teardown would also end
        # a run that the user's notebook has open.
        if self._is_lost and self._wandb.run is None:
            with suppress(Exception):
                self._wandb.teardown(exit_code=1)
        return self._is_enabled and not self._is_lost

    def _init_arguments(
        self, options: LoggerOptions, output_dir: Path, defaults: dict[str, Any]
    ) -> dict[str, Any]:
        """Return all arguments of `wandb.init` but the mode."""
        arguments = _unless_in_environment(defaults | {"dir": output_dir.resolve()})
        for key in ("entity", "project", "group"):
            arguments[key] = getattr(options, key) or None
        # The jobs of a sweep share a process, and so do the runs of a notebook.
        arguments["reinit"] = "create_new"
        if self._wandb.run is not None:  # Any WANDB_RUN_ID belongs to the run that is open.
            arguments["id"] = uuid.uuid4().hex[:8]
        arguments["settings"] = self._wandb.Settings(
            silent=True,
            console="off",
            finish_timeout_raises=True,
            **_unless_in_environment(_TIMEOUT_SECONDS),
        )
        return arguments

    def _start(self, arguments: dict[str, Any]) -> Any:
        """Call `wandb.init`, and call it again offline if that fails."""
        try:
            mode: Any = "offline" if self._sweep.get(_FAILED) else _mode()
            return self._wandb.init(mode=mode, **arguments)
        except self._wandb.Error as error:
            if self._sweep.is_first_to_say(_FAILED):
                messages.say(f"W&B could not start ({first_line(error)}), so it logs offline.")
            self._sweep.settle(_FAILED, first_line(error))
        try:
            return self._wandb.init(mode="offline", **arguments)
        except self._wandb.Error as error:
            raise ProbingError(
                f"W&B cannot log this run ({first_line(error)}). "
                "Check logger.project and logger.entity, or use logger=csv."
            ) from error

    def _send(self, call: Callable[[], object]) -> None:
        """Make a call to W&B, unless it is lost. Any failure marks it as lost."""
        if self._is_lost:
            return
        try:
            call()
        except Exception as error:  # A dead service raises many unrelated types.
            self._is_lost = True
            if self._url:
                self._sweep.settle(_FAILED, first_line(error))
            if self._sweep.is_first_to_say("wandb-lost"):
                messages.say(
                    f"W&B was lost ({first_line(error)}). Results are kept without it, and the "
                    "same command sends them later."
                )


def say_how_to_sync(folder: str, sweep: Sweep) -> None:
    """Print, once for all jobs, the command that uploads their offline logs."""
    if not sweep.is_first_to_say("wandb-offline"):
        return
    logs = shlex.quote(folder)
    if sweep.has_many_jobs:
        logs = f"{shlex.quote(str(Path(folder).parent))}/offline-run-*"
    messages.print(f"W&B logs offline. To upload later: wandb login && wandb sync {logs}")


def is_online() -> bool:
    """Return whether runs go to W&B's server."""
    return _mode() not in _MODES_WITHOUT_SERVER


def _call_with_timeout(call: Callable[[], object], extra_seconds: float = 0) -> None:
    """Make a call, and raise TimeoutError if it outlasts W&B's finish timeout and `extra_seconds`.

    The call runs in a daemon thread, so the process does not wait for one that hangs.
    """
    outcome = Future[object]()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    seconds = float(os.environ.get("WANDB_FINISH_TIMEOUT") or _TIMEOUT_SECONDS["finish_timeout"])
    outcome.result(seconds + extra_seconds)


def _unless_in_environment(defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults for which the user has set no WANDB_* variable.

    W&B reads such a variable only if it gets no argument for the same thing.
    """
    return {
        key: value for key, value in defaults.items() if not os.environ.get(f"WANDB_{key.upper()}")
    }


def _mode() -> Any:
    """Return the mode in which to start W&B. Without credentials it is offline, with no prompt."""
    import wandb

    environment_mode = os.environ.get("WANDB_MODE")
    if environment_mode in _MODES_WITHOUT_SERVER:
        return environment_mode
    configured_mode = wandb.setup().settings.mode  # `wandb offline` writes it to a settings file.
    if configured_mode in _MODES_WITHOUT_SERVER:
        return configured_mode
    return configured_mode if wandb.login(prompt=False, verify=False) else "offline"
