"""Whether a few coordinates carry a property: probes on the top, the bottom and random ones."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from probing.analyses.edge.estimator import EdgeTask
from probing.analyses.edge.optional_results import NeuronPoint, Neurons
from probing.data.batches import TargetTable
from probing.probes.convex.probe import ConvexProbe
from probing.probes.cross_validation import FoldData, join_folds, split_into_folds
from probing.probes.protocol import Dataset
from probing.terminal import Notes

_RANDOM_SETS = 3


def neuron_curves(
    probe: ConvexProbe, task: EdgeTask, data: Mapping[str, Dataset[TargetTable]], notes: Notes
) -> Neurons:
    """Score probes on sets of coordinates that double in size, at the view that dev chose.

    Each set gets a probe of its own, whose penalty dev chooses.
    """
    notes.say("Fitting the top, bottom and random neurons")
    test = data[task.reported_split]
    if task.corpus.folds:
        folds = split_into_folds(test, task.corpus.folds)
    else:
        folds = [FoldData(data["train"], data["dev"], test, np.arange(len(test.table)))]

    coordinates = len(probe.linear_maps[probe.best_view].mean)
    powers_of_two = [2**power for power in range(coordinates.bit_length())]
    sizes = sorted({*powers_of_two, probe.head.neurons or 1, coordinates})
    logits_by_fold = [_fit_subsets(probe, fold, sizes, task.settings.seed) for fold in folds]

    test_rows = [fold.test_rows for fold in folds]
    headline = probe.objective.headline
    points = []
    for size in sizes:
        scores = []
        for subset_logits in zip(*(logits[size] for logits in logits_by_fold), strict=True):
            scored = probe.objective.score(join_folds(test_rows, subset_logits), test.table)
            scores.append(scored.value(headline))
        top, bottom, *random = scores
        defined = [score for score in random if score is not None]
        points.append(NeuronPoint(size, top, bottom, float(np.mean(defined)) if defined else None))
    return Neurons(metric=headline.name, random_sets=_RANDOM_SETS, curves=points)


def _fit_subsets(
    probe: ConvexProbe, fold: FoldData, sizes: Sequence[int], seed: int
) -> dict[int, list[Tensor]]:
    """Return, for each size, the test logits of the top, the bottom and each random set."""
    view = probe.views[probe.best_view]
    train, dev, test = map(probe.pool, (fold.train, fold.dev, fold.test))
    design = train.design(view)
    labels = probe.labels(train)

    ranking = labels.ranking(design)
    orders = [ranking, ranking.flip(0)]
    generator = np.random.default_rng(seed)
    orders += [torch.from_numpy(generator.permutation(design.width)) for _ in range(_RANDOM_SETS)]

    def test_logits(neurons: Tensor | None) -> Tensor:
        return test.logits(probe.choose_penalty(design, labels, dev, view, neurons).linear, view)

    logits = {}
    for size in sizes:
        if size == design.width:  # All the orders then give the same set.
            logits[size] = [test_logits(None)] * len(orders)
        else:
            logits[size] = [test_logits(order[:size]) for order in orders]
    return logits
