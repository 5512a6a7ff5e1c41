"""What lies beside result.json: the probe, the predictions and the counts for each sentence."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from probing import atomic
from probing.data.batches import TargetTable
from probing.data.corpus import Corpus
from probing.data.formats import jiant
from probing.probes.scoring import Scored
from probing.results.edge_record import Fitted
from probing.results.record import Record

PROBE_FORMAT = PREDICTIONS_FORMAT = COUNTS_FORMAT = 1
_DECIMALS = 6


def write_all(
    folder: Path,
    corpus: Corpus,
    tables: Mapping[str, TargetTable],
    record: Record,
    best: Fitted,
    layers: Sequence[Fitted],
) -> None:
    _write_probe(folder / "probe.safetensors", best.learner.best(), corpus, record)
    for name, of_split in best.scored.items():
        _write_predictions(folder, name, corpus, of_split)
    counts = {"format": COUNTS_FORMAT, **_counts(corpus, tables, best.scored)}
    if layers:
        counts["layers"] = [_counts(corpus, tables, probe.scored) for probe in layers]
    atomic.write_text(folder / "counts.json", json.dumps(counts) + "\n")
    for layer, probe in enumerate(layers):
        path = folder / f"probe.layer-{layer}.safetensors"
        _write_probe(path, probe.learner.best(), corpus, record)


def _write_probe(path: Path, probe: nn.Module, corpus: Corpus, record: Record) -> None:
    about = {
        "format": str(PROBE_FORMAT),
        "run_id": record["run_id"],
        "labels": json.dumps(corpus.labels),
        "normalized": json.dumps(record["encoder"]["normalized"]),
        **{key: json.dumps(record["config"][key]) for key in ("probe", "head", "pooler")},
    }
    tensors = {
        name: tensor.cpu().contiguous().clone() for name, tensor in probe.state_dict().items()
    }
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(save(tensors, about))


def _counts(
    corpus: Corpus, tables: Mapping[str, TargetTable], scored: Mapping[str, Scored]
) -> dict[str, object]:
    return {
        name: of_split.counts.by_sentence(
            torch.from_numpy(tables[name].sentence), corpus.splits[name].sentences
        )
        for name, of_split in scored.items()
    }


def _write_predictions(folder: Path, split: str, corpus: Corpus, scored: Scored) -> None:
    """jiant's layout, with the label names added, and a line also for a record without targets."""
    rows = zip(scored.probabilities.numpy(), scored.predicted.numpy(), strict=True)
    with (
        atomic.replacing(folder / f"predictions.{split}.jsonl") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as out,
    ):
        for example in corpus.splits[split].examples:
            line = jiant.to_record(example, corpus.multi_label)
            for target, (probabilities, predicted) in zip(line["targets"], rows, strict=False):
                target["preds"] = {
                    "proba": probabilities.astype(float).round(_DECIMALS).tolist(),
                    "labels": [corpus.labels[index] for index in predicted.nonzero()[0]],
                }
            line["preds"] = {"format": PREDICTIONS_FORMAT, "label_names": corpus.labels}
            out.write(json.dumps(line) + "\n")
