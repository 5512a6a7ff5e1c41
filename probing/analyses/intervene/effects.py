"""Run a layer's edits over the held-out text, and set each against its controls."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean

import numpy as np

from probing.analyses.behaviour.behaviour import Runner
from probing.analyses.intervene.edits import Edits
from probing.analyses.intervene.measurements import Arms, Curve, Dose, Gap
from probing.analyses.intervene.result import CONTROLS, LABEL_LOG_ODDS, LABEL_PROBABILITY
from probing.data.units import FEW_UNITS
from probing.metrics.behaviour import (
    ACCURACY,
    AGREEMENT,
    BITS,
    COSINE,
    KL_BITS,
    SQUARED_ERROR,
    by_group,
)
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import Counts, Metric, Resampled
from probing.metrics.verdicts import usable_margin
from probing.models.eraser_file import About
from probing.models.parts import Parts
from probing.models.shared_states import Path, SharedStates
from probing.models.site import Site
from probing.models.states import Edit, by_position
from probing.terminal import progress

# The changes of behaviour that count as none.
_MARGINS = {BITS.name: 0.05, LABEL_LOG_ODDS.name: 0.1, COSINE.name: 0.001}
_RELATIVE_MARGIN = 0.02


class Effects:
    """The blocks up to the edited layer run once for all of its edits."""

    def __init__(self, runner: Runner, parts: Parts, about: About) -> None:
        self._runner, self._parts, self._about = runner, parts, about
        self.output: int | None = None
        """The classifier's for the label towards which it is steered, if it has one."""
        self._shared = SharedStates(parts.blocks())

    def counts(self, layer: int, edits: Sequence[Edit]) -> list[Counts]:
        """For each group of texts: of the intact model, and then under each edit."""
        runner, shared, behaviour = self._runner, self._shared, self._runner.behaviour
        versions = [None, *edits]
        found = [defaultdict(lambda: np.zeros(len(behaviour.units))) for _ in versions]  # type: ignore[var-annotated]
        title = f"Layer {layer}: running {len(edits)} edits" if edits else "Running the model"
        done, total = 0, sum(unit.pieces for unit in behaviour.units)
        with ExitStack() as hooks, progress(title) as update:

            def switch(number: int) -> None:
                hooks.close()
                shared.path = self._path(layer, number)
                if edit := versions[number]:
                    hooks.enter_context(
                        self._parts.editing(Site(layer), by_position(edit, self._about))
                    )

            if runner.can_share(shared, switch, [0, len(edits)]):
                shared.expect(self._path(layer, number) for number in range(len(versions)))
            for numbers in runner.batches():
                units, intact = [behaviour.units[number] for number in numbers], None
                batch = runner.collate(units)
                shared.forget()
                for version, own in enumerate(found):
                    switch(version)
                    output = runner.output(batch, intact)
                    counts = behaviour.counts(units, intact := intact or output, output)
                    if self.output is not None:
                        logs = output.values[:, self.output]
                        odds = behaviour.log_odds(output, self.output)
                        counts[LABEL_PROBABILITY.name] = output.sums(logs.exp())
                        counts[LABEL_LOG_ODDS.name] = output.sums(odds)
                    for key, values in counts.items():
                        own[key][numbers] = values
                update(done := done + sum(unit.pieces for unit in units), total, "")
        shared.expect(())
        return [by_group(own, behaviour.groups) for own in found]

    def _path(self, layer: int, version: int) -> Path:
        """A block's output is remembered before a hook edits it."""
        intact = layer + 1 if layer else 0
        return (0,) * intact + (version,) * (self._parts.depth + 1 - intact)


def dose_of(
    edits: Edits,
    intact: Counts,
    counts: Sequence[Counts],
    metric: Metric,
    share_of: Callable[[Edit], float],
) -> Dose:
    """Measure one size of the edit against its controls. `counts` are those of `edits.all()`."""
    is_steered = LABEL_PROBABILITY.name in intact
    judged = LABEL_LOG_ODDS if is_steered else metric
    sign = (1 if edits.amount >= 0 else -1) if is_steered else -metric.oriented(1)
    shares = (fmean(map(share_of, arm)) for arm in ([edits.edited], edits.random, edits.shuffled))
    return Dose(
        amount=edits.amount,
        behaviour=_arms(metric, intact, counts),
        gaps=_gaps(judged, counts, sign),
        edit_share=Arms(0.0, *shares),
        kl_bits=_arms(KL_BITS, intact, counts) if KL_BITS.name in intact else None,
        label_probability=_arms(LABEL_PROBABILITY, intact, counts) if is_steered else None,
        change=_gap(judged, counts[0], [intact], sign),
        margin=_margin(judged, intact),
    )


def curve_of(intact: Counts, by_strength: Mapping[float, Sequence[Counts]]) -> Curve | None:
    """Measure the slope of a classifier's log-odds over all strengths, against the controls'.

    Dividing by the strength keeps a saturated dose from outweighing the others. A push that works
    alike in both directions, as damage does, cancels between opposite strengths.
    """
    strengths = [strength for strength in by_strength if strength]
    key = LABEL_LOG_ODDS.name
    if key not in intact or len(strengths) < 2:
        return None
    slopes = []
    for arm in zip(*(by_strength[strength] for strength in strengths), strict=True):
        changes = [counts[key] - intact[key] for counts in arm]
        slope = np.mean(np.array(changes) / np.array(strengths)[:, None], axis=0)
        slopes.append({**intact, key: slope})
    flat = {**intact, key: np.zeros_like(intact[key])}
    return Curve(_arms(LABEL_LOG_ODDS, flat, slopes), _gaps(LABEL_LOG_ODDS, slopes, 1))


def _controls(counts: Sequence[Counts]) -> dict[str, Sequence[Counts]]:
    """The real edit's counts come first, and then equally many draws of each control."""
    draws = len(counts) // 2
    return dict(zip(CONTROLS, (counts[1 : 1 + draws], counts[1 + draws :]), strict=True))


def _arms(metric: Metric, intact: Counts, counts: Sequence[Counts]) -> Arms:
    arms = ([intact], counts[:1], *_controls(counts).values())
    return Arms(*(fmean(metric.of(draw) or 0 for draw in arm) for arm in arms))


def _gaps(metric: Metric, counts: Sequence[Counts], sign: float) -> dict[str, Gap]:
    return {name: _gap(metric, counts[0], x, sign) for name, x in _controls(counts).items()}


def _margin(metric: Metric, intact: Counts) -> float | None:
    """Return the change that counts as none, or None if these texts could not show it."""
    score = Resampled.of(metric, intact)
    if score.units < FEW_UNITS:
        return None
    if metric in (ACCURACY, AGREEMENT):
        margin = usable_margin(score.units, _RELATIVE_MARGIN)
        return margin if margin > 0 else None
    if metric is SQUARED_ERROR:
        return _RELATIVE_MARGIN * score.score
    return _MARGINS.get(metric.name)  # A scorer's output has no scale to measure against.


def _gap(metric: Metric, edited: Counts, draws: Sequence[Counts], sign: float) -> Gap:
    """An edit that means nothing is one more draw, and varies as one does, not as their mean."""
    real = Resampled.of(metric, edited)
    gap = over_seeds([real - Resampled.of(metric, draw) for draw in draws])
    of_texts, of_draws = gap.variances[:1], gap.variances[1:]
    widened = tuple((part * (len(draws) + 1), free) for part, free in of_draws)
    return Gap.of(replace(gap, value=sign * gap.value, variances=of_texts + widened))
