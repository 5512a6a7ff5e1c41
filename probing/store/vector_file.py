"""`model.features`: vectors that were made elsewhere, in place of a model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from probing import fingerprints
from probing.errors import ProbingError, file_error, first_line, quoted

if TYPE_CHECKING:
    from torch import Tensor

_USUAL_NAMES = ("vectors", "features")
_SHAPES = "[layers, rows, width] or [rows, width]"


@dataclass(frozen=True)
class VectorFile:
    """A `.npy` or safetensors file. Nothing but `layers` imports torch."""

    path: Path

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """[L, N, D]"""
        try:
            shape = self._array().shape if self._is_npy else self._named_shape[1]
        except (OSError, ValueError, EOFError, SafetensorError) as error:
            cause = f"model.features cannot read it ({first_line(error)}). Give a .npy or "
            raise self._error(f"{cause}safetensors file of numbers, {_SHAPES}.") from error
        if len(shape) not in (2, 3) or not all(shape):
            raise self._error(f"its shape is {list(shape)}. Save the vectors as {_SHAPES}.")
        return (1, *shape)[-3:]

    @property
    def fingerprints(self) -> dict[str, str]:
        """As a record holds those of a model."""
        return {"weights": fingerprints.of_file(self.path), "tokenizer": ""}

    def require_rows(self, rows: int, source: str) -> None:
        """A missing row would give every later label to another vector."""
        if self.shape[1] != rows:
            order = " Its first two axes seem swapped." * (self.shape[0] == rows)
            raise self._error(
                f"it has {self.shape[1]:,} vectors in a layer, but {source} has {rows:,} rows. "
                f"Give one for each row, in the rows' order, as {_SHAPES}.{order}"
            )

    def layers(self) -> list["Tensor"]:
        """[N, D] each, mapped from the disk."""
        import torch

        if self._is_npy:
            whole = torch.from_numpy(self._array())
        else:
            with safe_open(self.path, framework="pt") as file:
                whole = file.get_tensor(self._named_shape[0])
        layers = list(whole.reshape(self.shape))
        for number, layer in enumerate(layers):
            if len(broken := layer.float().isfinite().all(dim=1).logical_not().nonzero()):
                cause = f"layer {number} has NaN or infinite values, first in row "
                raise self._error(f"{cause}{int(broken[0]) + 1}. Correct or remove such rows.")
        return layers

    @property
    def _is_npy(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX

    def _array(self) -> Any:
        array = np.load(self.path, mmap_mode="c", allow_pickle=False)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"its type is {array.dtype}")
        return array if array.dtype in ("f2", "f4", "f8") else array.astype(np.float32)

    @cached_property
    def _named_shape(self) -> tuple[str, tuple[int, ...]]:
        with safe_open(self.path, framework="np") as file:
            names = list(file.keys())
            if len(chosen := [x for x in names if x in _USUAL_NAMES] or names) != 1:
                cause = f"it holds the tensors {quoted(names)}. Save one, of {_SHAPES}, or name "
                raise self._error(cause + "that one 'vectors'.")
            return chosen[0], tuple(file.get_slice(chosen[0]).get_shape())

    def _error(self, cause: str) -> ProbingError:
        return file_error(self.path, None, cause)
