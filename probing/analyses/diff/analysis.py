"""`diff` as an analysis: find its two models and read its texts, without importing torch."""

from collections.abc import Sequence
from dataclasses import replace

from probing.analyses.analysis import Analysis, Forecast, Inputs, Job, Loaders, SectionMaker
from probing.analyses.diff.result import DiffResult, DiffSetup
from probing.analyses.diff.settings import DiffSettings
from probing.analyses.diff.texts import DiffTexts, load_diff_texts
from probing.errors import Inapplicable, ProbingError
from probing.models import lineage
from probing.models.chat_source import with_one_chat_template
from probing.models.heads.options import LANGUAGE_MODELS, BehaviourOptions, Head, head_of
from probing.models.model import Model
from probing.runs import series
from probing.runs.result import Data, Panels, versions
from probing.runs.tuned_setup import pair_fingerprints
from probing.terminal import Notes


class Diffing(Analysis):
    """Runs a tuned language model and its base on the same tokens, and compares their output."""

    kind = "diff"
    version = 1
    result = DiffResult
    panels = Panels(tables=["diff", "diff_tokens"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, DiffSettings)

    def prepare(
        self, settings: DiffSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[DiffSetup, DiffTexts]:
        settings = _for_one_model(settings, loaders, notes)
        base_options = series.base_for(settings.base, settings.model, loaders.options)
        tuned = loaders.model(settings.model, "model")
        base, tuned = with_one_chat_template(loaders.model(base_options, "model"), [tuned])
        head = language_head(base, tuned, settings.behaviour.head)
        if settings.samples and head.name == "masked_lm":
            raise ProbingError(
                f"{tuned.name} is a masked language model, which writes no text. Leave out samples."
            )

        texts = load_diff_texts(settings, head, loaders.frames, notes)
        general = texts.general
        notes.say(f"General text: {general.origin.title}")
        setup = DiffSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": texts.fingerprint, **pair_fingerprints(tuned, base)},
            versions=versions(self.version),
            lineage=lineage.read(tuned, notes),
            base_model=base_options,
            base_lineage=lineage.read(base, notes),
            head=head,
            data=Data(
                corpus=general.origin.name,
                description=general.origin.title,
                sentences={"test": len(general.test.examples)},
                units={"test": len(set(general.test.unit_of))},
            ),
            task_data=texts.task.origin.title if texts.task else None,
            pairs_corpus=texts.pairs_corpus,
        )
        return Inputs(setup, texts, [tuned, base], loaders.build, notes)

    def compute(self, inputs: Inputs[DiffSetup, DiffTexts], job: Job) -> DiffResult:
        from probing.analyses.diff.run import compute

        return compute(inputs, job)

    def forecast(self, inputs: Inputs[DiffSetup, DiffTexts]) -> Forecast:
        from probing.analyses.diff.run import forecast

        return forecast(inputs)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.diff import report

        return [report.section, report.over_training]


def language_head(base: Model, tuned: Model, name: str = "auto") -> Head:
    """Return the language-model head that both models have, or raise `Inapplicable`."""
    base_head, tuned_head = (head_of(model, BehaviourOptions(name)) for model in (base, tuned))
    for model, head in ((tuned, tuned_head), (base, base_head)):
        if head.name not in LANGUAGE_MODELS:
            raise Inapplicable(
                f"{model.name} is {head.title}, which gives no probabilities of tokens to compare. "
                "Use probing.study or probing.locate for it. If it does have a language model's "
                "head, name that: behaviour.head=causal_lm or behaviour.head=masked_lm."
            )
    if base_head != tuned_head:
        raise Inapplicable(
            f"{base.name} is {base_head.title} and {tuned.name} is {tuned_head.title}, so they do "
            "not predict the same thing. Give the model that was tuned as base."
        )
    return tuned_head


def _for_one_model(settings: DiffSettings, loaders: Loaders, notes: Notes) -> DiffSettings:
    """Return the settings of a single run. A Trainer's folder stands for its final model."""
    runs = settings.for_each_checkpoint(loaders.options, notes)
    if len(runs) == 1:
        return runs[0]
    final = series.model_named(settings.tuned, [run.model for run in runs])
    if final:
        return replace(settings, tuned=None, model=final)
    raise ProbingError(
        f"tuned stands for {len(runs)} checkpoints. Give one of them here, or all to "
        "`python -m probing.diff` or a study."
    )
