"""What a probe's training step costs, against its matrix products alone."""

import time
from itertools import islice

from benchmarks.baselines import floor, plan_of
from benchmarks.timing import ratio_line
from probing.cli.memory import tune_memory
from probing.runs.edge.fitting import Fitter

_STEPS, _ROUNDS_IN_A_REPEAT = 50, 4


def steps(repeats: int) -> None:
    tune_memory()  # As a command does. It lasts, so this benchmark comes after the others.
    for mode in ("top", "mix"):
        _steps_of(mode, repeats * _ROUNDS_IN_A_REPEAT)


def _steps_of(mode: str, rounds: int) -> None:
    """Each check of dev, which has one target here, times the floor of the steps before it."""
    schedule = (f"recipe.check_every={_STEPS}", f"recipe.max_steps={_STEPS * (rounds + 1)}")
    plan = plan_of(f"probe={mode}", "recipe.patience=1000", *schedule)
    batches, width = iter(plan.data().training_batches), plan.architecture.width
    ours: list[float] = []
    floors: list[float] = []
    resumed = 0.0

    def on_check(*_: object) -> None:
        nonlocal resumed
        ours.append((time.perf_counter() - resumed) / _STEPS)
        products = [floor(batch, width, mode == "mix") for batch in islice(batches, _STEPS)]
        start = time.perf_counter()
        for of_step in products:
            of_step()
        resumed = time.perf_counter()
        floors.append((resumed - start) / _STEPS)

    with plan.open_features() as features:
        train, dev = plan.tables["train"], plan.tables["dev"]
        Fitter(plan, features).fit(train, dev.subset(dev.placed[:1]), "Training", (), on_check)
    print(ratio_line(f"a step of {mode}, against the floor", ours[1:], floors[1:]))
