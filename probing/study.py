"""python -m probing.study: every analysis of a base model and its tuned versions."""

import sys

from probing.cli.composing import compose_once
from probing.cli.launch import launch
from probing.studies.settings import StudySettings


def _study(settings: StudySettings) -> None:
    from probing.cli.studies import run_study  # Here, so that --help and typos are quick.

    run_study(settings, compose_once)
    if settings.plan_only:
        from probing.reporting.suggested_command import repeat_step
        from probing.reporting.writers.terminal import print_next_step

        print_next_step(repeat_step("run this plan", "study", {"plan_only": None}), sys.argv[1:])


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("study", _study)


if __name__ == "__main__":
    main()
