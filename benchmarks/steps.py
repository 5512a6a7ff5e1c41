"""What a probe's training step costs, against its matrix products alone."""

import time
from itertools import islice

from benchmarks.baselines import DEPENDENCIES, floor, task_and_probe
from benchmarks.timing import ratio_line
from probing.cli.process import tune_memory
from probing.probes.protocol import Dataset

_STEPS, _ROUNDS_IN_A_REPEAT = 50, 4


def steps(repeats: int) -> None:
    """Time the training steps of a probe on a mix of layers, and of one on the top layer."""
    tune_memory()  # As a command does. It lasts, so this benchmark comes after the others.
    for mode in ("mix", "top"):  # The mix stores the top layer too.
        _steps_of(mode, repeats * _ROUNDS_IN_A_REPEAT)


def _steps_of(mode: str, rounds: int) -> None:
    """Each check of dev, which has one target here, times the floor of the steps before it."""
    schedule = (f"recipe.check_every={_STEPS}", f"recipe.max_steps={_STEPS * (rounds + 1)}")
    task, probe = task_and_probe(*DEPENDENCIES, f"probe={mode}", "recipe.patience=1000", *schedule)
    train, dev = task.tables["train"], task.tables["dev"]
    batches, width = iter(probe.data_module(train, dev).training_batches), task.source.width
    ours: list[float] = []
    floors: dict[str, list[float]] = {"plain": [], "lean": []}
    resumed = 0.0

    def on_check(*_: object) -> None:
        nonlocal resumed
        ours.append((time.perf_counter() - resumed) / _STEPS)
        done = list(islice(batches, _STEPS))
        for name, seconds in floors.items():
            products = [floor(batch, width, mode == "mix", name == "lean") for batch in done]
            start = time.perf_counter()
            for of_step in products:
                of_step()
            seconds.append((time.perf_counter() - start) / _STEPS)
        resumed = time.perf_counter()

    with task.open_datasets() as data:
        one_target = Dataset(data["dev"].features, dev.subset(dev.placed[:1]))
        probe.fit(data["train"], one_target, on_check=on_check)
    for name, seconds in floors.items():
        print(ratio_line(f"a step of {mode}, against the {name} floor", ours[1:], seconds[1:]))
