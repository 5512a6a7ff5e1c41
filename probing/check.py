"""python -m probing.check: show what a run would read and cost, without training."""

from probing.analyses.probe.settings import TrainSettings
from probing.cli.launch import launch, loaders_here
from probing.terminal import Notes


def _check(settings: TrainSettings) -> None:
    """Prepare the run that the settings describe, and print its preview."""
    # Imported here, so that --help and typos are answered at once.
    from probing.pipeline import prepare

    analysis, inputs = prepare(settings, loaders_here(), Notes())
    analysis.preview(inputs)


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("check", _check)


if __name__ == "__main__":
    main()
