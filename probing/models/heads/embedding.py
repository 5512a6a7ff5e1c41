"""The head of an embedding model, whose output for a text is a vector."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from probing.data.example import Example
from probing.models.heads.head import Batch, ExampleCounts, Predictions, TaskHead
from probing.models.heads.inputs import InputFormat
from probing.models.heads.texts import EncodedText, encode_texts
from probing.models.stack import text_stack
from probing.terminal import Notes

_POOLER_DESCRIPTIONS = {
    "mean": "the mean over its tokens",
    "cls": "that of its first token",
    "last": "that of its last token",
}


class Embedder(TaskHead[EncodedText]):
    """Pools the last layer as sentence-transformers does, with the special tokens included."""

    def __init__(self, inputs: InputFormat, pooler: str) -> None:
        super().__init__(inputs)
        self._pooler = pooler

    def match_labels(self, examples: Sequence[Example], wanted: bool, notes: Notes) -> bool:
        return False

    def encode(
        self, examples: Sequence[Example], notes: Notes, split: str = "test"
    ) -> list[EncodedText]:
        notes.add(
            "embedding",
            "the model is read without a head, and a text's vector is "
            f"{_POOLER_DESCRIPTIONS[self._pooler]}. behaviour.head and behaviour.pooler change "
            "that.",
        )
        return encode_texts(examples, self.inputs, notes, split)

    def collate(self, examples: Sequence[EncodedText]) -> Batch[EncodedText]:
        return Batch(examples, self.inputs.padded([text.ids for text in examples]))

    def forward(self, model: Any, batch: Batch[EncodedText]) -> Tensor:
        return text_stack(model)(**batch.inputs).last_hidden_state.float()  # [B, T, D]

    def predict(
        self, outputs: Tensor, batch: Batch[EncodedText], intact: Predictions | None = None
    ) -> Predictions:
        """Give each text's vector, scaled to length 1."""
        is_pooled = batch.inputs["attention_mask"].bool()  # [B, T]
        positions = torch.arange(is_pooled.shape[1], device=is_pooled.device)
        if self._pooler == "cls":
            is_pooled = is_pooled & (positions == 0)
        elif self._pooler == "last":
            is_pooled = positions == is_pooled.sum(dim=1, keepdim=True) - 1
        sums = outputs.masked_fill(~is_pooled[:, :, None], 0).sum(dim=1)  # [B, D]
        return Predictions(F.normalize(sums, dim=1), [[None] for _ in batch.examples])

    def score(self, predictions: Predictions, batch: Batch[EncodedText]) -> ExampleCounts:
        """Count nothing, since no label says what a vector should be."""
        return {}

    def compare(self, intact: Predictions, edited: Predictions) -> ExampleCounts:
        """Compute the cosine from the distance, so that equal vectors give exactly 1."""
        squared_distances = (intact.values - edited.values).square().sum(dim=1)
        return {"cosine": edited.sum_by_example(1 - squared_distances / 2)}

    def describe_answer(self, encoded: EncodedText, position: int, answer: None) -> str:
        return ""
