import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import probing
from probing.cli.composing import compose_settings
from probing.cli.reports import catalogue_of
from probing.metrics.metric import F1
from probing.reporting.conditions import difference
from reproduction import running
from reproduction.__main__ import main
from reproduction.evidence import Evidence
from reproduction.jobs import BASE, jobs_of
from reproduction.overrides import taken_by
from reproduction.page import PUBLISHED_PAGE, write_page
from reproduction.published import TABLE_2
from reproduction.records import COMMITTED, CorpusSummary, Record, RecordFolder
from reproduction.sizes import SIZES

ROOT = Path("outputs/paper-trial")


def make_paper(monkeypatch, *words):
    """Run the command, and return the config of each run that it asked for."""
    configs = []

    def compose(config, overrides):
        configs.append(config)
        return compose_settings(config, overrides)

    monkeypatch.setattr(running, "compose_settings", compose)
    monkeypatch.setattr(sys, "argv", ["", "--size=trial", *words])
    main()
    return configs


@pytest.mark.slow
def test_from_nothing_to_the_page_and_again_without_the_outputs(tiny_bert, monkeypatch):
    words = [f"--base={tiny_bert}", "precision=32", "tasks=[dependencies,tree_depth]"]
    words.append("cache.budget_gb=1")  # A fine-tuning has no such key.
    make_paper(monkeypatch, *words)
    page = (ROOT / "reproduction.md").read_text()
    assert "| *paper* | *93.0* | *−13.1* | *−15.7* | *−2.5* | *−3.9* | *+2.4* † |" in page
    results = page[page.index("## The models and the data") : page.index("## The claims")]
    assert "not run" not in results.lower()
    assert "| 2 epochs over 16 examples, at a rate of 0.0001 |" in page
    assert "| 12 / 12 / 12 | no |" in page
    assert (ROOT / "reproduction/rsa.png").is_file()

    # The records give the same paired interval as the whole runs do in a report.
    records = RecordFolder(ROOT / "records")
    runs = {
        (run.result.fingerprints["weights"], run.result.mode.name): run
        for run in catalogue_of(ROOT, tiny_bert.name)[0].runs
        if run.result.kind == "edge" and not (run.result.control or run.result.mdl)
    }
    weights = {record.job.model: record.checkpoint for record in records.read_all()}
    expected = difference({0: runs[weights["Dep"], "top"]}, {0: runs[weights[BASE], "lexical"]}, F1)
    evidence = Evidence(records.read_all())
    change = evidence.estimate("dependencies", [("top", "Dep")], [("lexical", BASE)])
    assert change.value == pytest.approx(expected.value) and expected.value != 0
    assert change.interval == pytest.approx(expected.interval)
    assert evidence.rsa("MNLI", "sample")[0].value == pytest.approx(1, abs=0.01)

    shutil.rmtree(ROOT / "runs")
    assert make_paper(monkeypatch, *words) == []
    (ROOT / "records/Dep/table_2-dependencies-top-seed0.json").unlink()
    assert make_paper(monkeypatch, *words) == ["finetune", "config"]
    assert (ROOT / "reproduction.md").read_text() == page


def made_up(job, checkpoint="a", tp=(1, 2, 3)):
    return Record(
        job=job,
        model_name="model",
        checkpoint=checkpoint,
        method=1,
        precision="32",
        seconds=1,
        corpus=CorpusSummary("corpus", "A corpus", {"test": 3}, "no"),
        counts={0: {"tp": list(tp), "fp": [1, 1, 0], "fn": [0, 1, 1]}},
        scores={"rsa": [1.0, 0.5]},
        rsa_intervals=[None, None],
    )


@pytest.mark.parametrize(("recorded", "left"), [(15, 0), (16, 16)])
def test_a_lost_checkpoint_costs_only_its_incomplete_columns(tmp_path, recorded, left):
    records = RecordFolder(tmp_path)
    jobs = jobs_of("Dep", SIZES["whole"])
    first_rsa = next(job for job in jobs if job.experiment == "rsa")
    other_model = jobs_of("MNLI", SIZES["whole"])[0]
    for job in (*jobs[:recorded], first_rsa, other_model):
        records.write(made_up(job, "lost"))

    assert records.drop_incomplete_columns(jobs, "lost") == []
    records.drop_incomplete_columns(jobs, "new")
    assert {record.job for record in records.read_all()} == {*jobs[:left], other_model}


def test_the_page_says_which_table_read_which_checkpoint(tmp_path):
    jobs = jobs_of("Dep", SIZES["whole"])
    rsa = next(job for job in jobs if job.experiment == "rsa")
    base = jobs_of(BASE, SIZES["whole"])[0]
    records = [made_up(base), made_up(jobs[0], "lost"), made_up(rsa, "new")]
    write_page(records, tmp_path / "page.md", "whole")
    assert "`lost` for Table 2; `new` for RSA" in (tmp_path / "page.md").read_text()


def test_the_page_says_which_runs_are_missing(tmp_path):
    size = SIZES["whole"]
    jobs = [*jobs_of(BASE, size)[:3], *jobs_of("Dep", size, tasks=[])[:1]]
    jobs += jobs_of("public-base", size)
    write_page([made_up(job) for job in jobs], tmp_path / "page.md", "whole")
    page = (tmp_path / "page.md").read_text()
    assert "- base: 37 of 40 runs for Table 2, 2 of 2 runs for the tree probes and 3 of 3" in page
    assert "1 of 2 runs for RSA" in page
    assert "- public-base:" not in page


def test_a_sum_of_differences_has_its_closed_form():
    size = SIZES["whole"]
    jobs = [*jobs_of(BASE, size)[:2], *jobs_of("Dep", size)[:2]]  # mix and top, of each
    hits = [2, 4, 6, 18]
    evidence = Evidence([made_up(job, tp=(n, 0, 0)) for job, n in zip(jobs, hits, strict=True)])
    base_mix, base_top, tuned_mix, tuned_top = (2 * n / (2 * n + 4) for n in hits)
    added, taken = [("top", "Dep"), ("mix", BASE)], [("top", BASE), ("mix", "Dep")]
    expected = tuned_top + base_mix - base_top - tuned_mix
    assert evidence.contrast("pos", added, taken).value == pytest.approx(expected)


def test_records_of_other_settings_or_methods_are_refused(tmp_path):
    records = RecordFolder(tmp_path)
    mix, top = jobs_of(BASE, SIZES["whole"])[:2]
    records.write(made_up(mix))
    with pytest.raises(probing.ProbingError, match="--output"):
        records.read(jobs_of(BASE, SIZES["small"])[0])
    evidence = Evidence([made_up(mix), replace(made_up(top), method=2)])
    with pytest.raises(probing.ProbingError, match="method"):
        evidence.contrast("pos", [("top", BASE)], [("mix", BASE)])


def test_a_setting_goes_to_the_runs_that_have_it():
    words = ["cache.budget_gb=9", "recipe=jiant", "training.epochs=3", "trainer=cpu", "typo=1"]
    assert taken_by("train", words) == [*words[:2], *words[3:]]
    assert taken_by("finetune", words) == words[2:]


@pytest.mark.parametrize(
    ("word", "is_committed"),
    [("trainer.threads=1", True), ("recipe.max_steps=8", False), ("training.epochs=1", False)],
)
def test_other_settings_never_reach_the_committed_records(monkeypatch, word, is_committed):
    asked = []

    def stop(reproduction, models):
        asked.append((reproduction, models))
        raise KeyboardInterrupt

    monkeypatch.setattr(running.Reproduction, "run_missing_jobs", stop)
    monkeypatch.setattr(sys, "argv", ["", word, "--only=Dep,MNLI", "tasks=[pos]"])
    with pytest.raises(SystemExit):
        main()
    ((reproduction, models),) = asked
    assert models == ["Dep", "MNLI"]
    assert (reproduction.records.path == COMMITTED) == is_committed
    if word.startswith("recipe"):
        assert reproduction.missing_jobs(BASE)[0].overrides[-1] == word


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
def test_each_size_composes(size):
    for job in jobs_of("Dep", size, ["srl"])[:: len(size.seeds)]:
        words = ["other.path=."] if job.experiment == "rsa" else []
        config = "similarity" if job.experiment == "rsa" else "config"
        assert compose_settings(config, [*words, *job.overrides]).seed == job.seed
    for task, overrides in size.tuning.items():
        settings = compose_settings("finetune", [f"downstream={task}", *overrides])
        assert settings.downstream.name == task


def test_the_committed_records_belong_to_the_plan_and_give_their_scores():
    records = RecordFolder(COMMITTED).read_all()
    for record in records:
        if record.job.experiment != "tuning":
            assert record.job in jobs_of(record.job.model, SIZES["whole"])
        if record.job.experiment == "table_2":
            assert F1.compute(record.counts[0]) == pytest.approx(record.scores["f1"][0])


def test_the_published_page_is_what_the_committed_records_give(tmp_path):
    page = Path(shutil.copy(PUBLISHED_PAGE, tmp_path))
    write_page(RecordFolder(COMMITTED).read_all(), page, "whole")
    assert page.read_text(encoding="utf-8") == PUBLISHED_PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("document", "tasks"),
    [("docs/scores.md", TABLE_2), ("README.md", ["dependencies", "relations"])],
)
def test_the_documented_scores_are_the_recorded_ones(document, tasks):
    lines = (PUBLISHED_PAGE.parents[1] / document).read_text(encoding="utf-8").splitlines()
    evidence = Evidence(RecordFolder(COMMITTED).read_all())
    for task in tasks:
        row = next(line for line in lines if line.startswith(f"| {task} |"))
        documented = [cell.split()[0] for cell in row.strip("|").split("|")[-4:]]
        probes = ["top", "mix", "lexical", "top-random"]
        recorded = [evidence.estimate(task, [(probe, BASE)]).value for probe in probes]
        assert documented == [f"{100 * score:.1f}" for score in recorded]
