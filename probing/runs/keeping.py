"""Find a run's result, or compute and keep it; then send it to the logger."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from probing.results import record
from probing.results.folder import claim, set_aside
from probing.results.record import Record
from probing.results.tracking import Tracker
from probing.settings import RunSettings
from probing.terminal import messages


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


def folder_of(settings: RunSettings, prefix: str, run_id: str) -> Path:
    return Path(settings.output_dir).expanduser() / "runs" / f"{prefix}-{run_id}"


def find_or_compute(
    settings: RunSettings,
    prefix: str,
    run_id: str,
    started: float,
    compute: Callable[[Job], Record],
) -> Outcome:
    output_dir = Path(settings.output_dir).expanduser()
    folder = folder_of(settings, prefix, run_id)
    is_read_only = folder.is_dir() and not os.access(folder, os.W_OK)
    if not settings.force and is_read_only and (found := _checked(folder)):
        messages.print(f"{folder} is read-only, so its result is shown and not logged.")
        return Outcome(found, folder, True)
    with claim(folder), Tracker(settings.logger, output_dir, folder) as tracker:
        stored = None if settings.force else _sound_result(folder)
        result = stored or compute(Job(run_id, folder, tracker, started))
        tracker.publish(result)
    return Outcome(result, folder, stored is not None)


def _checked(folder: Path) -> Record | None:
    found = record.read(folder)
    for path in record.changed_files(folder, found) if found else ():
        cause = f"{path}: it differs from what its run wrote."
        if found and found["kind"] == "finetune" and path.suffix != ".safetensors":
            # Sound weights are worth hours, and a model's settings are often edited on purpose.
            messages.print(f"Caution: {cause} force=true makes it again.", style="yellow")
        else:
            raise record.Damaged(cause)
    return found


def _sound_result(folder: Path) -> Record | None:
    try:
        return _checked(folder)
    except record.Damaged as error:
        place = set_aside(folder)
        messages.print(f"{error}\nThe run is computed again; its files are now in {place}.")
        return None
