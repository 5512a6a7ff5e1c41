"""Plain ways to do the same work. Each is timed in slices, beside what it is set against."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from statistics import quantiles
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from benchmarks.timing import inputs_of, settings_of
from probing.analyses.edge.estimator import EdgeTask, make_probe, place_targets
from probing.analyses.probe.source import ModelSource
from probing.data.batches import TargetBatch
from probing.models.batching import model_inputs
from probing.models.inputs import TokenIds
from probing.models.loading import quiet_transformers
from probing.models.site import LEXICAL
from probing.probes.edge_probe import EdgeProbe

DEPENDENCIES = ("task=dependencies", "data=open", "trainer=cpu")  # The baselines run on the CPU.
JIANT_STEPS = 21_000
PASS_BATCH = 64

Slice = tuple[Callable[[], object], float]
"""Some work, and its share of the whole baseline."""


@dataclass
class Baseline:
    """Slow work whose whole time is estimated from timed slices of it."""

    name: str
    slices: Iterator[Slice]
    timed: list[tuple[float, float]] = field(default_factory=list)

    def time_a_slice(self) -> None:
        """Run the next slice, and record its seconds and its share of the whole work."""
        work, share = next(self.slices)
        start = time.perf_counter()
        work()
        self.timed.append((time.perf_counter() - start, share))

    def first(self, slices: int) -> "Baseline":
        """Return a copy with only the first timed slices, and at least one."""
        return replace(self, timed=self.timed[: max(1, slices)])

    def against(self, seconds: float, inverse: bool = False) -> str:
        """The spread is that of the baseline: the quartiles of what its slices imply."""
        timed = self.timed
        whole = sum(taken for taken, _ in timed) / sum(share for _, share in timed)
        quartiles = quantiles([taken / share for taken, share in timed * 2], n=4)
        ratio, *ends = (x / seconds if inverse else seconds / x for x in (whole, *quartiles[::2]))
        return (
            f"{ratio:.2f} ({min(ends):.2f} to {max(ends):.2f} by the baseline's quartiles); "
            f"{seconds:.0f} s against {whole:,.0f} s for {self.name}, from {len(timed)} slices"
        )


def task_and_probe(*overrides: str) -> tuple[EdgeTask, EdgeProbe]:
    """Return the placed targets and the unfitted probe of a run with these settings."""
    inputs = inputs_of(settings_of("config", *overrides))
    task = place_targets(inputs)
    return task, cast(EdgeProbe, make_probe(task, inputs.build))


def one_pass() -> Baseline:
    """transformers alone on the whole corpus, in float32, in batches of 64 sorted by length."""
    task, _ = task_and_probe(*DEPENDENCIES)
    model, folder = _plain_model(task), _source(task).encoder.model.checkpoint.folder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [" ".join(e.words) for split in task.corpus.splits.values() for e in split.examples]
    ids = sorted(tokenizer(texts)["input_ids"], key=len)
    batches = [model_inputs(ids[at : at + PASS_BATCH]) for at in range(0, len(ids), PASS_BATCH)]
    random.Random(0).shuffle(batches)
    total = sum(inputs["input_ids"].numel() for inputs in batches)

    @torch.inference_mode()
    def encode(inputs: dict[str, torch.Tensor]) -> None:
        model(**inputs)

    encode(batches[-1])
    slices = [(partial(encode, inputs), inputs["input_ids"].numel() / total) for inputs in batches]
    return Baseline("one pass", cycle(slices))


def reencoding(modes: Sequence[str], seeds: int) -> Baseline:
    """The same probes, with the float32 encoder run at every step of jiant's schedule."""
    setups = [task_and_probe(*DEPENDENCIES, f"probe={mode}", "recipe=jiant") for mode in modes]
    model, runs = _plain_model(setups[0][0]), len(modes) * seeds
    in_turn = zip(*(_reencoding_steps(*setup, model, runs) for setup in setups), strict=False)
    name = f"re-encoding, extrapolated to {runs} runs of {JIANT_STEPS:,} steps"
    return Baseline(name, (step for steps in in_turn for step in steps))


def floor(
    batch: TargetBatch, width: int, input_gradient: bool, is_lean: bool
) -> Callable[[], None]:
    """The matrix products of a step, forward and backward, with each piece projected once.

    `is_lean` also multiplies each distinct span once in the head, as the product does.
    """
    targets, labels = batch.gold.shape
    shapes = [
        (len(batch.tokens if span.tokens is None else span.tokens), width, 256, input_gradient)
        for span in batch.spans
    ]
    if is_lean:
        shapes += [(span.count, 256, 256, True) for span in batch.spans]
    else:
        shapes.append((targets, 256 * len(batch.spans), 256, True))
    shapes.append((targets, 256, labels, True))
    layers = [(_matrix(n, a), _matrix(b, a), needed) for n, a, b, needed in shapes]

    def products() -> None:
        for inputs, weight, needs_gradient in layers:
            outputs = inputs @ weight.T
            torch.mm(outputs.T, inputs)
            if needs_gradient:
                torch.mm(outputs, weight)

    return products


_VALUES = torch.randn(2**22)


def _matrix(rows: int, columns: int) -> torch.Tensor:
    """Return a matrix of this shape as a view of shared values, so that nothing is allocated."""
    return _VALUES[: rows * columns].view(rows, columns)


def _source(task: EdgeTask) -> ModelSource:
    return cast(ModelSource, task.source)


def _plain_model(task: EdgeTask) -> Any:
    """Load the task's model with transformers alone, frozen."""
    with quiet_transformers():
        return AutoModel.from_pretrained(
            _source(task).encoder.model.checkpoint.folder
        ).requires_grad_(False)


def _reencoding_steps(task: EdgeTask, probe: EdgeProbe, model: Any, runs: int) -> Iterator[Slice]:
    """Return training steps that run the model on every batch, as slices of `runs` runs."""
    (network,) = probe.new_networks(dict.fromkeys(task.layers, task.source.width))
    sequences = cast(list[TokenIds], _source(task).sequences)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, amsgrad=True)
    starts = np.cumsum([0, *map(len, sequences)])

    def sentences_of(batch: TargetBatch) -> tuple[dict[str, torch.Tensor], tuple[Any, Any]]:
        sequence = np.searchsorted(starts, batch.tokens, side="right") - 1
        distinct, row = np.unique(sequence, return_inverse=True)
        return model_inputs([sequences[n] for n in distinct]), (
            row,
            batch.tokens - starts[sequence],
        )

    def step(batch: TargetBatch) -> None:
        inputs, places = sentences_of(batch)
        ids = inputs["input_ids"]
        output = model(**inputs, output_hidden_states=True)
        states = dict(enumerate(output.hidden_states))
        states[LEXICAL] = model.embeddings.LayerNorm(model.embeddings.word_embeddings(ids))
        logits = network({layer: states[layer][places] for layer in task.layers}, batch.spans)
        F.binary_cross_entropy_with_logits(logits, batch.gold).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    batches = probe.data_module(task.tables["train"], task.tables["dev"]).training_batches
    epoch = list(islice(batches, batches.steps_per_epoch))
    sizes = [sentences_of(batch)[0]["input_ids"].numel() for batch in epoch]
    total = runs * JIANT_STEPS * sum(sizes) / len(sizes)
    return cycle((partial(step, b), size / total) for b, size in zip(epoch, sizes, strict=True))
