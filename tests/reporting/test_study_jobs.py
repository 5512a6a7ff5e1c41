"""Which rows a study's jobs take, and what their rows and the report say of them."""

from pathlib import Path

import pytest

import probing
from probing.cli.composing import build, compose_settings, model_options
from probing.pipeline import find_runs
from probing.reporting.summary import summarize
from probing.studies.jobs import Study
from tests.reporting.support import assembled, values_of
from tests.support import vectors
from tests.support.models import save_tiny
from tests.support.wandb_runs import offline_runs

SAMPLE = {"data": "sample", "data.limit": 60, "precision": "32", "head": "ridge"}


@pytest.mark.parametrize(
    ("task", "limit", "subsample"),
    [
        ("sorted.csv", None, 500),
        ("task=custom data.train=sorted.csv", None, 500),
        ("task=sentiment data.train=sorted.csv data.limit=40", None, 40),
        ("task=custom data.train=sorted.csv data.subsample=40", None, 40),
        ("pos", 500, None),
    ],
)
def test_a_study_draws_at_random_from_a_users_own_file(tiny_bert, task, limit, subsample):
    settings = compose_settings("study", [f"base={tiny_bert}", f"tasks=['{task}']"])
    jobs = Study(settings, compose_settings, build, model_options).jobs
    sizes = {(job.settings.data.limit, job.settings.data.subsample) for job in jobs}
    assert sizes == {(limit, subsample)}


def test_a_transfer_jobs_row_shows_the_tuned_models_score(tiny_bert):
    other = save_tiny("other", seed=1)
    record = probing.run_probe(tiny_bert, "pos", "top", SAMPLE | {"transfer.models": other}).record
    row = summarize(find_runs(Path("outputs")).runs[0]).headline
    attempts = record["transfer"][0]["attempts"]
    assert all(f"{attempt['metrics']['f1']:.1%}" in row for attempt in attempts.values())
    assert f"{record['metrics']['test']['f1']:.1%}" not in row


@pytest.mark.slow
def test_the_generated_sample_is_named_and_supports_no_finding(tiny_bert):
    def findings():
        report = assembled(tiny_bert)
        return [*(finding.text for finding in report.findings), *report.questions]

    label, other = "sentiment (generated sample)", save_tiny("other", seed=1)
    settings = SAMPLE | {"transfer.models": other, "logger": "wandb"}
    result = probing.run_probe(tiny_bert, "sentiment", settings=settings)
    assert label in result._repr_html_() and label in probing.load_results()._repr_html_()
    names = {(row["task_name"], row["task_label"]) for row in probing.load_results()}
    assert names == {("sentiment", label)}
    (logged,) = offline_runs()
    assert label in logged.name and logged.config["task_label"] == label

    probing.compare_models(tiny_bert, other, "sample", {"tokens": 50})
    assert findings() == []
    report = assembled(tiny_bert)
    assert report.overview is None
    assert all("generated sample" in row["row"] for row in values_of(report, "data"))

    texts = [f"the {word} saw {number}" for number in range(150) for word in ("horse", "farmer")]
    vectors.write_table("own.csv", text=texts, label=["a", "b"] * 150)
    probing.run_probe(tiny_bert, data="own.csv", settings={"head": "ridge", "precision": "32"})
    opening = " ".join(findings())
    assert "own.csv" in opening and "sample" not in opening and "RSA" not in opening
