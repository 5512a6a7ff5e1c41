"""The typed settings of `probing.intervene`. conf/intervention/ holds the values."""

import math
from dataclasses import dataclass, field
from typing import Any

from probing.data.options import DataOptions
from probing.data.task import Task
from probing.errors import ProbingError, one_of
from probing.models.heads.options import BehaviourOptions
from probing.probes.convex.heads import ConvexHead, convex_head
from probing.probes.options import FIXED_POOLERS
from probing.runs.settings import (
    CacheOptions,
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
    require_positive,
)

_OWN_KEYS = {
    "erase": ("rank",),
    "steer": ("strengths", "label", "direction"),
    "neurons": ("neurons",),
}


@dataclass
class Intervention:
    """The keys `intervention.*`."""

    name: str = "erase"
    draws: int = 8
    """Of each control."""
    rank: int | None = None
    shrinkage: bool = True
    strengths: list[float] | None = None
    label: str | None = None
    direction: str | None = None
    neurons: list[int] | None = None

    def __post_init__(self) -> None:
        one_of("intervention.name", self.name, tuple(_OWN_KEYS))
        one_of("intervention.direction", self.direction or "probe", ("mean_difference", "probe"))
        for name, keys in _OWN_KEYS.items():
            for key in (x for x in keys if name != self.name and getattr(self, x) is not None):
                raise ProbingError(f"intervention.{key} is for intervention={name}. Leave it out.")
        if self.draws < 2:
            raise ProbingError(
                f"intervention.draws={self.draws} must be 2 or more, to have a spread."
            )
        if not self.amounts or not all(math.isfinite(x or 0) for x in self.amounts):
            raise ProbingError(f"intervention.{_OWN_KEYS[self.name][0]} needs one or more numbers.")
        if self.name != "steer" and any((x or 0) < 0 for x in self.amounts):
            raise ProbingError(f"intervention.{_OWN_KEYS[self.name][0]} cannot be below 0.")

    @property
    def amounts(self) -> list[Any]:
        """The rank, the strengths or the numbers of neurons, in order."""
        return (
            [self.rank]
            if self.name == "erase"
            else sorted({*(self.strengths or self.neurons or ())})
        )


@dataclass
class HeldOutBehaviour(BehaviourOptions):
    """The keys `behaviour.*`."""

    data: str | None = None
    """A file to measure it on, in place of the task's test split."""
    texts: int | None = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("behaviour", self, "texts")


@dataclass
class InterveneSettings(RunSettings):
    """The keys of `probing.intervene`."""

    task: Task
    model: ModelOptions
    head: dict[str, Any]
    pooler: dict[str, Any]
    intervention: Intervention = field(default_factory=Intervention)
    layer: Any = None
    """One, a list, or none for each in turn."""
    behaviour: HeldOutBehaviour = field(default_factory=HeldOutBehaviour)
    data: DataOptions = field(default_factory=DataOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    seed: int = 0
    probe: dict[str, Any] = field(default_factory=dict)
    """A head's file chooses this for `probing.train`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        self.model.refuse_probe_keys()
        if self.probe.get("mode", "layerwise") != "layerwise":
            raise ProbingError("probe= has no meaning here. Choose the layer with layer=K.")
        self.probe = {}
        if not all(type(layer) is int and layer >= 0 for layer in self.layers or ()):
            raise ProbingError(f"layer={self.layer} must be a number from 0, a list, or all.")
        if self.fixed_pooler in (None, "max"):
            raise ProbingError(
                "An edit of each piece must also be one of the pooled vector, which it is not "
                "under this pooler. Use pooler=mean, first, last, cls or end."
            )
        if self.data.folds:
            raise ProbingError("An intervention has no cross-validation. Leave data.folds out.")
        _ = self.convex_head

    @property
    def layers(self) -> list[int] | None:
        if self.layer in (None, "all", []):
            return None
        return list(dict.fromkeys(self.layer)) if isinstance(self.layer, list) else [self.layer]

    @property
    def fixed_pooler(self) -> str | None:
        return FIXED_POOLERS.get(self.pooler.get("_target_", ""))

    @property
    def convex_head(self) -> ConvexHead:
        """Of the probe that checks the edit."""
        if "_target_" not in self.head or (head := convex_head(self.head)) is None or head.neurons:
            raise ProbingError(
                "The check needs a linear probe on all neurons. Use head=logistic or ridge."
            )
        return head
