"""Change one layer's states in the forward pass, and store such a change."""

import json
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from probing import tensor_files
from probing.errors import ProbingError, file_error, first_line
from probing.models.eraser_file import FORMAT, About
from probing.models.parts import Parts

PIECES, MASK, FIRST, LAST = "pieces", "mask", "first", "last"
"""Kinds of position, whose states lie apart: a text's own pieces, a masked one, the leading
special token, and the input's end with any separators."""


@dataclass(frozen=True)
class Affine:
    """h -> h - (h - mean) @ read @ write.T + shift, which removes r directions."""

    mean: Tensor  # [D]
    read: Tensor  # [D, r]
    write: Tensor  # [D, r]
    shift: Tensor  # [D]

    @classmethod
    def removing(cls, mean: Tensor, read: Tensor, write: Tensor | None = None) -> Self:
        """Without `write`, the columns of `read` are orthonormal."""
        return cls(mean, read, read if write is None else write, torch.zeros_like(mean))

    @classmethod
    def adding(cls, shift: Tensor) -> Self:
        return cls(shift, none := shift.new_zeros(len(shift), 0), none, shift)

    @property
    def rank(self) -> int:
        return self.read.shape[1]

    def __call__(self, states: Tensor) -> Tensor:
        dtype = torch.promote_types(states.dtype, torch.float32)
        mean, read, write, shift = (x.to(states.device, dtype) for x in vars(self).values())
        with torch.autocast(states.device.type, enabled=False):
            return (states - (states - mean) @ read @ write.T + shift).to(states.dtype)


Edit = Mapping[str, Affine]
"""By kind of position. A special token that it does not name is left alone."""


def attach(parts: Parts, layer: int, edit: Edit, about: About) -> ExitStack:
    """Closing the result takes the hooks off."""
    current = threading.local()  # Copies of a model encode side by side, and share these hooks.

    def find_places(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if (ids := kwargs.get("input_ids", args[0] if args else None)) is None:
            raise ProbingError(
                f"{parts.name} does not give its blocks the pieces' ids, so its states cannot be "
                "edited by kind of position. Save its text model alone, and give that."
            )
        current.places = _places(ids, kwargs.get("attention_mask"), edit, about)

    def change(states: Tensor) -> Tensor:
        states = states.clone()
        for name, is_there in current.places.items():
            is_there = is_there.to(states.device)
            states[is_there] = edit[name](states[is_there])
        return states

    hooks = ExitStack()
    hooks.enter_context(parts.stack.register_forward_pre_hook(find_places, with_kwargs=True))
    hooks.enter_context(parts.hook(layer, change))
    return hooks


def write_eraser(path: Path, edit: Edit, about: About) -> None:
    """As safetensors."""
    tensors = {f"{name}.{k}": x.float() for name, of in edit.items() for k, x in vars(of).items()}
    tensor_files.write(path, tensors, {"format": str(FORMAT), "about": json.dumps(vars(about))})


def read_eraser(path: Path) -> Edit:
    """The reverse."""
    try:
        tensors, _ = tensor_files.read(path, FORMAT)
        names = dict.fromkeys(key.partition(".")[0] for key in tensors)
        return {x: Affine(*(tensors[f"{x}.{f.name}"] for f in fields(Affine))) for x in names}
    except (OSError, ValueError, KeyError) as error:
        cause = f"it is damaged ({first_line(error)}). Repeat its run with force=true."
        raise file_error(path, None, cause) from error


def _places(ids: Tensor, mask: Any, edit: Edit, about: About) -> dict[str, Tensor]:
    """[B, T] for each kind. A user's text never gives a special token's id."""
    is_given = isinstance(mask, Tensor) and mask.shape == ids.shape
    left = mask.bool() if is_given else torch.ones_like(ids, dtype=torch.bool)
    position = torch.arange(ids.shape[1], device=ids.device)
    is_special = torch.isin(ids, ids.new_tensor(about.special_ids))
    is_first, is_end = is_special & (position == 0), position == left.sum(dim=1, keepdim=True) - 1
    found = {}
    for name, is_there in (
        (FIRST, is_first),
        (LAST, (is_special | is_end) & ~is_first),
        (MASK, ids == (-1 if about.mask_id is None else about.mask_id)),
        (PIECES, ~is_special),
    ):
        if name in edit:
            found[name], left = left & is_there, left & ~is_there
    return found
