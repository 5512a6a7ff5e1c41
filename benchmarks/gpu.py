"""python -m benchmarks.gpu: run every analysis on the GPU, against the CPU, and time some.

It needs no network. Without a GPU, `--device cpu` runs it as a test of itself.
"""

import argparse
import math
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from unittest.mock import patch

import safetensors.torch
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.baselines import JIANT_STEPS, PASS_BATCH
from benchmarks.made_up import write_decoders, write_long_texts, write_models, write_treebank
from benchmarks.timing import run, settings_of
from probing.errors import ProbingError, first_line
from probing.models.batching import model_inputs, to_device
from probing.models.hardware import choose_device, has_native_bf16
from probing.models.loading import quiet_transformers
from probing.reporting.summary import summarize
from probing.runs.record import Run
from probing.runs.result import Result
from probing.terminal import messages

_SECONDS = 7 * 60  # No row starts later, so that the whole ends within 8 minutes.
# One target that rounding tips over moves a small split's score by about this much.
_TOLERANCE = 0.03
_PROBE = "config model.path={base} data=sample data.limit=40 recipe.max_steps=20"
_EDIT = (
    "intervene model.path={base} data=sample data.limit=200 task=pos layer=1 head.C=0.01 "
    "behaviour.texts=6 intervention.draws=2"
)
_TUNE = "finetune model.path={base} data=sample data.limit=8 training.max_steps=2"
_TWO_EPOCHS = f"{_TUNE} downstream=mnli training.batch_size=4 training.max_steps=4"
CASES = {
    "edge probe, top": f"{_PROBE} task=dependencies probe=top",
    "edge probe, mix": f"{_PROBE} task=srl probe=mix",
    "edge probes, layerwise": f"{_PROBE} task=dependencies probe=layerwise recipe.max_steps=5",
    "edge probe, features not stored": f"{_PROBE} task=pos probe=lexical cache.budget_gb=0.00001",
    "MDL": f"{_PROBE} task=pos probe=top mdl=coarse",
    "logistic": f"{_PROBE} task=pos probe=top head=logistic head.C=0.01",
    "ridge, whole texts": f"{_PROBE} task=sentiment probe=top head=ridge",
    "conditional": f"{_PROBE} task=pos probe=top head=logistic head.C=0.01 probe.given=lexical",
    "transfer": f"{_PROBE} task=pos probe=top head=ridge transfer.models=[{{tuned}}]",
    "tree distance": f"{_PROBE} task=tree_distance probe=top",
    "tree depth": f"{_PROBE} task=tree_depth probe=top",
    "similarity": "similarity model.path={base} other.path={tuned} text=sample tokens=200 pool=2",
    "locate": "locate base={base} tuned={tuned} text=sample data.subsample=6",
    "erase": f"{_EDIT} intervention=erase",
    "steer": f"{_EDIT} intervention=steer intervention.strengths=[1]",
    "neurons": f"{_EDIT} intervention=neurons intervention.neurons=[4]",
    "fine-tuning, mnli": f"{_TUNE} downstream=mnli",
    "fine-tuning, squad": f"{_TUNE} downstream=squad",
    "fine-tuning, dep": f"{_TUNE} downstream=dep",
    "fine-tuning, two epochs": _TWO_EPOCHS,
    "decoder, edge probe": f"{_PROBE} task=pos probe=mix model.path={{decoder}}",
    "decoder, whole texts": f"{_PROBE} task=sentiment head=logistic model.path={{decoder}}",
    "decoder, locate": "locate base={decoder} tuned={tuned_decoder} text=sample data.subsample=6",
    "decoder, erase": f"{_EDIT} intervention=erase model.path={{decoder}}",
    "decoder, fine-tuning": f"{_TWO_EPOCHS} model.path={{decoder}}",
}
# Attention's backward pass adds in an arbitrary order only where the texts are long.
_LONG_TUNING = (
    "finetune downstream=mnli data.train={long_texts} downstream.max_length=512 "
    "training.batch_size=2 training.max_steps=6"
)
REPEATED = {
    "a seed repeats, edge probes": f"{_PROBE} task=srl probe=layerwise",
    "a seed repeats, fine-tuning": f"{_LONG_TUNING} model.path={{base}}",
    "a seed repeats, fine-tuning a decoder": f"{_LONG_TUNING} model.path={{decoder}}",
}
# The parser's head has dropout, whose masks differ between devices.
_ONLY_RUN = ("fine-tuning, dep",)


@dataclass(frozen=True)
class Check:
    """The device under test, and the models and files that the cases name in braces."""

    folder: Path
    device: torch.device
    paths: dict[str, Path]

    @classmethod
    def create(cls, folder: Path, device: torch.device, blocks: int, width: int) -> Self:
        """Write the models and texts that the cases need into a folder, and return the check."""
        base, tuned = write_models(folder, blocks, width)
        decoder, tuned_decoder = write_decoders(folder, tokenizer=base)
        write_long_texts(folder / "long.csv")
        paths = {"base": base, "tuned": tuned, "decoder": decoder, "tuned_decoder": tuned_decoder}
        return cls(folder, device, paths | {"long_texts": folder / "long.csv"})

    @contextmanager
    def finished(self, case: str, store: str, device: str, precision: str) -> Iterator[Run[Result]]:
        """Run a case, and delete its files afterwards.

        Each side has its own store, or one would read the other's vectors.
        """
        command, *words = case.format(**self.paths).split()
        words += [f"trainer.accelerator={device}", f"precision={precision}", "force=true"]
        with (
            TemporaryDirectory(dir=self.folder) as outputs,
            patch.dict(os.environ, PROBING_CACHE=str(self.folder / store), PROBING_OFFLINE="1"),
        ):
            yield run(settings_of(command, *words, f"output_dir='{outputs}'"))

    def run(self, case: str, store: str, device: str, precision: str = "32") -> Run[Result]:
        with self.finished(case, store, device, precision) as finished:
            return finished

    def trained_weights(self, case: str, precision: str) -> list[torch.Tensor]:
        """Return every tensor that a run on the device writes."""
        with self.finished(case, "device", self.device.type, precision) as finished:
            paths = sorted(finished.folder.rglob("*.safetensors"))
            files = [safetensors.torch.load(path.read_bytes()) for path in paths]
        return [tensors[name] for tensors in files for name in sorted(tensors)]

    def compare_with_cpu(self, name: str) -> str:
        """Fail if a float32 score differs from the CPU's, or if the default precision fails."""
        on_device = _numbers(self.run(CASES[name], "device", self.device.type))
        on_cpu = _numbers(self.run(CASES[name], "reference", "cpu"))
        gap, key = largest_gap(on_device, on_cpu)
        if gap > _TOLERANCE and name not in _ONLY_RUN:
            raise ProbingError(f"{key} is {on_device.get(key)}, and {on_cpu.get(key)} on the CPU")
        precision = self.run(CASES[name], "device", self.device.type, "auto").result.precision
        return (
            f"{len(on_cpu)} scores differ from the CPU's by at most {gap:.2g}; "
            f"by default it runs in precision {precision}"
        )

    def repeat(self, name: str) -> str:
        """Fail unless two runs with one seed write the same weights, bit for bit."""
        precisions = ["32", "bf16"] if has_native_bf16(self.device) else ["32"]
        for precision in precisions:
            first = self.trained_weights(REPEATED[name], precision)
            second = self.trained_weights(REPEATED[name], precision)
            if not first or not all(map(torch.equal, first, second)):
                raise ProbingError(f"two runs in precision {precision} wrote different weights")
        return f"the same weights twice, in precision {' and '.join(precisions)}"

    def timings(self, sentences: int, steps: int) -> Iterator[tuple[str, Callable[[], str]]]:
        """A random model converges unlike a real one, so the count of steps is fixed."""
        texts = write_treebank(treebank := self.folder / "trees.conllu", sentences)
        whole = self._pass_seconds(texts)
        yield "one plain float32 pass", lambda: f"{whole:.1f} s for {sentences:,} sentences"
        usual = f"config model.path={{base}} task=dependencies data.train={treebank} "
        usual += f"recipe.max_steps={steps} recipe.patience=1000"

        def seconds(more: str, store: str, precision: str) -> float:
            started = time.perf_counter()
            self.run(f"{usual} {more}", store, self.device.type, precision)
            return time.perf_counter() - started

        def passes(mode: str, precision: str) -> str:
            taken = seconds(f"probe={mode}", f"{mode}-{precision}", precision)
            return f"{taken / whole:.2f} passes ({taken:.1f} s, with {steps:,} steps)"

        precisions = ["32", *["bf16"] * has_native_bf16(self.device)]
        for mode in ("top", "mix"):
            for precision in precisions:
                yield (
                    f"{mode}, empty store, precision {precision}",
                    partial(passes, mode, precision),
                )
            yield f"{mode}, features stored", partial(passes, mode, "32")

        def sweep() -> str:
            modes = ("top", "mix", "cat")
            jobs = [f"probe={mode} seed={seed}" for mode in modes for seed in range(3)]
            shared = f"cache.layers_for=[{','.join(modes)}]"
            taken = sum(seconds(f"{job} {shared}", "sweep", precisions[-1]) for job in jobs)
            encoding = len(jobs) * JIANT_STEPS * 32 / sentences * whole
            return f"{encoding / taken:.0f} times as fast as the encoding of jiant's steps alone"

        yield "the sweep of nine", sweep

    @torch.inference_mode()
    def _pass_seconds(self, texts: list[str]) -> float:
        """Return the seconds that transformers alone takes to encode the texts once."""
        with quiet_transformers():
            model = AutoModel.from_pretrained(self.paths["base"]).to(self.device)
        ids = sorted(AutoTokenizer.from_pretrained(self.paths["base"])(texts)["input_ids"], key=len)
        batches = [model_inputs(ids[at : at + PASS_BATCH]) for at in range(0, len(ids), PASS_BATCH)]
        for timed in (batches[:1], batches):  # The first loads the kernels.
            started = time.perf_counter()
            for batch in timed:
                states = model(**to_device(batch, self.device))[0]
            states.sum().item()
        return time.perf_counter() - started


def _numbers(run: Run[Result]) -> dict[str, float]:
    """Return every float in the rows of a run's summary, by its key and row."""
    cells = ((n, *cell) for n, row in enumerate(summarize(run).rows) for cell in row.items())
    return {f"{key} of row {n}": x for n, key, x in cells if isinstance(x, float)}


def largest_gap(actual: dict[str, Any], expected: dict[str, Any]) -> tuple[float, str]:
    """And its score's name. It is relative above 1, and endless if one side lacks the score."""

    def gap(a: float | None, b: float | None) -> float:
        if a is None or b is None or math.isnan(a - b):
            return math.inf
        return abs(a - b) / max(1.0, abs(b))

    return max(
        (gap(actual.get(key), expected.get(key)), key) for key in actual.keys() | expected.keys()
    )


def main(words: list[str]) -> int:
    """Run the checks that the arguments select, write their table, and return the exit code."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "mps", "cpu"])
    parser.add_argument("--blocks", type=int, default=12)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument(
        "--only", default="", help="only the rows whose name matches this regular expression"
    )
    parser.add_argument("--table", type=Path, default=Path("gpu-check.md"))
    options, started = parser.parse_args(words), time.monotonic()
    try:
        device = choose_device(options.device)
    except ProbingError as error:
        parser.exit(1, f"{error}\nARGS='--device cpu' runs this check as a test of itself.\n")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    lines = [f"{name}; torch {torch.__version__}; {options.blocks} blocks of {options.width}", ""]
    lines += ["| What | State | Seconds | Result |", "|---|---|---|---|"]
    states = []
    with TemporaryDirectory() as scratch, patch.object(messages, "quiet", True):
        folder = Path(scratch)
        check = Check.create(folder, device, options.blocks, options.width)
        rows: list[tuple[str, Callable[[], str]]] = [
            *((name, partial(check.compare_with_cpu, name)) for name in CASES),
            *((name, partial(check.repeat, name)) for name in REPEATED),
        ]
        sizes = (60, 5) if device.type == "cpu" else (16_000, 1500)
        for title, work in [*rows, *check.timings(*sizes)]:
            if re.search(options.only, title):
                row_started = time.monotonic()
                state, said = _attempt(work, row_started - started)
                seconds = time.monotonic() - row_started
                states.append(state)
                lines.append(f"| {title} | {state} | {seconds:.0f} | {said} |")
                print(lines[-1])
                options.table.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{time.monotonic() - started:.0f} s. The table is in {options.table}.")
    return int(set(states) != {"ok"})


def _attempt(work: Callable[[], str], elapsed: float) -> tuple[str, str]:
    """Run one check unless time is up, and return its state and its result or error."""
    if elapsed > _SECONDS:
        return "not run", "out of time; run it with --only"
    try:
        return "ok", work()
    except Exception as error:  # One fault must not hide the others.
        traceback.print_exc()
        return "failed", f"{type(error).__name__}: {first_line(error)}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
