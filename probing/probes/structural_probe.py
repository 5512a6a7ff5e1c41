"""The structural probe of Hewitt and Manning (2019) as an estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from probing.data.tree_batches import TreeTable
from probing.metrics.trees import Values
from probing.probes.module import Fitting
from probing.probes.protocol import Dataset
from probing.probes.structural import StructuralNetwork, TreeProbeModule
from probing.probes.trained import TrainedProbe
from probing.probes.views import View


class TreeOutputs(NamedTuple):
    """What a structural probe predicts for a split. Sentences differ in length, so it is a list."""

    values: list[Values]
    """For each sentence, the squared distances [W, W] or the depths [W]."""
    loss: float


@dataclass(kw_only=True, eq=False)
class StructuralProbe(TrainedProbe[TreeTable, TreeOutputs, StructuralNetwork]):
    """Learns a linear map under which distances or norms match those in the dependency tree."""

    rank: int
    is_pairwise: bool
    """Whether it predicts the distances between words, and not their depths."""
    _module: TreeProbeModule = field(init=False, repr=False)

    def logits(self, data: Dataset[TreeTable]) -> list[TreeOutputs]:
        """Return the distances or depths that each view's best snapshot predicts."""
        outputs = self._module.evaluate(data.table, data.features)
        return [TreeOutputs(values, loss) for values, loss in outputs]

    def _new_network(self, view: View, hidden_sizes: Mapping[int, int]) -> StructuralNetwork:
        return StructuralNetwork(
            view,
            hidden_sizes,
            self.rank,
            self.is_pairwise,
            self.recipe.initial_range,
            has_origin=self.recipe.standardize,
        )

    def _new_module(
        self, fitting: Fitting, networks: list[StructuralNetwork], dev: TreeTable
    ) -> TreeProbeModule:
        self._module = TreeProbeModule(fitting, networks)
        return self._module
