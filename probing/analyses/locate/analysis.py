"""`locate` as an analysis: find its two models and read its data, without importing torch."""

from collections.abc import Sequence
from dataclasses import replace

from probing.analyses.analysis import Analysis, Forecast, Inputs, Job, Loaders, SectionMaker
from probing.analyses.locate.result import LocateResult, LocateSetup
from probing.analyses.locate.settings import LocateSettings
from probing.data import scoring_corpus
from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.errors import ProbingError
from probing.models import lineage
from probing.models.chat_source import with_one_chat_template
from probing.models.heads.options import Head, head_of
from probing.runs import series
from probing.runs.result import Data, Panels, versions
from probing.runs.tuned_setup import pair_fingerprints
from probing.terminal import Notes

_DEFAULT_TEXTS = 500


class Locating(Analysis):
    """Puts the base's weights back into each block, prefix and suffix of a tuned model."""

    kind = "locate"
    version = 2
    result = LocateResult
    panels = Panels(["reverted_blocks", "weight_change"], ["most_changed"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, LocateSettings)

    def prepare(
        self, settings: LocateSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[LocateSetup, Corpus]:
        settings, *others = settings.for_each_checkpoint(loaders.options, notes)
        if others:
            raise ProbingError(
                f"tuned stands for {len(others) + 1} checkpoints. Give one of them here, or all to "
                "`python -m probing.locate` or a study. For a Trainer's final model alone, write "
                "'model.path=FOLDER' in place of the folder."
            )
        base_options = series.base_for(settings.base, settings.model, loaders.options)
        base_options.refuse_edits("base")
        tuned = loaders.model(settings.model, "model")
        base = loaders.model(base_options, "model")
        base, tuned = with_one_chat_template(base, [tuned])
        if tuned.fingerprint == base.fingerprint:
            notes.add("same_weights", "base and tuned have the same weights, so nothing changes.")
        history = lineage.read(tuned, notes)
        if history and history.base.weights != replace(base, dtype="auto").fingerprint:
            message = f"{tuned.name} was tuned from {history.base.path}, which is not this base."
            notes.add("other_base", message)

        head = head_of(tuned, settings.behaviour)
        corpus = _load_test_data(settings, head, history, loaders, notes)
        notes.say(f"Data: {corpus.origin.title}")
        setup = LocateSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": corpus.fingerprint, **pair_fingerprints(tuned, base)},
            versions=versions(self.version),
            lineage=history,
            base_model=base_options,
            base_lineage=lineage.read(base, notes),
            head=head,
            data=Data(
                corpus=corpus.origin.name,
                description=corpus.origin.title,
                sentences={"test": len(corpus.test.examples)},
                units={"test": len(set(corpus.test.unit_of))},
                turns_read=settings.task.tokens if corpus.has_conversations else None,
            ),
        )
        return Inputs(setup, corpus, [tuned, base], loaders.build, notes)

    def compute(self, inputs: Inputs[LocateSetup, Corpus], job: Job) -> LocateResult:
        from probing.analyses.locate.run import compute

        return compute(inputs, job)

    def forecast(self, inputs: Inputs[LocateSetup, Corpus]) -> Forecast:
        from probing.analyses.locate.run import forecast

        return forecast(inputs)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.locate import report

        return [report.section, report.over_training]


def _load_test_data(
    settings: LocateSettings,
    head: Head,
    history: lineage.Lineage | None,
    loaders: Loaders,
    notes: Notes,
) -> Corpus:
    """Load the user's file, a general text, a task's open corpus, or else what suits the head."""
    data, task = settings.data, settings.task
    if data.test:
        corpus = scoring_corpus.from_file(
            data.test,
            head,
            task,
            data.encoding,
            notes,
            loaders.frames,
            data.split,
            data.merge_labels,
        )
    elif settings.text:
        corpus = scoring_corpus.from_text(
            settings.text, head, notes, data.encoding, settings.plain_text, task.columns
        )
    elif task.name != "custom":
        whole = loaders.corpus(task, DataOptions(data.source), notes, ())
        if data.split not in whole.splits:
            raise ProbingError(f"{whole.origin.title} has no {data.split}. Set data.split=dev.")
        title = f"{whole.origin.title}, {data.split}"
        corpus = scoring_corpus.from_split(whole, data.split, title, head, is_chosen=True)
    else:
        corpus = scoring_corpus.default_for(head, history, data.source, notes)
        if not data.is_part:
            data = replace(data, subsample=_DEFAULT_TEXTS)
    return scoring_corpus.keep_part(corpus, data, task.is_regression or head.is_regression)
