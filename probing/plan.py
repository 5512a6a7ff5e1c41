"""All that can be worked out, and found wrong, before the encoder's weights are loaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch

from probing import environment
from probing.data.batches import TargetTable
from probing.encoder.alignment import Aligner, load_aligner
from probing.encoder.architecture import Architecture, describe
from probing.encoder.caching import FeatureRequest
from probing.encoder.frozen import EncoderChoice
from probing.encoder.loading import RandomWeights
from probing.encoder.placement import place_targets
from probing.encoder.store import FeatureStore
from probing.errors import ProbingError, first_line
from probing.inputs import RunInputs
from probing.probes.edge import EdgeProbe, ProbeShape
from probing.probes.scoring import Scorer
from probing.probes.training import Schedule
from probing.probes.views import make_views


@dataclass(frozen=True)
class Plan:
    inputs: RunInputs
    encoder: EncoderChoice
    aligner: Aligner
    request: FeatureRequest
    tables: dict[str, TargetTable]
    store: FeatureStore

    @classmethod
    def make(cls, inputs: RunInputs) -> Self:
        settings, corpus, notes = inputs.settings, inputs.corpus, inputs.notes
        architecture = describe(inputs.checkpoint)
        views = make_views(settings.probe, architecture.blocks)
        if architecture.left_context_only:
            notes.add("left_context", "this model is a decoder: a span sees only its left context.")
        control = settings.control
        is_random = control.name == "random_encoder"
        random = RandomWeights(control.seed, control.keep_embeddings) if is_random else None
        encoder = EncoderChoice(
            inputs.checkpoint,
            architecture,
            random,
            settings.precision,
            settings.trainer.accelerator,
        )
        aligner = load_aligner(inputs.checkpoint, architecture, settings.model.max_length)
        placement = place_targets(corpus, aligner, notes)
        tables = {
            name: TargetTable.of(
                split, placement.spans[name], corpus.all_labels, len(corpus.labels)
            )
            for name, split in corpus.splits.items()
        }
        layers = list(dict.fromkeys(layer for view in views for layer in view.layers))
        request = encoder.request(placement.sequences, layers)
        store = FeatureStore(environment.cache_dir(), settings.cache.budget_gb)
        plan = cls(inputs, encoder, aligner, request, tables, store)
        plan._try_probe()
        return plan

    @property
    def architecture(self) -> Architecture:
        return self.encoder.architecture

    @property
    def normalize(self) -> bool:
        given = self.inputs.settings.probe.normalize
        return not self.architecture.layers_share_a_scale if given is None else given

    @property
    def scorer(self) -> Scorer:
        corpus = self.inputs.corpus
        scored = torch.tensor([corpus.task.scores(label) for label in corpus.all_labels])
        return Scorer(scored, corpus.multi_label, coding=bool(self.inputs.cuts))

    def schedule(self, steps_per_epoch: int) -> Schedule:
        recipe, corpus = self.inputs.settings.recipe, self.inputs.corpus
        return Schedule.of(
            recipe, steps_per_epoch, corpus.task.name, corpus.origin.name, bool(self.inputs.cuts)
        )

    def new_probes(self, widths: Mapping[int, int] | None = None) -> list[EdgeProbe]:
        settings, corpus, build = self.inputs.settings, self.inputs.corpus, self.inputs.build
        head, pooler = partial(build, settings.head), partial(build, settings.pooler)
        shape = ProbeShape(settings.probe, corpus.spans, len(corpus.labels), head, pooler)
        widths = widths or dict.fromkeys(self.request.layers, self.architecture.width)
        probes = []
        for view in make_views(settings.probe, self.architecture.blocks):
            torch.default_generator.manual_seed(settings.seed)  # As if it were the only one.
            probes.append(EdgeProbe(view, widths, shape))
        return probes

    @contextmanager
    def torch_settings(self) -> Iterator[None]:
        """A run leaves the caller's thread count and random state as it found them."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.inputs.settings.trainer.threads or threads)
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            torch.set_num_threads(threads)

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
                    "Check head.* and pooler.*; docs/extending.md gives their interface."
                ) from error
