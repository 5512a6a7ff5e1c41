"""Run one batch through several versions of a model, and each block once for all that share it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

Path = tuple[Hashable, ...]
"""For each block from 0, what a version has there. Two that agree up to K share K's output."""


class SharedStates:
    """The model's own forward pass still runs, whatever it is. Blocks answer from memory."""

    def __init__(self, *lists_of_blocks: Sequence[nn.Module]) -> None:
        self.path: Path = ()
        """Of the version that runs next."""
        self._shared = set[Path]()
        self._outputs: dict[Path, Any] = {}
        for blocks in lists_of_blocks:
            for number, block in enumerate(blocks, 1):
                block.forward = self._remembering(block.forward, number)

    def expect(self, paths: Iterable[Path]) -> None:
        """Only what several of these need is kept."""
        uses = Counter(path[:end] for path in paths for end in range(2, len(path) + 1))
        self._shared = {start for start, count in uses.items() if count > 1}
        self.forget()

    def forget(self) -> None:
        """Before each batch."""
        self._outputs.clear()

    def _remembering(self, forward: Callable[..., Any], number: int) -> Callable[..., Any]:
        def remembered(*args: Any, **kwargs: Any) -> Any:
            start = self.path[: number + 1]
            if start not in self._shared:
                return forward(*args, **kwargs)
            if start not in self._outputs:
                self._outputs[start] = forward(*args, **kwargs)
            # The next block may work in place.
            return tree_map_only(Tensor, Tensor.clone, self._outputs[start])

        return remembered
