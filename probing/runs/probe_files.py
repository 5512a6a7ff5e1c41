"""Write a run's probes, and their counts for each sentence."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from safetensors.torch import save

from probing import atomic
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
