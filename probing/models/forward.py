"""The frozen encoder's forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from probing.errors import ProbingError, first_line
from probing.models.layers import LayerReader, find_layers, find_lower_layers, trial, trial_inputs
from probing.models.loading import quiet_transformers
from probing.models.memory import place
from probing.models.model import Model
from probing.models.packing import pack_weights
from probing.models.pooled import Input, PieceIds, PooledText, pool, shares_windows
from probing.models.stack import word_embeddings

LEXICAL = -1
"""Stands among layer numbers for the word-piece embedding alone, without position or context."""

_BATCH_PIECES = 1024
_BATCH_PIECES_GPU = 16384
_EMBEDDING_NORMS = (
    "embeddings.LayerNorm",
    "embeddings.norm",
    "layernorm_embedding",
    "word_embeddings_layernorm",
)


def in_second_segment(piece: int) -> int:
    """A negative id stands for a piece with segment id 1, so an input's ids say all about it."""
    return ~piece


def padded(sequences: Sequence[PieceIds], pad_id: int = 0) -> tuple[Tensor, Tensor]:
    """Ids and mask [B, T]. Padding goes on the right, and the mask comes from lengths, not ids."""
    ids = pad_sequence([torch.tensor(sequence) for sequence in sequences], True, pad_id)
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return ids, torch.arange(ids.shape[1]) < lengths[:, None]


def model_inputs(ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """The keyword arguments of a transformers model."""
    second = ids < 0
    inputs = {"input_ids": torch.where(second, ~ids, ids), "attention_mask": mask.long()}
    return inputs | ({"token_type_ids": second.long()} if second.any() else {})


class Bf16Failure(ProbingError):
    """The model's code cannot run in bf16, or overflows in it."""

    @classmethod
    def of(cls, cause: str) -> Self:
        return cls(f"This model fails in bf16 ({cause}). Set precision=32.")


class FrozenEncoder(nn.Module):
    """Maps piece ids to hidden states. Loads its weights only when first asked to encode."""

    def __init__(
        self, source: Model, blocks: int, device: torch.device, precision: str = "32"
    ) -> None:
        super().__init__()
        self._source, self._blocks, self._deepest = source, blocks, blocks
        self.model: Any = None
        self.device = device
        self.precision = precision
        self.encoded_pieces = 0
        self._ignores_padding = True
        self._batch_pieces = _BATCH_PIECES_GPU if device.type == "cuda" else _BATCH_PIECES

    def train(self, mode: bool = True) -> Self:
        """The model's dropout stays off, whatever mode the owner is put in."""
        self.training = mode
        return self

    def hold_up_to(self, layer: int) -> None:
        """The blocks above that layer need not be loaded."""
        deepest = min(max(layer, 1), self._blocks)
        if deepest > self._deepest:
            self.unload()
        if self.model is None:
            self._deepest = deepest

    def load(self) -> Any:
        if self.model is None:
            self.model, self._reader = self._lower_blocks() or self._all_blocks()
            if self.device.type == "cpu":
                pack_weights(self.model, self.precision)
        return self.model

    def unload(self) -> None:
        self.model = None

    def batches(self, sequences: Sequence[Input]) -> Iterator[list[int]]:
        """Indices into `sequences`, grouped by length so that little is padding."""
        self.load()
        shortest_share = 0.7 if self._ignores_padding else 1
        batch, distinct = list[int](), 0
        for index in sorted(range(len(sequences)), key=lambda i: -len(sequences[i])):
            if batch and shares_windows(sequences[batch[-1]], sequences[index]):
                batch.append(index)
                continue
            if batch:
                longest = len(sequences[batch[0]])
                is_full = (distinct + 1) * longest > self._batch_pieces
                if is_full or len(sequences[index]) < shortest_share * longest:
                    yield batch
                    batch, distinct = [], 0
            batch.append(index)
            distinct += 1
        if batch:
            yield batch

    @torch.no_grad()
    def forward(self, sequences: Sequence[Any], layers: Sequence[int]) -> list[Tensor]:
        """For each layer, the float32 vectors [T, D] of all the inputs, one after another."""
        if isinstance(sequences[0], PooledText):
            return pool(sequences, lambda windows: self._in_batches(windows, layers))
        size = len(sequences) * max(map(len, sequences))
        if size <= self._batch_pieces or len(sequences) == 1:
            try:
                return self._encode(sequences, layers)
            except torch.OutOfMemoryError:
                if len(sequences) == 1:
                    raise
                self._batch_pieces = size // 2
        # Outside the handler, whose traceback holds the failed batch's memory.
        middle = len(sequences) // 2
        halves = self(sequences[:middle], layers), self(sequences[middle:], layers)
        return [torch.cat(of_layer) for of_layer in zip(*halves, strict=True)]

    def _in_batches(self, sequences: Sequence[PieceIds], layers: Sequence[int]) -> list[Tensor]:
        """Texts of one length may have windows of two, and some models read their padding."""
        if self._ignores_padding or len(set(map(len, sequences))) == 1:
            return self(sequences, layers)
        alone = (self([sequence], layers) for sequence in sequences)
        return [torch.cat(of_layer) for of_layer in zip(*alone, strict=True)]

    def _encode(self, sequences: Sequence[PieceIds], layers: Sequence[int]) -> list[Tensor]:
        if max(layers) > self._deepest:
            self.hold_up_to(max(layers))
        table = word_embeddings(self.load())
        embedded = getattr(table, "num_embeddings", None) or len(table.weight)
        ids, mask = (tensor.to(self.device) for tensor in padded(sequences))
        pieces = model_inputs(ids, mask)["input_ids"]
        if pieces.max() >= embedded:
            raise ProbingError(
                f"The tokenizer gives pieces beyond the model's {embedded:,} embeddings. "
                "Name the model's own with model.tokenizer=."
            )
        states: dict[int, Tensor] = {}
        if contextual := {layer for layer in layers if layer != LEXICAL}:
            with self._autocast():
                states = self._reader.read(self.model, model_inputs(ids, mask), contextual)
        if LEXICAL in layers:
            states[LEXICAL] = self._lexical(pieces)
        self.encoded_pieces += sum(map(len, sequences))
        rows = mask.flatten().nonzero().squeeze(1)
        flat = (states[layer].to(self.device).flatten(0, 1) for layer in layers)
        vectors = [of_layer.index_select(0, rows).float() for of_layer in flat]
        if not all(v.sum().isfinite() for v in vectors):
            if self.precision == "bf16":
                raise Bf16Failure.of("it returned NaN or infinite values")
            raise ProbingError(
                "The encoder returned NaN or infinite values: the checkpoint's weights are broken."
            )
        return vectors

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        """The model has run in float32 when it was loaded, so a failure here is that of bf16."""
        if self.precision != "bf16":
            yield
            return
        try:
            with torch.autocast(self.device.type, torch.bfloat16):
                yield
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            raise Bf16Failure.of(first_line(error)) from error

    def _lexical(self, ids: Tensor) -> Tensor:
        steps = [word_embeddings(self.model)]
        for name in _EMBEDDING_NORMS:
            with suppress(AttributeError):
                steps.append(self.model.get_submodule(name))
                break
        vectors = ids
        for step in steps:
            given = step(vectors)
            vectors = given[0] if isinstance(given, tuple) else given  # I-BERT's come with a scale.
        return vectors

    def _lower_blocks(self) -> tuple[Any, LayerReader] | None:
        """None if the model is needed whole, or does not run without its upper blocks."""
        if self._deepest == self._blocks:
            return None
        stack = place(self._source.load(self._deepest), self.device)
        with suppress(ProbingError), self._trial():
            inputs = trial_inputs(self.device)
            if reader := find_lower_layers(stack, self._blocks, self._deepest, inputs):
                self._ignores_padding = self._padding_changes_nothing(stack, reader)
                return stack, reader
        return None

    def _all_blocks(self) -> tuple[Any, LayerReader]:
        stack, self._deepest = place(self._source.load(), self.device), self._blocks
        with self._trial():
            if not (reader := find_layers(stack, self._blocks, trial_inputs(self.device))):
                raise ProbingError(
                    f"{self._source.name} does not give one vector for each piece after each of "
                    f"its {self._blocks} blocks, so it cannot be probed. Use another model."
                )
            self._ignores_padding = self._padding_changes_nothing(stack, reader)
        return stack, reader

    @contextmanager
    def _trial(self) -> Iterator[None]:
        refused = trial(self._source.name, ProbingError, ", so it cannot be probed")
        with refused, quiet_transformers():
            yield

    def _padding_changes_nothing(self, stack: Any, reader: LayerReader) -> bool:
        """Convolutions and Fourier layers (ConvBERT, FNet) read past the attention mask."""
        word_embeddings(stack)  # Encoding needs them, so a model without must fail now.
        short = tuple(range(5, 9))
        alone, beside = (
            reader.read(
                stack, model_inputs(*(x.to(self.device) for x in padded(of))), [self._deepest]
            )
            for of in ([short], [short, tuple(range(5, 13))])
        )
        a, b = (states[self._deepest][0, : len(short)] for states in (alone, beside))
        return bool((a - b).norm() <= 1e-4 * a.norm())
