"""Time two things in turn, and print their ratio."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from probing import pipeline
from probing.analyses.analysis import Inputs, Loaders
from probing.cli.composing import build, compose_settings, model_options
from probing.terminal import Notes

SST_2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def settings_of(command: str, *overrides: str) -> Any:
    """Return a command's settings under these overrides, without a logger."""
    return compose_settings(command, ["logger=none", *overrides])


def inputs_of(settings: Any) -> Inputs[Any, Any]:
    """Return the data and the models that the pipeline prepares for these settings."""
    return pipeline.prepare(settings, Loaders(build, options=model_options), Notes(silent=True))[1]


def run(settings: Any) -> Any:
    return pipeline.run(settings, Loaders(build, options=model_options))


def print_ratio(
    title: str, measured: Callable[[], object], baseline: Callable[[], object], repeats: int
) -> None:
    """They alternate, and take turns to go first, so that a drift in speed falls on both."""
    seconds: dict[object, list[float]] = {measured: [], baseline: []}
    for repeat in range(repeats):
        for work in (measured, baseline)[:: -1 if repeat % 2 else 1]:
            start = time.perf_counter()
            work()
            seconds[work].append(time.perf_counter() - start)
    print(ratio_line(title, seconds[measured], seconds[baseline]))


def ratio_line(title: str, measured: Sequence[float], baseline: Sequence[float]) -> str:
    """Return a line with the median and the range of the ratios of paired timings."""
    ratios = [a / b for a, b in zip(measured, baseline, strict=True)]
    return (
        f"{title}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} over "
        f"{len(ratios)}); {median(measured):.4g} s against {median(baseline):.4g} s"
    )
