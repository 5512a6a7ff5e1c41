"""The dry run: what a probe's run would read, and roughly what it would cost."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from probing.analyses.analysis import Forecast
from probing.analyses.probe.plan import Plan
from probing.analyses.probe.source import ModelSource
from probing.data.corpus import Corpus
from probing.errors import ProbingError, quoted
from probing.models.pooled import Input, PooledText, vectors_in
from probing.store.caching import find_missing
from probing.store.store import readable_size
from probing.terminal import print_table, results, shown_time

_TARGETS_SHOWN = 5


@dataclass(frozen=True)
class Estimate:
    """A run's cost, given what the store holds now."""

    forecast: Forecast
    total_bytes: int
    new_bytes: int
    new_pieces: int


def estimate(plan: Plan[Any, Any, Any]) -> Estimate:
    """From its operations, and this machine's speed."""
    source = _model_source(plan)
    request = source.request(plan.layers)
    groups = find_missing(request, source.store)
    total_bytes = request.total_bytes
    new_bytes = request.bytes_of(groups)
    new_pieces = sum(len(request.sequences[i]) for indices in groups.values() for i in indices)
    fits = not new_bytes or total_bytes <= source.store.budget()

    pieces = {hash(ids): len(ids) for ids in request.sequences}
    count = sum(pieces.values())
    with plan.torch_settings():
        piece_seconds = source.encoder.piece_seconds(max(0, *plan.layers))
        seconds, passes = plan.training_cost(source.encoder.device)
    seconds += piece_seconds * count * passes * (not fits)
    forecast = Forecast(pieces, piece_seconds, total_bytes / count, seconds, fits)
    return Estimate(forecast, total_bytes, new_bytes, new_pieces)


def print_preview(plan: Plan[Any, Any, Any]) -> None:
    """The page of `probing.check`."""
    results.print(f"\nTask: {plan.corpus.task.name}; {plan.shape}")
    results.print(f"Corpus: {plan.corpus.origin.description}")
    _print_counts(plan.corpus)
    plan.print_baseline()
    if isinstance(plan.source, ModelSource):
        _print_targets(plan, plan.source)
        _print_cost(plan, plan.source)


def _model_source(plan: Plan[Any, Any, Any]) -> ModelSource:
    if not isinstance(plan.source, ModelSource):
        raise ProbingError("A study compares models. For model.features, use probing.train.")
    return plan.source


def _print_counts(corpus: Corpus) -> None:
    rows = []
    for name, split in corpus.splits.items():
        counts = [split.texts, len(split.examples), split.targets]
        shared = [
            f"{corpus.overlap(name, other):,}" if other != name else "-"
            for other in ("train", "dev")
        ]
        rows.append([name, *(f"{count:,}" for count in counts), *shared])
    print_table(
        ["split", "sentences", "records", "targets", "overlap with train", "with dev"], rows
    )


def _print_targets(plan: Plan[Any, Any, Any], source: ModelSource) -> None:
    table, sequences = plan.tables["train"], source.sequences
    examples = plan.corpus.splits["train"].examples
    targets = [(example, target) for example in examples for target in example.targets]
    starts = [0, *accumulate(map(vectors_in, sequences))]
    results.print("\nSome training targets, and the pieces that the probe would read:")
    for index in table.placed[:: max(1, len(table.placed) // _TARGETS_SHOWN)][:_TARGETS_SHOWN]:
        example, target = targets[index]
        results.print(f"  {quoted(' '.join(example.words), 90)}")
        results.print(f"    label {', '.join(target.labels) or '(none)'}")
        for (first, end), (start, stop) in zip(target.spans, table.spans[index], strict=False):
            numbers = table.pieces_at(np.arange(start, stop)).tolist()
            inputs = (bisect_right(starts, number) - 1 for number in numbers)
            places = zip(inputs, numbers, strict=True)
            ids = [x for at, n in places for x in _pieces(sequences[at], n - starts[at])]
            pieces = source.aligner.tokenizer.convert_ids_to_tokens([max(x, ~x) for x in ids])
            words = quoted(" ".join(example.words[first:end]))
            results.print(f"    [{first}, {end}) {words} -> {quoted(pieces, 120)}")


def _pieces(input: Input, place: int) -> list[int]:
    """Those that the vector at that place stands for."""
    if isinstance(input, PooledText):
        return [piece for ids, start, end in input.parts for piece in ids[start:end]]
    return [input[place]]


def _print_cost(plan: Plan[Any, Any, Any], source: ModelSource) -> None:
    cost, budget = estimate(plan), readable_size(source.store.budget())
    name = source.request(plan.layers).encoder_name
    results.print(f"\nEncoder: {name}; {len(plan.layers)} layer(s) read")
    results.print(
        f"Disk: {readable_size(cost.total_bytes)} of features, of which "
        f"{readable_size(cost.new_bytes)} are not stored yet; the budget is {budget}."
    )
    forecast = cost.forecast
    encoding_seconds = forecast.piece_seconds * cost.new_pieces * forecast.fits_budget
    if not forecast.fits_budget:
        results.print("They do not fit, so the encoder would run at every step.", style="yellow")
    results.print(
        f"Time, roughly: {shown_time(encoding_seconds)} to encode {cost.new_pieces:,} pieces, "
        f"and {shown_time(forecast.training_seconds)} to train, after a start as long as this "
        "check. Nothing was trained now."
    )
