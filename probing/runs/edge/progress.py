"""The blocks that an unfinished MDL run has coded, so that it can resume."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from probing import tensor_files
from probing.results.folder import progress_path, writing

Block = dict[str, Any]
State = dict[str, Tensor]


class Progress:
    """One file, replaced after each block. It is scratch: one that cannot be read is ignored."""

    def __init__(self, run_folder: Path) -> None:
        self._path = progress_path(run_folder).with_suffix(".safetensors")

    def load(self) -> tuple[list[list[Block]], list[State]]:
        """For each coded block, an entry for each probe; and the weights for a warm start."""
        try:
            tensors, about = tensor_files.read(self._path)
            blocks = json.loads(about["blocks"])
        except (OSError, ValueError, KeyError):
            return [], []
        states: dict[int, State] = {}
        for key, tensor in tensors.items():
            probe, _, name = key.partition("/")
            states.setdefault(int(probe), {})[name] = tensor.clone()
        return blocks, [states[probe] for probe in sorted(states)]

    def save(self, blocks: list[list[Block]], states: list[State]) -> None:
        tensors = {f"{n}/{name}": x for n, state in enumerate(states) for name, x in state.items()}
        with writing(self._path.parent):
            tensor_files.write(self._path, tensors, {"blocks": json.dumps(blocks)})

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
