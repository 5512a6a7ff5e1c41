"""Name a place in a model at which activations are read or edited. Nothing here imports torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

LEXICAL = -1
"""The layer number that stands for a token's embedding alone, without position or context."""

Part = Literal["residual"]
"""The parts of a block that can be read. A new part is named here, located in `LayerReader.tap`
and given a folder in `Site.name`."""


@dataclass(frozen=True)
class Site:
    """A place in a model. Layer 0 is the embedding output, and layer K the output of block K."""

    layer: int
    part: Part = "residual"

    @property
    def is_lexical(self) -> bool:
        """Whether this is the table of embeddings, which is read without running any block."""
        return self.layer == LEXICAL

    @property
    def name(self) -> str:
        """The name of the site's folder in the feature store. Stored features depend on it."""
        return "lexical" if self.is_lexical else str(self.layer)


def residual_sites(layers: Iterable[int]) -> list[Site]:
    """Return the site of the residual stream at each of these layers."""
    return [Site(layer) for layer in layers]
