"""Find a run's result, or compute and keep it; then send it to the logger."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from probing.results import record
from probing.results.record import Record
from probing.results.tracking import Tracker
from probing.settings import LoggerOptions


class Keeping(Protocol):
    """The settings that every kind of run has."""

    logger: LoggerOptions
    output_dir: str
    force: bool


@dataclass(frozen=True)
class Job:
    """A run that is being computed."""

    run_id: str
    folder: Path
    tracker: Tracker
    started: float

    def cost(self, encoded_pieces: int) -> Record:
        seconds = round(time.monotonic() - self.started, 1)
        return {"cost": {"encoded_pieces": encoded_pieces, "seconds": seconds}}


@dataclass(frozen=True)
class Outcome:
    record: Record
    folder: Path
    was_stored: bool


def folder_of(settings: Keeping, prefix: str, run_id: str) -> Path:
    return Path(settings.output_dir).expanduser() / "runs" / f"{prefix}-{run_id}"


def find_or_compute(
    settings: Keeping, prefix: str, run_id: str, started: float, compute: Callable[[Job], Record]
) -> Outcome:
    output_dir = Path(settings.output_dir).expanduser()
    folder = folder_of(settings, prefix, run_id)
    with record.claim(folder), Tracker(settings.logger, output_dir, folder) as tracker:
        stored = None if settings.force else record.read(folder)
        result = stored or compute(Job(run_id, folder, tracker, started))
        tracker.publish(result)
    return Outcome(result, folder, stored is not None)
