"""A probe's run: name it, and find its result or compute it."""

import time

from probing.data.sources import load_corpus
from probing.results.record import Record
from probing.runs import identity
from probing.runs.inputs import Builder, CorpusLoader, RunInputs
from probing.runs.keeping import Job, Outcome, find_or_compute
from probing.settings import TrainSettings


def train(settings: TrainSettings, build: Builder, load: CorpusLoader = load_corpus) -> Outcome:
    started = time.monotonic()
    inputs = RunInputs.find(settings, build, load)

    def compute(job: Job) -> Record:
        # These import torch, which takes seconds.
        from probing.runs.edge.run import run_edge_probe
        from probing.runs.tree.run import run_tree_probe

        return (run_tree_probe if settings.task.is_tree else run_edge_probe)(inputs, job)

    return find_or_compute(settings, prefix_of(settings), identity.run_id(inputs), started, compute)


def prefix_of(settings: TrainSettings) -> str:
    return f"{settings.task.name}-{settings.probe.mode}"
