"""python -m probing.locate: which blocks of a tuned model carry its new behaviour."""

from functools import partial
from typing import Any

from probing.analyses.locate.settings import LocateSettings
from probing.cli.launch import analyse, attempt, launch, loaders_here
from probing.cli.sweeps import print_jobs
from probing.errors import ProbingError
from probing.terminal import Notes


def _locate(settings: LocateSettings) -> Any:
    # Imported here, so that --help and typos are answered at once.
    from probing.analyses.locate.analysis import for_each_checkpoint

    first, *others = jobs = for_each_checkpoint(settings, loaders_here(), Notes())
    if not others:
        return analyse(first)
    print_jobs(states := [attempt(f"{job.model.label}", partial(analyse, job)) for job in jobs])
    if failed := sum(state.state not in ("done", "stored") for state in states):
        raise ProbingError(f"{failed} of the checkpoints failed; the table gives each cause.")
    return None


def main() -> None:
    launch("locate", _locate)


if __name__ == "__main__":
    main()
