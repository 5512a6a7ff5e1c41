"""`make gpu-check`, as a test of itself."""

import math
from pathlib import Path

import pytest

from benchmarks import gpu

TINY = ["--device", "cpu", "--blocks", "2", "--width", "32"]


def test_a_gap_is_relative_above_one_and_endless_for_a_score_that_one_side_lacks():
    assert gpu.largest_gap({"f1": 0.5, "bits": 900}, {"f1": 0.51, "bits": 1000}) == (0.1, "bits")
    assert gpu.largest_gap({"f1": 0.5}, {"f1": 0.5, "r2": 0.1}) == (math.inf, "r2")
    assert gpu.largest_gap({"f1": math.nan}, {"f1": 0.5}) == (math.inf, "f1")


@pytest.mark.slow
def test_rows_agree_with_the_cpu_and_a_fault_fails_only_its_own(monkeypatch):
    monkeypatch.setitem(gpu.CASES, "edge probe, top, broken", "config task=nothing")
    assert gpu.main([*TINY, "--only", "top,"]) == 1
    assert gpu.main([*TINY, "--only", "layerwise", "--table", "layerwise.md"]) == 0
    assert "| ok | " in Path("layerwise.md").read_text()
    rows = [line.split(" | ")[:2] for line in Path("gpu-check.md").read_text().splitlines()[4:]]
    assert rows[:2] == [
        ["| edge probe, top, broken", "failed"],
        ["| top, empty store, precision 32", "ok"],
    ]
