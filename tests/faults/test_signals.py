"""A run that is stopped at any moment leaves no wrong result, and its command finishes it."""

import random
import signal
import time
from functools import partial

import pytest

from tests.faults.harness import (
    result_times,
    same,
    scores,
    signal_while_moving_into_place,
    signal_while_writing,
)

pytestmark = pytest.mark.slow

# Each stage's run, and the messages between which it lies.
STAGES = {
    "downloading": ("probe", "Downloading", "Data:"),
    "encoding": ("probe", "Encoding", "MDL block"),
    "training": ("probe", "MDL block", "Results:"),
    "fine-tuning": ("tuning", "Training for", "Results:"),
    "locating": ("locating", "Device:", "Results:"),
    "erasing": ("erasing", "Device:", "Results:"),
    "solving": ("solving", "Device:", "Results:"),
    "diffing": ("diffing", "Device:", "Results:"),
    "repairing": ("repairing", "Device:", "Results:"),
    "flagging": ("flagging", "Data:", "Results:"),
}
WRITERS = ["probe", "tuning", "locating", "erasing", "diffing", "repairing", "flagging"]
MOST_FILE_OPERATIONS = 16


def pytest_generate_tests(metafunc):
    if "kill" in metafunc.fixturenames:
        metafunc.parametrize("kill", range(metafunc.config.getoption("kills")))


def stopped(request, stage, number, draws):
    """A run that ends before its signal does not count, so another moment is drawn."""
    name, first, last = STAGES.get(stage, (draws.choice(WRITERS), None, None))
    scenario = request.getfixturevalue(name)
    for attempt in range(10):
        folder = f"attempt-{attempt}"
        if stage == "writing":
            fault = partial(signal_while_writing, number, draws.randint(1, MOST_FILE_OPERATIONS))
            run = scenario.start(folder=folder, faults=[fault])
        else:
            length = scenario.uninterrupted.time_of(last) - scenario.uninterrupted.time_of(first)
            run = scenario.start(folder=folder).wait_for(first)
            time.sleep(draws.uniform(0, length) / (attempt + 1))
            run.send(number)
        if run.code and "Results:" not in run.output:
            return scenario, run
    raise AssertionError(run.output)


def check_recovery(scenario, folder):
    assert scores(folder) in ({}, same(scenario.scores))
    scenario.start(folder=folder).succeeded()
    assert scores(folder) == same(scenario.scores)


def test_sigkill(request, kill):
    stages = [*STAGES, "writing"]
    scenario, run = stopped(
        request, stages[kill % len(stages)], signal.SIGKILL, random.Random(kill)
    )
    assert run.code == -signal.SIGKILL
    check_recovery(scenario, run.folder)


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("downloading", signal.SIGINT),
        ("training", signal.SIGTERM),
        ("fine-tuning", signal.SIGINT),
        ("repairing", signal.SIGTERM),
        ("writing", signal.SIGTERM),
    ],
)
def test_a_scheduler_or_ctrl_c(request, stage, number):
    scenario, run = stopped(request, stage, number, random.Random(0))
    assert run.code == 130 and "Interrupted" in run.output
    check_recovery(scenario, run.folder)


@pytest.mark.parametrize(
    ("name", "place", "operations"),
    [("repairing", "tokenizer", 1), ("flagging", "prepared", 1), ("flagging", "prepared", 3)],
)
def test_sigkill_while_a_checkpoint_or_a_prepared_entry_is_saved(request, name, place, operations):
    scenario = request.getfixturevalue(name)
    fault = partial(signal_while_writing, signal.SIGKILL, operations, place)
    assert scenario.start(faults=[fault]).code == -signal.SIGKILL
    check_recovery(scenario, ".")


@pytest.mark.parametrize(
    ("fault", "is_between_old_and_new"),
    [
        (partial(signal_while_writing, signal.SIGKILL, 2), False),
        (partial(signal_while_moving_into_place, signal.SIGINT), True),
    ],
)
def test_a_forced_run_that_is_stopped_loses_no_result(probe, fault, is_between_old_and_new):
    probe.copy("outputs", "corpora", "cache")
    assert probe.start("force=true", faults=[fault]).code
    assert (scores() == {}) == is_between_old_and_new
    before = result_times()
    probe.start().succeeded()
    assert result_times() <= before
    assert scores() == same(probe.scores)
