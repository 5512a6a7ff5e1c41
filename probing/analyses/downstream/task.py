"""What fine-tuning needs of a downstream task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from torch import Tensor, nn

from probing.analyses.downstream.base_model import BaseModel
from probing.analyses.downstream.options import DownstreamOptions
from probing.data.corpus import Corpus
from probing.errors import ProbingError, quoted
from probing.models.alignment import Aligner
from probing.models.architecture import describe
from probing.models.batching import model_inputs
from probing.models.pooled import PieceIds
from probing.terminal import Notes

Batch = dict[str, Any]


class Unit(Protocol):
    """What a batch is made of: a pair, a window over a paragraph, or a sentence."""

    @property
    def pieces(self) -> int: ...


U = TypeVar("U", bound=Unit)


@dataclass(frozen=True)
class Scored:
    """A split's predictions, and how good they are."""

    counts: dict[str, list[float]]
    """For each example: `targets`, and how many of them each score counts as right."""
    lines: list[dict[str, Any]]

    def metrics(self) -> dict[str, float]:
        sums = {key: float(np.sum(values)) for key, values in self.counts.items()}
        return {key: total / sums["targets"] for key, total in sums.items() if key != "targets"}


class Downstream(ABC, Generic[U]):
    """It holds no weights, so it can be sent to each process of a run."""

    baseline_rule: ClassVar[str]
    units: dict[str, list[U]]
    labels: list[str]

    def __init__(
        self,
        corpus: Corpus,
        options: DownstreamOptions,
        base: BaseModel,
        aligner: Aligner,
        notes: Notes,
    ) -> None:
        self.corpus, self.options, self.base, self.aligner = corpus, options, base, aligner
        self.labels = self._choose_labels(notes)
        self.units = {
            name: self._units(list(split.examples), notes, name)
            for name, split in corpus.splits.items()
        }

    def _choose_labels(self, notes: Notes) -> list[str]:
        return []

    @abstractmethod
    def _units(self, items: list[Any], notes: Notes, split: str) -> list[U]: ...

    @abstractmethod
    def load_model(self) -> nn.Module: ...

    @abstractmethod
    def collate(self, units: Sequence[U]) -> Batch: ...

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """Summed over the batch, and about as large for a unit as one mean decision's."""

    @abstractmethod
    def predict(self, model: nn.Module, batch: Batch) -> list[Any]:
        """Plain values, one for each unit."""

    @abstractmethod
    def score(self, split: str, predictions: Sequence[Any]) -> Scored: ...

    @abstractmethod
    def baseline(self, split: str) -> Scored: ...

    def save(self, model: Any, folder: Path) -> None:
        model.save_pretrained(folder)

    @cached_property
    def pad_id(self) -> int:
        return pad_id_of(self.base.config(), self.aligner.tokenizer)

    @cached_property
    def embedded(self) -> int:
        """How many tokens the model has an embedding for."""
        return describe(self.base.checkpoint).vocabulary

    def inputs(self, sequences: Sequence[PieceIds]) -> dict[str, Tensor]:
        require_embedded(sequences, self.embedded, self.aligner.tokenizer)
        return model_inputs(sequences, self.pad_id)

    def _note_unseen(self, gold: dict[str, list[str]], labels: Sequence[str], notes: Notes) -> None:
        for split, of_split in gold.items():
            unseen = [label for label in of_split if label not in labels]
            message = f"{len(unseen):,} {split} labels are none of the model's, and are scored as "
            notes.add("unseen_labels", f"{message}misses: {sorted(set(unseen))[:10]}.", len(unseen))


def pad_id_of(config: Any, tokenizer: Any) -> int:
    """Choose the token to pad with. The model's own comes first, then any that it can embed."""
    vocabulary = getattr(config.get_text_config(), "vocab_size", None) or len(tokenizer)
    candidates = (_stated_pad_id(config), tokenizer.pad_token_id, tokenizer.eos_token_id)
    return next((token for token in candidates if token is not None and 0 <= token < vocabulary), 0)


def classifier_pad_id(config: Any, tokenizer: Any, inputs: Iterable[PieceIds]) -> int:
    """Choose padding under which a trained classifier answers as it does for each text alone.

    A decoder's classifier reads the last token that is not padding or, if its config names no
    padding, the very last one. Such a model must not be padded with a token that ends an input.
    """
    usual = pad_id_of(config, tokenizer)
    if usual == _stated_pad_id(config):
        return usual
    last_tokens = {ids[-1] for ids in inputs}
    if usual not in last_tokens:
        return usual
    return next(token for token in count() if token not in last_tokens)


def _stated_pad_id(config: Any) -> int | None:
    return getattr(config.get_text_config(), "pad_token_id", None)


def require_embedded(sequences: Iterable[PieceIds], embedded: int, tokenizer: Any) -> None:
    """Refuse a token that was added to the tokenizer and not to the model."""
    # A token of a pair's second segment is stored as its complement.
    largest = max((max(max(ids), ~min(ids)) for ids in sequences if ids), default=0)
    if largest >= embedded:
        raise ProbingError(
            f"The tokenizer gives the token {quoted(tokenizer.convert_ids_to_tokens(largest))} "
            f"(number {largest:,}), but the model has only {embedded:,} embeddings. Name the "
            "model's own tokenizer with model.tokenizer=, or save the model again after "
            "resize_token_embeddings()."
        )


def finite(scores: Tensor) -> Tensor:
    """In float32. The highest of some NaNs would pass for a prediction."""
    if not scores.isfinite().all():
        raise ProbingError(
            "The model returned NaN or infinite values. Try precision=32, or a lower "
            "training.learning_rate; if that fails too, the checkpoint's weights are broken."
        )
    return scores.float()
