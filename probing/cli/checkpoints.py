"""Run a command on each checkpoint that its key `tuned` stands for."""

from functools import partial
from typing import Any

from probing.cli.composing import model_options
from probing.cli.launch import analyse, attempt, loaders_here
from probing.cli.sweeps import print_sweep_ending
from probing.errors import ProbingError
from probing.runs.tuned_settings import TunedSettings
from probing.terminal import Notes


def analyse_each(settings: TunedSettings) -> Any:
    """Run the tuned model, or each checkpoint of a series. One that fails stops no other."""
    jobs = settings.for_each_checkpoint(model_options, Notes())
    if len(jobs) == 1:
        return analyse(jobs[0])
    loaders = loaders_here()
    with loaders.sweep.of_many_jobs():
        states = [attempt(f"{job.model.label}", partial(analyse, job, loaders)) for job in jobs]
    print_sweep_ending(states)
    failures = sum(not state.has_result for state in states)
    if failures:
        raise ProbingError(f"{failures} of the checkpoints failed. The table gives each cause.")
    return None
