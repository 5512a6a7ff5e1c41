"""python -m probing.study: every analysis of a base model and its tuned versions."""

import sys

from probing.cli.composing import compose_once
from probing.cli.launch import launch
from probing.studies.settings import StudySettings


def _study(settings: StudySettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.cli.studies import run_study
    from probing.reporting.suggested_command import repeat_step
    from probing.reporting.writers.terminal import print_next_step

    report = run_study(settings, compose_once)
    if report is None:
        step = repeat_step("run this plan", "study", {"plan_only": None})
    elif settings.data.source == "sample":  # Its report has no finding, and so no advice.
        step = repeat_step("study real text", "study", {"data": None, "data.source": None})
    else:
        return
    print_next_step(step, sys.argv[1:])


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("study", _study)


if __name__ == "__main__":
    main()
