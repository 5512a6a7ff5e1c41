"""How long a report over 1,000 records takes."""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import probing
from probing.data.task import EDGE_TASKS

_MODELS, _SEEDS = 21, 3


def report(repeats: int) -> None:
    """The records are copies of four runs on all of EWT, with their counts and predictions."""
    with TemporaryDirectory() as scratch:
        short = {"data": "open", "recipe.max_steps": 100, "output_dir": f"{scratch}/real"}
        real = {
            (mode, seed): probing.run_probe(
                "bert-tiny", probe=mode, settings=short | {"seed": seed}
            )
            for mode, seed in product(("mix", "top"), range(2))
        }
        cells = list(product(EDGE_TASKS[:8], ("mix", "top"), range(_MODELS), range(_SEEDS)))
        for number, (task, mode, model, seed) in enumerate(cells):
            source = real[mode, (model + seed) % 2]
            _copy(source, Path(scratch, "copies", str(number)), task, model, seed)
        command = [sys.executable, "-m", "probing.report", f"output_dir='{scratch}/copies'"]
        for _ in range(repeats):
            start = time.perf_counter()
            subprocess.run([*command, "base=m0", "logger=none"], check=True, capture_output=True)
            print(f"a report over {len(cells):,} records: {time.perf_counter() - start:.1f} s")


def _copy(source: probing.Result, folder: Path, task: str, model: int, seed: int) -> None:
    """Copy a run's record into a folder, as if another task, model and seed had made it."""
    folder.mkdir(parents=True)
    for name in ("counts.json", "predictions.test.jsonl"):
        (folder / name).hardlink_to(source.folder / name)
    record, config = source.record, source.record["config"]
    record["run_id"], record["fingerprints"]["weights"] = folder.name, f"{model:064}"
    config["task"]["name"], config["model"]["label"], config["seed"] = task, f"m{model}", seed
    (folder / "result.json").write_text(json.dumps(record))
