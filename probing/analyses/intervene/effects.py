"""Run a layer's edits over the held-out text, and set each against its controls."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean

import numpy as np

from probing.analyses.behaviour.behaviour import Runner
from probing.analyses.behaviour.measures import KL_BITS, by_group
from probing.analyses.intervene.edits import Edits
from probing.analyses.intervene.result import (
    CONTROLS,
    LABEL_LOG_ODDS,
    LABEL_PROBABILITY,
    Arms,
    Dose,
    Gap,
)
from probing.encoder.eraser_file import About
from probing.encoder.parts import Parts
from probing.encoder.shared_states import Path, SharedStates
from probing.encoder.states import Edit, attach
from probing.metrics.intervals import over_seeds
from probing.metrics.metric import Counts, Metric, Resampled
from probing.terminal import progress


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
                    hooks.enter_context(attach(self._parts, layer, edit, self._about))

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
    """`counts` are those of `edits.all()`."""
    edited, draws = counts[0], len(edits.random)
    controls = dict(zip(CONTROLS, (counts[1 : 1 + draws], counts[1 + draws :]), strict=True))

    def arms(of: Metric) -> Arms:
        means = (
            fmean(of.of(x) or 0 for x in own) for own in ([intact], [edited], *controls.values())
        )
        return Arms(*means)

    is_steered = LABEL_PROBABILITY.name in intact
    judged = LABEL_LOG_ODDS if is_steered else metric
    sign = (1 if edits.amount >= 0 else -1) if is_steered else -metric.oriented(1)
    shares = (fmean(map(share_of, of)) for of in ([edits.edited], edits.random, edits.shuffled))
    return Dose(
        amount=edits.amount,
        behaviour=arms(metric),
        gaps={name: _gap(judged, edited, own, sign) for name, own in controls.items()},
        edit_share=Arms(0.0, *shares),
        kl_bits=arms(KL_BITS) if KL_BITS.name in intact else None,
        label_probability=arms(LABEL_PROBABILITY) if is_steered else None,
    )


def _gap(metric: Metric, edited: Counts, draws: Sequence[Counts], sign: float) -> Gap:
    """An edit that means nothing is one more draw, and varies as one does, not as their mean."""
    own = Resampled.of(metric, edited)
    found = over_seeds([own - Resampled.of(metric, draw) for draw in draws])
    of_texts, of_draws = found.variances[:1], found.variances[1:]
    widened = tuple((part * (len(draws) + 1), free) for part, free in of_draws)
    return Gap.of(replace(found, value=sign * found.value, variances=of_texts + widened))
