"""Put a base model's blocks back into its tuned version.

Modules are swapped and no weight is written. So it is exact, costs nothing, and holds for
adapters and for weights that are kept in 16 bits.
"""

import re
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

import torch
from torch import nn

from probing.errors import Inapplicable, quoted
from probing.models.adapters import merged_weights
from probing.models.architecture import describe
from probing.models.checkpoint import Checkpoint
from probing.models.layers import trial, trial_inputs
from probing.models.memory import set_weight_type
from probing.models.parts import find_parts
from probing.models.stack import run_stack, text_stack, word_embeddings
from probing.models.tokenizer import load_tokenizer
from probing.terminal import Notes

_ATTENTION = re.compile(r"att|mixer", re.IGNORECASE)


@dataclass(frozen=True)
class Moved:
    """How far one tensor lies from the base's."""

    name: str
    role: str
    """`attention`, `feed_forward`, or `norm` for a module without a matrix."""
    change: float
    size: float
    """Both are squared norms: of the difference, and of the base's tensor."""


class LoadableModel(Protocol):
    """What a graft needs of a `Model`, whose own module imports this one."""

    @property
    def name(self) -> str: ...

    @property
    def checkpoint(self) -> Checkpoint: ...

    def load_stack(self) -> Any: ...


class Graft:
    """A tuned model, with or without its head, whose blocks can be made the base's."""

    def __init__(
        self, model: Any, tuned: Checkpoint, base: LoadableModel, dtype: str = "auto"
    ) -> None:
        self.model, self._names = model, (base.name, tuned.name)
        self._require_one_shape(base.checkpoint, tuned)
        stack, self.base_stack = text_stack(model.base_model), base.load_stack()
        if (kinds := [type(x).__name__ for x in (self.base_stack, stack)])[0] != kinds[1]:
            raise self._not_kin(f"one is a {kinds[0]} and the other a {kinds[1]}")
        self.added_pieces = _take_added_rows(self.base_stack, stack)
        moved, unmatched = self._compare(stack)
        self.twins = nn.ModuleDict()
        """Of the head's modules that are tied to the embeddings."""
        tied = list(self._tie_twins(stack))
        set_weight_type(nn.ModuleList([model, self.base_stack, self.twins]), dtype)
        self.parts = find_parts(stack, describe(tuned).blocks, tuned.name)
        if lone := [name for name in unmatched if self.parts.block_of(name) is not None]:
            raise self._not_kin(f"only one of them has '{lone[0]}'")
        self.moved = [
            [x for x in moved if self.parts.block_of(x.name) == block]
            for block in range(self.parts.depth + 1)
        ]
        self._swaps = [
            [(*_place(stack, name), attrgetter(name)(self.base_stack)) for name in members]
            for members in self.parts.members
        ]
        self._swaps[0] += tied
        self._require_the_bases_states(stack)

    def revert(self, blocks: Collection[int]) -> None:
        """These become the base's, and all others the tuned model's."""
        for block, swaps in enumerate(self._swaps):
            for owner, name, own, of_base in swaps:
                setattr(owner, name, of_base if block in blocks else own)

    def _not_kin(self, difference: str) -> Inapplicable:
        base, tuned = self._names
        return Inapplicable(
            f"{base} is not the base of {tuned}: {difference}. Give the model that it was tuned "
            "from. Any two models can be compared by probing.similarity."
        )

    def _require_one_shape(self, base: Checkpoint, tuned: Checkpoint) -> None:
        shapes = describe(base), describe(tuned)
        for what, size in (("blocks", attrgetter("blocks")), ("dimensions", attrgetter("width"))):
            if (a := size(shapes[0])) != (b := size(shapes[1])):
                raise self._not_kin(f"they have {a} and {b} {what}")
        if base.tokenizer_fingerprint == tuned.tokenizer_fingerprint:
            return
        first, second = (
            {n: piece for piece, n in load_tokenizer(x, Notes(silent=True)).get_vocab().items()}
            for x in (base, tuned)
        )
        shared = sorted(first.keys() & second.keys())
        differing = [n for n in shared if first[n] != second[n]]
        if len(differing) > len(shared) / 100:  # Tuning may give a few spare pieces a use.
            n = differing[0]
            raise self._not_kin(
                f"their vocabularies differ in {len(differing):,} pieces; number {n} is "
                f"{quoted(first[n])} in one and {quoted(second[n])} in the other"
            )

    def _compare(self, stack: nn.Module) -> tuple[list[Moved], list[str]]:
        """And the names that only one model has."""
        of_base, moved, unmatched = dict(merged_weights(self.base_stack)), [], []
        has_matrix = {name.rpartition(".")[0] for name, x in of_base.items() if x.ndim > 1}
        seen = set[int]()
        for name, own in merged_weights(stack):
            if (before := of_base.pop(name, None)) is None:
                unmatched.append(name)
            elif before.shape != own.shape:
                raise self._not_kin(f"'{name}' is {list(before.shape)} and {list(own.shape)}")
            elif id(before) not in seen:  # A tied one counts once.
                seen.add(id(before))
                role = "attention" if _ATTENTION.search(name) else "feed_forward"
                role = role if name.rpartition(".")[0] in has_matrix else "norm"
                sizes = (x.square().sum().item() for x in (own - before.float(), before.float()))
                moved.append(Moved(name, role, *sizes))
        return moved, [*unmatched, *of_base]

    def _tie_twins(self, stack: nn.Module) -> Iterator[tuple[nn.Module, str, Any, Any]]:
        """A tied output matrix is the table of embeddings, and reverts with it."""
        table, of_base = (word_embeddings(x).weight for x in (stack, self.base_stack))
        modules = list(self.model.named_modules(remove_duplicate=False))
        inside = next(name for name, module in modules if module is stack)
        passed = [f"{inside}."]
        for name, module in modules if inside else ():
            # peft ties the rows that it trains by a wrapper, which goes with them.
            if getattr(rows := getattr(module, "token_adapter", None), "tied_adapter", None):
                module = rows.get_base_layer()  # type: ignore[union-attr]
            elif module._parameters.get("weight") is not table:
                continue
            if not name.startswith(tuple(passed)):
                passed.append(f"{name}.")
                twin = self.twins[str(len(self.twins))] = copy(module)
                twin._parameters = module._parameters | {"weight": of_base}
                twin._modules = dict(module._modules)
                yield *_place(self.model, name), twin

    def _require_the_bases_states(self, stack: nn.Module) -> None:
        """A config may differ in what no weight shows, such as the scale of the positions."""
        self.revert(range(len(self._swaps)))
        with trial(self._names[0]):
            inputs = trial_inputs(torch.device("cpu"))
            own, due = (run_stack(x, **inputs).last_hidden_state for x in (stack, self.base_stack))
        self.revert(())
        if not torch.allclose(own, due, atol=1e-4 * float(due.abs().max())):
            a, b = (x.config.to_dict() for x in (self.base_stack, stack))  # type: ignore[union-attr,operator]
            keys = sorted(key for key in a.keys() & b.keys() if a[key] != b[key] and key[0] != "_")
            raise self._not_kin(
                f"equal weights give other states, and their configs differ in {keys}"
            )


def _place(root: nn.Module, path: str) -> tuple[nn.Module, str, Any]:
    """Its owner, its name there, and itself."""
    above, _, name = path.rpartition(".")
    return (owner := root.get_submodule(above)), name, getattr(owner, name)


def _take_added_rows(base: nn.Module, tuned: nn.Module) -> int:
    """The base has no vector for a piece that tuning added, so that keeps its own."""
    table, own = word_embeddings(base), word_embeddings(tuned).weight
    added = len(own) - len(table.weight)
    if added and own.shape[1:] == table.weight.shape[1:]:
        rows = torch.cat([table.weight[: len(own)], own[len(table.weight) :]])
        table.weight.data, table.num_embeddings = rows, len(rows)
    return max(added, 0)
