"""Prepare a run of a frozen model on a task's corpus. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from probing.analyses.analysis import Analysis, Inputs, Loaders, SectionMaker
from probing.analyses.controls import control_for
from probing.analyses.probe.result import TaskData, TaskSetup
from probing.analyses.probe.settings import TrainSettings
from probing.data.corpus import Corpus
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints
from probing.runs import user_code
from probing.runs.result import versions
from probing.store.vector_file import VectorFile
from probing.terminal import Notes

SetupT = TypeVar("SetupT", bound=TaskSetup)


def prepare_probe(
    analysis: Analysis,
    setup_class: Callable[..., SetupT],
    settings: TrainSettings,
    loaders: Loaders,
    notes: Notes,
) -> Inputs[SetupT, Corpus]:
    """Read the corpus and find the model, and return both as the run's control leaves them."""
    corpus = loaders.corpus(settings.task, settings.data, notes, settings.transfer.files)
    notes.say(f"Data: {corpus.origin.title}")

    fingerprints = {"data": corpus.fingerprint}
    if settings.model.features is None:
        models = [loaders.model(settings.model, "model")]
        fingerprints |= models[0].fingerprints | chat_fingerprints(models[0])
    else:
        models = []
        vector_file = VectorFile(Path(settings.model.features).expanduser())
        vector_file.require_rows(corpus.rows, str(settings.data.train))
        fingerprints |= vector_file.fingerprints
    fingerprints |= user_code.find(settings).fingerprints

    setup = setup_class(
        kind=analysis.kind,
        config=settings,
        fingerprints=fingerprints,
        versions=versions(analysis.version),
        lineage=lineage.read(models[0], notes) if models else None,
        data=describe_corpus(corpus),
    )
    control = control_for(settings.control)
    models = [control.model(model) for model in models]
    return Inputs(setup, control.corpus(corpus, notes), models, loaders.build, notes)


def describe_corpus(corpus: Corpus) -> TaskData:
    """Return what a run's record says of its corpus: where it is from, and each split's size."""
    splits = corpus.splits.items()
    every_split = [*corpus.splits.values(), *corpus.transfer.values()]
    has_conversations = any(example.turns for split in every_split for example in split.examples)
    return TaskData(
        corpus=corpus.origin.name,
        description=corpus.origin.description,
        used_by_paper=corpus.origin.used_by_paper,
        sentences={name: split.sentences for name, split in splits},
        units={name: split.units for name, split in splits},
        turns_read=corpus.task.tokens if has_conversations else None,
        records={name: len(split.examples) for name, split in splits},
        targets={name: split.targets for name, split in splits},
    )


class ProbeAnalysis(Analysis):
    """The base of the edge and tree analyses, which share some sections of a report."""

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.probe import report

        return [report.scores, report.layers, report.over_training]
