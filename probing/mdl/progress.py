"""The blocks that an unfinished MDL run has coded, so that it can resume."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from probing import atomic
from probing.results.record import progress_path, writing

Block = dict[str, Any]
State = dict[str, Tensor]


class Progress:
    """One file, replaced after each block. It is scratch: one that cannot be read is ignored."""

    def __init__(self, run_folder: Path) -> None:
        self._path = progress_path(run_folder).with_suffix(".safetensors")

    def load(self) -> tuple[list[list[Block]], list[State]]:
        """For each coded block, an entry for each probe; and the weights for a warm start."""
        states: dict[str, State] = {}
        try:
            with safe_open(self._path, framework="pt") as file:
                for key in list(file.keys()):
                    probe, _, name = key.partition("/")
                    states.setdefault(probe, {})[name] = file.get_tensor(key).clone()
                return json.loads(file.metadata()["blocks"]), [
                    states[n] for n in sorted(states, key=int)
                ]
        except (OSError, SafetensorError, ValueError, KeyError):
            return [], []

    def save(self, blocks: list[list[Block]], states: list[State]) -> None:
        tensors = {
            f"{probe}/{name}": tensor.cpu().clone()
            for probe, state in enumerate(states)
            for name, tensor in state.items()
        }
        with writing(self._path.parent), atomic.replacing(self._path) as scratch:
            scratch.write_bytes(save(tensors, {"blocks": json.dumps(blocks)}))

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
