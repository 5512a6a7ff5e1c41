"""MDL: the online code of Voita and Titov (2020), with edge probes as its learners."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np
from torch import Tensor, nn

from probing import tensor_files
from probing.analyses.edge.optional_results import Block, Code, LossData
from probing.analyses.edge.plan import EdgePlan, State, Trained
from probing.data.batches import TargetTable
from probing.data.datamodule import ProbeDataModule
from probing.errors import ProbingError
from probing.metrics.loss_data import level_of
from probing.metrics.metric import LOSS, Metric
from probing.probes import online_code
from probing.probes.edge import EdgeNetwork
from probing.probes.edge_module import start_at_prior
from probing.probes.module import Fitting, OnCheck
from probing.probes.objectives import Classes, LabelSets, Objective, Scored
from probing.probes.online_code import between
from probing.probes.training import Schedule
from probing.runs.folder import writing
from probing.runs.result import as_record
from probing.store.features import Features
from probing.terminal import messages

_STRICT_SHARE = 0.1
_EPSILONS = (1.0, 0.5, 0.25, 0.1)
# Small prefixes check dev very often, so they stop on a fixed sample of a large dev set.
_STOPPING_TARGETS = 5000
_FEWEST_STEPS_BETWEEN_CHECKS = 10


class CodingPlan(EdgePlan):
    """For a run that counts bits. The outputs are a distribution, as good as its loss."""

    @property
    def chosen_by(self) -> Metric:
        return LOSS

    def _objective(self, scored: Tensor) -> Objective:
        kind = LabelSets if self.corpus.multi_label else Classes
        return kind(scored, self.corpus.multi_label, self._usual_headline())

    def _start(self, probes: Sequence[EdgeNetwork], fitting: Fitting, train: TargetTable) -> None:
        """Random logits would cost bits that the frequencies do not."""
        super()._start(probes, fitting, train)
        start_at_prior(probes, self.objective, train)
        for weight in (weight for probe in probes for weight in probe.output_weights()):
            nn.init.zeros_(weight)


class OnlineCodePlan(CodingPlan):
    """Trains on each prefix in turn."""

    @property
    def cuts(self) -> list[int]:
        assert self.setup.mdl
        return self.setup.mdl.cuts

    @property
    def trainings(self) -> float:
        """Each prefix costs about its share of a run."""
        return sum(self.cuts) / self.cuts[-1]

    def schedule(self, data: ProbeDataModule[TargetTable]) -> Schedule:
        """A tiny prefix is overfitted long before the usual first check."""
        usual, epoch = super().schedule(data), data.training_batches.steps_per_epoch
        every = min(usual.check_every, max(epoch, _FEWEST_STEPS_BETWEEN_CHECKS))
        return Schedule(self.settings.recipe.check_every or every, usual.max_steps, True)

    def train(self, features: Features, scratch: Path, on_check: OnCheck) -> Trained:
        coder = _Coder(self, features, Progress(scratch))
        coder.code_blocks()
        train, dev = self.tables["train"], self.tables["dev"]
        final = self.fit(features, train, dev, "Training", on_check, coder.warm_states)
        pairs = zip(final.kept, coder.codes(final), strict=True)
        return replace(final, kept=[replace(x, further={**x.further, "mdl": c}) for x, c in pairs])


class Progress:
    """The blocks that an unfinished run has coded. A file that cannot be read is ignored."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / "blocks.safetensors"

    def load(self) -> tuple[list[list[Block]], list[State]]:
        """For each coded block, an entry for each probe; and the weights for a warm start."""
        try:
            tensors, about = tensor_files.read(self._path)
            blocks = msgspec.json.decode(about["blocks"], type=list[list[Block]])
        except (OSError, ValueError, KeyError):
            return [], []
        states: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            probe, _, name = key.partition("/")
            states.setdefault(int(probe), {})[name] = tensor.clone()
        return blocks, [states[probe] for probe in sorted(states)]

    def save(self, blocks: list[list[Block]], states: list[State]) -> None:
        tensors = {f"{n}/{name}": x for n, state in enumerate(states) for name, x in state.items()}
        with writing(self._path.parent):
            tensor_files.write(self._path, tensors, {"blocks": json.dumps(as_record(blocks))})


class _Coder:
    def __init__(self, plan: OnlineCodePlan, features: Features, progress: Progress) -> None:
        self._plan, self._features, self._progress = plan, features, progress
        self._options, self._cuts = plan.settings.mdl, plan.cuts
        self._multi_label, self._dev = plan.corpus.multi_label, plan.tables["dev"]
        train = plan.tables["train"]
        # A copy of a text that an earlier block holds would cost almost no bits.
        self._by_unit = plan.corpus.codes_by_unit and not np.array_equal(train.unit, train.sentence)
        if self._by_unit:
            train = replace(train, sentence=train.unit)
        self._train = online_code.ordered(train, plan.settings.seed)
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
        capped = sum(not entry.converged for entries in self._blocks for entry in entries)
        message = f"{capped} probes of MDL blocks stopped at their cap of steps, "
        self._plan.notes.add("hit_step_cap", message + "so the code may be too long.", capped)

    def codes(self, final: Trained) -> list[Code]:
        """For each probe, its code. `final` was fitted to the whole training set."""
        first = between(self._train, 0, self._cuts[0])
        opening = _block(0, first, self._uniform(len(first)))
        uniform = self._uniform(len(self._train))
        frequency = online_code.frequency_bits(self._train, self._cuts, self._multi_label)
        found = []
        of_final = self._bits(final, self._train), self._score(final, self._dev)
        for data_bits, dev, *coded in zip(*of_final, *self._blocks, strict=True):
            blocks = [opening, *coded]
            total = sum(block.bits for block in blocks)
            found.append(
                Code(
                    codelength_bits=total,
                    uniform_bits=uniform,
                    compression=uniform / total,
                    label_frequency_bits=frequency,
                    data_bits=data_bits,
                    model_bits=total - data_bits,
                    cuts=self._cuts,
                    blocks=blocks,
                    loss_data=self._loss_data(blocks, dev.loss),
                )
            )
        return found

    def _loss_data(self, blocks: Sequence[Block], final_loss: float) -> LossData:
        """Each block's probe had learned from the blocks before it."""
        sizes = list(accumulate(block.targets for block in blocks))
        nats = [*((block.dev or {})[LOSS.name] or 0 for block in blocks[1:]), final_loss]
        cells = self._train.outputs if self._multi_label else 1
        bits = [loss * cells / math.log(2) for loss in nats]
        levels = [level_of(sizes, bits, x) for x in self._options.epsilon or _EPSILONS]
        return LossData(sizes, bits, levels)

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
        if self._by_unit:  # Batches do not hold whole documents.
            train = replace(train, sentence=train.record)
        title = f"MDL block {len(self._blocks) + 2} of {len(self._cuts)}: {sentences:,} sentences"
        trained = self._plan.fit(self._features, train, stop, title, warm_states=self.warm_states)
        if self._options.warm_start:
            self.warm_states = [probe.tensors for probe in trained.kept]

        def code(block: TargetTable) -> list[Block]:
            parts = (self._bits(trained, block), self._score(trained, self._dev), trained.kept)
            return [
                replace(
                    _block(sentences, block, bits),
                    converged=of.training.converged,
                    dev=dev.metrics(),
                )
                for bits, dev, of in zip(*parts, strict=True)
            ]

        return code

    def _bits(self, trained: Trained, table: TargetTable) -> list[float]:
        """A target that no window holds is sent in the uniform code."""
        unplaced = self._uniform(len(table) - len(table.placed))
        cells = len(table.placed) * (table.outputs if self._multi_label else 1)
        return [
            unplaced + scored.loss * cells / math.log(2) for scored in self._score(trained, table)
        ]

    def _score(self, trained: Trained, table: TargetTable) -> list[Scored]:
        return [self._plan.objective.score(logits, table) for logits in trained.logits(table)]

    def _uniform(self, targets: int) -> float:
        return online_code.uniform_bits(targets, self._train.outputs, self._multi_label)


def _block(seen: int, block: TargetTable, bits: float) -> Block:
    size = len(block)
    return Block(seen_sentences=seen, targets=size, bits=bits, bits_per_target=bits / size)
