"""The typed settings that every analysis shares. conf/ holds their values."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from probing.errors import ProbingError, numbered, one_of
from probing.models import lineage
from probing.models.chat_source import find_chat_source
from probing.models.model import Erased, Model, Reverted, find_model, scale_label
from probing.models.site import Site, part_named
from probing.probes.options import MODES
from probing.terminal import Notes

IN_MEMORY = " (in memory)"
"""Ends the label of a model whose folder lasted only for its run."""

_LARGEST_SEED = 2**32 - 1
_STEP = re.compile(r"(?<![a-z])(?:checkpoint|ckpt|step|iter)[-_=]?(\d{1,12})(k(?![a-z]))?")
_LIGHTNING_FIELD = re.compile(r"[A-Za-z_]\w*=-?\d+(\.\d+)?|\.ckpt$")
_ERASER = re.compile(r"erase-(\w+)-(?:(attention|mlp|heads)-)?(?:[^/]*/eraser\.)?layer-(\d+)")


def check_seed(key: str, seed: int) -> None:
    """Refuse a seed that numpy and torch cannot both take."""
    if not 0 <= seed <= _LARGEST_SEED:
        raise ProbingError(f"{key}={seed} must be between 0 and {_LARGEST_SEED}.")


def require_positive(prefix: str, options: object, *keys: str) -> None:
    """Refuse any of the keys `prefix.KEY` whose value is set, but not positive and finite."""
    for key in keys:
        value = getattr(options, key)
        if value is not None and not 0 < value < math.inf:
            raise ProbingError(f"{prefix}.{key}={value} must be above 0, and finite.")


@dataclass
class ModelOptions:
    """The keys `model.*`, which name a model and the edits to make to it."""

    path: str
    revision: str | None = None
    label: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    max_length: int | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    """The weights' type in memory. It names a run through the model's fingerprint."""
    template: str | None = None
    """`chat`, or a string with `{text}`, in which each text is given to the model."""
    chat_template: str | None = None
    """A model or a file whose chat template takes the place of the model's own."""
    features: str | None = None
    """A file of vectors, in place of a model."""
    revert: Any = None
    """A block, or a list of them, that takes the weights of `base`."""
    erase: Any = None
    """The folder of an erasure run, or one of its erasers; or a list, to be applied in turn."""
    scale: float | None = None
    """The share of the update from `base` that is kept. It is applied before the other edits."""
    series: str | None = None
    step: int | None = None
    """The series and the step of a saved checkpoint. Like the label, they name no run."""

    def __post_init__(self) -> None:
        one_of("model.dtype", self.dtype, ("auto", "float32", "bfloat16"))
        if self.features is not None:
            self.path = self.features
        if self.step is None:
            self._take_step_from_name()
        if self.revert is not None:
            self.revert = _checked_blocks(self.revert)
        if self.scale is not None and not math.isfinite(self.scale):
            raise ProbingError(f"model.scale={self.scale} must be a finite number, such as 0.5.")
        if not self.path:  # `tuned` fills in the path later, and the label must wait for it.
            return
        self.label = self.label or _default_label(self.path)
        for edit in self._describe_edits():
            # `replace` runs this again, on a label that names the edits already.
            if f", {edit}" not in self.label:
                self.label += f", {edit}"

    def _describe_edits(self) -> list[str]:
        """Return a phrase for each edit. An eraser's path tells its task and its site."""
        edits = [] if self.scale is None else [scale_label(self.scale)]
        if self.revert:
            edits.append(f"{numbered('block', self.revert)} reverted")
        for path in self.erasers:
            match = _ERASER.search(PurePath(path).as_posix())
            if match:
                task, part, layer = match.groups(default="residual")
                edits.append(f"{task} erased at {Site(int(layer), part_named(part)).title}")
            else:
                edits.append("erased")
        return edits

    @property
    def is_in_memory(self) -> bool:
        """Whether the model was passed to a function as an object, and saved only for its run."""
        return IN_MEMORY in str(self.label)

    @property
    def full_name(self) -> str:
        """The path or the hub id, with the revision if there is one."""
        return f"{self.path}@{self.revision}" if self.revision else self.path

    @property
    def erasers(self) -> list[str]:
        """The paths in `erase`, in the order in which they are applied."""
        paths = self.erase if isinstance(self.erase, list) else [self.erase]
        return [str(path) for path in paths if path is not None]

    def _take_step_from_name(self) -> None:
        """Set `step` and `series` from a revision or name like `step3k` or `checkpoint-500`."""
        path = PurePath(self.path)
        revision_match = _STEP.search(self.revision or "")
        match = revision_match or _STEP.search(path.name)
        if not match:
            return
        number, in_thousands = match.groups()
        self.step = int(number) * 1000 if in_thousands else int(number)
        if revision_match:
            self.series = self.series or self.path
        else:
            common_name = _LIGHTNING_FIELD.sub("", _STEP.sub("", path.name)).strip("-_.")
            self.series = self.series or str(path.parent / common_name)

    @property
    def is_edited(self) -> bool:
        """Whether the update is scaled, blocks are reverted or erasers applied."""
        return bool(self.scale is not None or self.revert or self.erasers)

    def refuse_edits(self, key: str = "model") -> None:
        """Refuse edits, for a command that needs the checkpoint as it is."""
        if self.is_edited:
            raise ProbingError(
                f"This command cannot take {key}.scale, {key}.revert or {key}.erase."
            )

    def refuse_probe_keys(self, key: str = "model") -> None:
        """Refuse the keys that only probes read, for a command that would ignore them."""
        for name in ("template", "features"):
            if getattr(self, name) is not None:
                raise ProbingError(f"{key}.{name} is only for probing.train. Leave it out here.")

    def find(self, key: str = "model") -> Model:
        """Return the model with its edits, without loading it.

        `key` is what the command calls these settings, such as `other`. Errors use that name.
        """
        try:
            model = find_model(
                self.path,
                self.revision,
                self.tokenizer,
                self.base,
                self.trust_remote_code,
                self.dtype,
            )
            tuned = model
            if self.scale is not None:
                model = model.scaled(self._base_of(tuned, "scale"), float(self.scale))
            if self.revert:
                model = model.edited(Reverted(self._base_of(tuned, "revert"), tuple(self.revert)))
            for path in self.erasers:
                model = model.edited(Erased.find(path, model))
            if self.chat_template:
                source = find_chat_source(self.chat_template, model.checkpoint)
                model = replace(model, chat_source=source)
            return model
        except ProbingError as error:
            message = re.sub(
                r"\bmodel\.(?=path|tokenizer|base|revert|scale|erase|chat_template)",
                f"{key}.",
                str(error),
            )
            raise ProbingError(message) from error

    def _base_of(self, model: Model, edit: str) -> Model:
        """Return the base that an edit needs: an adapter's own, `model.base`, or probing.json's."""
        if model.adapter:
            return Model(model.checkpoint)
        history = None if self.base else lineage.read(model, Notes(silent=True))
        path = history.base.path if history else self.base
        if not path:
            raise ProbingError(f"model.{edit} needs the model that it was tuned from: model.base=.")
        try:
            base = find_model(path, trust_remote_code=self.trust_remote_code)
        except ProbingError as error:
            raise ProbingError(str(error).replace("model.path", "model.base")) from error
        if history and history.base.weights != base.fingerprint:
            raise ProbingError(
                f"{path} has changed since the tuning. "
                "Name the model that this one was tuned from: model.base=HUB_ID_OR_FOLDER."
            )
        return base


def _default_label(path: str) -> str:
    """Return what tables call the model at a path, unless `model.label` is given."""
    parts = PurePath(path).parts or (path,)
    # Every fine-tuning run has a checkpoint-500, so that name alone says nothing.
    is_common = parts[-1].startswith("checkpoint-") or parts[-1].endswith(".ckpt")
    return "/".join(parts[-2:]) if is_common else parts[-1]


def _checked_blocks(revert: Any) -> list[int] | None:
    """Return the value of `model.revert` as a sorted list, or None if it is empty."""
    blocks = revert if isinstance(revert, list) else [revert]
    if not all(type(block) is int and block >= 0 for block in blocks):
        raise ProbingError(
            f"model.revert={revert} must be a block's number, or a list such as [5,6]. "
            "Block 0 is the embeddings."
        )
    return sorted(set(blocks)) or None


@dataclass
class ControlOptions:
    """The keys `control.*`."""

    name: str = "none"
    seed: int = 0
    keep_embeddings: bool = False

    def __post_init__(self) -> None:
        one_of("control.name", self.name, ("none", "random_encoder", "random_labels"))
        check_seed("control.seed", self.seed)


@dataclass
class TrainerOptions:
    """The keys `trainer.*`."""

    accelerator: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        one_of("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "mps"))
        if self.threads is not None and self.threads < 1:
            raise ProbingError(f"trainer.threads={self.threads} must be at least 1, or null.")


@dataclass
class LoggerOptions:
    """The keys `logger.*`."""

    name: str = "none"
    project: str = "probing"
    entity: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        one_of("logger.name", self.name, ("wandb", "csv", "none"))


@dataclass
class CacheOptions:
    """The keys `cache.*`."""

    budget_gb: float | None = None
    layers_for: list[str] | None = None
    """Further values of `probe.mode`, whose layers a run stores too if it has to run the model."""

    def __post_init__(self) -> None:
        for mode in self.layers_for or ():
            one_of("cache.layers_for", mode, MODES)
        if self.budget_gb is not None and not 0 <= self.budget_gb < 1e9:
            raise ProbingError(f"cache.budget_gb={self.budget_gb} must be 0 or more gigabytes.")


@dataclass(kw_only=True)
class RunSettings:
    """The keys that every command which computes results has."""

    logger: LoggerOptions = field(default_factory=LoggerOptions)
    precision: str = "auto"
    output_dir: str = "outputs"
    force: bool = False

    def __post_init__(self) -> None:
        one_of("precision", self.precision, ("auto", "32", "bf16"))
