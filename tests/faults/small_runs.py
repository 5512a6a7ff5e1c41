"""Changes to the product that are made inside a test's own process."""

import os
import signal
from dataclasses import replace
from itertools import count

import torch

from probing.analyses.edge.online_code import Progress
from probing.analyses.finetune.callbacks import Snapshots
from probing.data.corpora import catalog
from probing.models import runner
from probing.models.heads.parser import Parser
from probing.models.layers import LayerReader
from probing.probes.objectives import Classes
from probing.store import caching, shards

CALLS = {
    "a shard is written": (shards, "write_shard"),
    "a block is saved": (Progress, "save"),
    "a snapshot is saved": (Snapshots, "_save"),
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
