"""python -m probing.train: train a probe on a frozen encoder, and score it."""

from probing.cli.launch import build, launch
from probing.settings import TrainSettings


def _train(settings: TrainSettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.results.summary import print_summary
    from probing.runs.train import train

    outcome = train(settings, build)
    print_summary(outcome.record, outcome.folder, outcome.was_stored)


def main() -> None:
    launch("config", _train)


if __name__ == "__main__":
    main()
