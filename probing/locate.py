"""python -m probing.locate: which blocks of a tuned model carry its new behaviour."""

from functools import partial
from typing import Any

from probing.analyses.locate.settings import LocateSettings
from probing.cli.launch import analyse, attempt, launch, loaders_here
from probing.cli.sweeps import print_jobs
from probing.errors import ProbingError
from probing.terminal import Notes


def _locate(settings: LocateSettings) -> Any:
    """Run the analysis on the tuned model, or on each checkpoint of a series."""
    # Imported here, so that --help and typos are answered at once.
    from probing.analyses.locate.analysis import for_each_checkpoint

    jobs = for_each_checkpoint(settings, loaders_here(), Notes())
    if len(jobs) == 1:
        return analyse(jobs[0])
    states = [attempt(f"{job.model.label}", partial(analyse, job)) for job in jobs]
    print_jobs(states)
    failures = sum(state.state not in ("done", "stored") for state in states)
    if failures:
        raise ProbingError(f"{failures} of the checkpoints failed. The table gives each cause.")
    return None


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("locate", _locate)


if __name__ == "__main__":
    main()
