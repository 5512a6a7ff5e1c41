"""The setup and the result of a structural probe's run."""

from dataclasses import dataclass, replace

from probing.analyses.probe.result import ProbeResult, ProbeSetup
from probing.metrics.metric import LOSS, ROOT_ACCURACY, SPEARMAN, UUAS, Metric
from probing.runs.leads import BaselineCheck
from probing.runs.result import Identity, optional
from probing.runs.scored import Metrics

DRAWING_FILE = "trees.svg"


@dataclass(frozen=True, kw_only=True)
class TreeSetup(ProbeSetup):
    """The setup of a probe that predicts distances or depths in the dependency tree."""

    @property
    def is_pairwise(self) -> bool:
        """Whether it predicts the distance between two words, and not the depth of one."""
        return self.task_name == "tree_distance"

    @property
    def headline(self) -> Metric:
        """The metric by which the run is chiefly judged."""
        return UUAS if self.is_pairwise else ROOT_ACCURACY

    def identity(self) -> Identity:
        """Add the probe's rank, and the rule by which punctuation is found."""
        task = self.config.task
        return super().identity() | Identity(
            shared={"rank": task.rank}, varied={}, implied={"task.punctuation": task.punctuation}
        )


@dataclass(frozen=True)
class TreeScoring:
    """How punctuation was found, which is not scored, and how the probe was chosen."""

    punctuation: str
    chosen_on: str = "dev"
    chosen_by: str = LOSS.name


@dataclass(frozen=True, kw_only=True)
class TreeResult(TreeSetup, ProbeResult):
    """A finished structural probe."""

    curves_figure = ("tree_curves", "Tree probes by layer")

    scoring: TreeScoring
    chain_baseline: Metrics
    """The scores of a tree that links each word to the next."""
    chain_gap_interval: list[float] | None = optional()
    """The paired interval of the reported headline score minus the linear chain's."""

    @property
    def measures(self) -> list[Metric]:
        scores = self.metrics[self.split]
        return [metric for metric in (self.headline, SPEARMAN) if scores[metric.name] is not None]

    def reference(self) -> tuple[str, Metrics]:
        return "linear chain", self.chain_baseline

    def baseline_checks(self) -> list[BaselineCheck]:
        """Return the check against the linear chain, allowing for dev's choice among the layers."""
        checks = []
        for check in super().baseline_checks():
            (lead,) = check.leads
            scores = [probe.metrics[self.split][lead.metric.name] or 0 for probe in self.probes]
            interval = self.chain_gap_interval or lead.interval
            lead = replace(lead, interval=interval, best_layer_score=max(scores))
            candidates = len(self.probes) if self.split == "dev" else 1
            checks.append(replace(check, leads=[lead], candidates=candidates))
        return checks
