"""Time two things in turn, and print their ratio."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from probing.cli.composing import compose_settings


def settings_of(command: str, *overrides: str) -> Any:
    return compose_settings(command, ["logger=none", *overrides])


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
    ratios = [a / b for a, b in zip(seconds[measured], seconds[baseline], strict=True)]
    print(
        f"{title}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} over {repeats}); "
        f"{median(seconds[measured]):.1f} s against {median(seconds[baseline]):.1f} s",
        flush=True,
    )
