"""Run the jobs of a study that has been planned, and write its report."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from probing.analyses.analysis import Loaders
from probing.analyses.probe.settings import TrainSettings
from probing.analyses.similarity.settings import SimilaritySettings
from probing.cli.early_reports import EarlyReports
from probing.cli.launch import attempt
from probing.cli.machine import count_cores, free_memory, may_divide_cores
from probing.cli.pool import Endings, announce, run_side_by_side
from probing.cli.reports import write_report
from probing.cli.schedule import Needs, most_at_once
from probing.cli.schema import ReportSettings
from probing.cli.sweeps import JobState, print_jobs
from probing.errors import ProbingError
from probing.models.grant import current_grant, granted
from probing.pipeline import run
from probing.reporting.report import Report
from probing.reporting.summary import summarize
from probing.runs import user_code
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.series import Composer
from probing.studies.jobs import Study, StudyJob
from probing.studies.order import in_stages
from probing.studies.plan import Plan
from probing.terminal import brief_progress, messages


def run_planned(study: Study, plan: Plan, compose: Composer) -> Report:
    """Run the jobs, the cheapest first, and return the final report.

    A failed job stops no other. It is raised as an error once the report is written.
    """
    staged = in_stages(study.jobs, by_model=not plan.fits_store)
    jobs = [job for _, job in staged]
    seconds = {
        index: plan.seconds[job.name] for index, job in enumerate(jobs) if job.name in plan.seconds
    }

    options = ReportSettings(study.settings.output_dir, study.base_fingerprints, study.logger)
    early_reports = EarlyReports(options, compose, staged, seconds)
    states: dict[int, JobState] = {}
    with closing(_run_jobs(study, jobs, seconds)) as endings:
        for index, state in endings:
            states[index] = state
            early_reports.job_has_ended(index)
    print_jobs([states[index] for index in sorted(states)], only_problems=True)
    failed = sum(state.state == "failed" for state in states.values())
    failure = ProbingError(f"{failed} of the study's jobs failed; the table gives each cause.")
    if failed and failed == len(states):
        raise failure
    report = write_report(options, study.loaders.sweep, compose)
    if failed:
        raise failure
    return report


def _run_jobs(study: Study, jobs: Sequence[StudyJob], seconds: dict[int, float]) -> Endings:
    """Run the jobs, side by side where they can. `seconds` has the estimates of unfinished ones."""
    work = partial(_run_job, study.loaders, jobs)
    cores, memory = count_cores(), free_memory()
    total_seconds = sum(seconds.values()) or 1
    needs = [
        _needs_of(study, job, math.ceil(cores * seconds.get(index, 0) / total_seconds))
        for index, job in enumerate(jobs)
    ]
    divides_cores = bool(seconds) and may_divide_cores(study.settings.trainer)
    if (
        divides_cores
        and study.settings.launcher != "basic"
        and most_at_once([needs[index] for index in seconds], cores, memory) > 1
        and not any(user_code.find(job.settings).interactive for job in jobs)
    ):
        yield from run_side_by_side(work, needs, cores, memory)
        return
    for index, job_needs in enumerate(needs):
        announce(index, needs)
        with granted(job_needs.grant(cores) if divides_cores else None):
            state = work(index)
        yield index, state


def _run_job(loaders: Loaders, jobs: Sequence[StudyJob], index: int) -> JobState:
    """Run one job, and print its scores in one line.

    Under a grant a probe trains on one thread, so its result does not depend on the jobs beside it.
    """
    job = jobs[index]

    def compute() -> Run[Result]:
        with brief_progress():
            return run(job.settings, loaders, lambda done: messages.say(summarize(done).headline))

    grant = current_grant()
    if grant is None:
        return attempt(job.name, compute, may_skip=True)
    from probing.models.hardware import torch_settings  # A finished study needs no torch.

    with torch_settings(1 if isinstance(job.settings, TrainSettings) else grant.cores):
        return attempt(job.name, compute, may_skip=True)


def _needs_of(study: Study, job: StudyJob, share_of_cores: int) -> Needs:
    """Return what a job needs. Unless it is a probe, its cores follow its share of the work."""
    settings = job.settings
    model_bytes = study.loaders.model(settings.model, "model").checkpoint.weights.size
    if isinstance(settings, TrainSettings):
        encoders = {job.encoder, study.base_label} if settings.transfer.models else {job.encoder}
        corpus = repr((settings.task, settings.data))
        return Needs(job.name, frozenset((name, corpus) for name in encoders), model_bytes)
    features = frozenset[tuple[str, str]]()
    if isinstance(settings, SimilaritySettings):
        features = frozenset((name, settings.text) for name in (job.encoder, study.base_label))
    # The two models that it compares have about the same size.
    return Needs(job.name, features, 2 * model_bytes, max(1, share_of_cores), is_probe=False)
