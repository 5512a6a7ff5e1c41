"""Whether a few coordinates carry a property: probes on the top, the bottom and random ones."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from probing.analyses.edge.convex import ConvexPlan
from probing.analyses.edge.folds import Round, joined_logits, rounds_of
from probing.analyses.edge.optional_results import NeuronPoint, Neurons
from probing.store.features import Features

_RANDOM_SETS = 3


def neuron_curves(plan: ConvexPlan, features: Features, view: int) -> Neurons:
    """At one view's layers. Each set is refitted, and dev chooses its penalty."""
    layers, rounds, headline = plan.views[view].layers, rounds_of(plan), plan.objective.headline
    width = plan.tables["train"].spans.shape[1] * sum(features.widths()[x] for x in layers)
    sizes = sorted({*(2**n for n in range(width.bit_length())), plan.head.neurons or 1, width})
    plan.notes.say("Fitting the top, bottom and random neurons")
    of_rounds = [list(_logits(plan, features, layers, x, sizes)) for x in rounds]
    table, points = plan.tables.get("test", plan.tables["dev"]), []
    for size, *of_size in zip(sizes, *of_rounds, strict=True):
        logits = (joined_logits(rounds, of_set) for of_set in zip(*of_size, strict=True))
        top, bottom, *drawn = (plan.objective.score(x, table).value(headline) for x in logits)
        known = [score for score in drawn if score is not None]
        points.append(NeuronPoint(size, top, bottom, float(np.mean(known)) if known else None))
    return Neurons(metric=headline.name, random_sets=_RANDOM_SETS, curves=points)


def _logits(
    plan: ConvexPlan, features: Features, layers: Sequence[int], of: Round, sizes: Sequence[int]
) -> Iterator[list[Tensor]]:
    """For each size, those of the top, the bottom and the random sets."""
    train, dev, test = (plan.part(table, features) for table in (of.train, of.dev, of.test))
    x, labels = train.design(layers), train.labels(plan.are_exclusive)
    ranking, draws = labels.ranking(x), np.random.default_rng(plan.settings.seed)
    orders = [ranking, ranking.flip(0)]
    orders += [torch.from_numpy(draws.permutation(x.width)) for _ in range(_RANDOM_SETS)]

    def logits(kept: Tensor | None) -> Tensor:
        return test.logits_at(plan.solve(x, labels, dev, layers, kept).probe, layers)

    for size in sizes:
        is_all = size == x.width
        yield [logits(None)] * len(orders) if is_all else [logits(of[:size]) for of in orders]
