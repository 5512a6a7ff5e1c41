"""The setup and the result of reverting a tuned model's blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from probing.analyses.locate.settings import LocateSettings
from probing.errors import numbered, quoted
from probing.metrics.behaviour import AGREEMENT, CHANGES, MEASURES, SCORES, title_of
from probing.metrics.metric import Metric
from probing.models.heads.options import Head
from probing.models.lineage import Lineage
from probing.runs.result import (
    NO_FINDING,
    BaseClue,
    Identity,
    Method,
    Result,
    Rows,
    Score,
    Setup,
    UsedModel,
    as_record,
    optional,
)
from probing.runs.settings import ModelOptions
from probing.terminal import print_table, results, shown_bars, shown_interval, shown_score

SWEEPS = {"alone": "that block alone", "prefix": "all up to it", "suffix": "all from it on"}
SLIGHT = 0.1
"""Blocks whose reverting undoes at most this share of the effect are not relied on."""

_INPUTS_PRINTED = 3

Ends = list[float] | None


@dataclass(frozen=True, kw_only=True)
class LocateSetup(Setup):
    """A tuned model, its base, and what they are run on."""

    config: LocateSettings
    base_model: ModelOptions
    base_lineage: Lineage | None = None
    head: Head

    def identity(self) -> Identity:
        config, behaviour = self.config, self.config.behaviour
        return super().identity() | Identity(
            {"kind": self.kind, "max_length": config.model.max_length},
            {
                "head": as_record(self.head),
                "labels": [behaviour.labels, behaviour.use_labels],
                "seed": config.seed if self.head.name == "masked_lm" else None,
            },
            {"head": {"name": self.head.name}},
        )

    @property
    def prefix(self) -> str:
        return f"{self.kind}-{self.data.corpus}"

    @property
    def title(self) -> str:
        return f"{self.config.model.label}, reverted to {self.base_model.label} / {self.subject}"

    @property
    def subject(self) -> str:
        config = self.config
        if config.task.label:
            return self.marked(config.task.label)
        if file := config.data.test or (self.data.corpus == "files" and config.text):
            return PurePath(file).name
        return self.corpus_label if config.task.name == "custom" else self.marked(config.task.name)

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"other_label": self.base_model.label}

    @property
    def models(self) -> list[UsedModel]:
        """The base comes first."""
        key = self.fingerprints["base_weights"], self.fingerprints["base_tokenizer"]
        return [UsedModel(key, self.base_model, self.base_lineage), *super().models]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one version of the model does. A measure that its head or data lack is None."""

    accuracy: float | None = None
    agreement: float | None = None
    kl_bits: float | None = None
    f1: float | None = optional()
    uas: float | None = optional()
    bits: float | None = optional()
    squared_error: float | None = optional()
    cosine: float | None = optional()
    distance: float | None = optional()
    intervals: dict[str, Ends]

    def values(self) -> dict[str, float]:
        return {name: x for name in MEASURES if (x := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True)
class Revert(Outcome):
    """The tuned model with the base's weights in these blocks."""

    blocks: list[int]
    differences: dict[str, Ends]
    """The paired interval of each score less the intact model's."""
    share: float | None
    """Of the effect of reverting everything, in the result's `shared_by`."""
    share_interval: Ends


@dataclass(frozen=True)
class WeightChange:
    """The norm of the difference over that of the base's weights."""

    block: int
    relative: float | None
    attention: float | None
    feed_forward: float | None


@dataclass(frozen=True)
class Changed:
    """An input, and what the model says of it when it is intact and when it is all reverted."""

    text: str
    pieces: int
    change: float
    tuned: str
    reverted: str


@dataclass(frozen=True, kw_only=True)
class LocateResult(LocateSetup, Result):
    """A finished run."""

    table_names = ("reverts", "weight_change", "most_changed")

    intact: Outcome
    reverts: list[Revert]
    shared_by: str
    """The measure in which shares are counted."""
    weight_change: list[WeightChange]
    most_changed: list[Changed]

    @property
    def depth(self) -> int:
        return len(self.weight_change) - 1

    @property
    def everything(self) -> Revert:
        return self.sweep("prefix")[-1]

    @property
    def score(self) -> Metric | None:
        """The headline among those that need labels."""
        return next((x for x in SCORES if x.name in self.intact.values()), None)

    @property
    def change(self) -> Metric:
        return next(x for x in CHANGES if x.name in self.intact.values())

    @property
    def shown_measures(self) -> list[Metric]:
        agreement = AGREEMENT if self.intact.agreement is not None else None
        return list(filter(None, (self.score, self.change, agreement)))

    def named(self, metric: Metric) -> str:
        return title_of(metric, self.head.name)

    def sweep(self, name: str) -> list[Revert]:
        """For each block from 0, the revert of one of `SWEEPS`."""
        by_blocks = {tuple(x.blocks): x for x in self.reverts}
        return [by_blocks[blocks] for blocks in sweeps_of(self.depth)[name]]

    def has_note(self, kind: str) -> bool:
        return any(note.kind == kind for note in self.notes)

    def is_slight(self, revert: Revert) -> bool:
        """Whether the evidence shows that this revert undoes at most `SLIGHT` of the effect."""
        changes_weights = any(self.weight_change[block].relative for block in revert.blocks)
        if not changes_weights and not revert.share:  # No amount of data could show more.
            return True
        if revert.share_interval is None or self.has_note("few_targets"):
            return False
        return revert.share_interval[1] <= SLIGHT

    def _ends(self, holds: Callable[[Revert], bool]) -> tuple[range, range]:
        """The longest prefix and suffix up to which this holds for every revert."""
        blocks = range(self.depth + 1)
        prefix, suffix = (
            len(list(takewhile(holds, reverts)))
            for reverts in (self.sweep("prefix"), self.sweep("suffix")[::-1])
        )
        return blocks[:prefix], blocks[len(blocks) - suffix :]

    @property
    def spare_ends(self) -> tuple[range, range]:
        """The lowest blocks, and the highest, whose reverting clearly undoes at most `SLIGHT`."""
        return self._ends(self.is_slight)

    @property
    def undecided_blocks(self) -> list[int]:
        """The blocks that are neither shown to be spare, nor shown to be needed."""

        def may_be_slight(revert: Revert) -> bool:
            return revert.share_interval is None or revert.share_interval[0] <= SLIGHT

        maybe_spare, spare = (
            {*prefix, *suffix} for prefix, suffix in (self._ends(may_be_slight), self.spare_ends)
        )
        return sorted(maybe_spare - spare)

    @property
    def spared(self) -> str:
        """Say which blocks can be spared, and for which the data cannot tell."""
        sentences = []
        spare = " or ".join(numbered("block", end) for end in self.spare_ends if end)
        if spare:
            sentences.append(f"Reverting {spare} undoes an estimated tenth of that, or less.")
        if self.undecided_blocks:
            blocks = numbered("block", self.undecided_blocks)
            sentences.append(f"There is too little data to say whether {blocks} can be spared.")
        return " ".join(sentences) or "The first and the last block each undo over a tenth of that."

    @property
    def can_locate(self) -> bool:
        """Blocks of an unrelated model harm wherever they are put, which locates nothing."""
        has_no_effect = self.everything.share is None
        return not self.has_note("other_base") or has_no_effect or any(self.spare_ends)

    def methods(self) -> list[Method]:
        text = "To locate the new behaviour, the base's weights were put back into single blocks "
        return [Method(text + "and runs of blocks, under the tuned model's own head")]

    def finding(self, name: str = "the model") -> str:
        """Say where the effect lies, by the rule of `SLIGHT`."""
        if self.is_generated:
            return NO_FINDING
        metric, whole = MEASURES[self.shared_by], self.everything
        if whole.share is None:
            return f"Reverting all the blocks of {name} does not change its output on these texts."
        before, after = (outcome.values()[metric.name] for outcome in (self.intact, whole))
        effect = (
            f"Reverting all the blocks of {name} takes its {self.named(metric)} from "
            f"{before:.3f} to {after:.3f}."
        )
        if not self.can_locate:
            return f"{effect} That locates nothing, since the base does not seem to be its own."
        return f"{effect} {self.spared} {self._strongest_block()}"

    def _strongest_block(self) -> str:
        alone = self.sweep("alone")
        strongest = max(alone, key=lambda revert: revert.share or 0)
        low, high = strongest.share_interval or (0, 0)
        if low > 0 and (strongest.share or 0) > SLIGHT:
            block = numbered("block", strongest.blocks)
            return f"Alone, {block} undoes most: {strongest.share:.0%} ({low:.0%} to {high:.0%})."
        if all(map(self.is_slight, alone)):
            return "No block alone undoes over a tenth."
        return "There is too little data to say whether any block alone undoes over a tenth."

    def scores(self) -> list[Score]:
        headline = (self.score or self.change).name
        own = {k: x for k, x in self.intact.values().items() if MEASURES[k] in SCORES}
        return [
            Score(group, name, value, name == headline)
            for group, values in (("intact", own), ("all_reverted", self.everything.values()))
            for name, value in values.items()
        ]

    def rows(self) -> Rows:
        intact = {f"intact/{name}": x for name, x in self.intact.values().items()}
        return [row | intact for row in self.tables()["reverts"]]

    def tables(self) -> dict[str, Rows]:
        return {
            "reverts": list(map(_row, self.reverts)),
            "weight_change": as_record(self.weight_change),
            "most_changed": as_record(self.most_changed),
        }

    def shown_tables(self) -> dict[str, Rows]:
        blocks = [
            {"block": change.block, "weight change": change.relative}
            | {f"share: {title}": self.sweep(x)[change.block].share for x, title in SWEEPS.items()}
            for change in self.weight_change
        ]
        return {self.finding(): blocks, "Most changed": self.tables()["most_changed"][:5]}

    @property
    def base_clue(self) -> BaseClue:
        return BaseClue("is reverted to")

    def print_scores(self, folder: Path) -> None:
        metric = MEASURES[self.shared_by]
        results.print(f"The tuned model is {self.head.title}.")
        if score := self.score:
            intact, reverted = (
                f"{shown_score(x.values()[score.name])} ({shown_interval(x.intervals[score.name])})"
                for x in (self.intact, self.everything)
            )
            results.print(f"{self.named(score)}: {intact}; with every block reverted, {reverted}")
        results.print(f"Its {self.named(metric)}, with the base's weights put back:")
        sweeps = [self.sweep(name) for name in SWEEPS]
        *bars, _ = shown_bars([*(max(0, revert.share or 0) for revert in sweeps[0]), 1], 0)
        rows = [
            [
                str(change.block),
                shown_score(change.relative),
                *(shown_score(revert.values()[metric.name]) for revert in reverts),
                bar,
            ]
            for change, bar, *reverts in zip(self.weight_change, bars, *sweeps, strict=True)
        ]
        print_table(["block", "weight change", *SWEEPS.values(), "share alone"], rows)
        results.print(self.finding())
        for changed in self.most_changed[:_INPUTS_PRINTED]:
            said = f": {changed.tuned} / reverted: {changed.reverted}" * bool(changed.tuned)
            results.print(f"Changed most: {quoted(changed.text, 70)}{said}")


def sweeps_of(depth: int) -> dict[str, list[tuple[int, ...]]]:
    """
    >>> sweeps_of(1)
    {'alone': [(0,), (1,)], 'prefix': [(0,), (0, 1)], 'suffix': [(0, 1), (1,)]}
    """
    blocks: Sequence[int] = range(depth + 1)
    return {
        "alone": [(block,) for block in blocks],
        "prefix": [tuple(blocks[: block + 1]) for block in blocks],
        "suffix": [tuple(blocks[block:]) for block in blocks],
    }


def _row(revert: Revert) -> dict[str, Any]:
    ends = revert.intervals | {f"{name}_difference": x for name, x in revert.differences.items()}
    row = {"blocks": numbered("block", revert.blocks), **revert.values(), "share": revert.share}
    for name, own in (ends | {"share": revert.share_interval}).items():
        row[f"{name}_low"], row[f"{name}_high"] = own or (None, None)
    return row
