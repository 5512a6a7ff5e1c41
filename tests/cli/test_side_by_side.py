"""Studies and sweeps on two cores, and a study's early reports."""

import re
from pathlib import Path

import psutil
import pytest
import torch

import probing
from probing.cli import early_reports, local_sweep, machine, study_jobs
from probing.cli.composing import build, compose_settings, model_options
from probing.cli.sweeps import JobState
from probing.errors import ProbingError
from probing.models.grant import Crowded, Grant, granted
from probing.models.threads import map_in_threads
from probing.studies.jobs import Study
from probing.studies.order import Stage, in_stages
from tests.support.messages import job_counts, lines_with
from tests.support.models import save_tiny
from tests.support.results import records_below
from tests.support.wandb_runs import offline_runs

SMALL_PROBES = ("data=sample", "data.limit=40", "recipe.max_steps=10")
SMALL_STUDY = {
    "data": "sample",
    "data.limit": 60,
    "precision": "32",
    "mdl_tasks": 0,
    "locate_texts": 0,
    "texts": ["sample"],
    "similarity_overrides": ["tokens=50"],
    "overrides": ["recipe.max_steps=10", "probe.projection=16"],
}


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(machine, "cpu_count", lambda **_: 2)
    for module in (local_sweep, study_jobs):
        monkeypatch.setattr(module, "free_memory", lambda: 10**11)


def measured(folder):
    """Return what each run has measured, and how many tokens it has encoded."""
    return {
        record["run_id"]: (record.get("metrics"), record["cost"]["encoded_pieces"])
        for record in records_below(Path(folder)).values()
    }


@pytest.mark.slow
def test_cheap_jobs_come_first_unless_the_store_holds_only_one_model(tiny_bert):
    words = [f"base={tiny_bert}", f"tuned={save_tiny('tuned', seed=1)}", "data=sample"]
    words += ["tasks=[dependencies,pos]", "mdl_tasks=0"]
    study = Study(compose_settings("study", words), compose_settings, build, model_options)
    staged = in_stages(study.jobs, by_model=False)
    assert [(job.encoder, job.description) for _, job in staged[:4]] == [
        (study.base_label, "dependencies head=ridge"),
        ("tuned", "dependencies head=ridge"),
        ("tuned", "dependencies transfer from the base"),
        ("tuned", "similarity text=sample"),
    ]
    for stage, job in staged:
        is_cheap = re.search("ridge|transfer|similarity", job.description)
        assert (stage <= Stage.CONVEX_PROBES) == bool(is_cheap)
    encoders = [job.encoder for _, job in in_stages(study.jobs, by_model=True)]
    assert encoders == [job.encoder for job in study.jobs]


@pytest.mark.parametrize("cores", [1, 3])
def test_each_batch_is_encoded_on_one_thread_however_many_cores_are_granted(cores):
    def count_threads(_, batch):
        return batch, torch.get_num_threads()

    with granted(Grant(cores, one_thread_per_batch=True)):
        batches = map_in_threads(count_threads, torch.nn.Identity(), "ab", torch.device("cpu"))
        assert list(batches) == [("a", 1), ("b", 1)]


def test_a_job_gives_way_if_those_beside_it_fill_the_store(tiny_bert, monkeypatch):
    monkeypatch.setattr("probing.store.store.FeatureStore.make_room", lambda *_: False)
    with granted(Grant(1, True, is_alone=False)), pytest.raises(Crowded):
        probing.run_probe(tiny_bert, "pos", "top", {"data": "sample", "data.limit": 20})


def test_a_study_refuses_a_launcher_for_other_machines(tiny_bert):
    with pytest.raises(ProbingError, match="launcher=basic"):
        compose_settings("study", [f"base={tiny_bert}", "launcher=slurm"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "is_queued"),
    [
        (["-m"], True),
        (["launcher=basic"], False),
        (["hydra/launcher=basic", "-m"], False),
        (["trainer.threads=2", "-m"], False),
        (["trainer.accelerator=cuda", "-m"], False),
    ],
)
def test_a_sweep_runs_side_by_side_unless_the_user_says_otherwise(
    two_cores, train, monkeypatch, words, is_queued
):
    queued = []

    def run_queued(queue, _):
        queued.extend(queue)
        return [JobState(job.name, "done") for job, _ in queue]

    monkeypatch.setattr(local_sweep, "run_queued", run_queued)
    monkeypatch.setattr("probing.cli.launch.analyse", lambda _: None)
    assert train(*SMALL_PROBES, "seed=0,1", *words).code == 0
    assert len(queued) == (2 if is_queued else 0)


@pytest.mark.slow
def test_a_sweep_on_two_cores_encodes_once_and_survives_failed_jobs(two_cores, train):
    done = train(*SMALL_PROBES, "probe=layer", "probe.layer=1,7,2", "seed=0,-1", "-m")
    assert done.code == 1 and job_counts(done.out) == {"done": 2, "failed": 4}
    assert done.err.count("Ended after") == 3 and "Traceback" not in done.err
    assert done.out.count("Results: ") == 2
    encoded = sorted(tokens for _, tokens in measured("outputs").values())
    assert encoded[0] == 0 < encoded[1]


@pytest.mark.slow
def test_a_study_reports_early_and_finds_the_same_on_any_number_of_cores(
    two_cores, tiny_bert, sample_as_real_text, monkeypatch, capsys
):
    early_pages = []

    def write_early_report(*arguments, write=early_reports.write_early_report):
        report = write(*arguments)
        early_pages.append(Path("outputs/report/index.html").read_text())
        return report

    tuned = save_tiny("tuned", seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(early_reports, "_SECONDS_WORTH_AN_EARLY_REPORT", 0)
        patch.setattr(early_reports, "write_early_report", write_early_report)
        report = probing.run_study(
            tiny_bert, tuned, ["pos"], settings=SMALL_STUDY | {"logger": "wandb"}
        )
    out, err = capsys.readouterr()
    assert "Ended after" in err and out.index("So far: ") < out.index("Still to come: ")
    assert err.count("wandb sync") == 1 and err.count("Device: ") <= 2  # bf16 and float32.
    notes = [line.split("] ")[-1] for line in lines_with("Note", err)]
    assert notes and len(set(notes)) == len(notes)
    assert "edge probes (" in early_pages[0] and "Still to come" in early_pages[0]
    assert "Still to come" not in report.page.read_text()
    workers = [child for child in psutil.Process().children() if "Loky" in str(child.cmdline())]
    assert workers == []
    logged = offline_runs()
    assert len(logged) == len(measured("outputs")) + 1  # And one for the final report.
    assert {run.exit_code for run in logged} == {0} and len({run.group for run in logged}) == 1

    monkeypatch.setenv("PROBING_CACHE", "other cache")
    in_turn = SMALL_STUDY | {"launcher": "basic", "output_dir": "in turn"}
    report_in_turn = probing.run_study(tiny_bert, tuned, ["pos"], settings=in_turn)
    # The last sentence is a command, which names the output folder.
    assert report_in_turn.findings[:-1] == report.findings[:-1] != []
    assert "Ended after" not in capsys.readouterr().err
    assert measured("in turn") == measured("outputs")


@pytest.mark.slow
def test_the_command_of_a_study_takes_the_basic_launcher_and_is_no_sweep(command, monkeypatch):
    launchers = []
    monkeypatch.setattr("probing.study._study", lambda study: launchers.append(study.launcher))
    for words in ([], ["launcher=basic"]):
        done = command("study", "base=any", *words)
        assert (done.code, done.out, done.err) == (0, "", "")
    assert launchers == [None, "basic"]
