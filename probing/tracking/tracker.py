"""Send a run to its logger. W&B gets one run for each job, and a stored run only once."""

import json
import os
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from filelock import Timeout

from probing import atomic
from probing.errors import ProbingError
from probing.runs.folder import SENT_FILE, lock_of, writing
from probing.runs.record import Run
from probing.runs.result import Point, Result, Setup
from probing.runs.settings import RunSettings
from probing.runs.sweep import Sweep
from probing.tracking.csv_files import write_csv
from probing.tracking.wandb_run import WandbRun, say_how_to_sync

_SENT_FORMAT = 1


class Tracker:
    """A job's logger. Leaving it on an error marks the job's W&B run as failed."""

    def __init__(self, settings: RunSettings, sweep: Sweep) -> None:
        self._settings, self._options, self._sweep = settings, settings.logger, sweep
        self._destination = {"entity": self._options.entity, "project": self._options.project}
        self._run: WandbRun | None = None
        self._was_started = False
        self._sending = ExitStack()
        self._is_due = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._sending:
            if failure and issubclass(failure, Exception) and not self._was_started:
                with suppress(ProbingError, OSError):  # The job's own error says more.
                    self._open("failed before it had a name", "failed", None, {})
            if self._run is not None:
                self._run.finish(failed=failure is not None)

    def start(self, setup: Setup) -> None:
        run_id = setup.run_id if isinstance(setup, Result) else setup.identity().name
        config = asdict(setup.config) | {"run_id": run_id} | setup.fields()
        self._open(setup.title, setup.kind, setup.task_name, config, notes=setup.data.description)

    def log(self, point: Point) -> None:
        if self._run is not None:
            self._run.log(point)

    def keep(self, finished: Run[Result]) -> None:
        """While the run's folder is still claimed: write its tables, or take on sending it."""
        folder = finished.folder
        with writing(folder):
            if self._options.name == "csv":
                for name, rows in finished.result.csv_tables().items():
                    write_csv(folder / f"{name}.csv", rows)
            elif self._options.name == "wandb":
                # An agent waits for each of its jobs to start a run.
                self._is_due = self._was_started or bool(os.environ.get("WANDB_SWEEP_ID"))
                with suppress(Timeout):  # Another process is sending it.
                    self._sending.enter_context(lock_of(folder, ".wandb").acquire(blocking=False))
                    self._is_due = self._is_due or not any(map(self._has_it, _sent(folder)))

    def send(self, finished: Run[Result]) -> None:
        """The only step that waits for an upload."""
        if not self._is_due:
            return
        result, folder = finished.result, finished.folder
        if self._run is None:
            self.start(result)
            for point in result.curves():
                self.log(point)
        assert self._run is not None
        run, self._run = self._run, None
        for name, rows in result.tables().items():
            run.log_table(name, rows)
        for name, file in result.media.items():
            if (folder / file).is_file():
                run.log_file(name, folder / file)
        run.summarise(result.logged(folder))
        if run.finish():
            entry = {**self._destination, "offline_folder": run.offline_folder}
            marker = {"format": _SENT_FORMAT, "sent_to": [*_sent(folder), entry]}
            with writing(folder):
                atomic.write_text(folder / SENT_FILE, json.dumps(marker) + "\n")

    def _open(
        self, name: str, job_type: str, group: str | None, config: dict[str, Any], **about: str
    ) -> None:
        self._was_started = True
        if self._options.name == "wandb":
            self._run = WandbRun(
                replace(self._options, group=self._options.group or group),
                Path(self._settings.output_dir).expanduser(),
                self._sweep,
                name=name,
                job_type=job_type,
                config=config or asdict(self._settings),
                **about,
            )

    def _has_it(self, entry: dict[str, str | None]) -> bool:
        """An offline log counts while it exists; whether it was uploaded, only W&B knows."""
        folder = entry.get("offline_folder")
        if not self._destination.items() <= entry.items() or (folder and not Path(folder).is_dir()):
            return False
        if folder:
            say_how_to_sync(folder)
        return True


def _sent(folder: Path) -> list[dict[str, str | None]]:
    try:
        return list(json.loads((folder / SENT_FILE).read_bytes())["sent_to"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
