"""What fine-tuning needs of a downstream task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from torch import Tensor, nn

from probing.analyses.downstream.base_model import BaseModel
from probing.analyses.downstream.corpus import DownstreamCorpus
from probing.analyses.downstream.options import DownstreamOptions
from probing.encoder.alignment import Aligner
from probing.encoder.forward import PieceIds, model_inputs, padded
from probing.errors import ProbingError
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
        corpus: DownstreamCorpus,
        options: DownstreamOptions,
        base: BaseModel,
        aligner: Aligner,
        notes: Notes,
    ) -> None:
        self.corpus, self.options, self.base, self.aligner = corpus, options, base, aligner
        self.labels = self._choose_labels(notes)
        self.units = {
            name: self._units(items, notes, name) for name, items in corpus.splits.items()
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

    def inputs(self, sequences: Sequence[PieceIds]) -> dict[str, Tensor]:
        return model_inputs(*padded(sequences, self.pad_id))

    def _note_unseen(self, gold: dict[str, list[str]], labels: Sequence[str], notes: Notes) -> None:
        for split, of_split in gold.items():
            unseen = [label for label in of_split if label not in labels]
            message = f"{len(unseen):,} {split} labels are none of the model's, and are scored as "
            notes.add("unseen_labels", f"{message}misses: {sorted(set(unseen))[:10]}.", len(unseen))


def pad_id_of(config: Any, tokenizer: Any) -> int:
    """The model's own comes first: a decoder's classifier finds the last piece by it."""
    known = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id)
    return next((piece for piece in known if piece is not None and piece >= 0), 0)


def finite(scores: Tensor) -> Tensor:
    """In float32. The highest of some NaNs would pass for a prediction."""
    if not scores.isfinite().all():
        raise ProbingError(
            "The model returned NaN or infinite values. Try precision=32, or a lower "
            "training.learning_rate; if that fails too, the checkpoint's weights are broken."
        )
    return scores.float()
