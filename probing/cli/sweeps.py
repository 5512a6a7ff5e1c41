"""What the jobs of a sweep share, and how their states reach the process that launched them."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from probing import atomic
from probing.analyses.probe.settings import TrainSettings
from probing.probes.options import MODES
from probing.runs.settings import RunSettings
from probing.terminal import messages, print_table, results


@dataclass(frozen=True)
class JobState:
    """How one job of many ended."""

    name: str
    state: str
    """`done`, `stored`, `skipped`, `failed`, or `cut off` for one that began and never ended."""
    detail: str = ""
    report_keys: dict[str, object] | None = None
    """If it has a result, the overrides of a `probing.report` that would show that."""

    @property
    def has_result(self) -> bool:
        """Whether the job did its work, now or in an earlier run."""
        return self.state in ("done", "stored")


def print_jobs(jobs: Sequence[JobState], only_problems: bool = False) -> None:
    """Print a table of how the jobs ended, or of those without a result, and then count them."""
    words_of_all_jobs: set[str] = set()
    if len(jobs) > 1:
        words_of_all_jobs = set.intersection(*(set(job.name.split()) for job in jobs))
    rows = []
    for number, job in enumerate(jobs, start=1):
        distinct_words = [word for word in job.name.split() if word not in words_of_all_jobs]
        if not (only_problems and job.has_result):
            rows.append([str(number), " ".join(distinct_words), job.state, job.detail])
    if rows:
        results.print()
        print_table(["job", "what", "state", "cause" if only_problems else "result"], rows)
    states = Counter(job.state for job in jobs)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    results.say(f"\n{len(jobs)} job{'' if len(jobs) == 1 else 's'}: {counts}.")
    if "stored" in states:
        results.say("A stored job had finished before, so it computed nothing.")
    if states.keys() - {"done", "stored", "skipped"}:
        results.say("The same command runs only what is missing.")


def print_sweep_ending(jobs: Sequence[JobState]) -> None:
    """Print what ends a sweep: each job's result, the command for a report, and the folder."""
    if not jobs:
        return
    print_jobs(jobs)
    report_keys = next((job.report_keys for job in jobs if job.report_keys), None)
    if report_keys:
        # Imported here, so that --help is quick.
        from probing.reporting.suggested_command import TO_REPORT, NextStep
        from probing.reporting.writers.terminal import print_next_step

        print_next_step(NextStep(TO_REPORT, "report", report_keys))
        output_dir = Path(str(report_keys.get("output_dir", RunSettings.output_dir)))
        results.print(f"Each run has a folder in {output_dir / 'runs'}")


class SweepFolder(Callback):
    """A Hydra callback that remembers a sweep's folder.

    Hydra calls no hook at the end of a sweep in which a job failed, so the table is printed later.
    """

    started: ClassVar[list[Path]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self.started.append(Path(config.hydra.sweep.dir).resolve())


@dataclass(frozen=True)
class SweepJob:
    """A job's place in its sweep."""

    index: int
    name: str
    folder: Path
    """The folder that all the jobs of the sweep share."""

    @classmethod
    def running_now(cls, hydra_config: Any) -> Self:
        """Return the job that Hydra is running."""
        name = " ".join(hydra_config.overrides.task)
        return cls(int(hydra_config.job.num), name, Path(hydra_config.runtime.output_dir))

    def announce(self) -> None:
        """Print the line with which the job starts."""
        messages.print(f"\nJob {self.index + 1}: {self.name}", style="bold")

    def write_state(self, state: JobState) -> None:
        """Write the job's state for the launching process, which may be on another machine."""
        path = self.folder / "jobs" / f"{self.index:06}.json"
        with suppress(OSError):  # The job reports a full disk itself.
            atomic.write_text(path, json.dumps(asdict(state)))


def print_finished_sweep() -> None:
    """Print the table of this process's sweep, from the states that its jobs wrote."""
    while SweepFolder.started:
        paths = sorted(SweepFolder.started.pop().glob("jobs/*.json"))
        print_sweep_ending([JobState(**json.loads(path.read_bytes())) for path in paths])


def join_sweep(settings: Any, hydra_config: Any, arguments: Sequence[str]) -> None:
    """Change a job's settings so that it shares its work with the rest of its sweep.

    All jobs log to one W&B group, and the first to run the model stores the layers of every mode.
    """
    logger = getattr(settings, "logger", None)
    if logger:
        name = hydra_config.runtime.choices.get("multirun")
        logger.group = logger.group or name or f"sweep {Path(hydra_config.sweep.dir).name[:19]}"
    if isinstance(settings, TrainSettings) and settings.cache.layers_for is None:
        axes = dict(hydra_config.sweeper.get("params") or {})
        axes |= dict(word.split("=", 1) for word in arguments if "=" in word)
        modes = _swept_values(axes.get("probe.mode") or axes.get("probe") or settings.probe.mode)
        is_swept = len(modes) > 1 or len(_swept_values(axes.get("probe.layer", 0))) > 1
        settings.cache.layers_for = [mode for mode in modes if is_swept and mode in MODES]


def _swept_values(axis: object) -> list[str]:
    """Return the values that the right side of an override stands for, as in `top,mix`."""
    override = OverridesParser.create().parse_override(f"key={axis}")
    value = override.value()
    if isinstance(value, Glob):
        return value.filter(list(MODES))
    return list(override.sweep_string_iterator()) if override.is_sweep_override() else [str(axis)]
