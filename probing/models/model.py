"""A model is a checkpoint and a list of edits, with one fingerprint. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, Self

from probing import fingerprints
from probing.errors import ProbingError, numbered
from probing.models.checkpoint import (
    ADAPTER_CONFIG,
    Checkpoint,
    essentials,
    find_checkpoint,
    holds_full_model,
)
from probing.models.eraser_file import About, find_eraser
from probing.models.weight_files import ADAPTER_WEIGHTS, HashedFiles, read_config, weight_files

Load = Callable[..., Any]
"""Gives a transformers model. It may be given a model class, and options of its config."""


class Edit(Protocol):
    """A change to a model's weights or forward pass."""

    @property
    def label(self) -> str:
        """What it adds to the model's name, if the name does not say it already."""

    def determinants(self, below: Sequence[object]) -> list[object]:
        """What the edited model is named by, given that of the model below it."""

    def load(self, checkpoint: Checkpoint, below: Load, *head_class: Any) -> Any:
        """The edited model; with its head, if that one's class is given."""


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter, as peft saves it."""

    folder: Path
    label: str = ""

    @cached_property
    def _weights(self) -> HashedFiles:
        return HashedFiles(weight_files(self.folder, ADAPTER_WEIGHTS))

    def determinants(self, below: Sequence[object]) -> list[object]:
        config = essentials(read_config(self.folder / ADAPTER_CONFIG))
        return [*below, config, *self._weights.digests]

    def load(self, checkpoint: Checkpoint, below: Load, *head_class: Any) -> Any:
        from probing.models.adapters import load_adapted

        adapted = load_adapted(checkpoint.name, self._weights.paths, below, *head_class)
        self._weights.require_unchanged(checkpoint.name)
        return adapted


@dataclass(frozen=True)
class RandomWeights:
    """The same architecture, freshly initialised."""

    seed: int = 0
    keep_embeddings: bool = False

    @property
    def label(self) -> str:
        return f"random (seed {self.seed})"

    def determinants(self, below: Sequence[object]) -> list[object]:
        kept = fingerprints.of_values(below) if self.keep_embeddings else None
        # What a seed draws depends on these libraries.
        return [below[0], self.seed, kept, [version("torch"), version("transformers")]]

    def load(self, checkpoint: Checkpoint, below: Load, *head_class: Any) -> Any:
        from probing.models.loading import initialise
        from probing.models.stack import text_stack, word_embeddings

        model = initialise(checkpoint, self.seed)
        if self.keep_embeddings:
            trained = word_embeddings(text_stack(below())).weight
            word_embeddings(text_stack(model)).load_state_dict({"weight": trained})
        return model


@dataclass(frozen=True)
class Reverted:
    """Some blocks have the base's weights. Block 0 is the embeddings."""

    base: "Model"
    blocks: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"{numbered('block', self.blocks)} reverted"

    def determinants(self, below: Sequence[object]) -> list[object]:
        return [*below, "reverted", self.base.fingerprint, self.blocks]

    def load(self, checkpoint: Checkpoint, below: Load, *head_class: Any) -> Any:
        from probing.models.graft import Graft

        graft = Graft(below(*head_class).eval().requires_grad_(False), checkpoint, self.base)
        if max(self.blocks) > graft.parts.depth:
            raise ProbingError(
                f"model.revert has block {max(self.blocks)}, but {checkpoint.name} has blocks 0 to "
                f"{graft.parts.depth}, where 0 is the embeddings."
            )
        graft.revert(self.blocks)
        return graft.model


@dataclass(frozen=True)
class Erased:
    """A stored eraser acts on one layer."""

    file: Path
    about: About

    @classmethod
    def of(cls, given: str, model: "Model") -> Self:
        file, about = find_eraser(given)
        if about.fingerprints != replace(model, dtype="auto").fingerprints:
            raise ProbingError(
                f"model.erase={given} was fitted on {about.model}, and {model.name} has other "
                "weights, edits or another tokenizer. Fit an eraser on this model."
            )
        return cls(file, about)

    @property
    def label(self) -> str:
        return f"{self.about.task} erased at layer {self.about.layer}"

    def determinants(self, below: Sequence[object]) -> list[object]:
        return [*below, "erased", fingerprints.of_file(self.file)]

    def load(self, checkpoint: Checkpoint, below: Load, *head_class: Any) -> Any:
        from probing.models.architecture import describe
        from probing.models.memory import set_weight_type
        from probing.models.parts import find_parts
        from probing.models.site import Site
        from probing.models.stack import text_stack
        from probing.models.states import by_position, read_eraser

        set_weight_type(model := below(*head_class).eval(), "auto")
        parts = find_parts(
            text_stack(model.base_model), describe(checkpoint).blocks, checkpoint.name
        )
        parts.editing(Site(self.about.layer), by_position(read_eraser(self.file), self.about))
        return model


@dataclass(frozen=True)
class Model:
    """What an analysis runs on. It need not know of the edits."""

    checkpoint: Checkpoint
    edits: tuple[Edit, ...] = ()
    dtype: str = "auto"
    """The weights' type in memory. Only `bfloat16` changes their values."""
    chat_source: Checkpoint | None = None
    """The checkpoint whose chat template it reads texts with, if that is not its own."""

    def edited(self, *edits: Edit) -> Self:
        return replace(self, edits=(*self.edits, *edits))

    @property
    def name(self) -> str:
        """For messages."""
        return ", ".join(filter(None, [self.checkpoint.name, *(e.label for e in self.edits)]))

    @cached_property
    def fingerprint(self) -> str:
        """Of content, so that a checkpoint overwritten in place is noticed."""
        determinants = self.checkpoint.determinants()
        for edit in self.edits:
            determinants = edit.determinants(determinants)
        return fingerprints.of_values(determinants + [self.dtype] * (self.dtype == "bfloat16"))

    @property
    def fingerprints(self) -> dict[str, str]:
        """As a record holds them."""
        return {"weights": self.fingerprint, "tokenizer": self.checkpoint.tokenizer_fingerprint}

    def load(self, deepest: int | None = None) -> Any:
        """The stack of blocks in eval mode, without task head or decoder. It computes in float32.

        The blocks above `deepest` have no weights.
        """
        from probing.models.architecture import describe
        from probing.models.memory import drop_blocks_above, set_weight_type

        stack = self.load_stack()
        if deepest is not None:
            drop_blocks_above(stack, describe(self.checkpoint).blocks, deepest)
        set_weight_type(stack, self.dtype)
        return stack

    def load_stack(self) -> Any:
        """The same, whole, and before its weights are given their type."""
        from probing.models.loading import load_encoder

        return load_encoder(self.checkpoint, self._loader())

    def load_with_head(self, head_class: Any) -> Any:
        """Likewise, in an Auto class of transformers. `absent_weights` names any random ones."""
        from probing.models.loading import load_encoder, require_whole_head

        loaded = cache(partial(self._loader(), head_class))
        load_encoder(self.checkpoint, lambda: loaded().base_model)
        require_whole_head(self.checkpoint.name, loaded())
        return loaded().eval().requires_grad_(False)

    def _loader(self) -> Load:
        from probing.models.loading import load_pretrained

        load: Load = partial(load_pretrained, self.checkpoint)
        for edit in self.edits:
            load = partial(edit.load, self.checkpoint, load)
        return load


def find_model(
    path: str,
    revision: str | None = None,
    tokenizer: str | None = None,
    base: str | None = None,
    trust_remote_code: bool = False,
    dtype: str = "auto",
) -> Model:
    """Resolve a hub id, a folder or a file of weights; download what is missing."""
    checkpoint, adapter = find_checkpoint(path, revision, tokenizer, base, trust_remote_code)
    if adapter and adapter != checkpoint.folder and holds_full_model(adapter):
        from probing.models.merged_copy import require_one_model

        require_one_model(checkpoint, adapter)
    return Model(checkpoint, (Adapter(adapter),) if adapter else (), dtype)
