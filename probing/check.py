"""python -m probing.check: show what a run would read and cost, without training."""

import sys

from probing.analyses.probe.settings import TrainSettings
from probing.cli.launch import launch, loaders_here
from probing.terminal import Notes


def _check(settings: TrainSettings) -> None:
    """Prepare the run that the settings describe, and print its preview."""
    # Imported here, so that --help and typos are answered at once.
    from probing.pipeline import prepare
    from probing.reporting.suggested_command import repeat_step
    from probing.reporting.writers.terminal import print_next_step

    loaders = loaders_here()
    analysis, inputs = prepare(settings, loaders, Notes(is_new=loaders.sweep.is_first_to_say))
    analysis.preview(inputs)
    if not loaders.sweep.has_many_jobs:
        print_next_step(repeat_step("run it", "train", {}), sys.argv[1:])


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("check", _check)


if __name__ == "__main__":
    main()
