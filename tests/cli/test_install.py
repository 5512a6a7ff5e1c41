"""The built wheel, used from an empty folder."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from probing.__main__ import executable

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_every_file_and_runs_the_sweep(tmp_path, quick):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", REPOSITORY]
    subprocess.run(build, check=True, capture_output=True)
    site, empty = tmp_path / "site", tmp_path / "empty"
    zipfile.ZipFile(next(Path("dist").glob("*.whl"))).extractall(site)
    for ours, packaged in [
        ("conf", "probing/conf"),
        ("multirun", "probing/conf/multirun"),
        ("probing", "probing"),  # With the report's templates, and the corpora's manifests.
    ]:
        for path in (REPOSITORY / ours).rglob("[!.]*"):
            if path.is_file() and path.suffix != ".pyc":
                assert (site / packaged / path.relative_to(REPOSITORY / ours)).is_file()

    empty.mkdir()
    small = ("data.limit=10", "recipe.max_steps=1")
    script = "import probing.train as t; print(t.__file__); t.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *quick, "multirun=layer_modes", *small],
        cwd=empty,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site))
    assert len(list(empty.glob("outputs/runs/*/result.json"))) == 6
    assert [path.name for path in empty.iterdir()] == ["outputs"]

    (installed,) = metadata.distributions(path=[str(site)])
    (entry_point,) = installed.entry_points.select(group="console_scripts")
    assert (entry_point.name, entry_point.load()) == ("probing", executable)


def test_a_checkout_without_symlinks_finds_the_saved_sweeps(monkeypatch):
    for name in ("probing", "multirun", "conf"):
        shutil.copytree(REPOSITORY / name, name, symlinks=True)
    Path("conf/multirun").unlink()
    Path("conf/multirun").write_text("../multirun")  # As git writes it on Windows.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    command = [sys.executable, "-m", "probing.train", "multirun=paper_trees", "--cfg", "all"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "tree_distance,tree_depth" in shown and "mode: layerwise" in shown
