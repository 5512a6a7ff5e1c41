"""A user's own config files are used or refused, and never ignored."""

from pathlib import Path

import pytest
import yaml

from probing import ProbingError
from probing.cli.composing import CONF, compose_settings

LINEAR_HEAD = {"_target_": "probing.probes.heads.LinearHead"}


def write_option(path, content):
    Path(path).parent.mkdir(parents=True)
    Path(path).write_text(yaml.safe_dump(content))


@pytest.mark.parametrize(
    "search_path",
    ["--config-dir=mine", "hydra.searchpath=[file://mine]", "hydra.searchpath=[pkg://mine]"],
)
def test_a_file_named_like_a_built_in_option_is_refused(command, search_path, monkeypatch):
    write_option("mine/head/logistic.yaml", LINEAR_HEAD)
    Path("mine/__init__.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    done = command("train", "task=pos", "head=logistic", search_path)
    assert done.code == 1 and "logistic.yaml" in done.err


def test_the_functions_refuse_such_a_file_too():
    write_option("mine/head/logistic.yaml", LINEAR_HEAD)
    with pytest.raises(ProbingError, match=r"logistic\.yaml"):
        compose_settings("config", ["head=logistic", "hydra.searchpath=[file://mine]"])


def test_a_recipe_that_lacks_a_key_is_refused_by_that_key():
    recipe = yaml.safe_load((CONF / "recipe/jiant.yaml").read_text())
    del recipe["schedule"]
    write_option("mine/recipe/copied.yaml", recipe)
    with pytest.raises(ProbingError, match=r"recipe\.schedule"):
        compose_settings("config", ["recipe=copied", "hydra.searchpath=[file://mine]"])
