"""The arc and label scorer of Dozat and Manning (2017), and the file that it is saved in."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probing import tensor_files
from probing.errors import file_error, first_line

FORMAT = 1
_DROPOUT = 0.1


class Biaffine(nn.Module):
    """Scores dependency arcs and their labels from word vectors.

    A word that is its own head is the root of its sentence.
    """

    def __init__(
        self, hidden_size: int, labels: Sequence[str], arc_width: int = 512, label_width: int = 128
    ) -> None:
        super().__init__()
        self.labels = list(labels)
        self.root = nn.Parameter(torch.randn(hidden_size) * 0.5)
        self.arc_dependent = _mlp(hidden_size, arc_width)
        self.arc_head = _mlp(hidden_size, arc_width)
        self.label_dependent = _mlp(hidden_size, label_width)
        self.label_head = _mlp(hidden_size, label_width)
        # The extra row and column meet a constant 1, and so are the linear terms.
        self.arc_weight = nn.Parameter(torch.zeros(arc_width + 1, arc_width))
        self.label_weight = nn.Parameter(torch.zeros(label_width + 1, len(labels), label_width + 1))

    def arcs(self, words: Tensor) -> Tensor:
        """Score every word of `words` [B, W, D] as the head of every other, giving [B, W, W]."""
        scale = self.arc_weight.shape[1] ** 0.5
        dependents = _append_one(self.arc_dependent(words)) @ self.arc_weight / scale
        scores = dependents @ self.arc_head(words).transpose(1, 2)  # [B, dependent, head]
        return scores.diagonal_scatter(dependents @ self.arc_head(self.root), dim1=1, dim2=2)

    def relations(self, words: Tensor, heads: Tensor, mask: Tensor) -> Tensor:
        """Score each label for the N words in `mask` [B, W], given their `heads`, giving [N, K]."""
        sentence, word = mask.nonzero(as_tuple=True)
        is_root = heads[mask] == word
        head_vectors = torch.where(is_root[:, None], self.root, words[sentence, heads[mask]])
        dependents = _append_one(self.label_dependent(words[mask])) @ self.label_weight.flatten(1)
        dependents = dependents.unflatten(1, (len(self.labels), -1))  # [N, K, label_width + 1]
        governors = _append_one(self.label_head(head_vectors))  # [N, label_width + 1]
        return (dependents @ governors[:, :, None]).squeeze(2)

    def save(self, path: Path) -> None:
        """Write the weights and the labels as one safetensors file."""
        metadata = {"format": str(FORMAT), "labels": json.dumps(self.labels)}
        tensor_files.write(path, self.state_dict(), metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote, leaving torch's random state as it was."""
        try:
            state, metadata = tensor_files.read(path, FORMAT)
            with torch.random.fork_rng(devices=[]):
                scorer = cls(
                    hidden_size=len(state["root"]),
                    labels=json.loads(metadata["labels"]),
                    arc_width=len(state["arc_head.0.bias"]),
                    label_width=len(state["label_head.0.bias"]),
                )
            scorer.load_state_dict(state)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            cause = f"it is damaged ({first_line(error)}). Copy or fine-tune the model again."
            raise file_error(path, None, cause) from error
        return scorer


def _mlp(input_size: int, output_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_size, output_size), nn.LeakyReLU(0.1), nn.Dropout(_DROPOUT)
    )


def _append_one(vectors: Tensor) -> Tensor:
    """Append a coordinate of 1 to each vector, which gives a bilinear form its bias terms."""
    return F.pad(vectors, (0, 1), value=1.0)
