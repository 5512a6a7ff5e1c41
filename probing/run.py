"""A run from top to bottom: name it, and find its result or compute it."""

import time
from dataclasses import dataclass
from pathlib import Path

from probing.inputs import Builder, RunInputs
from probing.results import identity, record
from probing.results.record import Record
from probing.results.tracking import Tracker
from probing.settings import TrainSettings


@dataclass(frozen=True)
class Outcome:
    inputs: RunInputs
    record: Record
    folder: Path
    was_stored: bool


def train(settings: TrainSettings, build: Builder) -> Outcome:
    started = time.monotonic()
    inputs = RunInputs.find(settings, build)
    run_id = identity.run_id(inputs)
    output_dir = Path(settings.output_dir).expanduser()
    folder = output_dir / "runs" / f"{settings.task.name}-{settings.probe.mode}-{run_id}"
    with record.claim(folder), Tracker(settings, output_dir, folder) as tracker:
        result = None if settings.force else record.read(folder)
        was_stored = result is not None
        if result is None:
            from probing.edge_run import run_edge_probe  # Imports torch, which takes seconds.

            result = run_edge_probe(inputs, run_id, folder, tracker, started)
        tracker.publish(result)
    return Outcome(inputs, result, folder, was_stored)
