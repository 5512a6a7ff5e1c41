"""The README and each guide run from top to bottom, on tiny models."""

import re
import shlex
import shutil
import sys
import tomllib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch

import probing
import reproduction.__main__
from tests.support import trainings
from tests.support.manual import (
    GUIDES,
    README,
    ROOT,
    Step,
    compose_first_job,
    made_small,
    provide_tuned,
    save_readers_files,
    steps_of,
)

# Their arguments are checked all the same.
CANNOT_RUN_HERE = {
    r"make test$": "It runs this very test.",
    r"make paper": "It takes hours. tests/reproduction runs it at its trial size.",
    r"pip install '\.\[\w+\]'$": "It would change the environment.",
    r".* launcher=slurm ": "It needs Slurm. `make test-slurm` starts one, and runs such a sweep.",
    r"python -m probing\.dashboard ": "It needs a W&B login.",
}
SMALL_STUDY = {
    "data": "sample",
    "mdl_tasks": 0,
    "texts": [],
    "locate_texts": 5,
    "overrides": ["recipe.max_steps=2"],
}


def cannot_run(step):
    return not step.is_python and any(re.match(pattern, step.code) for pattern in CANNOT_RUN_HERE)


def behind_make_run():
    makefile = (ROOT / "Makefile").read_text()
    return Step(re.search(r"\nrun:.*\n\t\$\(BIN\)/(.*) \$\(ARGS\)", makefile)[1])


def trainers():
    """Stand in for the reader's two trainers, whose other arguments the guide leaves out."""

    def trainer(fit, folder):
        return lambda _, callbacks: fit(trainings.tiny_model(), folder, callbacks)

    lightning = partial(trainings.fit, default_root_dir="lightning")
    return {
        "transformers": SimpleNamespace(Trainer=trainer(trainings.train, "YOUR_TRAINING_FOLDER")),
        "lightning": SimpleNamespace(Trainer=trainer(lightning, "lightning")),
    }


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    return save_readers_files(tmp_path_factory.mktemp("reader"))


@pytest.fixture
def follow(readers_files, command, monkeypatch):
    """Return a function that runs a page's steps, and returns the variables of its Python."""
    shutil.copytree(readers_files, ".", dirs_exist_ok=True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(probing, "run_study", partial(probing.run_study, settings=SMALL_STUDY))
    small_repair = {"data": "sample", "texts": 20, "data.subsample": 20}
    monkeypatch.setattr(
        probing, "repair_model", partial(probing.repair_model, settings=small_repair)
    )
    variables = trainers()

    def run(step):
        provide_tuned(step)
        if step.is_python:
            exec(step.code, variables)
        elif step.code.startswith("cp "):
            _, pattern, copy = shlex.split(step.code)
            (file,) = Path().glob(pattern)
            shutil.copy(file, copy)
        else:
            name, *overrides = step.probing_words
            done = command(name, *made_small(name, overrides))
            assert done.code == 0, f"{step.code}\n{done.err}"

    def follow_page(page):
        for step in steps_of(page):
            if not cannot_run(step):
                run(behind_make_run() if step.code == "make run" else step)
        return variables

    return follow_page


def verdicts_of_repairs():
    folders = Path("outputs/runs").glob("repair-*")
    return [probing.load_result(folder).record["verdict"] for folder in folders]


def check_readme(_):
    kinds = {row["kind"] for row in probing.load_results("outputs")}
    assert kinds >= {"edge", "intervene", "diff", "repair"}
    assert Path("outputs/report/index.html").is_file()


def check_texts(variables):
    assert ((variables["scores"] > 0) == [False, True] * 40).mean() > 0.9


def check_comparison(variables):
    assert variables["report"].page.is_file() and "repaired" in verdicts_of_repairs()


def check_repair(variables):
    assert Path(variables["result"].record["checkpoint"], "model.safetensors").is_file()


def check_callbacks(_):
    assert trainings.recorded("lightning").result.is_finished
    assert Path("YOUR_TRAINING_FOLDER/probing/report/index.html").is_file()


def check_chat(variables):
    probe, live = variables["probe"], variables["live"]
    assert probe.labels == ["unsafe"] and len(variables["replies"]) == 2
    assert live.flagged.tolist() == (live.scores > probe.threshold).tolist()
    assert not torch.equal(variables["steered"], variables["output"])


CHECKS = {
    "README.md": check_readme,
    "texts.md": check_texts,
    "compare.md": check_comparison,
    "repair.md": check_repair,
    "callbacks.md": check_callbacks,
    "chat.md": check_chat,
}


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_from_top_to_bottom(page, follow):
    variables = follow(page)
    if page.name in CHECKS:
        CHECKS[page.name](variables)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_every_step_is_run_or_has_a_reason_not_to_be(page):
    steps = steps_of(page)
    assert steps
    for step in steps:
        can_run = step.is_python or step.probing_words or re.match("cp |make run$", step.code)
        assert can_run or cannot_run(step), f"No test runs: {step.code}"


def test_steps_are_found_in_blocks_lists_and_tables():
    Path("page.md").write_text(
        "Use `probing.train`, with `task=pos`:\n\n    probing train \\\n        seed=1  # Or 2.\n\n"
        "1. `python -m probing.diff base=a`\n\n| `probing.locate base=b` |\n\n"
        '```sh\nls\n```\n\n```json\n{"a": 1}\n```\n\n```python\nif a:\n\n    b()\n```\n'
    )
    assert [step.probing_words or step.code for step in steps_of(Path("page.md"))] == [
        ["train", "seed=1"],
        ["diff", "base=a"],
        ["locate", "base=b"],
        "ls",
        "if a:\n\n    b()\n",
    ]
    assert README in GUIDES and set(CHECKS) <= {page.name for page in GUIDES}


@pytest.mark.parametrize(
    "step",
    [step for page in GUIDES for step in steps_of(page) if cannot_run(step)],
    ids=lambda step: step.code,
)
def test_a_step_that_cannot_run_here_is_accepted(step, monkeypatch):
    words = shlex.split(step.code)
    if step.probing_words:
        name, *overrides = step.probing_words
        assert compose_first_job(name, overrides)
    elif words[0] == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        assert words[-1].strip(".[]") in project["optional-dependencies"]
    elif words[1] == "paper":
        arguments = words[2].removeprefix("ARGS=").split() if words[2:] else []
        parsed = []
        monkeypatch.setattr(sys, "argv", ["reproduction", *arguments])
        monkeypatch.setattr(reproduction.__main__, "_reproduce", parsed.append)
        reproduction.__main__.main()
        assert parsed
    else:
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
