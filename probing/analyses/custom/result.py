"""The setup and the result of a user's own analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probing.analyses.probe.result import TaskSetup
from probing.runs.result import Identity, Result
from probing.runs.scores import Score


@dataclass(frozen=True, kw_only=True)
class CustomSetup(TaskSetup):
    """A user's analysis of a frozen model on a task."""

    @property
    def options(self) -> dict[str, Any]:
        """The settings under `analysis.*` that it was run with."""
        return {key: value for key, value in self.config.analysis.items() if key != "_target_"}

    def identity(self) -> Identity:
        """Add the analysis's kind and settings to the identity of the model and the task."""
        shared = {"kind": self.kind, "analysis": self.config.analysis}
        return super().identity() | Identity(shared, {})

    @property
    def title(self) -> str:
        parts = [self.kind, self.task_label, str(self.config.model.label)]
        parts += [f"{key} {value}" for key, value in self.options.items()]
        if self.control:
            parts.append(self.control.name)
        return " / ".join([*parts, f"seed {self.config.seed}"])


@dataclass(frozen=True, kw_only=True)
class CustomResult(CustomSetup, Result):
    """Extend this, as a frozen dataclass, with the fields that your analysis measures."""

    table_names = ("metrics",)

    def scores(self) -> Sequence[Score]:
        """Return the run's single numbers. Your subclass must define this."""
        raise NotImplementedError
