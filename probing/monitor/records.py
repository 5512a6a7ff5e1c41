"""Keep a watched training's record, and the baseline that a resumed training needs."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path

from probing import atomic, tensor_files
from probing.analyses.monitor.analysis import Monitoring
from probing.analyses.monitor.result import Look, MonitorResult, MonitorSettings, Timing
from probing.errors import ProbingError, first_line
from probing.monitor.gauges import Gauges
from probing.monitor.live_model import LiveModel
from probing.monitor.options import MonitorOptions
from probing.probes.protocol import Tensors
from probing.runs import record, uses
from probing.runs.folder import progress_path, writing
from probing.runs.result import Cost, Data, as_record, versions
from probing.runs.settings import ModelOptions
from probing.runs.sources import Kind, Source

BASELINE_FORMAT = 1
BASELINE_FILE = "baseline.safetensors"
TEXTS_FILE = "texts.txt"


@dataclass
class TrainingRecord:
    """A result that grows with each look, and the baseline that all its looks refer to."""

    result: MonitorResult
    baseline: Tensors

    @classmethod
    def begin(
        cls, model: LiveModel, gauges: Gauges, options: MonitorOptions, training: Path, step: int
    ) -> "TrainingRecord":
        """Take the model as it is now for the base of the training in that folder."""
        base = ModelOptions(model.name)
        # Under its files' fingerprints, a report knows it for the base of other runs.
        source = None if step else model.find_unchanged_source()
        if source is None:
            state = f"at step {step:,}" if step else "as loaded"
            base = replace(base, label=f"{base.label} {state}")
        is_file = isinstance(options.data, str | PathLike)
        settings = MonitorSettings(
            model=base,
            tuned=ModelOptions(str(training)),
            text=fspath(options.text) if options.text else None,
            tasks=gauges.tasks,
            tokens=options.tokens,
            examples=options.examples,
            budget=options.budget,
            every=options.every,
            held_out_file=fspath(options.data) if is_file else None,
            output_dir=str(output_dir_of(options, training)),
        )
        digests = {"data": gauges.fingerprint, "training": uuid.uuid4().hex}
        result = MonitorResult(
            kind=Monitoring.kind,
            config=settings,
            fingerprints=digests | (source.fingerprints if source else model.fingerprints()),
            versions=versions(Monitoring.version),
            data=Data(
                corpus=gauges.origin.name,
                description=gauges.origin.title,
                sentences={"text": len(gauges.texts.examples)},
            ),
            run_id="",
            precision=str(model.runner.model.dtype).removeprefix("torch."),
            notes=[],
            cost=Cost(0, 0),
            looks=[],
            is_finished=False,
            timing=Timing(0, 0, 0),
        )
        return cls(replace(result, run_id=result.identity().name), gauges.baseline())

    @classmethod
    def resume(
        cls, earlier: Path, gauges: Gauges, options: MonitorOptions, training: Path, step: int
    ) -> "TrainingRecord":
        """Go on with the record that a checkpoint names, without its looks after that step."""
        output_dir = output_dir_of(options, training)
        moved = output_dir / "runs" / earlier.name  # The training's folder may have been moved.
        folder = moved if moved.is_dir() else earlier
        try:
            run = record.load(folder, MonitorResult)
            baseline, _ = tensor_files.read(progress_path(folder) / BASELINE_FILE, BASELINE_FORMAT)
        except (OSError, tensor_files.DamagedTensorFile) as error:
            raise ProbingError(f"Its baseline cannot be read ({first_line(error)}).") from error
        if run is None:
            raise ProbingError(f"{folder} holds no record.")
        result = run.result
        is_same_method = result.versions["method"] == Monitoring.version
        if result.fingerprints["data"] != gauges.fingerprint or not is_same_method:
            raise ProbingError("Its baseline was taken on other texts or tasks.")
        settings = replace(
            result.config,
            tuned=ModelOptions(str(training)),
            budget=options.budget,
            every=options.every,
            output_dir=str(output_dir),
        )
        looks = [look for look in result.looks if look.step <= step]
        return cls(replace(result, config=settings, looks=looks, is_finished=False), baseline)

    @property
    def folder(self) -> Path:
        """The run's folder."""
        name = f"{self.result.prefix}-{self.result.run_id}"
        return Path(self.result.config.output_dir) / "runs" / name

    def add(self, look: Look) -> None:
        """Append a look, in place of an earlier one at the same step."""
        earlier = [other for other in self.result.looks if other.step < look.step]
        self.result = replace(self.result, looks=[*earlier, look])

    def write_start(self, lines: Sequence[str]) -> None:
        """Write the files that do not change: the baseline, the general texts, and the source.

        The training's folder is the source, so a later training there supersedes this one.
        """
        result, folder = self.result, self.folder
        baseline_file = progress_path(folder) / BASELINE_FILE
        source = Source(Kind.MODEL, result.config.tuned.path, result.run_id, is_on_disk=False)
        use = replace(uses.Use.now(result, [source], folder), setup={})  # It renames nothing.
        with writing(folder):
            if not baseline_file.is_file():
                tensor_files.write(baseline_file, self.baseline, {"format": str(BASELINE_FORMAT)})
            atomic.write_text(folder / TEXTS_FILE, "".join(f"{line}\n" for line in lines))
            uses.write_computed(use, folder, staged=folder)

    def write(self) -> None:
        """Replace result.json, which appears whole or not at all."""
        with writing(self.folder):
            record.write(self.folder, as_record(self.result))


def output_dir_of(options: MonitorOptions, training: Path) -> Path:
    """Return the folder to give to `probing.report`."""
    return Path(options.output_dir or training / "probing").expanduser().absolute()
