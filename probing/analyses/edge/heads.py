"""Probe each attention head alone, and let dev choose the best head of each layer."""

from collections.abc import Mapping

from probing.analyses.edge.estimator import EdgeTask, main_metrics
from probing.analyses.probe.recording import note_shortfalls
from probing.analyses.probe.result import HeadScores
from probing.data.batches import TargetTable
from probing.probes.protocol import Dataset, TargetProbe
from probing.store.features import OneHeadFeatures
from probing.terminal import Notes

Datasets = Mapping[str, Dataset[TargetTable]]


def score_heads(
    probe: TargetProbe, task: EdgeTask, data: Datasets, notes: Notes
) -> list[HeadScores]:
    """Fit a clone of the probe on each head of each of its layers, and return all their scores.

    The list is empty unless the run has site=heads and reads a block.
    """
    layers = [view.layers[0] for view in probe.views]
    count = task.source.heads
    if not count or min(layers) < 1:
        return []

    merits, scores = {}, {}  # By layer and head.
    for head in range(count):
        of_head = on_heads(data, task, dict.fromkeys(layers, head))
        title = f"Probing head {head} (heads 0 to {count - 1})"
        fitted = probe.clone().fit(of_head["train"], of_head["dev"], title=title)
        note_shortfalls(fitted.fits, notes)
        logits = {
            split: fitted.logits(of_head[split]) for split in ("dev", "test") if split in data
        }
        for view, layer in enumerate(layers):
            merits[layer, head] = fitted.fits[view].merit
            metrics, intervals = {}, {}
            for split, by_view in logits.items():
                scored = probe.objective.score(by_view[view], data[split].table)
                metrics[split] = scored.metrics()
                intervals[split] = scored.intervals(main_metrics(probe, scored))
            scores[layer, head] = metrics, intervals

    records = []
    for layer in layers:
        layer_merits = [merits[layer, head] for head in range(count)]
        best = layer_merits.index(max(layer_merits))
        for head in range(count):
            records.append(HeadScores(layer, head, *scores[layer, head], head == best))
    return records


def on_heads(data: Datasets, task: EdgeTask, heads: Mapping[int, int]) -> Datasets:
    """Return the datasets with each of these layers cut down to the given head."""
    if not heads:
        return data
    features = OneHeadFeatures(data["train"].features, heads, task.source.width)
    return {name: Dataset(features, dataset.table) for name, dataset in data.items()}
