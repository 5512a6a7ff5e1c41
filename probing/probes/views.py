"""Layer views: from the encoder's layers to one vector for each piece."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from probing.errors import ProbingError
from probing.models.site import LEXICAL
from probing.probes.mixing import weighted_sum
from probing.probes.options import ProbeOptions


class View(nn.Module):
    """Reads `layers`, and gives one vector for each piece."""

    def __init__(self, layers: Sequence[int]) -> None:
        super().__init__()
        self.layers = list(layers)

    def width(self, widths: Mapping[int, int]) -> int:
        raise NotImplementedError


class Concatenation(View):
    """One layer, or several side by side."""

    def width(self, widths: Mapping[int, int]) -> int:
        return sum(widths[layer] for layer in self.layers)

    def forward(self, vectors: Mapping[int, Tensor]) -> Tensor:
        if len(self.layers) == 1:
            return vectors[self.layers[0]]
        return torch.cat([vectors[layer] for layer in self.layers], dim=1)


class ScalarMix(View):
    """gamma * sum over l of softmax(a)_l * h_l."""

    def __init__(self, layers: Sequence[int]) -> None:
        super().__init__(layers)
        self.scalars = nn.Parameter(torch.zeros(len(self.layers)))
        self.gamma = nn.Parameter(torch.ones(()))

    def width(self, widths: Mapping[int, int]) -> int:
        if len({widths[layer] for layer in self.layers}) > 1:
            raise ProbingError(
                "This model's layers differ in width, so they cannot be mixed. "
                "Use probe=top, probe=layer or probe=layerwise."
            )
        return widths[self.layers[0]]

    def weights(self) -> Tensor:
        return self.scalars.softmax(dim=0)

    def forward(self, vectors: Mapping[int, Tensor]) -> Tensor:
        return weighted_sum(self.gamma * self.weights(), vectors, self.layers)


def make_views(options: ProbeOptions, blocks: int) -> list[View]:
    """One for each probe of the run. A given layer comes last."""
    views = _views(options, blocks)
    if options.given is None:
        return views
    if options.given != "lexical" and options.given > blocks:
        raise ProbingError(f"probe.given={options.given}: this model has layers 0 to {blocks}.")
    given = LEXICAL if options.given == "lexical" else options.given
    return [Concatenation([*view.layers, given]) for view in views]


def _views(options: ProbeOptions, blocks: int) -> list[View]:
    match options.mode:
        case "mix":
            return [ScalarMix(range(blocks + 1))]
        case "top":
            return [Concatenation([blocks])]
        case "cat":
            return [Concatenation([blocks, LEXICAL])]
        case "lexical":
            return [Concatenation([LEXICAL])]
        case "layerwise":
            return [Concatenation([layer]) for layer in range(blocks + 1)]
        case "cumulative":
            return [ScalarMix(range(layer + 1)) for layer in range(blocks + 1)]
    if options.layer is None or not 0 <= options.layer <= blocks:
        raise ProbingError(
            f"probe.layer={options.layer} is out of range: this model has layers 0 to {blocks}, "
            "where 0 is the embedding output."
        )
    return [Concatenation([options.layer])]


class ProbeNetwork(nn.Module):
    """Called with the vectors [T, D] of each of its view's layers, and a batch's `spans`."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view

    def output_weights(self) -> list[nn.Parameter]:
        """The matrices that learn at the recipe's higher rate."""
        return []
