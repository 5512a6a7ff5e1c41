import os
import subprocess
import sys

import pytest

import probing
from tests.support.messages import job_counts, lines_with
from tests.support.wandb_runs import offline_runs

pytestmark = pytest.mark.slow

SMALL = ("data=sample", "data.limit=40", "recipe.max_steps=10")
SWEEP = (*SMALL, "task=pos,dependencies", "probe=top,mix")


def scores(folder):
    return {row["run_id"]: row["test/f1"] for row in probing.load_results(folder)}


def encoded(folder):
    from tests.support.results import records_below

    return sorted(record["cost"]["encoded_pieces"] for record in records_below(folder).values())


def test_joblib_gives_the_serial_scores_from_one_pass(train, quick, tmp_path):
    assert train(*SWEEP, "output_dir=serial", "-m").code == 0
    environment = os.environ | {"PROBING_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "probing.train", *quick, *SWEEP, "launcher=joblib"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert job_counts(done.stdout) == {"done": 4}
    assert scores("outputs") == pytest.approx(scores("serial"), abs=0.002)
    *other_jobs, one_pass = encoded(tmp_path / "serial")
    assert other_jobs == [0, 0, 0] and sum(encoded(tmp_path / "outputs")) == one_pass


def test_the_last_table_has_every_job_and_a_failures_cause(train):
    sweep = (*SMALL, "probe=layer", "probe.layer=1,7,2", "logger=wandb", "-m")
    done = train(*sweep)
    table = done.out[done.out.rindex("probe.layer=1") :]
    assert done.code == 1 and job_counts(table) == {"done": 2, "failed": 1}
    assert "probe.layer=7" in table and "0 to 2" in table and table.count("test F1") == 2
    assert job_counts(train(*sweep).out) == {"stored": 2, "failed": 1}
    first, failed, second = offline_runs()[:3]
    assert [run.exit_code for run in (first, failed, second)] == [0, 1, 0]
    assert first.group == second.group != ""
    flat = [first.config[key] for key in ("task_name", "mode", "control_name", "seed")]
    assert (flat, first.job_type) == (["dependencies", "layer 1", "none", 0], "edge")


def test_spare_layers_are_dropped_when_they_do_not_fit(train):
    options = (*SMALL, "probe=top", "cache.layers_for=[mix]", "cache.budget_gb=0.0002")
    assert train(*options).record["encoder"]["features"] == "stored"


def test_without_slurm_the_preset_says_so(train, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = train(*SWEEP, "launcher=slurm")
    assert done.code == 1 and "srun" in done.err and "launcher=joblib" in done.err


def test_a_sweep_never_mixes_the_sample_with_a_real_corpus(train, monkeypatch):
    from probing.data.corpora.open_tasks import OPEN_TASKS
    from probing.data.sample.examples import sample_splits

    at_hand = OPEN_TASKS["pos"]._replace(load=lambda reading: sample_splits(reading.task))
    monkeypatch.setitem(OPEN_TASKS, "pos", at_hand)
    small = ("data.limit=10", "recipe.max_steps=1", "-m")
    done = train("task=pos,srl", *small)
    assert job_counts(done.out) == {"done": 1, "failed": 1}
    error = lines_with("Error:", done.err)[0]
    assert "srl" in error and "data=sample" in error
    assert job_counts(train("task=srl,coref", *small).out) == {"done": 2}
