"""Run a study's jobs, and write its report."""

from functools import partial

from probing.cli.composing import build, model_options
from probing.cli.launch import attempt
from probing.cli.reports import write_report
from probing.cli.schema import ReportSettings
from probing.cli.sweeps import print_jobs
from probing.errors import ProbingError
from probing.reporting.report import Report
from probing.runs.series import Composer
from probing.studies.jobs import Study
from probing.studies.plan import print_plan
from probing.studies.settings import StudySettings
from probing.terminal import messages


def run_study(settings: StudySettings, compose: Composer) -> Report | None:
    """Print the plan, run the jobs, and return the report. Under `plan_only`, return None.

    A failed job stops no other. It is raised as an error once the report is written.
    """
    study = Study(settings, compose, build, model_options)
    print_plan(study)
    if settings.plan_only:
        return None
    states = []
    for number, job in enumerate(study.jobs, 1):
        messages.print(f"\nJob {number} of {len(study.jobs)}: {job.name}", style="bold")
        states.append(attempt(job.name, partial(study.run, job), may_skip=True))
    print_jobs(states)
    failed = sum(state.state == "failed" for state in states)
    report = None
    if failed < len(states):
        options = ReportSettings(settings.output_dir, study.base_fingerprints, study.logger)
        report = write_report(options, study.loaders.sweep, compose)
    if failed:
        raise ProbingError(f"{failed} of the study's jobs failed; the table gives each cause.")
    return report
