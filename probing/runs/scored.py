"""Results that are scored on splits: each score with its interval and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from probing.metrics.metric import Metric
from probing.runs.leads import AT_BASELINE, AT_TEXT_BASELINE, BaselineCheck, Lead, Standing
from probing.runs.result import Result, Rows, optional
from probing.terminal import print_table, shown_interval, shown_score

Metrics = dict[str, dict[str, float | None]]
"""By split, then by metric."""
Intervals = dict[str, dict[str, list[float] | None]]
"""The same, at 95%. One sentence gives none."""


@dataclass(frozen=True, kw_only=True)
class ScoredResult(Result):
    """A run that is scored on splits, and keeps the counts from which those are resampled."""

    metrics: Metrics
    intervals: Intervals | None = optional()

    def __post_init__(self) -> None:
        """Derive the cautions about baselines from the scores, also when a record is read."""
        checks = self.baseline_checks()
        if not checks:
            return
        if checks[0].standing is not Standing.ABOVE:
            checks = checks[:1]
        notes = [note for note in self.notes if note.kind not in (AT_BASELINE, AT_TEXT_BASELINE)]
        notes += [check.note() for check in checks if check.standing is not Standing.ABOVE]
        object.__setattr__(self, "notes", notes)

    @property
    def measures(self) -> list[Metric]:
        """Those that a report shows, the headline first."""
        raise NotImplementedError

    @property
    def split(self) -> str:
        """The one that is reported: test, where there is one."""
        return "test" if "test" in self.metrics else "dev"

    @property
    def loss_name(self) -> str | None:
        return None

    def reference(self) -> tuple[str, Metrics] | None:
        """The name and the scores of its baseline, which needs no model."""
        return None

    def reference_score(self, metric: Metric, split: str = "") -> float | None:
        reference = self.reference()
        return reference[1][split or self.split].get(metric.name) if reference else None

    @property
    def scored_units(self) -> int:
        """How many independent units the reported split has."""
        return (self.data.units or self.data.sentences)[self.split]

    @property
    def scored_trials(self) -> int:
        """How many chances two scores had to disagree, for `usable_margin`.

        The whole texts of one unit may all say the same. The sentences of a document hold
        different spans, so each of those counts.
        """
        are_whole_texts = getattr(self.data, "texts", None)
        return self.scored_units if are_whole_texts else self.data.sentences[self.split]

    @property
    def is_converged(self) -> bool:
        return not any(note.kind == "hit_step_cap" for note in self.notes)

    def baseline_checks(self) -> list[BaselineCheck]:
        """Return one for each baseline that needs no model, the reference's first."""
        for metric in self.measures:
            score, baseline = self.metrics[self.split][metric.name], self.reference_score(metric)
            ends = (self.intervals or {}).get(self.split, {}).get(metric.name)
            if score is None or baseline is None or self.intervals is None:
                continue
            interval = [end - baseline for end in ends] if ends else None
            name, _ = self.reference() or ("baseline", None)
            check = BaselineCheck(
                baseline=f"the {name}",
                leads=[Lead(metric, score, baseline, interval, score)],
                split=self.split,
                units=self.scored_units,
                trials=self.scored_trials,
                is_converged=self.is_converged,
            )
            return [check]
        return []

    @property
    def is_at_baseline(self) -> bool:
        """Whether it is not shown to beat its baseline. It may still do so on more data."""
        return any(note.kind == AT_BASELINE for note in self.notes)

    def brief(self) -> str:
        if not self.is_at_baseline:
            return super().brief()
        return f"{super().brief()} (not shown to beat the baseline)"

    def print_metrics(
        self, metrics: Sequence[Metric], name: str, targets: Mapping[str, int]
    ) -> None:
        """Each score with its interval and its baseline."""
        rows = []
        for split, metric in product(self.metrics, metrics):
            ends = (self.intervals or {}).get(split, {}).get(metric.name)
            trivial = self.reference_score(metric, split)
            own = [shown_score(self.metrics[split][metric.name]), shown_interval(ends)]
            shown = "-" if trivial is None else shown_score(trivial)
            rows.append([split, metric.title, *own, shown, f"{targets[split]:,}"])
        baseline, _ = self.reference() or ("baseline", None)
        print_table(["split", "score", name, "95%", baseline, "targets"], rows)

    def metrics_at(self, layer: int | None) -> Metrics:
        return self.metrics

    def metrics_table(self) -> Rows:
        ends, (_, trivial) = interval_ends(self.intervals), self.reference() or ("", {})
        return [
            {"split": split, **scores, "corpus": self.data.description, **ends.get(split, {})}
            | {f"baseline_{name}": value for name, value in trivial.get(split, {}).items()}
            for split, scores in self.metrics.items()
        ]

    def cautions(self) -> list[str]:
        sizes, data = self.data.sentences.values(), self.config.data
        parts = {
            "use only the first sentences of each split (data.limit)": data.limit,
            "use only a random part of each split (data.subsample)": data.subsample,
        }
        return super().cautions() + [text for text, size in parts.items() if size in sizes]


def interval_ends(intervals: Intervals | None) -> Metrics:
    """As single numbers, such as `f1_low`."""
    return {
        split: {
            f"{name}_{side}": end
            for name, ends in of_split.items()
            for side, end in zip(("low", "high"), ends or (None, None), strict=True)
        }
        for split, of_split in (intervals or {}).items()
    }
