"""The choice of a device, with the hardware mocked."""

import os
import re
import subprocess
from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch

from probing.errors import ProbingError
from probing.lightning import quiet_trainer
from probing.models.hardware import choose_device, has_native_bf16
from probing.terminal import Notes
from tests.support.models import choose


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


def driver_lists(monkeypatch, line):
    monkeypatch.setattr(subprocess, "run", lambda x, **_: subprocess.CompletedProcess(x, 0, line))


@pytest.mark.parametrize(
    ("gpu", "advice"),
    [
        ("NVIDIA A100, 535.104.05, 8.0", "cu126"),
        ("Tesla V100, 580.65.06, 7.0", "cu126"),
        ("NVIDIA H100, 580.65.06, 9.0", "cu130"),
        ("NVIDIA B200, 570.86.10, 10.0", "driver to 580.*cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_a_caution(monkeypatch, gpu, advice):
    driver_lists(monkeypatch, gpu)
    assert choose_device("auto", notes := Notes(silent=True)).type == "cpu"
    assert [note.kind for note in notes.entries] == ["unused_gpu"]
    with pytest.raises(ProbingError, match=advice):
        choose_device("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_device("auto", notes := Notes(silent=True))
    assert not notes.entries


@pytest.mark.parametrize(("capability", "expected"), [((7, 0), "cpu"), ((8, 6), "cuda")])
def test_a_gpu_older_than_the_builds_kernels_is_not_used(monkeypatch, capability, expected):
    driver_lists(monkeypatch, "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert choose_device().type == expected


def test_apples_gpu_is_used_in_float32(monkeypatch):
    with pytest.raises(ProbingError, match="accelerator=mps"):
        choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(x).type for x in ("auto", "mps", "cpu")] == ["mps", "mps", "cpu"]
    assert not has_native_bf16(choose_device())


def test_a_run_says_its_device_and_precision(tiny_bert, capsys):
    replace(choose(tiny_bert), notes=Notes()).build()
    assert re.search(r"\bcpu\b.*\b32\b", capsys.readouterr().err)


def test_a_gpus_trainer_leaves_no_global_flag_changed(monkeypatch):
    def flags():
        workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG")
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
            workspace,
        )

    trainer = pl.Trainer
    monkeypatch.setattr(pl, "Trainer", lambda **given: trainer(**given | {"accelerator": "cpu"}))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = flags()
    with quiet_trainer(torch.device("cuda")):
        assert flags() != before
    assert flags() == before
