"""Write a run's probes, and their counts for each sentence."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from probing import atomic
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
        with safe_open(path, framework="pt") as file:
            if int(file.metadata()["format"]) > PROBE_FORMAT:
                raise file_error(path, None, "it has a newer format. Upgrade to open it.")
            probe.load_state_dict({key: file.get_tensor(key) for key in list(file.keys())})
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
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
    tensors = {
        name: tensor.cpu().contiguous().clone() for name, tensor in probe.state_dict().items()
    }
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(save(tensors, about))
