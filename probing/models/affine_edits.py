"""Affine edits of a site's activations, one for each kind of position, and their files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from probing import tensor_files
from probing.errors import file_error, first_line
from probing.models.eraser_file import FORMAT, About
from probing.models.parts import ActivationEdit

# The kinds of position. Their activations lie far apart, so each kind gets an edit of its own.
# Eraser files hold these names.
TEXT = "pieces"
"""The ordinary tokens of a text."""
MASK = "mask"
"""A masked token."""
FIRST = "first"
"""The special token that starts the input."""
LAST = "last"
"""The last token of the input, and any separators."""


@dataclass(frozen=True)
class Affine:
    """The map h -> h - (h - mean) @ read @ write.T + shift, which removes r directions."""

    mean: Tensor  # [D]
    read: Tensor  # [D, r]
    write: Tensor  # [D, r]
    shift: Tensor  # [D]

    @classmethod
    def removing(cls, mean: Tensor, read: Tensor, write: Tensor | None = None) -> Self:
        """Return a projection around the mean. Without `write`, `read` must be orthonormal."""
        return cls(mean, read, read if write is None else write, torch.zeros_like(mean))

    @classmethod
    def adding(cls, shift: Tensor) -> Self:
        """Return the map that only adds a vector."""
        no_directions = shift.new_zeros(len(shift), 0)
        return cls(shift, no_directions, no_directions, shift)

    @property
    def rank(self) -> int:
        """The number of directions that are removed."""
        return self.read.shape[1]

    def __call__(self, activations: Tensor) -> Tensor:
        """Apply the map to activations [..., D], computing in float32 or wider."""
        dtype = torch.promote_types(activations.dtype, torch.float32)
        mean, read, write, shift = (
            tensor.to(activations.device, dtype) for tensor in vars(self).values()
        )
        with torch.autocast(activations.device.type, enabled=False):
            edited = activations - (activations - mean) @ read @ write.T + shift
        return edited.to(activations.dtype)


Edit = Mapping[str, Affine]
"""The map for each kind of position. A special token whose kind is not named is left alone."""


def by_position(edit: Edit, about: About) -> ActivationEdit:
    """Return the function that applies each of the edit's maps at its kind of position."""

    def apply(activations: Tensor, ids: Tensor, mask: Tensor | None) -> Tensor:
        activations = activations.clone()
        for kind, positions in _positions_by_kind(ids, mask, edit, about).items():
            selected = positions.to(activations.device)
            activations[selected] = edit[kind](activations[selected])
        return activations

    return apply


def write_eraser(path: Path, edit: Edit, about: About) -> None:
    """Save an edit, and what it was fitted on, as a safetensors file."""
    tensors = {}
    for kind, affine in edit.items():
        for name, tensor in vars(affine).items():
            tensors[f"{kind}.{name}"] = tensor.float()
    tensor_files.write(path, tensors, {"format": str(FORMAT), "about": json.dumps(vars(about))})


def read_eraser(path: Path) -> Edit:
    """Load the edit that `write_eraser` saved."""
    try:
        tensors, _ = tensor_files.read(path, FORMAT)
        edit = {}
        for kind in dict.fromkeys(key.partition(".")[0] for key in tensors):
            edit[kind] = Affine(*(tensors[f"{kind}.{field.name}"] for field in fields(Affine)))
    except (OSError, ValueError, KeyError) as error:
        cause = f"it is damaged ({first_line(error)}). Repeat its run with force=true."
        raise file_error(path, None, cause) from error
    return edit


def _positions_by_kind(
    ids: Tensor, mask: Tensor | None, edit: Edit, about: About
) -> dict[str, Tensor]:
    """Return which positions [B, T] each of the edit's maps acts on. No position gets two.

    The ids tell the special tokens, since a user's text never gives a special token's id.
    """
    if isinstance(mask, Tensor) and mask.shape == ids.shape:
        unclaimed = mask.bool()
    else:
        unclaimed = torch.ones_like(ids, dtype=torch.bool)
    position = torch.arange(ids.shape[1], device=ids.device)
    is_special = torch.isin(ids, ids.new_tensor(about.special_ids))
    is_first = is_special & (position == 0)
    is_last = position == unclaimed.sum(dim=1, keepdim=True) - 1
    candidates = {  # An earlier kind takes a position before a later one.
        FIRST: is_first,
        LAST: (is_special | is_last) & ~is_first,
        MASK: ids == (-1 if about.mask_id is None else about.mask_id),
        TEXT: ~is_special,
    }
    positions = {}
    for kind, is_candidate in candidates.items():
        if kind in edit:
            positions[kind] = unclaimed & is_candidate
            unclaimed = unclaimed & ~is_candidate
    return positions
