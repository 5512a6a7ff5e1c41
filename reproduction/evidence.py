"""The figures that the paper's claims are about, from a folder of runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from probing.analyses.probe.catalogue import Place, probe_runs
from probing.analyses.probe.result import Mode
from probing.analyses.similarity.result import SimilarityResult
from probing.metrics.intervals import Estimate, over_seeds
from probing.metrics.metric import F1
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Seeds, shared_seeds


@dataclass(frozen=True)
class Quantity:
    """A measured value, with its interval if it has one."""

    value: float
    half_width: float | None
    """Half the width of its 95% interval."""

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self:
        return cls(estimate.value, estimate.half_width() if estimate.variances else None)

    def shown(self, number: Callable[[float], str]) -> str:
        """Return the value and its interval as text, with each number formatted by `number`."""
        value, width = self.value, self.half_width
        ends = "" if width is None else f" ({number(value - width)} to {number(value + width)})"
        return f"{number(value)}{ends}".replace("-", "−")

    def __sub__(self, other: Self) -> Self:
        """The widths add, which holds however the two errors are related."""
        widths = [x for x in (self.half_width, other.half_width) if x is not None]
        return type(self)(self.value - other.value, sum(widths) if len(widths) == 2 else None)


class Evidence:
    """Models go by their labels, and the base by `base`. What was not run is None."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._keys = {model.name: model.key for model in catalogue.others}
        self._keys["base"] = catalogue.base.key

    def _runs(self, task: str, mode: str, model: str, is_mdl: bool = False) -> Seeds[Any]:
        """Return the runs of one task, probe mode and model, by seed."""
        probes = probe_runs(self._catalogue)
        for condition in (c for c in probes.conditions if c.first.is_comparable != is_mdl):
            if condition.first.task_name == task and model in self._keys:
                return probes.at(Place(condition, Mode(mode), self._keys[model]))
        return {}

    def contrast(
        self, task: str, added: Sequence[tuple[str, str]], taken: Sequence[tuple[str, str]]
    ) -> Quantity | None:
        """A sum of F1 scores less another, paired. Each is given by its mode and its model."""
        cells = [[self._runs(task, *cell) for cell in side] for side in (added, taken)]
        seeds = set.intersection(*(set(runs) for side in cells for runs in side))
        of_seeds = []
        for seed in sorted(seeds):
            (first, *more), less = ([runs[seed].resampled(F1) for runs in x] for x in cells)
            for score in more:  # a + b - c - d is a - (d - b) - c.
                first -= less.pop() - score
            of_seeds.append(first - less[0])
        return Quantity.from_estimate(over_seeds(of_seeds)) if seeds else None

    def log_code_ratio(self, task: str, model: str) -> Quantity | None:
        """Return the log of the base's codelength over the model's, averaged over seeds."""
        base, tuned = (self._runs(task, "mix", name, is_mdl=True) for name in ("base", model))
        bits = [
            [runs[seed].result.mdl.codelength_bits for runs in (base, tuned)]
            for seed in shared_seeds(base, tuned)
        ]
        return (
            Quantity.from_estimate(Estimate.of_mean([math.log(a / b) for a, b in bits]))
            if bits
            else None
        )

    def rsa(self, model: str, text: str) -> list[Quantity]:
        """Return the model's RSA with the base on a text, for each layer."""
        for run in self._catalogue.of_kind(SimilarityResult):
            if (run.result.models[1].key, run.result.data.corpus) == (self._keys.get(model), text):
                layers = ((x.rsa or 0, x.rsa_interval) for x in run.result.layers)
                return [
                    Quantity(x, max(abs(e - x) for e in ends) if ends else None)
                    for x, ends in layers
                ]
        return []
