"""python -m probing.train: train a probe on a frozen encoder, and score it."""

from probing.cli.composing import build
from probing.cli.launch import launch
from probing.runs.keeping import Outcome
from probing.settings import TrainSettings


def _train(settings: TrainSettings) -> Outcome:
    from probing.runs.train import train  # Here, so that --help and typos are answered at once.

    return train(settings, build)


def main() -> None:
    launch("config", _train)


if __name__ == "__main__":
    main()
