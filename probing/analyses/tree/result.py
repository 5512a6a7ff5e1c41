"""The setup and the result of a structural probe's run."""

from dataclasses import dataclass, replace
from pathlib import Path

from probing.analyses.probe.result import ProbeResult, ProbeSetup
from probing.metrics.metric import LOSS, ROOT_ACCURACY, SPEARMAN, UUAS, Metric
from probing.runs.leads import BaselineCheck
from probing.runs.result import Identity, Method, Score, optional, scores_of
from probing.runs.scored import Metrics
from probing.terminal import results

DRAWING_FILE = "trees.svg"


@dataclass(frozen=True, kw_only=True)
class TreeSetup(ProbeSetup):
    """Of distances or of depths."""

    @property
    def is_pairwise(self) -> bool:
        return self.task_name == "tree_distance"

    @property
    def headline(self) -> Metric:
        return UUAS if self.is_pairwise else ROOT_ACCURACY

    def identity(self) -> Identity:
        task = self.config.task
        return super().identity() | Identity(
            {"rank": task.rank}, {}, {"task.punctuation": task.punctuation}
        )


@dataclass(frozen=True)
class TreeScoring:
    """Which words were scored, and how the probe was chosen."""

    punctuation: str
    chosen_on: str = "dev"
    chosen_by: str = LOSS.name


@dataclass(frozen=True, kw_only=True)
class TreeResult(TreeSetup, ProbeResult):
    """A finished structural probe."""

    media = {"trees": DRAWING_FILE}  # noqa: RUF012
    curves_figure = ("tree_curves", "Tree probes by layer")

    scoring: TreeScoring
    chain_baseline: Metrics
    chain_gap_interval: list[float] | None = optional()
    """Of the reported headline less the linear chain's, paired."""

    @property
    def measures(self) -> list[Metric]:
        scores = self.metrics[self.split]
        return [metric for metric in (self.headline, SPEARMAN) if scores[metric.name] is not None]

    def reference(self) -> tuple[str, Metrics]:
        return "linear chain", self.chain_baseline

    def baseline_checks(self) -> list[BaselineCheck]:
        checks = []
        for check in super().baseline_checks():
            (lead,) = check.leads
            scores = [probe.metrics[self.split][lead.metric.name] or 0 for probe in self.probes]
            interval = self.chain_gap_interval or lead.interval
            lead = replace(lead, interval=interval, best_layer_score=max(scores))
            candidates = len(self.probes) if self.split == "dev" else 1
            checks.append(replace(check, leads=[lead], candidates=candidates))
        return checks

    def _reference_scores(self) -> list[Score]:
        return scores_of(self.chain_baseline, "chain_baseline/")

    def methods(self) -> list[Method]:
        text = f"Structural probes of rank {self.config.task.rank} read the dependency trees"
        return [Method(text, ("hewitt2019structural",)), *super().methods()]

    def print_scores(self, folder: Path) -> None:
        self.print_metrics([self.headline, SPEARMAN], "probe", self.data.targets)
        results.print(
            f"Punctuation is found by {self.scoring.punctuation.upper()}, or by its characters if "
            "no word has such a tag. Spearman covers sentences of 5 to 50 words. "
            f"{DRAWING_FILE} shows a few predictions."
        )
        self.print_layers()
