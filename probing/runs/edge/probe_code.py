"""The online code with probes as its learners."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probing.data.batches import TargetTable
from probing.errors import ProbingError
from probing.mdl import online_code
from probing.mdl.online_code import between
from probing.probes.edge_module import EdgeProbeModule
from probing.runs.edge.fitting import Fitter
from probing.runs.edge.progress import Block, Progress, State
from probing.terminal import messages

_STRICT_SHARE = 0.1
# Small prefixes check dev very often, so they stop on a fixed sample of a large dev set.
_STOPPING_TARGETS = 5000


class ProbeCode:
    def __init__(self, fitter: Fitter, progress: Progress) -> None:
        plan = fitter.plan
        self._fitter, self._progress = fitter, progress
        self._options, self._cuts = plan.inputs.settings.mdl, plan.inputs.cuts
        self._multi_label, self._dev = plan.inputs.corpus.multi_label, plan.tables["dev"]
        self._train = online_code.ordered(plan.tables["train"], plan.inputs.settings.seed)
        self._blocks, states = progress.load()
        self.warm_states: list[State] = states
        """The last prefix's probes under `mdl.warm_start`; else empty."""

    def code_blocks(self) -> None:
        if self._blocks:
            messages.print(f"Resuming at MDL block {len(self._blocks) + 2} of {len(self._cuts)}")
        remaining = self._cuts[len(self._blocks) :]
        for entries in online_code.coded_blocks(self._train, remaining, self._learn):
            self._blocks.append(entries)
            self._progress.save(self._blocks, self.warm_states)
        capped = sum(not entry["converged"] for entries in self._blocks for entry in entries)
        message = (
            f"{capped} probes of MDL blocks stopped at their cap of steps, so the code may be "
        )
        self._fitter.plan.inputs.notes.add("hit_step_cap", message + "too long.", capped)

    def results(self, final: EdgeProbeModule) -> list[dict[str, Any]]:
        """For each probe, its code. `final` was fitted to the whole training set."""
        first = between(self._train, 0, self._cuts[0])
        opening = self._entry(0, first, self._uniform(len(first)))
        uniform = self._uniform(len(self._train))
        frequency = online_code.frequency_bits(self._train, self._cuts, self._multi_label)
        found = []
        for data_bits, *coded in zip(self._bits(final, self._train), *self._blocks, strict=True):
            blocks = [opening, *coded]
            total = sum(block["bits"] for block in blocks)
            found.append(
                {
                    "codelength_bits": total,
                    "uniform_bits": uniform,
                    "compression": uniform / total,
                    "label_frequency_bits": frequency,
                    "data_bits": data_bits,
                    "model_bits": total - data_bits,
                    "cuts": self._cuts,
                    "blocks": blocks,
                }
            )
        return found

    def _learn(self, prefix: TargetTable) -> Callable[[TargetTable], list[Block]]:
        sentences = int(prefix.sentence[-1]) + 1
        if self._options.strict:
            kept = sentences - max(1, round(_STRICT_SHARE * sentences))
            train, stop = between(prefix, 0, kept), between(prefix, kept, sentences)
        else:
            drawn = np.random.default_rng(0).permutation(self._dev.placed)[:_STOPPING_TARGETS]
            train, stop = prefix, self._dev.subset(np.sort(drawn))
        if not (len(train.placed) and len(stop.placed)):
            raise ProbingError(
                f"The first {sentences} sentences have too few targets that fit a window. "
                "Make the first MDL cut larger."
            )
        title = f"MDL block {len(self._blocks) + 2} of {len(self._cuts)}: {sentences:,} sentences"
        module = self._fitter.fit(train, stop, title, self.warm_states)
        if self._options.warm_start:
            self.warm_states = [learner.best().state_dict() for learner in module.learners]

        def code(block: TargetTable) -> list[Block]:
            parts = (self._bits(module, block), module.evaluate(self._dev), module.learners)
            return [
                self._entry(sentences, block, bits)
                | {"converged": learner.plateau.reached, "dev": scored.metrics()}
                for bits, scored, learner in zip(*parts, strict=True)
            ]

        return code

    def _bits(self, module: EdgeProbeModule, table: TargetTable) -> list[float]:
        """A target that no window holds is sent in the uniform code."""
        unplaced = self._uniform(len(table) - len(table.placed))
        cells = len(table.placed) * (table.outputs if self._multi_label else 1)
        return [unplaced + scored.loss * cells / math.log(2) for scored in module.evaluate(table)]

    def _uniform(self, targets: int) -> float:
        return online_code.uniform_bits(targets, self._train.outputs, self._multi_label)

    @staticmethod
    def _entry(seen: int, block: TargetTable, bits: float) -> Block:
        per_target = bits / len(block)
        return {
            "seen_sentences": seen,
            "targets": len(block),
            "bits": bits,
            "bits_per_target": per_target,
        }
