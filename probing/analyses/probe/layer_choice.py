"""A model read at the layer that dev chose, and comparisons that allow for that choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from probing.analyses.probe.catalogue import probe_layers
from probing.analyses.probe.result import ProbeResult
from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import Metric
from probing.metrics.verdicts import BestLayerDifference
from probing.reporting.conditions import Seeds, lowest_seed_result, shared_seeds
from probing.runs.leads import Standing


class Candidate(NamedTuple):
    """One probe that dev could choose, on all its seeds."""

    runs: Seeds[ProbeResult]
    layer: int | None = None
    """Which of each run's probes it is. None stands for the one that the run itself reports."""


@dataclass(frozen=True)
class LayerChoice:
    """The runs that are reported for a model, and all that dev could have chosen instead."""

    runs: Seeds[ProbeResult]
    passed_over: Sequence[Seeds[ProbeResult]] = ()
    """Other runs that dev scored lower, such as those of other single layers."""

    @property
    def candidates(self) -> list[Candidate]:
        """Every probe among which dev chose."""
        return [
            Candidate(runs, layer)
            for runs in (self.runs, *self.passed_over)
            for layer in probe_layers(lowest_seed_result(runs))
        ]

    def standing(self, against_text: bool = False) -> Standing | None:
        """Judge the runs against their reference baseline, or against those that read the text.

        They are above it if most seeds are, and no better only if every run that dev saw shows so.
        Return None if they have no such baseline.
        """
        chosen = [self._standing_of_run(run.result, against_text) for run in self.runs.values()]
        if all(standing is None for standing in chosen):
            return None
        if 2 * chosen.count(Standing.ABOVE) > len(chosen):
            return Standing.ABOVE
        others = [
            self._standing_of_run(run.result, against_text)
            for runs in self.passed_over
            for run in runs.values()
        ]
        if all(standing is Standing.NO_BETTER for standing in (*chosen, *others)):
            return Standing.NO_BETTER
        return Standing.UNDECIDED

    def minus(self, other: "LayerChoice", metric: Metric) -> Estimate:
        """Return the paired difference, with an interval that covers both choices of layer."""
        chosen, other_chosen = Candidate(self.runs), Candidate(other.runs)
        difference = _paired_difference(chosen, other_chosen, metric)
        counts = len(self.candidates), len(other.candidates)
        if counts == (1, 1):
            return difference
        return BestLayerDifference.around(
            difference,
            [_paired_difference(chosen, candidate, metric) for candidate in other.candidates],
            [_paired_difference(candidate, other_chosen, metric) for candidate in self.candidates],
            counts if lowest_seed_result(self.runs).split == "dev" else (1, 1),
        )

    def _standing_of_run(self, result: ProbeResult, against_text: bool) -> Standing | None:
        """Return one run's worst standing against the baselines of that kind, if it has any."""
        # A score on dev is flattered by the choice among all runs, and not only among its layers.
        runs_tried = 1 + len(self.passed_over) if result.split == "dev" else 1
        standings = {
            replace(check, candidates=check.candidates * runs_tried).standing
            for check in result.baseline_checks()
            if check.reads_text == against_text
        }
        worst_first = (Standing.NO_BETTER, Standing.UNDECIDED, Standing.ABOVE)
        return next((standing for standing in worst_first if standing in standings), None)


def _paired_difference(first: Candidate, second: Candidate, metric: Metric) -> Estimate:
    """Return the first probe's score minus the second's, on the seeds that both have."""
    gaps = [
        first.runs[seed].resampled(metric, first.layer)
        - second.runs[seed].resampled(metric, second.layer)
        for seed in shared_seeds(first.runs, second.runs)
    ]
    return over_seeds(gaps) if gaps else Estimate(0.0)
