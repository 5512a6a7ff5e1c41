"""The parts of a dry run that all probes share: what a run would read, and what it would cost."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from probing.analyses.analysis import Forecast
from probing.analyses.probe.placed import PlacedTask
from probing.analyses.probe.source import ModelSource
from probing.data.corpus import Corpus
from probing.errors import ProbingError, quoted
from probing.models.hardware import torch_settings
from probing.models.inputs import Input, PooledText, vectors_in, vocabulary_id
from probing.models.site import PART_TITLES
from probing.probes.protocol import Probe
from probing.store.caching import find_missing
from probing.store.store import readable_size
from probing.terminal import print_table, results, shown_time

_TARGETS_SHOWN = 5


@dataclass(frozen=True)
class CostEstimate:
    """A run's cost, given what the store holds now."""

    forecast: Forecast
    total_bytes: int
    new_bytes: int
    new_tokens: int


def estimate(task: PlacedTask[Any], probe: Probe[Any, Any], fits: float = 1) -> CostEstimate:
    """Estimate a run's time and disk space on this machine.

    `fits` is how many times the run pays for fitting the probe on all of train.
    """
    source = task.source
    if not isinstance(source, ModelSource):
        raise ProbingError("A study compares models. For model.features, use probing.train.")

    request = source.request(task.layers)
    unstored = find_missing(request, source.store)
    total_bytes = request.total_bytes
    new_bytes = request.bytes_of(unstored)
    new_tokens = 0
    for numbers in unstored.values():
        new_tokens += sum(len(request.sequences[number]) for number in numbers)
    fits_budget = not new_bytes or total_bytes <= source.store.budget()

    tokens_by_input = {hash(sequence): len(sequence) for sequence in request.sequences}
    tokens = sum(tokens_by_input.values())
    with torch_settings(task.settings.trainer.threads):
        token_seconds = source.encoder.seconds_per_token(max(0, *task.layers))
        train, dev = task.tables["train"], task.tables["dev"]
        cost = probe.training_cost(train, dev, source.width, source.encoder.device)
    fits += source.heads or 0  # Each head is tried before the run's own fits.
    seconds = fits * cost.seconds
    if not fits_budget:  # The model then runs again for each pass over the data.
        seconds += fits * cost.passes * tokens * token_seconds
    forecast = Forecast(tokens_by_input, token_seconds, total_bytes / tokens, seconds, fits_budget)
    return CostEstimate(forecast, total_bytes, new_bytes, new_tokens)


def print_corpus(corpus: Corpus, target_description: str) -> None:
    """Print the task, and the size and overlap of each split."""
    results.say(f"\nTask: {corpus.task.name}. {target_description}")
    results.say(f"Data: {corpus.origin.description}\n")
    rows = []
    for name, split in corpus.splits.items():
        sizes = [f"{size:,}" for size in (split.texts, len(split.examples), split.targets)]
        overlaps = [
            "-" if other == name else f"{corpus.overlap(name, other):,}"
            for other in ("train", "dev")
        ]
        rows.append([name, *sizes, *overlaps])
    header = ["split", "sentences", "records", "targets", "sentences also in train", "also in dev"]
    print_table(header, rows)


def print_tokens_and_cost(task: PlacedTask[Any], probe: Probe[Any, Any], fits: float = 1) -> None:
    """Print a few targets' tokens and the run's cost. A file of vectors has neither."""
    if isinstance(task.source, ModelSource):
        _print_targets(task, task.source)
        _print_cost(task, task.source, estimate(task, probe, fits))


def _print_targets(task: PlacedTask[Any], source: ModelSource) -> None:
    """Print some evenly spaced training targets, with the tokens that stand for their spans."""
    table = task.tables["train"]
    examples = task.corpus.splits["train"].examples
    targets = [(example, target) for example in examples for target in example.targets]
    starts = [0, *accumulate(map(vectors_in, source.sequences))]

    def tokens_in(start: int, stop: int) -> list[str]:
        ids = []
        for number in table.tokens_at(np.arange(start, stop)).tolist():
            sequence = bisect_right(starts, number) - 1
            ids += _token_ids(source.sequences[sequence], number - starts[sequence])
        ids = [vocabulary_id(token) for token in ids]
        return list(source.aligner.tokenizer.convert_ids_to_tokens(ids))

    results.say("\nSome training targets, and the tokens that the probe would read:")
    stride = max(1, len(table.placed) // _TARGETS_SHOWN)
    for row in table.placed[::stride][:_TARGETS_SHOWN]:
        example, target = targets[row]
        text = " ".join(example.words)
        if example.turns:
            (text,) = example.texts_read(task.corpus.task.tokens)
        results.print(f"  {quoted(text, max(40, results.width - 2))}")
        results.print(f"    label {', '.join(target.labels) or '(none)'}")
        for (first, end), token_span in zip(target.spans, table.spans[row], strict=False):
            source_of_tokens = f"[{first}, {end}) {quoted(' '.join(example.words[first:end]))}"
            if example.turns:
                source_of_tokens = f"task.tokens={task.corpus.task.tokens}"
            results.print(f"    {source_of_tokens} -> {quoted(tokens_in(*token_span), 120)}")


def _token_ids(sequence: Input, position: int) -> list[int]:
    """Return the ids of the tokens that the vector at this position stands for."""
    if isinstance(sequence, PooledText):
        return [token for ids, start, end in sequence.parts for token in ids[start:end]]
    return [sequence[position]]


def _print_cost(task: PlacedTask[Any], source: ModelSource, cost: CostEstimate) -> None:
    """Print the disk space and the time that the run is estimated to need."""
    forecast = cost.forecast
    name = source.request(task.layers).encoder_name
    part = PART_TITLES[task.settings.part]
    layers = "1 layer" if len(task.layers) == 1 else f"{len(task.layers)} layers"
    results.say(f"\nThe probe would read the {part} at {layers} of {name}.")
    results.say(
        f"Those activations take {readable_size(cost.total_bytes)} on disk, of which "
        f"{readable_size(cost.new_bytes)} are not stored yet. "
        f"The budget is {readable_size(source.store.budget())}."
    )
    if forecast.fits_budget:
        encoding_seconds = forecast.seconds_per_token * cost.new_tokens
    else:
        encoding_seconds = 0  # It is part of the training time.
        results.say("They do not fit, so the model would run again at every step.", style="yellow")
    results.say(
        f"It would take roughly {shown_time(encoding_seconds)} to run the model on "
        f"{cost.new_tokens:,} tokens and {shown_time(forecast.training_seconds)} to train, after a "
        "start as long as this check's. Nothing was trained or written now.\n"
    )
