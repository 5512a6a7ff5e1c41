"""python -m probing.study: every analysis of a base model and its tuned versions."""

from functools import partial

from probing.cli.composing import build, compose_here, model_options
from probing.cli.launch import attempt, launch
from probing.cli.schema import ReportSettings
from probing.cli.sweeps import print_jobs
from probing.errors import ProbingError
from probing.studies.settings import StudySettings
from probing.terminal import messages


def _study(settings: StudySettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.cli.reports import write_report
    from probing.studies.jobs import Study
    from probing.studies.plan import print_plan

    study = Study(settings, compose_here, build, model_options)
    print_plan(study)
    if settings.plan_only:
        return
    states = []
    for number, job in enumerate(study.jobs, 1):
        messages.print(f"\nJob {number} of {len(study.jobs)}: {job.name}", style="bold")
        states.append(attempt(job.name, partial(study.run, job), may_skip=True))
    print_jobs(states)
    failed = sum(state.state == "failed" for state in states)
    if failed < len(states):
        write_report(
            ReportSettings(settings.output_dir, study.base_fingerprints, study.logger),
            study.loaders.sweep,
        )
    if failed:
        raise ProbingError(f"{failed} of the study's jobs failed; the table gives each cause.")


def main() -> None:
    launch("study", _study)


if __name__ == "__main__":
    main()
