"""Send a run to the logger that the settings name: CSV files, W&B or none.

W&B gets one run for each job, and each of its projects gets a stored result only once.
"""

import json
import os
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from filelock import Timeout

from probing import atomic
from probing.errors import ForbiddenOutput, ProbingError
from probing.reporting.summary import Summary, summarize
from probing.reporting.writers.csv_files import write_tables
from probing.reporting.writers.wandb_run import WandbRun, say_how_to_sync
from probing.runs.folder import SENT_FILE, lock_of, writing
from probing.runs.record import Run
from probing.runs.result import CurvePoint, Result, Setup, as_record
from probing.runs.scores import flat
from probing.runs.settings import RunSettings
from probing.runs.sweep import Sweep

_SENT_FORMAT = 1

Upload = dict[str, str | None]
"""Where a result was sent: the entity, the project and, for an offline run, its log's folder."""


class Tracker:
    """The logger of one job, as a context manager.

    A job calls `start` and `log` only if it computes its result, and then always `keep` and `send`.
    Leaving the context on an error marks the job's W&B run as failed.
    """

    def __init__(self, settings: RunSettings, sweep: Sweep) -> None:
        self._settings = settings
        self._options = settings.logger
        self._sweep = sweep
        self._destination = {"entity": self._options.entity, "project": self._options.project}
        self._wandb_run: WandbRun | None = None
        self._was_started = False
        self._must_send = False
        self._upload_lock = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._upload_lock:
            is_error = failure is not None and issubclass(failure, Exception)
            if is_error and failure is not ForbiddenOutput and not self._was_started:
                with suppress(ProbingError, OSError):  # The job's own error says more.
                    config = asdict(self._settings)
                    self._open_wandb_run("failed before it had a name", "failed", None, config)
            if self._wandb_run is not None:
                self._wandb_run.finish(failed=failure is not None)

    def start(self, setup: Setup) -> None:
        """Start the job's W&B run, if W&B is the logger."""
        run_id = setup.run_id if isinstance(setup, Result) else setup.identity().name
        config = asdict(setup.config) | {"run_id": run_id} | setup.fields()
        self._open_wandb_run(
            setup.title, setup.kind, setup.task_name, config, notes=setup.data.description
        )

    def log(self, point: CurvePoint) -> None:
        """Add a point to the W&B run's curves."""
        if self._wandb_run is not None:
            self._wandb_run.log(point)

    def keep(self, run: Run[Result]) -> None:
        """Write a finished run's CSV files, or decide whether this job must send it to W&B.

        Call this while the run's folder is still claimed, so that two jobs never both send it.
        """
        with writing(run.folder):
            if self._options.name == "csv":
                write_tables(summarize(run))
            elif self._options.name == "wandb":
                self._must_send = self._claim_upload(run.folder)

    def send(self, run: Run[Result]) -> None:
        """Send a finished run to W&B, if `keep` decided so. Only this step waits for an upload."""
        if not self._must_send:
            return
        summary = summarize(run)
        if self._wandb_run is None:  # The result was stored, so nothing has been logged yet.
            self.start(run.result)
            for point in summary.curves:
                self.log(point)
        wandb_run = self._wandb_run
        assert wandb_run is not None
        self._wandb_run = None  # It is finished here, and not when the context is left.
        _log_summary(wandb_run, summary)
        if wandb_run.finish():
            upload = {**self._destination, "offline_folder": wandb_run.offline_folder}
            _record_upload(run.folder, upload)

    def _open_wandb_run(
        self, name: str, job_type: str, group: str | None, config: dict[str, Any], **details: str
    ) -> None:
        """Open a W&B run if W&B is the logger. `group` applies unless the settings name one."""
        self._was_started = True
        if self._options.name == "wandb":
            self._wandb_run = WandbRun(
                replace(self._options, group=self._options.group or group),
                Path(self._settings.output_dir).expanduser(),
                self._sweep,
                name=name,
                job_type=job_type,
                config=config,
                **details,
            )

    def _claim_upload(self, folder: Path) -> bool:
        """Take the run's upload lock if it is free, and return whether this job must send it."""
        # A W&B sweep agent waits for each of its jobs to start a run.
        needs_own_run = self._was_started or bool(os.environ.get("WANDB_SWEEP_ID"))
        try:
            self._upload_lock.enter_context(lock_of(folder, ".wandb").acquire(blocking=False))
        except Timeout:  # Another process is sending it.
            return needs_own_run
        return needs_own_run or not self._was_sent(folder)

    def _was_sent(self, folder: Path) -> bool:
        """Return whether this project has the run already, and say how to sync an offline log.

        An offline log counts for as long as it exists, since only W&B knows if it was uploaded.
        """
        for upload in _recorded_uploads(folder):
            if not self._destination.items() <= upload.items():
                continue
            offline_folder = upload.get("offline_folder")
            if not offline_folder:
                return True
            if Path(offline_folder).is_dir():
                say_how_to_sync(offline_folder, self._sweep)
                return True
        return False


def _log_summary(wandb_run: WandbRun, summary: Summary) -> None:
    """Log a finished run's tables, media and single values."""
    result = summary.run.result
    for table in summary.tables:
        if table.values:
            wandb_run.log_table(table.name, table.values)
    for name, file_name in summary.media.items():
        path = summary.run.folder / file_name
        if path.is_file():
            wandb_run.log_file(name, path)
    wandb_run.update_summary(
        {
            **flat(summary.scores.chosen),
            **{f"cost/{key}": value for key, value in as_record(result.cost).items()},
            "loss": None,
            "corpus": result.data.description,
            "precision": result.precision,
            "notes": [note.message for note in result.notes],
            **summary.logged,
        }
    )


def _recorded_uploads(folder: Path) -> list[Upload]:
    """Return where the run in this folder has been sent. An unreadable list counts as empty."""
    try:
        return list(json.loads((folder / SENT_FILE).read_bytes())["sent_to"])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _record_upload(folder: Path, upload: Upload) -> None:
    """Add an upload to the list in the run's folder."""
    content = {"format": _SENT_FORMAT, "sent_to": [*_recorded_uploads(folder), upload]}
    with writing(folder):
        atomic.write_text(folder / SENT_FILE, json.dumps(content) + "\n")
