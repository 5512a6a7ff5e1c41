"""Plan a study, and run it."""

from typing import TYPE_CHECKING

from probing.cli.composing import build, model_options
from probing.runs.series import Composer
from probing.studies.jobs import Study
from probing.studies.plan import print_plan
from probing.studies.settings import StudySettings

if TYPE_CHECKING:
    from probing.reporting.report import Report


def run_study(settings: StudySettings, compose: Composer) -> "Report | None":
    """Print the plan, run the jobs, and return the report. Under `plan_only`, return None."""
    study = Study(settings, compose, build, model_options)
    plan = print_plan(study)
    if settings.plan_only:
        return None
    from probing.cli.study_jobs import run_planned  # Here, so that a plan needs no matplotlib.

    with study.loaders.sweep.of_many_jobs():
        return run_planned(study, plan, compose)
