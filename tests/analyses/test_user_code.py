"""The code behind a user's `_target_` is part of a run's name."""

import copy
import importlib
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

import probing
from probing.runs import user_code
from tests.support import vectors

HEAD = """
import torch
from {package}.scale import SCALE

class Head(torch.nn.Linear):
    def __init__(self, width, labels):
        super().__init__(width, labels)

    def forward(self, spans):
        return super().forward(spans * SCALE)
"""


@pytest.fixture
def package(request, tmp_path, monkeypatch):
    """A package of the test's own, whose head reads nothing while its scale is 0."""
    name = request.node.name
    (folder := tmp_path / name).mkdir()
    (folder / "__init__.py").touch()
    (folder / "head.py").write_text(HEAD.format(package=name))
    (folder / "scale.py").write_text("SCALE = 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return name


def code_of(target):
    return user_code.find(SimpleNamespace(head={"inner": [{"_target_": target}]}))


def test_a_mended_head_is_computed_again(package):
    given = vectors.given(*vectors.planted(layers=2))
    given |= {"head": "linear", "head._target_": f"{package}.head.Head", "recipe.max_steps": 100}
    given |= {"recipe.warmup_steps": 5, "recipe.learning_rate": 0.01, "probe.projection": 16}

    def run():
        return probing.run_probe(None, "custom", "top", given)

    broken, repeated = run(), run()
    assert (broken.was_stored, repeated.was_stored) == (False, True)
    assert "stored" in repr(repeated) and "stored" in repeated._repr_html_()
    Path(package, "scale.py").write_text("SCALE = 1\n")
    mended = run()
    assert not mended.was_stored
    assert broken.record["metrics"]["test"]["auroc"] == 0.5
    assert mended.record["metrics"]["test"]["auroc"] > 0.75
    with pytest.warns(UserWarning, match="scale.py"):
        assert [row["run_id"] for row in probing.load_results()] == [mended.record["run_id"]]


def test_only_the_users_own_code_counts(package):
    target = f"{package}.head.Head"
    before = code_of(target).fingerprints
    assert {path.name for path in code_of(target).files.values()} == {
        "__init__.py",
        "head.py",
        "scale.py",
    }
    assert package not in sys.modules
    Path(package, "scale.py").write_text("SCALE=0  # A comment.\n")
    assert code_of(target).fingerprints == before
    assert code_of("probing.probes.heads.MLPHead").fingerprints == {}


def test_a_module_that_was_edited_after_its_import_is_reloaded(package):
    head = importlib.import_module(f"{package}.head")
    Path(package, "scale.py").write_text("SCALE = 20\n")
    user_code.reload_edited(code_of(f"{package}.head.Head"))
    assert head.SCALE == 20


def test_a_class_in_a_notebook_is_named_by_what_it_does(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))

    def after(cell):
        exec(cell, vars(notebook))
        return code_of("__main__.Head").fingerprints

    cell = "def scaled(x): return x * 2\nclass Head:\n def forward(self, x): return scaled(x.size)"
    first = after(cell)
    copy.deepcopy(notebook.Head())
    assert after("size = 3") == after(f"\n\n{cell}") == first
    assert after("def scaled(x): return x * 3") != first
