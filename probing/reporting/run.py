"""One finished run, with its scores on resampled sentences."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from probing.metrics import bootstrap
from probing.metrics.bootstrap import REPLICATES, Resampled
from probing.metrics.intervals import Estimate
from probing.metrics.trees import SPEARMAN_LENGTHS
from probing.results.beside import COUNTS_FORMAT
from probing.results.naming import MEASURES, flat_fields
from probing.results.record import Record

_ROUNDING = 1e-6


@dataclass(eq=False)
class Run:
    record: Record
    folder: Path
    lacks_counts: bool = False
    _resampled: dict[tuple[str, str, int | None], Resampled] = field(default_factory=dict)

    @cached_property
    def fields(self) -> Record:
        return flat_fields(self.record)

    @property
    def config(self) -> Record:
        return self.record["config"]

    @property
    def split(self) -> str:
        """The one that is reported: test, where there is one."""
        return "test" if "test" in self.record["metrics"] else "dev"

    @property
    def measures(self) -> list[str]:
        scores = self.record["metrics"][self.split]
        keys = ["f1"] if self.record["kind"] == "edge" else MEASURES
        return [key for key in keys if scores.get(key) is not None]

    def resampled(self, measure: str, layer: int | None = None, split: str = "") -> Resampled:
        key = (split or self.split, measure, layer)
        if key not in self._resampled:
            self._resampled[key] = self._resample(*key)
        return self._resampled[key]

    def _resample(self, split: str, measure: str, layer: int | None) -> Resampled:
        probe = self.record if layer is None else self.record["layers"][layer]
        score = probe["metrics"][split][measure]
        try:
            counts = _counts(self)
            of_probe = counts if layer is None else counts["layers"][layer]
            found = Resampled.of_ratio(*_ratio(measure, of_probe[split]))
            if counts["format"] <= COUNTS_FORMAT and abs(found.score - score) < _ROUNDING:
                return Resampled(score, found.replicates, found.sentences)
        except (OSError, ValueError, LookupError, TypeError):
            pass
        self.lacks_counts = True
        return Resampled(score, np.full(REPLICATES, score), 0)


Seeds = Mapping[int, Run]
"""Runs that differ in nothing but their seed."""


def mean_score(runs: Seeds, measure: str, layer: int | None = None) -> Estimate:
    return bootstrap.estimate([run.resampled(measure, layer) for run in runs.values()])


def shared_seeds(a: Seeds, b: Seeds) -> list[int]:
    return sorted(a.keys() & b.keys())


def difference(a: Seeds, b: Seeds, measure: str, layer: int | None = None) -> Estimate:
    """a less b, on the seeds that both have."""
    pairs = ((a[seed], b[seed]) for seed in shared_seeds(a, b))
    return bootstrap.estimate(
        [x.resampled(measure, layer) - y.resampled(measure, layer) for x, y in pairs]
    )


def any_of(runs: Seeds) -> Run:
    return runs[min(runs)]


def chosen_layers(runs: Seeds) -> str:
    layers = {run.record["best_layer"] for run in runs.values() if "best_layer" in run.record}
    return ", ".join(map(str, sorted(layers)))


@lru_cache(maxsize=32)
def _counts(run: Run) -> Record:
    return json.loads((run.folder / "counts.json").read_bytes())


def _ratio(measure: str, counts: Mapping[str, Any]) -> tuple[Any, Any]:
    if measure == "spearman":
        of_length = np.array(counts["words"])[:, None] == np.array(SPEARMAN_LENGTHS)
        return of_length * np.array(counts["spearman"])[:, None], of_length
    if measure == "f1" and "tp" in counts:
        tp, fp, fn = (np.array(counts[key]) for key in ("tp", "fp", "fn"))
        return 2 * tp, 2 * tp + fp + fn
    return counts[measure if measure in counts else "correct"], counts["targets"]
