"""Write a run's probes, and their counts for each sentence."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from probing import tensor_files
from probing.errors import file_error, first_line
from probing.probes.probe import Probe
from probing.results import beside
from probing.results.record import Record
from probing.runs.probe_record import Fitted, S

PROBE_FORMAT = 1


def write(
    folder: Path,
    record: Record,
    fitted: Sequence[Fitted[S]],
    best: Fitted[S],
    count: Callable[[str, S], Record],
) -> None:
    def counts_of(probe: Fitted[S]) -> Record:
        return {split: count(split, scored) for split, scored in probe.scored.items()}

    _write_probe(folder / "probe.safetensors", best.learner.best(), record)
    counts = counts_of(best)
    if "layers" in record:
        counts["layers"] = list(map(counts_of, fitted))
        for layer, probe in enumerate(fitted):
            _write_probe(folder / f"probe.layer-{layer}.safetensors", probe.learner.best(), record)
    beside.write_counts(folder, counts)


def load_probe(folder: Path, probe: Probe) -> None:
    path = folder / "probe.safetensors"
    try:
        probe.load_state_dict(tensor_files.read(path, PROBE_FORMAT)[0])
    except (OSError, ValueError, RuntimeError) as error:
        cause = f"it cannot be loaded ({first_line(error)}). Repeat the run with force=true."
        raise file_error(path, None, cause) from error


def _write_probe(path: Path, probe: Probe, record: Record) -> None:
    about = {
        "format": str(PROBE_FORMAT),
        "run_id": record["run_id"],
        "labels": json.dumps(record["data"].get("labels")),
        "normalized": json.dumps(record["encoder"]["normalized"]),
        **{key: json.dumps(record["config"][key]) for key in ("probe", "head", "pooler")},
    }
    tensor_files.write(path, probe.state_dict(), about)
