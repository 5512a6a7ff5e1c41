"""Edge probing (Tenney et al. 2019) as an analysis.

Modules that need torch are imported inside the methods, so that a finished run is found quickly.
"""

from collections.abc import Sequence
from dataclasses import replace

from probing.analyses.analysis import Forecast, Inputs, Job, Loaders, SectionMaker
from probing.analyses.edge.calibration import require_two_classes, with_calibration_split
from probing.analyses.edge.optional_results import Cuts
from probing.analyses.edge.result import KIND, EdgeData, EdgeResult, EdgeSetup, ScoredLabels
from probing.analyses.probe.analysis import ProbeAnalysis, describe_corpus, prepare_probe
from probing.analyses.probe.result import ProbeSetup
from probing.analyses.probe.settings import TrainSettings
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints, with_one_chat_template
from probing.models.model import Model
from probing.probes.options import resolve_cuts
from probing.runs import series
from probing.runs.result import Panels, UsedModel, extended
from probing.runs.settings import ControlOptions
from probing.terminal import Notes


class EdgeProbing(ProbeAnalysis):
    """Predicts a label or a number from the activations of one or two spans, or of a text."""

    kind = KIND
    version = 6
    result = EdgeResult
    panels = Panels(
        [
            "differences",
            "codelength_ratios",
            "learning_curves",
            "layer_curves",
            "heads",
            "mixing_weights",
            "transfer",
            "lost_or_moved",
            "steps_scores",
            "neurons",
            "conditional",
        ],
        ["scores_top", "scores_mix", "codelength", "loss_data", "selectivity"],
        ["test/f1", "test/auroc", "test/r2", "mdl/compression", "conditional/gain_bits"],
        {("Training", "step"): ["dev/f1", "dev/loss", "train/loss"]},
    )

    def takes(self, settings: object) -> bool:
        return isinstance(settings, TrainSettings) and not settings.task.is_tree

    def prepare(
        self, settings: TrainSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[EdgeSetup, Corpus]:
        """Read the corpus, find the models, and work out the labels and any MDL cuts."""
        inputs = prepare_probe(self, ProbeSetup, settings, loaders, notes)
        corpus = _checked_for_flagging(inputs.corpus, settings, notes)

        models = inputs.models
        fingerprints = inputs.setup.fingerprints
        other_models, other_records = _find_transfer_models(settings, loaders, notes)
        if other_models:
            models = with_one_chat_template(models[0], other_models)
            fingerprints = fingerprints | chat_fingerprints(models[0])

        cuts = None
        if settings.mdl.is_on:
            cuts = Cuts(cuts=resolve_cuts(settings.mdl, corpus.code_size, notes))
        data = extended(
            describe_corpus(corpus),
            EdgeData,
            labels=corpus.labels,
            spans=corpus.spans,
            multi_label=corpus.multi_label,
            texts=corpus.texts or None,
        )
        setup = extended(
            inputs.setup,
            EdgeSetup,
            fingerprints=fingerprints,
            data=data,
            transfer_fingerprints=(corpus.real or corpus).transfer_fingerprints or None,
            transfer_models=other_records or None,
            scoring=ScoredLabels(labels=corpus.scored_labels),
            mdl=cuts,
        )
        if corpus.real:  # A run on random labels names the same run on the real ones.
            real_setup = replace(
                setup,
                config=replace(settings, control=ControlOptions()),
                scoring=ScoredLabels(labels=corpus.real.scored_labels),
            )
            setup = replace(setup, control_of=real_setup.identity().name)
        return Inputs(setup, corpus, models, inputs.build, notes)

    def forecast(self, inputs: Inputs[EdgeSetup, Corpus]) -> Forecast:
        from probing.analyses.edge.preview import estimate_run

        return estimate_run(inputs).forecast

    def preview(self, inputs: Inputs[EdgeSetup, Corpus]) -> None:
        from probing.analyses.edge.preview import print_preview

        print_preview(inputs)

    def compute(self, inputs: Inputs[EdgeSetup, Corpus], job: Job) -> EdgeResult:
        from probing.analyses.edge.run import compute

        return compute(inputs, job)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.edge import (
            codelength,
            flagging_report,
            head_map,
            label_changes,
            moved,
            report,
        )

        scores, layers, over_training = super().sections()
        return [
            scores,
            flagging_report.thresholds,
            flagging_report.token_scores,
            codelength.section,
            report.conditional,
            layers,
            head_map.section,
            moved.section,
            over_training,
            codelength.over_training,
            report.transfer,
            report.neurons,
            report.selectivity,
            label_changes.section,
        ]


def _checked_for_flagging(corpus: Corpus, settings: TrainSettings, notes: Notes) -> Corpus:
    """Check the corpus for `pooler=tokens` and `head.fpr`, and hold out the latter's negatives."""
    if settings.fixed_pooler == "tokens":
        if not corpus.texts:
            raise ProbingError(
                "pooler=tokens scores whole texts or replies, but these targets are spans. "
                "Use pooler=mean."
            )
        require_two_classes(corpus, "pooler=tokens")
    if settings.fpr is None:
        return corpus
    require_two_classes(corpus, "head.fpr")
    return with_calibration_split(corpus, settings.fpr, notes)


def _find_transfer_models(
    settings: TrainSettings, loaders: Loaders, notes: Notes
) -> tuple[list[Model], list[UsedModel]]:
    """Return the models of `transfer.models`, and what the run's record says of each."""
    names = series.names_in(settings.transfer.models, "transfer.models")
    models, records = [], []
    for options in series.tuned_models(names, settings.model, loaders.options, notes):
        # They are held in memory as the probe's own model is.
        options.dtype = settings.model.dtype
        options.trust_remote_code = settings.model.trust_remote_code
        model = loaders.model(options, "model")
        key = (model.fingerprint, model.checkpoint.tokenizer_fingerprint)
        models.append(model)
        records.append(UsedModel(key, options, lineage.read(model, notes)))
    return models, records
