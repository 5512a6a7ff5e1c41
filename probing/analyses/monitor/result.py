"""What the monitor measured at each look at a training."""

from dataclasses import dataclass, field, replace
from typing import Any

from probing.metrics.forgetting import LossChange
from probing.runs.result import BaseClue, Identity, Result, UsedModel
from probing.runs.settings import ModelOptions, RunSettings

TOP_TOKENS = 1024
"""The divergence tells apart this many of the base's likeliest tokens, and pools the others."""


@dataclass
class MonitorSettings(RunSettings):
    """The two models, and the callback's arguments."""

    model: ModelOptions
    """The model as it was when the monitor first saw it."""
    tuned: ModelOptions
    """The model in training. Its path is the training's folder."""
    text: str | None
    tasks: list[str]
    tokens: int
    examples: int
    budget: float
    every: int | None
    seed: int = 0
    held_out_file: str | None = None
    """The path of the task's held-out data, if that was given as a file."""


@dataclass(frozen=True)
class ProbeScores:
    """The test scores of one task's ridge probe at one layer, as fractions."""

    task: str
    layer: int
    metric: str
    """The metric's title, such as "F1"."""
    base: float
    frozen: float
    """The score of the base's probe on today's activations."""
    refitted: float
    """The score of a probe that is fitted to today's activations."""
    interval: list[float] | None
    """The paired 95% interval of `refitted - base`."""
    is_generated: bool = False

    @property
    def change(self) -> float:
        """The refitted probe's score minus the base's."""
        return self.refitted - self.base


@dataclass(frozen=True)
class Look:
    """The model after some optimiser steps, against the base."""

    step: int
    cka: list[float | None]
    """For each layer from 0."""
    probes: list[ProbeScores] = field(default_factory=list)
    forgetting: LossChange | None = None
    """On general text. This and the rest are None for a model without a language-model head."""
    kl_bits: float | None = None
    """A lower bound of KL(base || model) for a token of general text; see `TOP_TOKENS`."""
    task_loss: LossChange | None = None
    task_kl_bits: float | None = None
    """These two are the same measures on the user's held-out data, if any was given."""

    def figures(self) -> dict[str, float]:
        """Return every number under the key by which it is logged."""
        figures: dict[str, float | None] = {}
        if self.forgetting:
            figures |= {"forgetting_bits": self.forgetting.change, "kl_bits": self.kl_bits}
        if self.task_loss:
            gain = self.task_loss.base_bits - self.task_loss.tuned_bits
            figures |= {"task_gain_bits": gain, "task_kl_bits": self.task_kl_bits}
        for layer, cka in enumerate(self.cka):
            figures[f"cka/layer_{layer}"] = cka
        for probe in self.probes:
            task = f"{probe.task}_generated" if probe.is_generated else probe.task
            figures[f"{task}/frozen/layer_{probe.layer}"] = probe.frozen
            figures[f"{task}/refitted/layer_{probe.layer}"] = probe.refitted
        return {key: value for key, value in figures.items() if value is not None}


@dataclass(frozen=True)
class Timing:
    """How the time since the training last started, or resumed, was spent."""

    start_seconds: float
    look_seconds: float
    training_seconds: float


@dataclass(frozen=True, kw_only=True)
class MonitorResult(Result):
    """A watched training as far as it has come. The record is written again at every look."""

    config: MonitorSettings
    looks: list[Look]
    """In the order of their steps. The first is of the base itself."""
    is_finished: bool
    timing: Timing

    def identity(self) -> Identity:
        """Add what was measured. The fingerprint `training` is random, and names the run."""
        shared = {"kind": self.kind, "tasks": self.config.tasks, "examples": self.config.examples}
        return super().identity() | Identity(shared, {})

    @property
    def title(self) -> str:
        return f"{self.config.tuned.label}, trained from {self.config.model.label}"

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"other_label": self.config.tuned.label}

    @property
    def models(self) -> list[UsedModel]:
        key = self.fingerprints["training"], self.fingerprints["tokenizer"]
        models = [*super().models, UsedModel(key, self.config.tuned, None)]
        return [replace(model, is_in_training=True) for model in models]

    @property
    def base_clue(self) -> BaseClue:
        """A weak clue, since the base may have been in a state that other runs do not know."""
        return BaseClue("began a watched training", is_weak=True)
