"""The comparison of two models as an analysis."""

from collections.abc import Sequence

from probing.analyses.analysis import Analysis, Forecast, Inputs, Job, Loaders, SectionMaker
from probing.analyses.controls import control_for
from probing.analyses.similarity.result import (
    WITH_FLOORS,
    WITH_INTERVALS,
    SimilarityResult,
    SimilaritySetup,
)
from probing.analyses.similarity.settings import SimilaritySettings
from probing.data.corpus import Corpus
from probing.data.text_corpus import load_texts
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints, with_one_chat_template
from probing.runs.result import Data, Panels, versions
from probing.terminal import Notes


class Similarity(Analysis):
    """RSA and CKA between the layers of two models, on one text."""

    kind, version, result = "similarity", 2, SimilarityResult
    panels = Panels(
        [*WITH_INTERVALS, "alignment"],
        lines={("Similarity", "layer"): [*WITH_INTERVALS, *WITH_FLOORS]},
    )

    def takes(self, settings: object) -> bool:
        return isinstance(settings, SimilaritySettings)

    def prepare(
        self, settings: SimilaritySettings, loaders: Loaders, notes: Notes
    ) -> Inputs[SimilaritySetup, Corpus]:
        texts = load_texts(
            settings.text, settings.plain_text, settings.encoding, notes, settings.task.columns
        )
        notes.say(f"Text: {texts.origin.title}")
        model, other = (
            loaders.model(settings.model, "model"),
            loaders.model(settings.other, "other"),
        )
        model, other = with_one_chat_template(model, [other])
        of_other = {f"other_{key}": value for key, value in other.fingerprints.items()}
        setup = SimilaritySetup(
            kind=self.kind,
            config=settings,
            fingerprints={
                "data": texts.fingerprint,
                **model.fingerprints,
                **of_other,
                **chat_fingerprints(other),
            },
            versions=versions(self.version),
            lineage=lineage.read(model, notes),
            other_lineage=lineage.read(other, notes),
            data=Data(
                corpus=texts.origin.name,
                description=texts.origin.title,
                sentences={"text": len(texts.test.examples)},
            ),
        )
        models = [model, control_for(settings.control).model(other)]
        return Inputs(setup, texts, models, loaders.build, notes)

    def compute(self, inputs: Inputs[SimilaritySetup, Corpus], job: Job) -> SimilarityResult:
        from probing.analyses.similarity.run import compute

        return compute(inputs, job)

    def forecast(self, inputs: Inputs[SimilaritySetup, Corpus]) -> Forecast:
        from probing.analyses.similarity.run import forecast

        return forecast(inputs)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.similarity.report import over_training, section

        return [section, over_training]
