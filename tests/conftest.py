import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    PROBING_OFFLINE="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    OMP_NUM_THREADS="1",
    COLUMNS="200",
)
for name in (
    "PROBING_CORPORA_MIRROR",
    "PROBING_GITHUB_MIRROR",
    "FORCE_COLOR",
    *(f"WANDB_{key}" for key in ("API_KEY", "PROJECT", "ENTITY", "RUN_GROUP", "DIR")),
):
    os.environ.pop(name, None)
REAL_CORPORA = os.environ.get("PROBING_CORPORA") and Path(os.environ["PROBING_CORPORA"]).resolve()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=11, help="how often tests/faults sends SIGKILL")


@pytest.fixture(scope="session", autouse=True)
def wandb_folders(tmp_path_factory):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PROBING_CORPORA", str(tmp_path / "corpora"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def unrendered_figures(request, monkeypatch):
    """Rendering is most of a report's time. Figures are still built; one module renders them."""
    if request.module.__name__.endswith("test_study_report"):
        return
    from matplotlib.figure import Figure
    from PIL import Image

    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: Image.new("1", (1, 1)).save(path))


@pytest.fixture
def sample_as_real_text(monkeypatch):
    """Lets the generated sample stand in for a corpus, in a test of a report's findings."""
    from probing.runs.result import Setup

    monkeypatch.setattr(Setup, "is_generated", False)


@pytest.fixture
def corpora(monkeypatch):
    """Call with the names of real corpora; skips if one is absent."""

    def require(*names):
        for name in names:
            if not REAL_CORPORA or not (REAL_CORPORA / name).is_dir():
                pytest.skip(f"PROBING_CORPORA does not point at a folder with {name}")
        monkeypatch.setenv("PROBING_CORPORA", str(REAL_CORPORA))
        return REAL_CORPORA

    return require


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.support.models import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny-bert"))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def folder(self):
        assert self.code == 0, self.err
        return Path(self.out.rsplit("Results: ", 1)[1].strip())

    @property
    def record(self):
        from probing.runs import record

        return record.read(self.folder)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `python -m probing.<name>` in this process, which saves importing torch again."""
    import importlib

    from hydra._internal.hydra import Hydra

    def mode(hydra, config_name, overrides, ask=Hydra.get_mode):
        """Hydra composes the config a second time for this, which is a sixth of a short run."""
        may_sweep = re.search("multirun|launcher|hydra", " ".join(overrides))
        return ask(hydra, config_name, overrides) if may_sweep else None

    monkeypatch.setattr(Hydra, "get_mode", mode)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        code = 0
        try:
            importlib.import_module(f"probing.{name}").main()
        except SystemExit as stop:
            code = stop.code or 0
        return Finished(code, *capsys.readouterr())

    return run


@pytest.fixture
def quick(tiny_bert):
    """Overrides for a run of about a second."""
    small = ["probe.projection=32", "recipe.max_steps=60", "recipe.warmup_steps=5"]
    return [f"model.path={tiny_bert}", "logger=none", "precision=32", *small]


@pytest.fixture
def train(command, quick):
    return lambda *overrides: command("train", *quick, *overrides)
