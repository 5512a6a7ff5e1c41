"""The plan of an edge probe's run."""

from collections.abc import Mapping
from functools import partial

import torch

from probing.data.batches import TargetTable
from probing.encoder.forward import PieceIds
from probing.encoder.placement import place_targets
from probing.errors import ProbingError, first_line
from probing.probes.edge import EdgeProbe, ProbeShape
from probing.probes.scoring import Scorer
from probing.probes.views import View
from probing.runs.inputs import RunInputs
from probing.runs.plan import Plan


class EdgePlan(Plan[TargetTable, EdgeProbe]):
    def __init__(self, inputs: RunInputs) -> None:
        super().__init__(inputs)
        corpus = inputs.corpus
        scored = torch.tensor([corpus.task.scores(label) for label in corpus.all_labels])
        self.scorer = Scorer(scored, corpus.multi_label, coding=bool(inputs.cuts))
        self._try_probe()

    def _place(self) -> tuple[list[PieceIds], dict[str, TargetTable]]:
        corpus = self.inputs.corpus
        placed = place_targets(corpus, self.aligner, self.inputs.notes)
        return placed.sequences, {
            name: TargetTable.of(split, placed.spans[name], corpus.all_labels, len(corpus.labels))
            for name, split in corpus.splits.items()
        }

    def _new_probe(self, view: View, widths: Mapping[int, int]) -> EdgeProbe:
        settings, corpus, build = self.inputs.settings, self.inputs.corpus, self.inputs.build
        head, pooler = partial(build, settings.head), partial(build, settings.pooler)
        shape = ProbeShape(settings.probe, corpus.spans, len(corpus.labels), head, pooler)
        return EdgeProbe(view, widths, shape)

    def _try_probe(self) -> None:
        """A head or pooler that does not fit should fail now, not after the encoding."""
        batch = self.tables["train"].batch(self.tables["train"].placed[:2])
        vectors = torch.zeros(len(batch.pieces), self.architecture.width)
        with self.torch_settings():
            try:
                self.new_probes()[0].eval()(
                    dict.fromkeys(self.request.layers, vectors), batch.spans
                )
            except ProbingError:
                raise
            except Exception as error:  # The user's own code may raise anything.
                raise ProbingError(
                    f"The probe cannot be run ({first_line(error)}). "
                    "Check head.* and pooler.*; docs/python.md gives their interface."
                ) from error
