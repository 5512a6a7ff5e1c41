"""What a run starts from. Finding it needs no torch, so a finished run is recognised quickly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from probing.data.control import with_random_labels
from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.data.sources import load_corpus
from probing.data.task import Task
from probing.encoder.checkpoint import Checkpoint
from probing.mdl.cuts import resolve_cuts
from probing.settings import TrainSettings
from probing.terminal import Notes, messages

Builder = Callable[..., Any]
"""Builds a head or a pooler from its settings, which hold `_target_`, and keyword arguments."""
CorpusLoader = Callable[[Task, DataOptions, Notes], Corpus]


@dataclass(frozen=True)
class RunInputs:
    settings: TrainSettings
    corpus: Corpus
    checkpoint: Checkpoint
    build: Builder
    notes: Notes
    cuts: list[int]
    """The MDL prefix sizes, in sentences; empty without MDL."""

    @classmethod
    def find(
        cls, settings: TrainSettings, build: Builder, load: CorpusLoader = load_corpus
    ) -> Self:
        notes = Notes()
        corpus = load(settings.task, settings.data, notes)
        messages.print(f"Data: {corpus.origin.description}")
        return cls.of(settings, corpus, settings.model.find(), build, notes)

    @classmethod
    def of(
        cls,
        settings: TrainSettings,
        corpus: Corpus,
        checkpoint: Checkpoint,
        build: Builder,
        notes: Notes,
    ) -> Self:
        if settings.control.name == "random_labels":
            corpus = with_random_labels(corpus, settings.control.seed, notes)
        sentences = corpus.splits["train"].sentences_with_targets
        cuts = resolve_cuts(settings.mdl, sentences, notes) if settings.mdl.is_on else []
        return cls(settings, corpus, checkpoint, build, notes, cuts)
