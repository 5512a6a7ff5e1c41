"""Read a model's layers at its blocks.

Layer 0 is what enters the first block, layer K is the output of block K, and the last layer is the
model's output, with its final norm. `hidden_states` holds that in most architectures, but not in
all, so a short trial finds where each layer can be read, and checks it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor

from probing.errors import Inapplicable, ProbingError, first_line
from probing.models.stack import block_lists, run_stack

Inputs = Mapping[str, Tensor]

# No model has this many streams or so small a width, so a tensor's shape shows its axes.
_TRIAL_SHAPE = (3, 7)


class _DeepEnough(Exception):
    """Ends a forward pass below the top block."""


@dataclass(frozen=True)
class Tap:
    """Where a layer is read: at 2K - 1 as block K ends, or at 2K as the next one begins."""

    moment: int
    batch_axis: int = 0
    piece_axis: int = 1

    def vectors(self, state: Tensor, pieces: int) -> Tensor:
        """[B, T, D], without the model's own padding. Parallel residual streams are joined."""
        return state.movedim((self.batch_axis, self.piece_axis), (0, 1))[:, :pieces].flatten(2)


@dataclass(frozen=True)
class LayerReader:
    """How to get the layers of one model."""

    depth: int
    blocks: str | None
    """The name of the list of blocks. None if hooks see none, and `hidden_states` is read."""
    taps: Sequence[Tap] = ()

    def read(self, stack: Any, inputs: Inputs, layers: Collection[int]) -> dict[int, Tensor]:
        """The vectors [B, T, D] of these layers. Blocks above the deepest do not run."""
        if self.blocks is None:
            states = run_stack(stack, **inputs, output_hidden_states=True).hidden_states
            return {layer: states[layer] for layer in layers}
        taps = {layer: self.taps[layer] for layer in layers if layer < self.depth}
        moments = {tap.moment for tap in taps.values()}
        seen, output = _watch(stack, self.blocks, inputs, moments, self.depth not in layers)
        pieces = inputs["input_ids"].shape[1]
        found = {layer: tap.vectors(seen[tap.moment], pieces) for layer, tap in taps.items()}
        return found if output is None else found | {self.depth: output.last_hidden_state}


def find_lower_layers(stack: Any, depth: int, deepest: int, inputs: Inputs) -> LayerReader | None:
    """Up to `deepest`, without running the blocks above it. None unless they form a plain chain."""
    for name in block_lists(stack):
        if len(stack.get_submodule(name)) == depth:
            seen, _ = _watch(stack, name, inputs, range(2 * deepest + 1), stops=True)
            taps = _taps(seen, deepest + 1, ()) if len(seen) == 2 * deepest + 1 else None
            reader = LayerReader(depth, name, taps or ())
            return reader if taps and _is_aligned(stack, reader, inputs) else None
    return None


def find_layers(stack: Any, depth: int, inputs: Inputs) -> LayerReader | None:
    """All of them. None if they cannot be told apart, or lack a vector for each piece."""
    output = run_stack(stack, **inputs, output_hidden_states=True)
    last = getattr(output, "last_hidden_state", None)  # A task head's scores must not pass for it.
    if last is not None and last.shape[:-1] != _TRIAL_SHAPE:
        return None
    stated, chain = _stated_layers(output, depth), None
    for name in () if last is None else block_lists(stack):
        seen, _ = _watch(stack, name, inputs, range(2 * depth + 1), stops=False)
        if len(seen) == 2 * depth and (taps := _taps(seen, depth, stated)):
            reader = LayerReader(depth, name, taps)
            if stated and _same(taps[0].vectors(seen[0], _TRIAL_SHAPE[1]), stated[0]):
                return reader
            chain = chain or (reader if _is_aligned(stack, reader, inputs) else None)
    if chain is None and stated and _starts_with_embeddings(stack, inputs, stated):
        return LayerReader(depth, None)
    return chain


def trial_inputs(device: torch.device) -> Inputs:
    """What `find_layers` is to be given."""
    ids = (5 + torch.arange(_TRIAL_SHAPE[0] * _TRIAL_SHAPE[1]) % 8).view(_TRIAL_SHAPE).to(device)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


@contextmanager
def trial(
    name: str, refusal: type[ProbingError] = Inapplicable, consequence: str = ""
) -> Iterator[None]:
    """For a short forward pass, in which a model's code may raise anything."""
    try:
        with torch.no_grad():
            yield
    except (ProbingError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise refusal(
            f"{name} does not run on a text alone ({first_line(error)}){consequence}. "
            "Check its config.json, or use another model."
        ) from error


def _watch(
    stack: Any, blocks: str, inputs: Inputs, moments: Collection[int], stops: bool
) -> tuple[dict[int, Tensor], Any]:
    """The states at those moments, and the model's output unless it `stops` after the last."""
    seen: dict[int, Tensor] = {}
    clock, last = count(), max(moments, default=-1)

    def keep(candidates: Sequence[Any]) -> None:
        if (now := next(clock)) in moments:
            floats = (x for x in candidates if isinstance(x, Tensor) and x.is_floating_point())
            if (state := next(floats, None)) is not None:
                seen[now] = state.clone()  # The next block may work in place.
        if stops and now == last:
            raise _DeepEnough

    def before(_: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        keep([kwargs.get("hidden_states"), *args, *kwargs.values()])

    def after(_: Any, __: Any, output: Any) -> None:
        parts = output if isinstance(output, tuple | list) else [output]
        keep([getattr(output, "hidden_states", None), *parts])

    with ExitStack() as hooks, suppress(_DeepEnough):
        for block in stack.get_submodule(blocks).children():
            hooks.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(after))
        return seen, run_stack(stack, **inputs)
    return seen, None


def _taps(seen: Mapping[int, Tensor], layers: int, stated: Sequence[Tensor]) -> list[Tap] | None:
    """A block's output is a layer if the next block takes it, or if the model says so."""
    taps = []
    for layer in range(layers):
        left, entered = seen[max(2 * layer - 1, 0)], seen[2 * layer]
        candidates = [_tap(max(2 * layer - 1, 0), left), _tap(2 * layer, entered)]
        for tap in filter(None, candidates):
            found = tap.vectors(seen[tap.moment], _TRIAL_SHAPE[1])
            if _same(left, entered) or (stated and _same(found, stated[layer])):
                taps.append(tap)
                break
        else:
            return None
    return taps


def _tap(moment: int, state: Tensor) -> Tap | None:
    (batch, pieces), sizes = _TRIAL_SHAPE, list(state.shape)
    if state.ndim < 3 or batch not in sizes:
        return None
    if pieces in sizes:
        return Tap(moment, sizes.index(batch), sizes.index(pieces))
    return Tap(moment) if sizes[0] == batch and sizes[1] > pieces else None


def _stated_layers(output: Any, depth: int) -> Sequence[Tensor]:
    """The model's `hidden_states`, if they have the number and shape of its layers."""
    states = getattr(output, "hidden_states", None) or ()
    fit = all(isinstance(x, Tensor) and x.shape[:-1] == _TRIAL_SHAPE for x in states[:-1])
    return [*states[:-1], _top(output)] if fit and len(states) == depth + 1 else ()


def _top(output: Any) -> Tensor:
    return output.get("last_hidden_state", output.hidden_states[-1])


def _is_aligned(stack: Any, reader: LayerReader, inputs: Inputs) -> bool:
    """A model that puts vectors of its own before the text has its pieces in other places."""
    a, b = (reader.read(stack, of, [0])[0] for of in (inputs, _with_another_piece(inputs)))
    return not _same(a[:, -2], b[:, -2])


def _starts_with_embeddings(stack: Any, inputs: Inputs, stated: Sequence[Tensor]) -> bool:
    """Only below the first block does a piece's vector ignore the other pieces."""
    output = run_stack(stack, **_with_another_piece(inputs), output_hidden_states=True)
    states = output.hidden_states
    ignores = [_same(a[:, -1], b[:, -1]) for a, b in zip(states[:2], stated, strict=False)]
    return ignores == [True, False] and _same(states[-1], _top(output))


def _with_another_piece(inputs: Inputs) -> Inputs:
    ids = inputs["input_ids"].clone()
    ids[:, -2] += 1
    return {**inputs, "input_ids": ids}


def _same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a, b.to(a), atol=1e-6, equal_nan=True)
