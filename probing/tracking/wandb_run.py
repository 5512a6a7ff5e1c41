"""One W&B run. It is only a view of the results, so losing it costs nothing else."""

import os
import shlex
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

from probing.errors import ProbingError, first_line
from probing.runs.result import Rows
from probing.runs.settings import LoggerOptions
from probing.runs.sweep import Sweep
from probing.terminal import messages
from probing.tracking.csv_files import columns_of

_WITHOUT_SERVER = ("offline", "dryrun", "disabled")
_SECONDS = {"init_timeout": 15.0, "finish_timeout": 20.0}
_SECONDS_TO_STOP = 5
_FAILED = "wandb-failed"


class WandbRun:
    """Once the service is lost, its methods do nothing."""

    def __init__(
        self, options: LoggerOptions, output_dir: Path, sweep: Sweep, **about: Any
    ) -> None:
        import wandb

        self._wandb, self._sweep, self._is_lost = wandb, sweep, False
        about = _unless_set(about | {"dir": output_dir.resolve()})
        about |= {key: getattr(options, key) or None for key in ("entity", "project", "group")}
        about["reinit"] = "create_new"  # A sweep's jobs share a process, as a notebook's runs do.
        if wandb.run is not None:  # WANDB_RUN_ID, if it is set, is that one's.
            about["id"] = uuid.uuid4().hex[:8]
        quiet: dict[str, Any] = {"silent": True, "console": "off", "finish_timeout_raises": True}
        about["settings"] = wandb.Settings(**quiet, **_unless_set(_SECONDS))
        try:
            self._run: Any = wandb.init(mode="offline" if sweep.get(_FAILED) else _mode(), **about)
        except wandb.Error as error:
            messages.print(f"W&B could not start ({first_line(error)}), so it logs offline.")
            sweep.settle(_FAILED, first_line(error))
            try:
                self._run = wandb.init(mode="offline", **about)
            except wandb.Error as again:
                raise ProbingError(
                    f"W&B cannot log this run ({first_line(again)}). "
                    "Check logger.project and logger.entity, or use logger=csv."
                ) from again
        self._is_kept = not self._run.disabled
        self.offline_folder = str(Path(self._run.dir).parent) if self._run.offline else None
        self._address = self._run.url if self._is_kept and not self.offline_folder else None
        self._send(lambda: self._run.define_metric("*", step_metric="step"))

    def log(self, point: dict[str, float]) -> None:
        self._send(lambda: self._run.log(point))

    def log_table(self, name: str, rows: Rows) -> None:
        columns = columns_of(rows)
        cells = [[row.get(column) for column in columns] for row in rows]
        # It asks the server about the table's artifact, with no bound of its own.
        self._send(
            lambda: _in_time(lambda: self._run.log({name: self._wandb.Table([*columns], cells)}))
        )

    def log_file(self, name: str, path: Path) -> None:
        """A PNG image, or a page."""

        def media() -> Any:
            if path.suffix == ".png":
                return self._wandb.Image(str(path))
            return self._wandb.Html(path.read_text(encoding="utf-8"), inject=False)

        self._send(lambda: self._run.log({name: media()}))

    def summarise(self, values: dict[str, Any]) -> None:
        self._send(lambda: self._run.summary.update(values))

    def finish(self, failed: bool = False) -> bool:
        """Returns whether W&B has the whole run."""
        end = partial(self._run.finish, exit_code=int(failed))
        if self._is_lost:
            with suppress(Exception):  # Or its threads would die with a traceback.
                _in_time(end, _SECONDS_TO_STOP)
        self._send(end)
        if self._is_lost:
            if self._wandb.run is None:  # It would end a notebook's own run too.
                with suppress(Exception):  # So that a sweep's next job starts a new service.
                    self._wandb.teardown(exit_code=1)
        elif self.offline_folder and not failed:
            say_how_to_sync(self.offline_folder)
        elif self._address:
            messages.print(f"W&B: {self._address}")
        return self._is_kept and not self._is_lost

    def _send(self, call: Callable[[], object]) -> None:
        if self._is_lost:
            return
        try:
            call()
        except Exception as error:  # A dead service raises many unrelated types.
            self._is_lost = True
            if self._address:
                self._sweep.settle(_FAILED, first_line(error))
            messages.print(
                f"W&B was lost ({first_line(error)}). The result is kept without it; "
                "the same command sends it later."
            )


def say_how_to_sync(folder: str) -> None:
    """For an offline run."""
    messages.print(
        f"W&B logged offline. To upload: wandb login && wandb sync {shlex.quote(folder)}"
    )


def is_online() -> bool:
    """Whether runs go to W&B's server."""
    return _mode() not in _WITHOUT_SERVER


def _in_time(call: Callable[[], object], grace: float = 0) -> None:
    """In a thread that the process does not wait for."""
    outcome = Future[object]()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    seconds = float(os.environ.get("WANDB_FINISH_TIMEOUT") or _SECONDS["finish_timeout"])
    outcome.result(seconds + grace)


def _unless_set(defaults: dict[str, Any]) -> dict[str, Any]:
    """W&B reads its own variables, but only for what it is not given."""
    return {key: x for key, x in defaults.items() if not os.environ.get(f"WANDB_{key.upper()}")}


def _mode() -> Any:
    """Never prompts: without credentials, it is `offline`."""
    import wandb

    if (given := os.environ.get("WANDB_MODE")) in _WITHOUT_SERVER:
        return given
    configured = wandb.setup().settings.mode  # `wandb offline` writes it to a settings file.
    if configured in _WITHOUT_SERVER:
        return configured
    return configured if wandb.login(prompt=False, verify=False) else "offline"
