"""Conditional probing (Hewitt et al. 2021): the bits that a layer adds to a baseline layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from probing.data.batches import TargetTable
from probing.metrics.metric import Resampled
from probing.probes.protocol import Dataset, TargetProbe, ViewFit
from probing.probes.views import Concatenation


@dataclass(frozen=True)
class ConditionalBits:
    """The test cost, in bits a target, of probes that all read the baseline layer."""

    with_view: list[Resampled]
    """For each view: its own layer beside the baseline layer."""
    alone: Resampled
    with_copy: Resampled
    """The baseline layer twice. A penalty weighs less on a repeated input, so a copy may seem to
    add something."""
    baseline_fits: Sequence[ViewFit]


def conditional(
    probe: TargetProbe,
    train: Dataset[TargetTable],
    dev: Dataset[TargetTable],
    test: Dataset[TargetTable],
) -> ConditionalBits:
    """Compare a fitted probe with a clone that reads only the baseline layer.

    The baseline layer is the last one in each of the probe's views.
    """
    layer = probe.views[0].layers[-1]
    baseline = probe.clone([Concatenation([layer]), Concatenation([layer, layer])])
    baseline.fit(train, dev, title="Training on the given layer")

    def bits_by_view(fitted: TargetProbe) -> list[Resampled]:
        return [probe.objective.mean_cost(logits, test.table) for logits in fitted.logits(test)]

    alone, with_copy = bits_by_view(baseline)
    return ConditionalBits(bits_by_view(probe), alone, with_copy, baseline.fits)
