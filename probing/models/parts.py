"""Which of a stack's modules make up each block, and where each layer can be changed.

Block 0 is all that comes before the first block, and the last block includes the final norm. A
pooler belongs to the head. Names and their order do not show this, so short trials find it.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from probing.errors import Inapplicable, ProbingError
from probing.models.layers import LayerReader, find_layers, trial, trial_inputs
from probing.models.stack import run_stack

Change = Callable[[Tensor], Tensor]
"""From a layer's states [B, T, D] to new ones. It leaves those that it is given as they are."""


@dataclass(frozen=True)
class Parts:
    """Of one stack. `name` is the model's, for messages."""

    name: str
    stack: Any
    reader: LayerReader
    members: list[list[str]]
    """For each block, the names of its modules and loose weights, in the order of their use."""

    @classmethod
    def of(cls, stack: Any, depth: int, name: str) -> Self:
        with trial(name):
            inputs = trial_inputs(device_of(stack))
            reader = find_layers(stack, depth, inputs)
            path = reader and reader.blocks
            listed = list(stack.get_submodule(path).named_children()) if path else []
            if not (reader and path and len(listed) == depth):
                raise Inapplicable(
                    f"{name} does not run {depth} blocks of their own one after another, so they "
                    "cannot be changed one by one. It can still be probed and compared."
                )
            blocks, beside = [f"{path}.{key}" for key, _ in listed], list(_beside(stack, path))
            late = _called_after(stack, blocks[-1], beside)
            members = [[x for x in beside if x not in late], *([x] for x in blocks)]
            members[-1] += [x for x in late if _reaches_the_output(stack, x)]
        return cls(name, stack, reader, members)

    @property
    def depth(self) -> int:
        return self.reader.depth

    def blocks(self, stack: Any = None) -> list[nn.Module]:
        """From block 1, of this stack or of one like it."""
        return [(stack or self.stack).get_submodule(own[0]) for own in self.members[1:]]

    def block_of(self, weight: str) -> int | None:
        """None if it belongs to the head."""
        found = (n for n, own in enumerate(self.members) for x in own if _is_within(weight, x))
        return next(found, None)

    def hook(self, layer: int, change: Change) -> RemovableHandle:
        """`LayerReader` adds its hooks later, and so reads the changed layer."""
        if layer:
            last = self.stack.get_submodule(self.members[layer][-1])
            return last.register_forward_hook(lambda _, __, output: _changed(output, change))

        def before(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            if "hidden_states" in kwargs:
                return args, kwargs | {"hidden_states": change(kwargs["hidden_states"])}
            return _changed(args, change), kwargs

        return self.blocks()[0].register_forward_pre_hook(before, with_kwargs=True)

    def require_changeable(self, layer: int) -> None:
        """Refuse a layer whose states, as a hook gets them, are not those that a probe reads."""
        with trial(self.name):
            inputs, seen = trial_inputs(device_of(self.stack)), list[Tensor]()

            def change(states: Tensor) -> Tensor:
                seen.append(states.flip(-1))
                return seen[0]

            with self.hook(layer, change):
                read = self.reader.read(self.stack, inputs, [layer])[layer]
        if len(seen) != 1 or seen[0].shape != read.shape or not torch.equal(seen[0], read):
            raise ProbingError(
                f"{self.name} holds layer {layer} in a form of its own, so it cannot be changed "
                "in the forward pass. Use another model."
            )


def device_of(model: nn.Module) -> torch.device:
    """Where its inputs go."""
    return next(model.parameters()).device


def _is_within(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")


def _changed(parts: Any, change: Change) -> Any:
    if isinstance(parts, Tensor):
        return change(parts)
    return type(parts)([change(parts[0]), *parts[1:]])


def _beside(stack: nn.Module, path: str) -> Iterator[str]:
    """All that has weights, apart from the list of blocks."""
    prefix = ""
    for step in path.split("."):
        owner = stack.get_submodule(prefix.removesuffix("."))
        yield from (prefix + name for name, _ in owner.named_parameters(recurse=False))
        for name, child in owner.named_children():
            if name != step and next(child.parameters(), None) is not None:
                yield prefix + name
        prefix += f"{step}."


def _called_after(stack: nn.Module, block: str, names: list[str]) -> list[str]:
    called, modules = list[str](), dict(stack.named_modules())
    with ExitStack() as hooks:
        for name in filter(modules.__contains__, [block, *names]):
            note: Any = lambda *_, name=name: called.append(name)  # noqa: E731
            hooks.enter_context(modules[name].register_forward_hook(note))
        run_stack(stack, **trial_inputs(device_of(stack)))
    order = list(dict.fromkeys(called))
    return order[order.index(block) + 1 :]


def _reaches_the_output(stack: nn.Module, name: str) -> bool:
    def spoil(_: Any, __: Any, output: Any) -> Any:
        return _changed(output, lambda states: states * torch.nan)

    with stack.get_submodule(name).register_forward_hook(spoil):
        output = run_stack(stack, **trial_inputs(device_of(stack)))
    return bool(output.last_hidden_state.isnan().any())
