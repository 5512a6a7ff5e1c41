"""A model read at the layer that dev chose, and comparisons that allow for that choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probing.analyses.probe.result import ProbeResult
from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import Metric
from probing.metrics.verdicts import BestLayerDifference
from probing.reporting.conditions import Seeds, any_of, shared_seeds
from probing.runs.leads import Standing

_Probe = tuple[Seeds[ProbeResult], int | None]
"""Runs, and the layer to read of them. None reads each run's own score."""


@dataclass(frozen=True)
class LayerChoice:
    """The runs that are reported for a model, and all that dev could have chosen instead."""

    runs: Seeds[ProbeResult]
    passed_over: Sequence[Seeds[ProbeResult]] = ()
    """Other runs that dev scored lower, such as those of other single layers."""

    @property
    def probes(self) -> list[_Probe]:
        """Every probe among which dev chose."""
        return [
            (runs, layer)
            for runs in (self.runs, *self.passed_over)
            for layer in range(len(any_of(runs).layers or ())) or [None]
        ]

    def standing(self, against_text: bool = False) -> Standing | None:
        """Judge it against its reference baseline, or against the text alone, if it has those.

        It is above if most seeds are, and no better only if every run that dev saw shows so.
        """
        chosen = [self._standing(run.result, against_text) for run in self.runs.values()]
        if all(standing is None for standing in chosen):
            return None
        if 2 * chosen.count(Standing.ABOVE) > len(chosen):
            return Standing.ABOVE
        results = (run.result for runs in self.passed_over for run in runs.values())
        others = [self._standing(result, against_text) for result in results]
        if all(standing is Standing.NO_BETTER for standing in (*chosen, *others)):
            return Standing.NO_BETTER
        return Standing.UNDECIDED

    def less(self, other: "LayerChoice", metric: Metric) -> Estimate:
        """Return the paired difference, with an interval that covers both choices of layer."""
        own_chosen, other_chosen = (self.runs, None), (other.runs, None)
        difference = _difference(own_chosen, other_chosen, metric)
        counts = len(self.probes), len(other.probes)
        if counts == (1, 1):
            return difference
        return BestLayerDifference.around(
            difference,
            [_difference(own_chosen, probe, metric) for probe in other.probes],
            [_difference(probe, other_chosen, metric) for probe in self.probes],
            counts if any_of(self.runs).split == "dev" else (1, 1),
        )

    def _standing(self, result: ProbeResult, against_text: bool) -> Standing | None:
        runs_tried = 1 + len(self.passed_over) if result.split == "dev" else 1
        standings = {
            replace(check, candidates=check.candidates * runs_tried).standing
            for check in result.baseline_checks()
            if check.reads_text == against_text
        }
        worst_first = (Standing.NO_BETTER, Standing.UNDECIDED, Standing.ABOVE)
        return next((standing for standing in worst_first if standing in standings), None)


def _difference(first: _Probe, second: _Probe, metric: Metric) -> Estimate:
    (runs, layer), (other_runs, other_layer) = first, second
    gaps = [
        runs[seed].resampled(metric, layer) - other_runs[seed].resampled(metric, other_layer)
        for seed in shared_seeds(runs, other_runs)
    ]
    return over_seeds(gaps) if gaps else Estimate(0.0)
