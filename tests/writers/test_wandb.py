"""What a run sends to W&B, and that a failing W&B costs no result."""

from pathlib import Path

import pytest
import wandb

import probing
from probing.errors import ProbingError
from probing.probes.edge_probe import EdgeProbe
from probing.runs.folder import lock_of
from tests.support.messages import lines_with
from tests.support.wandb_runs import offline_runs
from tests.support.wandb_server import hanging_server

# A run of three checks on dev, so that its curves have three points.
SMALL = ("data=sample", "data.limit=8", "recipe.max_steps=3", "recipe.check_every=1")


def test_a_run_has_the_config_curves_summary_and_tables(train):
    done = train("task=srl", *SMALL, "logger=wandb", "logger.project=mine", "model.label=tiny")
    (run,), result = offline_runs(), done.record
    assert (run.project, run.name, run.exit_code) == (
        "mine",
        "srl (generated sample) / tiny / mix / seed 0",
        0,
    )
    assert run.config["run_id"] == result["run_id"]
    assert {key: run.config[key] for key in result["config"]} == result["config"]
    curve = [(point["step"], point["dev/f1"]) for point in run.history if "dev/f1" in point]
    assert curve == [(point["step"], point["dev/f1"]) for point in result["training"]["history"]]
    assert len(curve) == 3
    for split in ("dev", "test"):
        assert run.summary[f"{split}/f1"] == result["metrics"][split]["f1"]
    assert "generated" in run.summary["corpus"]
    rows = {row["label"]: row["f1"] for row in run.table("per_label") if row["split"] == "test"}
    assert rows == {label: scores["f1"] for label, scores in result["per_label"]["test"].items()}
    assert [row["weight"] for row in run.table("mix_weights")] == result["mix"]["weights"]


@pytest.mark.slow
def test_a_finished_run_is_sent_later_and_only_once(train):
    result = train(*SMALL).record
    assert not Path("outputs/wandb").exists()
    train(*SMALL, "logger=wandb")
    assert "wandb sync" in train(*SMALL, "logger=wandb").err
    (run,) = offline_runs()
    assert run.summary["test/f1"] == result["metrics"]["test"]["f1"]
    assert sum("dev/f1" in point for point in run.history) == 3
    train(*SMALL, "force=true")
    train(*SMALL, "logger=wandb")
    assert len(offline_runs()) == 2


def test_without_credentials_it_logs_offline_and_says_how_to_sync(train, variables, monkeypatch):
    with hanging_server(starts_runs=False) as (address, _):
        variables(BASE_URL=address)
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("NETRC", "no-netrc")
        done = train(*SMALL, "logger=wandb")
    (run,) = offline_runs()
    assert f"wandb sync {run.folder.resolve()}" in done.err


@pytest.mark.slow
def test_a_sweep_has_a_run_for_each_job_and_outlives_a_failure(train, monkeypatch):
    def fail_for_seed_1(probe, *_):
        if probe.seed == 1:
            raise ProbingError("the cause")

    with monkeypatch.context() as patch:
        patch.setattr(EdgeProbe, "check_head_and_pooler", fail_for_seed_1)
        done = train(*SMALL, "logger=wandb", "seed=0,1,2", "-m")
    assert done.code == 1
    assert "Error: the cause" in done.err
    (line,) = lines_with("wandb sync", done.err)
    assert line.endswith(f"{Path('outputs/wandb').resolve()}/offline-run-*")
    assert {run.config["seed"]: run.exit_code for run in offline_runs()} == {0: 0, 1: 1, 2: 0}
    again = train(*SMALL, "logger=wandb", "seed=0,1,2", "-m")
    assert again.code == 0
    assert [run.config["seed"] for run in offline_runs()] == [0, 1, 2, 1]


def test_losing_wandb_in_mid_run_loses_no_result(train, monkeypatch):
    def broken(*_, **__):
        raise BrokenPipeError("the service is gone")

    with monkeypatch.context() as patch:
        patch.setattr(wandb.Run, "log", broken)
        done = train(*SMALL, "logger=wandb")
    assert done.err.count("W&B was lost") == 1
    assert train(*SMALL, "logger=wandb").record == done.record
    assert offline_runs()[-1].summary["test/f1"] == done.record["metrics"]["test"]["f1"]


def test_a_job_that_fails_while_planning_shows_as_failed(train):
    assert train("data.train=absent.csv", "logger=wandb").code == 1
    (run,) = offline_runs()
    assert (run.exit_code, run.config["data"]["train"]) == (1, "absent.csv")


@pytest.fixture
def variables(monkeypatch):
    """W&B reads them when its service starts."""

    def set_all(**values):
        wandb.teardown()
        for key, value in values.items():
            monkeypatch.setenv(f"WANDB_{key}", value)

    yield set_all
    wandb.teardown()


def test_wandbs_variables_hold_unless_a_key_is_given(train, variables):
    Path("logs").mkdir()
    variables(PROJECT="theirs", RUN_GROUP="batch", DIR="logs", NAME="named")
    train(*SMALL, "logger=wandb")
    train(*SMALL, "logger=wandb", "logger.project=mine")
    logged = [(run.project, run.group, run.name) for run in offline_runs("logs")]
    assert logged == [("theirs", "batch", "named"), ("mine", "batch", "named")]


def test_an_agent_gets_a_run_for_each_job_also_a_stored_one(train, variables):
    variables(SWEEP_ID="abc")
    for _ in range(2):
        assert train(*SMALL, "logger=wandb", "--seed=3").record["config"]["seed"] == 3
    assert ["test/f1" in run.summary for run in offline_runs()] == [True, True]


def test_a_notebooks_open_run_is_left_alone(tiny_bert, monkeypatch):
    small = {"data": "sample", "data.limit": 8, "recipe.max_steps": 2, "logger": "wandb"}
    with wandb.init(dir="notebook") as theirs:
        probing.run_probe(tiny_bert, settings=small)
        with monkeypatch.context() as patch:
            patch.setattr(wandb, "Table", None)  # Ours is lost.
            probing.run_probe(tiny_bert, settings=small | {"seed": 1})
        assert wandb.run is theirs
        theirs.log({"own": 1})
    (run,) = offline_runs("notebook")
    assert [point["own"] for point in run.history] == [1] and "task" not in run.config


def test_scores_print_and_the_lock_is_free_before_the_upload(train, monkeypatch, capsys):
    seen, finish = [], wandb.Run.finish

    def watched(run, **options):
        (folder,) = Path("outputs/runs").glob("[!.]*")
        with lock_of(folder).acquire(blocking=False):
            seen.append(capsys.readouterr().out)
        finish(run, **options)

    monkeypatch.setattr(wandb.Run, "finish", watched)
    assert train(*SMALL, "logger=wandb").code == 0
    assert "Results: " in seen[0]


@pytest.mark.parametrize("starts_runs", [False, True])
@pytest.mark.slow
def test_after_a_hanging_server_a_sweep_stays_offline(train, variables, monkeypatch, starts_runs):
    with hanging_server(starts_runs) as (address, requests):
        limits = {"INIT_TIMEOUT": "30" if starts_runs else "1", "FINISH_TIMEOUT": "1"}
        variables(MODE="online", BASE_URL=address, API_KEY="a" * 40, **limits)
        monkeypatch.setenv("NETRC", "no-netrc")
        done = train(*SMALL, "logger=wandb", "seed=0,1", "-m")
    assert done.code == 0 and requests
    assert done.err.count("W&B was lost" if starts_runs else "W&B could not start") == 1
    assert len(offline_runs()) == (1 if starts_runs else 2)
