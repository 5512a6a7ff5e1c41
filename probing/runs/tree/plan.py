"""The plan of a structural probe's run."""

from collections.abc import Mapping

from probing.data.tree_batches import TreeTable
from probing.encoder.forward import PieceIds
from probing.encoder.placement import Inputs
from probing.encoder.words import align_words, place_words
from probing.probes.structural import REFERENCE_RANGE, SMALL_RANGE, StructuralProbe
from probing.probes.tree_scoring import TreeScorer, gold_values
from probing.probes.views import View
from probing.runs.plan import Plan


class TreePlan(Plan[TreeTable, StructuralProbe]):
    @property
    def pairwise(self) -> bool:
        return self.inputs.corpus.task.name == "tree_distance"

    def scorers(self) -> dict[str, TreeScorer]:
        splits = self.inputs.corpus.splits
        return {n: TreeScorer(splits[n].examples, self.pairwise) for n in splits if n != "train"}

    def _place(self) -> tuple[list[PieceIds], dict[str, TreeTable]]:
        splits, inputs = self.inputs.corpus.splits, Inputs(self.aligner)
        texts = list(dict.fromkeys(e.words for split in splits.values() for e in split.examples))
        aligned = align_words(texts, self.aligner, self.inputs.notes)
        spans = {words: place_words(t, inputs) for words, t in zip(texts, aligned, strict=True)}
        return inputs.sequences, {
            name: TreeTable.of(
                [spans[example.words] for example in split.examples],
                gold_values(split.examples, self.pairwise),
            )
            for name, split in splits.items()
        }

    def _new_probe(self, view: View, widths: Mapping[int, int]) -> StructuralProbe:
        settings = self.inputs.settings
        start = REFERENCE_RANGE if settings.recipe.name == "hewitt" else SMALL_RANGE
        return StructuralProbe(view, widths, settings.task.rank, self.pairwise, start)
