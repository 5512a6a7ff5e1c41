"""Intervening on a layer's states, as an analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

from probing.analyses.analysis import Analysis, Inputs, Job, Loaders, SectionMaker
from probing.analyses.intervene.result import InterveneResult, InterveneSetup
from probing.analyses.intervene.settings import InterveneSettings
from probing.data import scoring_corpus
from probing.data.corpus import Corpus
from probing.data.options import SourceOptions
from probing.data.task import Task
from probing.errors import ProbingError
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints
from probing.models.heads.options import Head, head_of
from probing.runs.result import Data, Panels, versions
from probing.terminal import Notes


@dataclass(frozen=True)
class Given:
    """The labels of the property, and the text on which behaviour is measured."""

    corpus: Corpus
    material: Corpus


class Intervening(Analysis):
    """Edits a property out of a layer, or into it, beside controls of the same size."""

    kind, version, result = "intervene", 3, InterveneResult
    panels = Panels(
        ["read_and_used", "doses"],
        ["interventions"],
        lines={("Interventions", "layer"): ["probe/before", "probe/after", "gap/shuffled"]},
    )

    def takes(self, settings: object) -> bool:
        return isinstance(settings, InterveneSettings)

    def prepare(
        self, settings: InterveneSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[InterveneSetup, Given]:
        corpus = loaders.corpus(settings.task, settings.data, notes, ())
        notes.say(f"Data: {corpus.origin.title}")
        if corpus.spans != 1:
            raise ProbingError(
                f"The targets of task={settings.task.name} have two spans, but an edit acts on one "
                "position at a time. Use a task with one span, such as pos, or with whole texts."
            )
        model = loaders.model(settings.model, "model")
        history, head = lineage.read(model, notes), head_of(model, settings.behaviour)
        if head.name == "embedding" and settings.behaviour.head == "auto":
            raise ProbingError(
                f"{model.name} was saved without a head, so it has no behaviour to measure. Give a "
                "language model or a classifier; or set behaviour.head=causal_lm for a decoder "
                "with tied embeddings, or behaviour.head=embedding to measure its vectors."
            )
        material = _material(settings, corpus, head, history, loaders, notes)
        setup = InterveneSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": corpus.fingerprint, "behaviour": material.fingerprint}
            | model.fingerprints
            | chat_fingerprints(model),
            versions=versions(self.version),
            lineage=history,
            head=head,
            behaviour_data=material.origin.title,
            data=Data(
                corpus=corpus.origin.name,
                description=corpus.origin.title,
                sentences={name: split.sentences for name, split in corpus.splits.items()},
                units={name: split.units for name, split in corpus.splits.items()},
            ),
        )
        return Inputs(setup, Given(corpus, material), [model], loaders.build, notes)

    def compute(self, inputs: Inputs[InterveneSetup, Given], job: Job) -> InterveneResult:
        from probing.analyses.intervene.run import compute

        return compute(inputs, job, inputs.corpus.corpus, inputs.corpus.material)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.intervene.report import section

        return [section]


def _material(
    settings: InterveneSettings,
    corpus: Corpus,
    head: Head,
    history: lineage.Lineage | None,
    loaders: Loaders,
    notes: Notes,
) -> Corpus:
    options, data = settings.behaviour, settings.data
    if options.data:
        task = Task(columns=settings.task.columns.for_another_table())
        try:
            material = scoring_corpus.from_file(
                options.data,
                head,
                task,
                data.encoding,
                notes,
                loaders.frames,
                merge_labels=data.merge_labels,
            )
        except ProbingError as error:
            advice = "(task.* names no column of behaviour.data: head its columns text and label.)"
            raise ProbingError(f"{error} {advice}") from error
    elif head.name == "answer":
        material = scoring_corpus.default_for(head, history, data.source, notes)
    else:
        split = "test" if "test" in corpus.splits else "dev"
        material = scoring_corpus.from_split(
            corpus, split, f"the {split} split", head, bool(options.labels)
        )
    return scoring_corpus.keep_part(
        material, SourceOptions(subsample=options.texts, seed=data.seed, units=data.units)
    )
