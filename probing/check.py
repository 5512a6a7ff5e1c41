"""python -m probing.check: show what a run would read and cost, without training."""

from probing.cli.composing import build
from probing.cli.launch import launch
from probing.settings import TrainSettings


def _check(settings: TrainSettings) -> None:
    from probing.runs.inputs import RunInputs

    inputs = RunInputs.find(settings, build)  # Bad data is refused before torch is imported.

    from probing.preview.page import print_preview

    print_preview(inputs)


def main() -> None:
    launch("config", _check)


if __name__ == "__main__":
    main()
