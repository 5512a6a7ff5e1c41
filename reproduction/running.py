"""Run the jobs that have no record yet, one model at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probing import registry
from probing.analyses.analysis import Loaders
from probing.cli.composing import build, compose_settings, path_of
from probing.pipeline import run
from probing.runs.overrides import override
from probing.runs.record import Run
from probing.runs.settings import ModelOptions
from reproduction.jobs import BASE, PUBLIC_BASE, PUBLIC_MODELS, PUBLIC_SQUAD, TASKS, Job, jobs_of
from reproduction.overrides import changing_results, taken_by
from reproduction.recording import record_of
from reproduction.records import RecordFolder
from reproduction.sizes import MODELS, Size

_DOWNSTREAM_TASKS = {model: task for task, model in MODELS.items()}


@dataclass(frozen=True)
class Reproduction:
    """An experiment, and the folders of its records and its runs."""

    size: Size
    tasks: Sequence[str]
    checkpoints: Mapping[str, str]
    """The base, and any tuned model that is given and so need not be made."""
    records: RecordFolder
    output: Path
    overrides: Sequence[str] = ()
    """The user's settings. Each goes to every run that has it."""

    def missing_jobs(self, model: str) -> list[Job]:
        """Return the model's jobs that have no record."""
        jobs = self._jobs_of(model, self.tasks)
        return [job for job in jobs if self.records.read(job) is None]

    def run_missing_jobs(self, models: Sequence[str]) -> None:
        """Run and record what these models lack. One whose jobs are all recorded is not tuned."""
        for model in models:
            if not self.missing_jobs(model):
                continue
            path = self._checkpoint(model)
            fingerprint = ModelOptions(path).find().fingerprints["weights"]
            whole_plan = self._jobs_of(model, TASKS)
            for record in self.records.drop_incomplete_columns(whole_plan, fingerprint):
                print(f"{model}: {record.job.name} read other weights, and is run again.")
            missing = self.missing_jobs(model)
            for number, job in enumerate(missing, 1):
                print(f"\n{model}, job {number} of {len(missing)}: {job.name}", flush=True)
                self.records.write(record_of(job, self._run_job(job, path)))

    def _jobs_of(self, model: str, tasks: Sequence[str]) -> list[Job]:
        return [self._with_overrides(job) for job in jobs_of(model, self.size, tasks)]

    def _with_overrides(self, job: Job) -> Job:
        """Return the job with those of the user's settings that change its result."""
        changes = changing_results(taken_by(job.command, self.overrides))
        return replace(job, overrides=(*job.overrides, *changes))

    def _checkpoint(self, model: str) -> str:
        """Return where a model lies, after tuning it unless it is given or stored."""
        given = {**PUBLIC_MODELS, **self.checkpoints}.get(model)
        if given:
            return path_of(given)
        task = _DOWNSTREAM_TASKS[model]
        overrides = (
            f"downstream={task}",
            f"data={self.size.data}",
            *self.size.tuning.get(task, ()),
        )
        print(f"\n{model}: fine-tuning", flush=True)
        job = self._with_overrides(Job(model, "tuning", task, "", 0, overrides))
        tuning = self._run(job, [override("model.path", self._checkpoint(BASE))])
        record = record_of(job, tuning)
        # Each checkpoint keeps its own record, since a finished table may have read an earlier one.
        named_job = replace(record.job, subject=record.checkpoint[:12])
        self.records.write(replace(record, job=named_job))
        return str(tuning.result.saved_model(tuning.folder))

    def _run_job(self, job: Job, path: str) -> Run[Any]:
        """Run a probe on the checkpoint at `path`, or compare that with its base."""
        if job.experiment != "rsa":
            return self._run(job, [override("model.path", path)])
        base = self._checkpoint(PUBLIC_BASE if job.model == PUBLIC_SQUAD else BASE)
        return self._run(job, [override("model.path", base), override("other.path", path)])

    def _run(self, job: Job, models: Sequence[str]) -> Run[Any]:
        """Run a job, given the overrides that name its models."""
        words = [*models, *job.overrides, override("output_dir", self.output), "logger=none"]
        words += [word for word in taken_by(job.command, self.overrides) if word not in words]
        config = registry.commands()[job.command].config_name
        return run(compose_settings(config, words), Loaders(build))
