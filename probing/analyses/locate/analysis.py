"""Reverting a tuned model's blocks, as an analysis."""

from collections.abc import Sequence
from dataclasses import fields, replace

from probing.analyses.analysis import Analysis, Forecast, Inputs, Job, Loaders, SectionMaker
from probing.analyses.locate.result import LocateResult, LocateSetup
from probing.analyses.locate.settings import LocateSettings
from probing.data import scoring_corpus
from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.errors import ProbingError
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints, with_one_chat_template
from probing.models.heads.options import Head, head_of
from probing.runs import series
from probing.runs.result import Data, Panels, versions
from probing.runs.settings import ModelOptions
from probing.terminal import Notes

_USUAL_TEXTS = 500


class Locating(Analysis):
    """Puts the base's weights back into each block, prefix and suffix of a tuned model."""

    kind, version, result = "locate", 2, LocateResult
    panels = Panels(["reverted_blocks", "weight_change"], ["most_changed"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, LocateSettings)

    def prepare(
        self, settings: LocateSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[LocateSetup, Corpus]:
        settings, *others = for_each_checkpoint(settings, loaders, notes)
        if others:
            raise ProbingError(
                f"tuned stands for {len(others) + 1} checkpoints. Give one of them here, or all to "
                "`python -m probing.locate` or a study. For a Trainer's final model alone, write "
                "'model.path=FOLDER' in place of the folder."
            )
        of_base = _base_options(settings, loaders)
        tuned, base = loaders.model(settings.model, "model"), loaders.model(of_base, "model")
        base, tuned = with_one_chat_template(base, [tuned])
        if tuned.fingerprint == base.fingerprint:
            notes.add("same_weights", "base and tuned have the same weights, so nothing changes.")
        history, head = lineage.read(tuned, notes), head_of(tuned, settings.behaviour)
        if history and history.base.weights != replace(base, dtype="auto").fingerprint:
            message = f"{tuned.name} was tuned from {history.base.path}, which is not this base."
            notes.add("other_base", message)
        material = _material(settings, head, history, loaders, notes)
        notes.say(f"Data: {material.origin.title}")
        of_both = tuned.fingerprints | {f"base_{key}": x for key, x in base.fingerprints.items()}
        setup = LocateSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": material.fingerprint, **of_both, **chat_fingerprints(tuned)},
            versions=versions(self.version),
            lineage=history,
            base_model=of_base,
            base_lineage=lineage.read(base, notes),
            head=head,
            data=Data(
                corpus=material.origin.name,
                description=material.origin.title,
                sentences={"test": len(material.test.examples)},
                units={"test": len(set(material.test.unit_of))},
            ),
        )
        return Inputs(setup, material, [tuned, base], loaders.build, notes)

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


def for_each_checkpoint(
    settings: LocateSettings, loaders: Loaders, notes: Notes
) -> list[LocateSettings]:
    """The settings of one run for each model that `tuned` stands for."""
    if not (names := series.names_in(settings.tuned, "tuned")):
        return [settings]
    if settings.model.path:
        raise ProbingError("Give tuned or model.path, not both.")
    usual, own = ModelOptions(""), settings.model
    given = {
        x.name: getattr(own, x.name)
        for x in fields(own)
        if getattr(own, x.name) != getattr(usual, x.name)
    }
    base = series.one_model(settings.base, loaders.options)
    models = series.tuned_models(names, base, loaders.options, notes, given)
    return [replace(settings, tuned=None, model=model) for model in models]


def _base_options(settings: LocateSettings, loaders: Loaders) -> ModelOptions:
    base = series.one_model(settings.base, loaders.options)
    base.refuse_edits("base")
    trusts = base.trust_remote_code or settings.model.trust_remote_code
    return replace(base, trust_remote_code=trusts, dtype=settings.model.dtype)


def _material(
    settings: LocateSettings,
    head: Head,
    history: lineage.Lineage | None,
    loaders: Loaders,
    notes: Notes,
) -> Corpus:
    data, task = settings.data, settings.task
    if data.test:
        material = scoring_corpus.from_file(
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
        material = scoring_corpus.from_text(
            settings.text, head, notes, data.encoding, settings.plain_text, task.columns
        )
    elif task.name != "custom":
        corpus = loaders.corpus(task, DataOptions(data.source), notes, ())
        if data.split not in corpus.splits:
            raise ProbingError(f"{corpus.origin.title} has no {data.split}. Set data.split=dev.")
        title = f"{corpus.origin.title}, {data.split}"
        material = scoring_corpus.from_split(corpus, data.split, title, head, is_chosen=True)
    else:
        material = scoring_corpus.default_for(head, history, data.source, notes)
        data = data if data.is_part else replace(data, subsample=_USUAL_TEXTS)
    return scoring_corpus.keep_part(material, data, task.is_regression or head.is_regression)
