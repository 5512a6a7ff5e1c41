"""Read the file of `model.features`: vectors that were made elsewhere, in place of a model."""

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
        """The numbers of layers, rows and dimensions. A file with two axes has one layer."""
        try:
            shape = self._array().shape if self._is_npy else self._chosen_tensor[1]
        except (OSError, ValueError, EOFError, SafetensorError) as error:
            raise self._error(
                f"model.features cannot read it ({first_line(error)}). Give a .npy or "
                f"safetensors file of numbers, {_SHAPES}."
            ) from error
        if len(shape) not in (2, 3) or not all(shape):
            raise self._error(f"its shape is {list(shape)}. Save the vectors as {_SHAPES}.")
        return shape if len(shape) == 3 else (1, *shape)

    @property
    def fingerprints(self) -> dict[str, str]:
        """The file's fingerprint, under the keys that a record has for a model."""
        return {"weights": fingerprints.of_file(self.path), "tokenizer": ""}

    def require_rows(self, rows: int, source: str) -> None:
        """Refuse a file that has not one vector for each row of `source`.

        A missing row would give every later label to another vector.
        """
        if self.shape[1] != rows:
            hint = " Its first two axes seem swapped." if self.shape[0] == rows else ""
            raise self._error(
                f"it has {self.shape[1]:,} vectors in a layer, but {source} has {rows:,} rows. "
                f"Give one for each row, in the rows' order, as {_SHAPES}.{hint}"
            )

    def layers(self) -> list["Tensor"]:
        """Return each layer's vectors [N, D], mapped from the disk, if all are finite."""
        import torch

        if self._is_npy:
            whole = torch.from_numpy(self._array())
        else:
            with safe_open(self.path, framework="pt") as file:
                whole = file.get_tensor(self._chosen_tensor[0])
        layers = list(whole.reshape(self.shape))
        for number, layer in enumerate(layers):
            broken_rows = layer.float().isfinite().all(dim=1).logical_not().nonzero()
            if len(broken_rows):
                raise self._error(
                    f"layer {number} has NaN or infinite values, first in row "
                    f"{int(broken_rows[0]) + 1}. Correct or remove such rows."
                )
        return layers

    @property
    def _is_npy(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX

    def _array(self) -> Any:
        """The .npy file as floats. It is memory-mapped unless its type must be converted."""
        array = np.load(self.path, mmap_mode="c", allow_pickle=False)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"its type is {array.dtype}")
        return array if array.dtype in ("f2", "f4", "f8") else array.astype(np.float32)

    @cached_property
    def _chosen_tensor(self) -> tuple[str, tuple[int, ...]]:
        """The name and the shape of the tensor that holds the vectors in a safetensors file."""
        with safe_open(self.path, framework="np") as file:
            names = list(file.keys())
            chosen = [name for name in names if name in _USUAL_NAMES] or names
            if len(chosen) != 1:
                raise self._error(
                    f"it holds the tensors {quoted(names)}. Save one, of {_SHAPES}, or name "
                    "that one 'vectors'."
                )
            return chosen[0], tuple(file.get_slice(chosen[0]).get_shape())

    def _error(self, cause: str) -> ProbingError:
        return file_error(self.path, None, cause)
