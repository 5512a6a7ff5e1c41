"""The setup and the result of a search for a checkpoint that forgets less."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath
from typing import Literal

from probing.analyses.repair.settings import RepairSettings
from probing.errors import ProbingError, numbered
from probing.runs.result import BaseClue, Identity, Result, as_record, optional
from probing.runs.tuned_setup import TunedSetup

Setting = float | list[int]
Interval = list[float] | None
"""The ends of a paired 95% interval, or None if the data are too few to give one."""
Verdict = Literal[
    "repaired", "same_weights", "nothing_forgotten", "nothing_gained", "nothing_helps"
]

LEAST_RECOVERY = 0.05
"""A candidate that recovers a smaller share of the forgetting does not count as a repair."""

_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class RepairSetup(TunedSetup):
    """A tuned model, its base, and what they are scored on."""

    config: RepairSettings
    general_text: str | None
    """The title of the text on which forgetting is measured, or None if probes measure it."""
    earlier_steps: list[int]
    """The steps of the earlier checkpoints that are scored beside the candidates."""

    def identity(self) -> Identity:
        """Add the share to keep, the cut of the data, and how the head is read."""
        config = self.config
        shared = {
            "kind": self.kind,
            "keep": config.keep,
            "max_length": config.model.max_length,
            "cut": config.data.seed,
            "tokens": config.task.tokens,
        }
        varied = {
            "head": as_record(self.head),
            "labels": [config.behaviour.labels, config.behaviour.use_labels],
            "seed": config.seed,
            "earlier_steps": self.earlier_steps,
        }
        return super().identity() | Identity(shared, varied, {"head": {"name": self.head.name}})

    @property
    def title(self) -> str:
        tuned, base = self.config.model.label, self.base_model.label
        return f"{tuned}, repaired towards {base} / {self.subject}"

    @property
    def subject(self) -> str:
        """The name of the task's data: its label, or else the file's or the task's name."""
        config = self.config
        file_name = PurePath(config.data.test).name if config.data.test else None
        return self.marked(config.task.label or file_name or config.task.name)


@dataclass(frozen=True)
class Shift:
    """A score before and after the tuning."""

    base: float
    tuned: float
    interval: Interval
    """That of `tuned - base`."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one model does, as shares of what the tuning gained and of what it forgot.

    A share is None if these rows show no gain, or no forgetting, for it to be a share of.
    """

    family: str
    """`scale`, `ramp` or `revert`. A control is `random`, or an earlier `checkpoint`."""
    setting: Setting
    """The scale, the start of the ramp, the reverted blocks, or the checkpoint's step."""
    kept: float | None
    recovered: float | None
    kept_interval: Interval
    recovered_interval: Interval
    task_score: float
    general_score: float
    """The bits a token on general text, or the probes' mean accuracy."""

    def keeps(self, share: float) -> bool:
        """Tell whether it keeps at least that share of the gain."""
        return self.kept is not None and self.kept >= share - _ROUNDING

    @property
    def description(self) -> str:
        """What the model is, as a phrase such as "the update scaled by 0.6"."""
        if isinstance(self.setting, list):
            return f"{numbered('block', self.setting)} reverted"
        if self.family == "checkpoint":
            return f"the checkpoint of step {self.setting:,.0f}"
        if self.family == "ramp":
            return f"the update ramped from {self.setting:g} in the first block to 1 in the last"
        return f"the update scaled by {self.setting:g}"


@dataclass(frozen=True, kw_only=True)
class RepairResult(RepairSetup, Result):
    """A finished run of `repair`."""

    table_names = ("candidates", "held_out")

    verdict: Verdict
    task_metric: str | None = None
    gain: dict[str, Shift] = field(default_factory=dict)
    """The task's score in each split. Its `base` is the scale 0, which keeps any new head."""
    gain_scale: float | None = optional()
    """If the tuned model has no clear gain, the scale of its update whose gain counts instead."""
    forgetting: dict[str, Shift] = field(default_factory=dict)
    """The bits a token on general text, or the probes' mean accuracy, in each split."""
    candidates: list[Outcome] = field(default_factory=list)
    controls: list[Outcome] = field(default_factory=list)
    """Like the candidates, they are scored on dev. They are never chosen."""
    chosen: Outcome | None = None
    """The saved checkpoint, on the held-out rows."""
    best_scale: Outcome | None = None
    """The single scale that dev would choose, on the held-out rows."""
    checkpoint: str | None = None

    @property
    def base_clue(self) -> BaseClue:
        return BaseClue("is the base of a repair")

    def saved_model(self, folder: Path) -> Path | None:
        """Return where the checkpoint lies now, given that the run's folder may have moved."""
        if self.checkpoint is None:
            return None
        return folder.resolve() / PureWindowsPath(self.checkpoint).name  # Either kind of slash.

    def tolerates(self, changed: Path) -> bool:
        """Accept a change to any file but the weights, since settings are edited on purpose."""
        return changed.suffix != ".safetensors"

    def require_whole(self, folder: Path) -> None:
        """Refuse a stored run whose checkpoint has been moved or deleted."""
        saved = self.saved_model(folder)
        if saved and not saved.is_dir():
            raise ProbingError(
                f"This run has finished, but {saved} is gone. force=true makes it again."
            )
