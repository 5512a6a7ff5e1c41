"""The typed settings of a probe's run. conf/ holds the values that the commands start from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from probing.data.options import DataOptions
from probing.data.task import Task
from probing.errors import ProbingError, one_of
from probing.metrics.metric import F1
from probing.metrics.outcomes import HEADLINES
from probing.probes.convex.heads import ConvexHead, convex_head
from probing.probes.options import (
    FIXED_POOLERS,
    USUAL_LOSS_GAIN,
    USUAL_SCORE_GAIN,
    MdlOptions,
    ProbeOptions,
    Recipe,
)
from probing.runs.series import names_in
from probing.runs.settings import (
    CacheOptions,
    ControlOptions,
    ModelOptions,
    RunSettings,
    TrainerOptions,
    check_seed,
)

_STRUCTURAL = ("probing.probes.heads.LinearHead", "probing.probes.pooling.MeanPooler")


@dataclass
class TransferOptions:
    """The keys `transfer.*`."""

    data: Any = None
    """A file, or a list of them, on which the trained probe is also scored."""
    models: Any = None
    """The same for tuned versions of the model."""
    align: str = "none"
    """Which of its scores there stands for it: as it is, or after a Procrustes map."""

    def __post_init__(self) -> None:
        one_of("transfer.align", self.align, ("none", "procrustes"))
        if not names_in(self.models, "transfer.models") and self.align != "none":
            raise ProbingError("transfer.align maps between models. Give transfer.models too.")
        if not all(isinstance(file, str) and file for file in self.files):
            raise ProbingError(f"transfer.data={self.data} must be a path, or a list of paths.")

    @property
    def files(self) -> list[str]:
        return self.data if isinstance(self.data, list) else [self.data] * (self.data is not None)


@dataclass
class TrainSettings(RunSettings):
    """The keys of `probing.train` and `probing.check`."""

    task: Task
    model: ModelOptions
    recipe: Recipe
    head: dict[str, Any]
    pooler: dict[str, Any]
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    control: ControlOptions = field(default_factory=ControlOptions)
    mdl: MdlOptions = field(default_factory=MdlOptions)
    data: DataOptions = field(default_factory=DataOptions)
    transfer: TransferOptions = field(default_factory=TransferOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    cache: CacheOptions = field(default_factory=CacheOptions)
    seed: int = 0
    analysis: dict[str, Any] = field(default_factory=dict)
    """The user's own analysis, to run in place of a probe."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_seed("seed", self.seed)
        for key in ("head", "pooler", *["analysis"] * bool(self.analysis)):
            if "_target_" not in getattr(self, key):
                raise ProbingError(f"{key} needs a _target_: the dotted name of its class.")
        if self.recipe.min_gain is None:
            self.recipe.min_gain = self.usual_gain
        if self.task.is_tree:
            self._refuse_edge_settings()
        elif self.recipe.only_for == "trees":
            raise ProbingError(f"recipe={self.recipe.name} is for tree tasks. Use fast or jiant.")
        one_of("task.metric", self.task.metric or F1.name, tuple(HEADLINES))
        for given, what, reason in self._conflicts():
            if given:
                raise ProbingError(f"{what} {reason}.")

    @property
    def convex_head(self) -> ConvexHead | None:
        return convex_head(self.head)

    @property
    def fixed_pooler(self) -> str | None:
        """The pooler's name, if it is one of those without weights."""
        return FIXED_POOLERS.get(self.pooler["_target_"])

    @property
    def usual_gain(self) -> float:
        """Trees, codes and conditional probes are chosen by their loss."""
        by_loss = self.task.is_tree or self.mdl.is_on or self.probe.given is not None
        return USUAL_LOSS_GAIN if by_loss else USUAL_SCORE_GAIN

    def _conflicts(self) -> Iterator[tuple[object, str, str]]:
        probe, data, is_regression = self.probe, self.data, self.task.is_regression
        if head := self.convex_head:
            named = f"head={head.name}"
            modes = f"cannot learn the weights of probe={probe.mode}. Use probe=layerwise, or "
            yield probe.mode in ("mix", "cumulative"), named, modes + "head=mlp"
            poolers = ", ".join(FIXED_POOLERS.values())
            learned = "needs a pooler without weights, which attention is not. Use one of: "
            yield not self.fixed_pooler, named, learned + poolers
            yield probe.normalize, named, "standardises its inputs. Leave out probe.normalize"
            numbers = "tells classes apart, so it cannot predict numbers. Use head=ridge"
            yield is_regression and head.name != "ridge", named, numbers
        if self.mdl.is_on:
            yield is_regression, "MDL", "codes labels, not numbers. Put them in bins"
            yield data.folds, "MDL", "holds out blocks of its own. Leave out data.folds"
        if probe.given is not None:
            named, labels = "probe.given", "counts the bits of labels, so it is not for "
            yield is_regression or self.task.is_tree, named, labels + "numbers or trees"
            others = self.mdl.is_on or data.folds or self.transfer.models or (head and head.neurons)
            yield others, named, "cannot go with MDL, data.folds, transfer.models or head.neurons"
            absent = "needs word embeddings, which model.features lacks. Give a layer"
            yield probe.given == "lexical" and self.model.features, "probe.given=lexical", absent
        if self.transfer.models:
            plain = not (self.mdl.is_on or data.folds or self.analysis or self.task.is_tree)
            only = "is for a plain edge probe: no MDL, folds, tree task or analysis of your own"
            yield not plain, "transfer.models", only
            yield self.model.features, "transfer.models", "needs a model, not model.features"
        if self.analysis:
            own = data.folds or self.transfer.files
            yield own, "data.folds and transfer.data", "are not for an analysis of your own"
        if self.model.features is not None:
            named, in_one = "model.features", "has a vector for each row of data.train, so give "
            others = not data.train or data.dev or data.test or self.transfer.files
            yield others, named, in_one + "that file alone. task.columns.split can name the splits"
            needs_model = self.control.name == "random_encoder" or probe.mode in ("lexical", "cat")
            absent = "is no model, so it has no random encoder, word embeddings or template"
            yield needs_model or self.model.template is not None, named, absent

    def _refuse_edge_settings(self) -> None:
        usual = ProbeOptions()
        classes = (self.head["_target_"], self.pooler["_target_"])
        for given, what, reason in (
            (self.mdl.is_on, "MDL", "a code needs label probabilities, and this probe gives none"),
            (self.control.name == "random_labels", "control=random_labels", "a tree has no labels"),
            (
                self.recipe.only_for == "edges",
                f"recipe={self.recipe.name}",
                "its reference schedule is recipe=hewitt",
            ),
            (classes != _STRUCTURAL, "Another head or pooler", "it maps the mean piece linearly"),
            (self.transfer.files, "transfer.data", "give the other file as data.test"),
            (self.model.features, "model.features", "it needs a vector for each word"),
            (self.task.metric, "task.metric", "trees have scores of their own"),
            (self.probe.dropout != usual.dropout, "probe.dropout", "this probe has no dropout"),
            (
                self.probe.projection != usual.projection,
                "probe.projection",
                "its size is task.rank",
            ),
        ):
            if given:
                raise ProbingError(f"{what} has no meaning for task={self.task.name}: {reason}.")
