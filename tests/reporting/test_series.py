"""Series of checkpoints: how they are named, ordered, saved and drawn."""

import csv
import shutil
from pathlib import Path

import pytest

from probing.cli.composing import build, compose_settings, model_options
from probing.errors import ProbingError
from probing.runs.series import tuned_models
from probing.runs.settings import ModelOptions
from probing.studies.jobs import Study
from probing.terminal import Notes
from tests.support.models import save_tiny
from tests.support.reading import write


def expanded(*names):
    return tuned_models(names, ModelOptions("the-base"), model_options, Notes(silent=True))


@pytest.fixture
def trainer_folder():
    for step in (120, 180, 60):
        Path(folder := f"out/checkpoint-{step}").mkdir(parents=True)
        write(f"{folder}/config.json", "{}")
        write(f"{folder}/model.safetensors", str(step))
    Path("out/runs").mkdir()


def test_checkpoints_come_in_the_order_of_their_steps(trainer_folder):
    listed = [f"out/checkpoint-{step}" for step in (120, 180, 60)]
    for names in (["out"], ["out/*"], [str(Path("out/check*").absolute())], listed):
        assert [(x.step, x.tokenizer) for x in expanded(*names)] == [
            (x, "the-base") for x in (60, 120, 180)
        ]
    with pytest.raises(ProbingError, match=r"out/epoch\*"):
        expanded("out/epoch*")


def test_a_final_model_stands_in_for_the_checkpoint_that_it_equals(trainer_folder):
    shutil.copytree("out/checkpoint-180", "out", dirs_exist_ok=True)
    write("out/vocab.txt", "a")
    found = [(x.label, x.step, x.series, x.tokenizer) for x in expanded("out")]
    assert found[1:] == [("out/checkpoint-120", 120, "out", "out"), ("out", 180, "out", None)]


def test_hub_revisions_are_a_series():
    found = expanded("pythia-70m@step1000", "pythia-70m@step64", "org/other@main")
    assert [(x.label, x.revision, x.step) for x in found] == [
        ("pythia-70m@step64", "step64", 64),
        ("pythia-70m@step1000", "step1000", 1000),
        ("other@main", "main", None),
    ]
    assert found[0].path == found[0].series == "EleutherAI/pythia-70m"


@pytest.mark.parametrize(
    ("path", "step", "series"),
    [
        ("google/multiberts-seed_0-step_20k", 20_000, "google/multiberts-seed_0"),
        ("run/epoch=1-step=120-val_loss=0.40.ckpt", 120, "run"),
        ("run/global_step500", 500, "run/global"),
        ("run/seed-1", None, None),
    ],
)
def test_a_step_is_read_from_a_name(path, step, series):
    assert (ModelOptions(path).step, ModelOptions(path).series) == (step, series)


def test_an_adapter_from_another_machine_takes_the_given_base(trainer_folder):
    write("out/checkpoint-60/adapter_config.json", '{"base_model_name_or_path": "/gone/bert"}')
    write("out/vocab.txt", "a")
    assert [(x.base, x.tokenizer) for x in expanded("out")[:2]] == [
        ("the-base", "out"),
        (None, "out"),
    ]


def test_a_study_keeps_two_versions_of_one_path_apart(tiny_bert):
    other = save_tiny("other", seed=1)
    tuned = f"tuned=['model.path={tiny_bert} model.base={other} model.revert=1']"
    settings = compose_settings("study", [f"base={tiny_bert}", tuned, "tasks=[pos]", "texts=[]"])
    study = Study(settings, compose_settings, build, model_options)
    (name,) = study.jobs[-1].settings.transfer.models
    assert (
        study.loaders.options(name).revert == [1] and study.jobs[-1].settings.model.revert is None
    )


@pytest.mark.slow
def test_a_saved_series_is_studied_against_its_steps(command, tiny_bert, sample_as_real_text):
    shared = ["data=sample", "logger=none", "precision=32"]
    tuning = ["data.limit=32", "training.max_steps=12", "training.learning_rate=0.01"]
    done = command("finetune", f"model.path={tiny_bert}", *shared, *tuning, "training.series=3")
    (folder,) = done.folder.glob("*-series")
    weights = (
        Path(x, "model.safetensors") for x in (folder / "checkpoint-12", done.record["checkpoint"])
    )
    assert len({x.read_bytes() for x in weights}) == 1

    small = ["tasks=[pos]", "mdl_tasks=0", "data.limit=30", "locate_texts=10", "pool=1"]
    models = [f"base={tiny_bert}", f"tuned={folder}", "overrides=['head=ridge']"]
    done = command("study", *models, *shared, *small)
    assert done.code == 0, done.err

    def steps(figure):
        with Path(f"outputs/report/figures/steps_{figure}.csv").open(encoding="utf-8-sig") as file:
            return list(dict.fromkeys(row["x"] for row in csv.DictReader(file)))

    assert steps("scores") == steps("layers") == steps("similarity") == ["0", "4", "8", "12"]
    assert steps("behaviour") == ["4", "8", "12"]
    findings = done.out.split("What changed from")[1]
    assert "checkpoint-12" in findings and "checkpoint-8" not in findings
    assert Path("outputs/report/figures/reverted_blocks.csv").is_file()
