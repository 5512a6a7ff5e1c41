"""A study that meets a fault, in its workers or its reports, is finished by the same command."""

import random
import signal
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.faults.harness import full_disk, result_times, same, scores, signal_while_writing
from tests.faults.small_runs import early_reports_find_no_room

pytestmark = pytest.mark.slow

IN_TURN = "launcher=basic"  # It starts no workers, which take long to import torch.


def pytest_generate_tests(metafunc):
    if "kill" in metafunc.fixturenames:
        metafunc.parametrize("kill", range(max(1, metafunc.config.getoption("kills") // 25)))


def report_files(folder="."):
    report = Path(folder, "outputs/report")
    return {path.relative_to(report) for path in report.rglob("*")}


def check_finished(studying):
    assert scores() == same(studying.scores)
    assert report_files() == report_files(studying.uninterrupted.folder)
    page = Path("outputs/report/index.html").read_text()
    assert "</html>" in page and "Still to come" not in page


def check_recovery(studying):
    """What had finished is right, and is not computed again."""
    finished, times = scores(), result_times("runs/[!.]*")
    expected = studying.scores
    if finished:
        assert finished == same({key: expected[key] for key in finished})
    studying.start(IN_TURN).succeeded()
    assert times <= result_times()
    check_finished(studying)


def while_workers_run(studying, draws):
    """Start the study, and return it at a random moment at which several of its jobs are left."""
    run = studying.start().wait_for("Ended after", times=draws.randint(1, 3))
    time.sleep(draws.uniform(0, 0.1))
    return run


def test_sigkill_of_a_study_with_workers(studying, kill):
    run = while_workers_run(studying, random.Random(kill))
    workers = run.workers
    assert run.send(signal.SIGKILL).code == -signal.SIGKILL
    _, alive = psutil.wait_procs(workers, timeout=20)
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    check_recovery(studying)


def test_sigkill_of_a_worker(studying, kill):
    draws = random.Random(kill)
    run = while_workers_run(studying, draws)
    draws.choice(run.workers).kill()
    run.succeeded()
    check_finished(studying)


def test_a_scheduler_ends_a_study_with_workers(studying):
    run = while_workers_run(studying, random.Random(0))
    workers = run.workers
    assert run.send(signal.SIGTERM).code == 130
    assert not any(worker.is_running() for worker in workers)
    check_recovery(studying)


def test_sigkill_while_an_early_report_is_written(studying, kill):
    operations = random.Random(kill).randint(1, 20)
    fault = partial(signal_while_writing, signal.SIGKILL, operations, ".report.partial")
    assert studying.start(IN_TURN, faults=[fault]).code == -signal.SIGKILL
    assert len(scores()) < len(studying.scores)
    for page in Path("outputs/report").glob("index.html"):
        assert "</html>" in page.read_text()
    check_recovery(studying)


def test_an_early_report_that_cannot_be_written_stops_no_job(studying):
    run = studying.start(IN_TURN, faults=[early_reports_find_no_room]).succeeded()
    assert "output_dir" in run.output
    check_finished(studying)


def test_a_full_disk_under_a_study_with_workers(studying):
    failed = studying.start(faults=[partial(full_disk, 500)])
    assert failed.code == 1 and "space" in failed.output, failed.output
    check_recovery(studying)


def test_a_full_disk_leaves_the_last_report_whole(studying):
    studying.copy("cache", "outputs")
    before = Path("outputs/report/index.html").read_bytes()
    failed = studying.start(IN_TURN, faults=[partial(full_disk, 10_000)])
    assert failed.code == 1 and "output_dir" in failed.output, failed.output
    assert Path("outputs/report/index.html").read_bytes() == before
    check_recovery(studying)
