"""What the analyses of a frozen model on a task's corpus have in common."""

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

S = TypeVar("S", bound=TaskSetup)


def prepare_probe(
    analysis: Analysis,
    setup: Callable[..., S],
    settings: TrainSettings,
    loaders: Loaders,
    notes: Notes,
) -> Inputs[S, Corpus]:
    """Read the corpus and find the model, and give both to the control."""
    real = loaders.corpus(settings.task, settings.data, notes, settings.transfer.files)
    notes.say(f"Data: {real.origin.description}")
    control, splits = control_for(settings.control), real.splits.items()
    if settings.model.features is None:
        models = [loaders.model(settings.model, "model")]
        named = models[0].fingerprints | chat_fingerprints(models[0])
    else:
        file = VectorFile(Path(settings.model.features).expanduser())
        file.require_rows(real.rows, str(settings.data.train))
        models, named = [], file.fingerprints
    found = setup(
        kind=analysis.kind,
        config=settings,
        fingerprints={"data": real.fingerprint, **named, **user_code.find(settings).fingerprints},
        versions=versions(analysis.version),
        lineage=lineage.read(models[0], notes) if models else None,
        data=TaskData(
            corpus=real.origin.name,
            description=real.origin.description,
            used_by_paper=real.origin.used_by_paper,
            sentences={name: split.sentences for name, split in splits},
            units={name: split.units for name, split in splits},
            records={name: len(split.examples) for name, split in splits},
            targets={name: split.targets for name, split in splits},
        ),
    )
    models = list(map(control.model, models))
    return Inputs(found, control.corpus(real, notes), models, loaders.build, notes)


class ProbeAnalysis(Analysis):
    """The base of the edge and tree analyses, which share some sections of a report."""

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.probe import report

        return [report.scores, report.layers, report.over_training]
