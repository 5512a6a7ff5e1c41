"""The arc and label scorer of Dozat and Manning (2017), and its file."""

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


def _mlp(width: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, out), nn.LeakyReLU(0.1), nn.Dropout(_DROPOUT))


class Biaffine(nn.Module):
    """Reads words [B, W, D]. A word that is its own head is the root."""

    def __init__(
        self, width: int, labels: Sequence[str], arc_width: int = 512, label_width: int = 128
    ) -> None:
        super().__init__()
        self.labels = list(labels)
        self.root = nn.Parameter(torch.randn(width) * 0.5)
        self.arc_dependent, self.arc_head = _mlp(width, arc_width), _mlp(width, arc_width)
        self.label_dependent, self.label_head = _mlp(width, label_width), _mlp(width, label_width)
        # The extra row and column meet a constant 1, and so are the linear terms.
        self.arc_weight = nn.Parameter(torch.zeros(arc_width + 1, arc_width))
        self.label_weight = nn.Parameter(torch.zeros(label_width + 1, len(labels), label_width + 1))

    def arcs(self, words: Tensor) -> Tensor:
        """[B, W, W]: the score of each word's each head."""
        scale = self.arc_weight.shape[1] ** 0.5
        asking = _with_one(self.arc_dependent(words)) @ self.arc_weight / scale
        scores = asking @ self.arc_head(words).transpose(1, 2)
        return scores.diagonal_scatter(asking @ self.arc_head(self.root), dim1=1, dim2=2)

    def relations(self, words: Tensor, heads: Tensor, mask: Tensor) -> Tensor:
        """[N, K]: the score of each label, for the words in `mask` with these heads."""
        sentence, word = mask.nonzero(as_tuple=True)
        above = torch.where((heads[mask] == word)[:, None], self.root, words[sentence, heads[mask]])
        asking = _with_one(self.label_dependent(words[mask])) @ self.label_weight.flatten(1)
        answering = _with_one(self.label_head(above))
        return (asking.unflatten(1, (len(self.labels), -1)) @ answering[:, :, None]).squeeze(2)

    def save(self, path: Path) -> None:
        about = {"format": str(FORMAT), "labels": json.dumps(self.labels)}
        tensor_files.write(path, self.state_dict(), about)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            state, about = tensor_files.read(path, FORMAT)
            widths = len(state["arc_head.0.bias"]), len(state["label_head.0.bias"])
            with torch.random.fork_rng(devices=[]):
                scorer = cls(len(state["root"]), json.loads(about["labels"]), *widths)
            scorer.load_state_dict(state)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            cause = f"it is damaged ({first_line(error)}). Copy or fine-tune the model again."
            raise file_error(path, None, cause) from error
        return scorer


def _with_one(vectors: Tensor) -> Tensor:
    return F.pad(vectors, (0, 1), value=1.0)
