"""Print what a study will run, and roughly how much time and disk that takes."""

import os
import platform
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from probing import environment
from probing.analyses.analysis import Analysis, Forecast, Inputs
from probing.errors import Inapplicable
from probing.pipeline import folder_of, prepare
from probing.prepared import Entry
from probing.runs.record import FILE_NAME
from probing.runs.result import Setup
from probing.store.store import FeatureStore, readable_size
from probing.studies.jobs import Study
from probing.terminal import Notes, messages, print_table, results, shown_time

_SECONDS_TO_START_AND_WRITE = 3
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


@dataclass(frozen=True)
class Plan:
    """What the order of a study's jobs depends on."""

    seconds: dict[str, float]
    """The estimated time of each unfinished job's own work, by the job's name."""
    fits_store: bool
    """Whether the store can hold the features of all the encoders at once."""


@dataclass
class _EncoderCost:
    """The estimated cost of all the jobs on one encoder."""

    jobs: int = 0
    finished_jobs: int = 0
    seconds_by_job: dict[str, float] = field(default_factory=dict)
    stored_bytes: float = 0
    encoded_inputs: set[int] = field(default_factory=set)
    """The hashes of the inputs that the jobs so far encode. Later jobs find them stored."""

    @property
    def seconds(self) -> float:
        """The time of all the jobs that are still to be run."""
        return sum(_SECONDS_TO_START_AND_WRITE + work for work in self.seconds_by_job.values())

    def add(self, job_name: str, forecast: Forecast) -> None:
        """Add the cost of a job that is still to be run."""
        new_tokens = sum(
            tokens for key, tokens in forecast.tokens.items() if key not in self.encoded_inputs
        )
        self.encoded_inputs |= forecast.tokens.keys()
        encoding_seconds = new_tokens * forecast.seconds_per_token
        self.seconds_by_job[job_name] = encoding_seconds + forecast.training_seconds
        self.stored_bytes += new_tokens * forecast.bytes_per_token


def print_plan(study: Study) -> Plan:
    """Print the cost of the study for each encoder, and return the plan.

    This reads all the data, so that a bad file stops the study before anything is computed.
    """
    messages.print("Planning the study")
    store = FeatureStore(environment.cache_dir(), study.settings.cache.budget_gb)
    budget = store.budget()
    costs, forecasts = _estimate(study, budget)
    store.prune_prepared()
    rows = [
        [
            encoder,
            f"{cost.jobs}",
            f"{cost.finished_jobs}",
            shown_time(cost.seconds),
            readable_size(int(cost.stored_bytes)),
        ]
        for encoder, cost in costs.items()
    ]
    print_table(["model", "jobs", "already finished", "time, roughly", "disk, at most"], rows)
    if any(encoder.endswith(", random") for encoder in costs):
        results.say('A "random" model has random weights, and serves as a baseline.')
    results.say(
        f"In all, roughly {shown_time(sum(cost.seconds for cost in costs.values()))}. The feature "
        f"store, which keeps the models' activations on disk, stays within {readable_size(budget)} "
        "by dropping what was used longest ago."
    )
    too_large = [job for job, forecast in forecasts.items() if not forecast.fits_budget]
    if too_large:
        results.say(
            f"Caution: the activations of {len(too_large)} probes, such as {too_large[0]}, do not "
            "fit in that, so the model must run again at every training step, which is slow. "
            "Raise cache.budget_gb if the disk allows.",
            style="yellow",
        )
    seconds = {name: work for cost in costs.values() for name, work in cost.seconds_by_job.items()}
    return Plan(seconds, sum(cost.stored_bytes for cost in costs.values()) <= budget)


def _estimate(study: Study, budget: int) -> tuple[dict[str, _EncoderCost], dict[str, Forecast]]:
    """Return the cost by encoder, and the forecast by the description of a job.

    One forecast serves for every seed and model, since those have about the same size.
    """
    costs: dict[str, _EncoderCost] = defaultdict(_EncoderCost)
    forecasts: dict[str, Forecast] = {}
    for job in study.jobs:
        cost = costs[job.encoder]
        cost.jobs += 1
        try:
            analysis, inputs = prepare(job.settings, study.loaders, Notes(silent=True))
        except Inapplicable:  # The job says so when its turn comes.
            continue
        if not job.settings.force and (folder_of(inputs.setup) / FILE_NAME).is_file():
            cost.finished_jobs += 1
            continue
        forecast = forecasts.get(job.description) or _forecast(analysis, inputs, budget)
        if forecast:
            forecasts[job.description] = forecast
            cost.add(job.name, forecast)
    return costs, forecasts


def _forecast(analysis: Analysis, inputs: Inputs[Setup, Any], budget: int) -> Forecast | None:
    """Return a job's forecast, from the cache if an earlier plan made it on this machine.

    Whether the features fit depends on the store as it is now, so a doubtful one is made again.
    """
    machine = [platform.node(), os.cpu_count(), *map(os.environ.get, _DEVICE_VARIABLES)]
    setup = inputs.setup
    entry = Entry("forecasts", [setup.identity().name, repr(setup.config), machine], Forecast)
    forecast = entry.load()
    if forecast and forecast.bytes_per_token * sum(forecast.tokens.values()) <= budget:
        return forecast
    forecast = analysis.forecast(inputs)
    if forecast and forecast.fits_budget:
        entry.save(forecast)
    return forecast
