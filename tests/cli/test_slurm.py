import os
import subprocess
import sys

import pytest

import probing
from tests.support.messages import job_counts


@pytest.mark.skipif("PROBING_TEST_SLURM" not in os.environ, reason="make test-slurm runs it")
def test_a_sweep_completes_on_slurm_and_outlives_a_failure(train, quick):
    sweep = ("data=sample", "data.limit=40", "probe=layer", "probe.layer=1,7,2")
    small = ("hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=2")
    command = [sys.executable, "-m", "probing.train", *quick, *sweep, "launcher=slurm", *small]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert job_counts(done.stdout) == {"done": 2, "failed": 1}
    assert "probe.layer=7" in done.stdout and "0 to 2" in done.stdout
    train(*sweep, "output_dir=serial", "-m")
    on_slurm, serial = (
        {row["run_id"]: row["test/f1"] for row in probing.load_results(folder)}
        for folder in ("outputs", "serial")
    )
    assert len(serial) == 2 and on_slurm == pytest.approx(serial, abs=0.002)
