"""What training needs of any probe."""

from torch import nn

from probing.probes.views import View


class Probe(nn.Module):
    """Called with the vectors [T, D] of each of its view's layers, and a batch's `spans`."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view

    def output_weights(self) -> list[nn.Parameter]:
        """The matrices that learn at the recipe's higher rate."""
        return []
