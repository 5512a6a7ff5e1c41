"""Changes to the product that are made inside a test's own process."""

import errno
import multiprocessing
import os
import signal
from dataclasses import replace
from itertools import count

import torch
from matplotlib.figure import Figure
from PIL import Image

from probing.analyses.edge.online_code import Progress
from probing.analyses.finetune.callbacks import Snapshots
from probing.analyses.intervene import run as intervening
from probing.analyses.locate import run as locating
from probing.analyses.repair.bench import Bench
from probing.cli import early_reports, machine, study_jobs
from probing.data.corpora import catalog
from probing.models import runner
from probing.models.heads.parser import Parser
from probing.models.layers import LayerReader
from probing.probes.objectives import Classes
from probing.reporting.writers import report_folder
from probing.store import caching, shards

CALLS = {
    "a shard is written": (shards, "write_shard"),
    "a block is saved": (Progress, "save"),
    "a snapshot is saved": (Snapshots, "_save"),
    "a layer is saved": (intervening, "_save_finished_layer"),
    "all inputs are scored": (locating, "_score_examples"),
    "a candidate is scored": (Bench, "measure_scaled"),
    "the encoder's states": (LayerReader, "read"),
    "a probe's loss": (Classes, "gradients"),
    "a parser's loss": (Parser, "loss"),
}


def use_corpus(url, manifests):
    """From a server on loopback, and into many shards."""
    del os.environ["PROBING_OFFLINE"]
    os.environ["NO_PROXY"] = "127.0.0.1"
    catalog.SEMEVAL = replace(catalog.SEMEVAL, name="toy", url=url, manifests=manifests)
    caching._SHARD_TOKENS, runner._BATCH_TOKENS = 500, 250


def use_two_workers():
    """And write early reports, however short the study is."""
    multiprocessing.current_process().daemon = False  # A daemon may start no process.
    os.environ["OMP_NUM_THREADS"] = "2"
    machine.cpu_count = lambda **_: 2
    study_jobs.free_memory = lambda: 10**11
    early_reports._SECONDS_WORTH_AN_EARLY_REPORT = 0


def skip_rendering():
    """Rendering the figures is most of a report's time."""
    Figure.savefig = lambda _, path, **__: Image.new("1", (1, 1)).save(path)


def early_reports_find_no_room():
    write_files = report_folder._write_files

    def write_only_the_last(report, folder):
        write_files(report, folder)
        if report.to_come:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    report_folder._write_files = write_only_the_last


def at_call(name, number, change):
    """`change` gets that call's result, and returns the one to use."""
    owner, attribute = CALLS[name]
    original, calls = getattr(owner, attribute), count(1)

    def changed(*arguments):
        result = original(*arguments)
        return change(result) if next(calls) == number else result

    setattr(owner, attribute, changed)


def die(_):
    signal.raise_signal(signal.SIGKILL)


def stall(_):
    print("Stalled", flush=True)
    signal.pause()


def spoil(result):
    if torch.is_tensor(result):
        return result * torch.nan
    return {layer: x * torch.nan for layer, x in result.items()}
