"""Each command ends with another, which works when it is pasted into a shell."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from probing import registry
from probing.cli.composing import compose_settings, model_options
from probing.reporting.suggested_command import NextStep, model_argument, repeat_step
from probing.runs.settings import ModelOptions
from tests.support.messages import ending_of, suggested_command
from tests.support.models import save_tiny
from tests.support.reading import FIXTURES

AWKWARD = "it's $HOME, é=[1]"
SMALL = ("data=sample", "data.limit=20")


def test_a_shell_hands_on_the_users_text_unchanged():
    line = NextStep("", "train", {"data.train": AWKWARD}).line()
    arguments = line.partition("probing.train ")[2]
    shell = subprocess.run(f"printf %s {arguments}", shell=True, capture_output=True, text=True)
    assert shell.stdout == f'data.train="{AWKWARD}"'


def test_a_repeated_command_replaces_keys_drops_force_and_keeps_its_overrides_together():
    typed = ["probe.layer=3", "force=true", "probe.dropout=0", "--config-dir", "mine"]
    step = repeat_step("", "train", {"probe.layer": None, "probe": "top"})
    expected = ["probe.dropout=0", "probe=top", "--config-dir", "mine"]
    assert shlex.split(step.line(typed))[3:] == expected


def test_a_command_starts_as_the_last_one_did(monkeypatch, tmp_path):
    script = tmp_path / "probing"
    script.touch(mode=0o755)
    step = NextStep("", "report", {})
    monkeypatch.setenv("PATH", "")
    assert shlex.split(step.line()) == [sys.executable, "-m", "probing.report"]
    monkeypatch.setattr(sys, "argv", [str(script)])
    assert shlex.split(step.line()) == [str(script), "report"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert step.line() == "probing report"


def test_a_model_keeps_its_options_as_an_argument():
    model = ModelOptions(AWKWARD, revision="step10", revert=[1, 2], base="my base", max_length=64)
    assert model_options(model_argument(model)) == model


def test_a_sweep_ends_with_one_command_which_reports_on_it(train, command):
    done = train(*SMALL, "recipe.max_steps=1", "seed=0,1", "output_dir=out", "launcher=basic")
    assert done.out.count("Next, to") == 1 and done.err.count("Data: ") == 1
    name, words = suggested_command(done.out)
    assert name == "report" and command(name, *words).code == 0
    assert Path("out/report/index.html").is_file()


def test_a_report_ends_with_its_answer_a_command_and_its_path(train, command, sample_as_real_text):
    assert train(*SMALL, "task=pos", "head=ridge", "output_dir='my runs'").code == 0
    done = command("report", "output_dir='my runs'", "logger=none")
    assert done.out.splitlines()[-1] == f"Report: {Path('my runs/report/index.html')}"
    assert "Caution" not in done.out.split("\n\n")[-1]
    name, words = suggested_command(done.out)
    settings = compose_settings(registry.commands()[name].config_name, words)
    assert (settings.output_dir, settings.logger.name) == ("my runs", "none")


def test_convert_leads_to_check_and_check_to_train(command, quick):
    output = "output='my file.json'"
    done = command("convert", "task=pos", f"input={FIXTURES / 'words.conllu'}", output)
    name, words = suggested_command(done.out)
    checked = command(name, *words, *quick, "data.dev='my file.json'", "data.units=row")
    assert name == "check" and checked.code == 0, checked.err
    name, words = suggested_command(checked.out)
    assert name == "train" and command(name, *words).code == 0


def test_check_has_its_own_help(command):
    for arguments in (["--help"], ["seed=1", "--help"]):
        assert command("check", *arguments).out.splitlines()[1].startswith("  probing check ")


def test_an_error_is_all_that_a_failed_run_prints(train):
    done = train("data.train=absent.csv")
    assert done.code == 1 and done.err.startswith("Error: ") and done.err.count("Error") == 1


@pytest.mark.slow
@pytest.mark.parametrize("folder", registry.registrations())
def test_the_suggested_command_runs(folder, command, sample_as_real_text):
    registration = registry.registrations()[folder]
    base = save_tiny(Path("my base"), model_class=transformers.AutoModelForMaskedLM)
    tuned = save_tiny(Path("my tuned"), seed=1, model_class=transformers.AutoModelForMaskedLM)
    example = [word.replace("${model.path}", f"'{base}'") for word in registration.example.split()]
    usual = [f"model.path='{tuned}'", "logger=none", "output_dir='my runs'"]
    done = command(registration.command.name, *usual, *example)
    assert done.code == 0, done.err
    ending = ending_of(done.out)
    assert "my tuned" in ending.answer

    # A whole study takes minutes. Its plan finds every model and reads all the data.
    shortened = (
        ["plan_only=true", "tasks=[pos]", "data=sample"] if ending.command == "study" else []
    )
    followed = command(ending.command, *ending.words, *shortened)
    assert followed.code == 0, followed.err
    assert not Path("outputs").exists()
