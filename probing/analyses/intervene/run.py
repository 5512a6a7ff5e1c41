"""An intervention from top to bottom: check the settings, edit each layer, and judge them all."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from probing import atomic
from probing.analyses.analysis import Inputs, Job
from probing.analyses.intervene.layers import LayerIntervention
from probing.analyses.intervene.measurements import LayerEffects
from probing.analyses.intervene.result import BITS_OF, InterveneResult, InterveneSetup
from probing.analyses.intervene.samples import make_sampler
from probing.analyses.intervene.settings import InterveneSettings, Intervention
from probing.analyses.intervene.summary import curve_point
from probing.analyses.intervene.targets import Targets, choose_targets, count_units
from probing.analyses.intervene.verdicts import MOST_LEAD_LEFT, misses_the_output, with_verdicts
from probing.analyses.probe.source import ModelSource
from probing.analyses.scoring import Scorer
from probing.data.corpus import Corpus
from probing.data.units import note_few_texts
from probing.errors import ProbingError, numbered, quoted
from probing.metrics.intervals import is_above_zero
from probing.models.affine_edits import Edit, read_eraser, write_eraser
from probing.models.alignment import Aligner
from probing.models.eraser_file import About, file_name
from probing.models.hardware import announce, torch_settings
from probing.models.memory import set_weight_type
from probing.models.model import Model
from probing.models.site import Site, layers_of, require_layer
from probing.runs.folder import writing
from probing.runs.progress import verified_json, with_checksum
from probing.runs.result import as_record
from probing.terminal import Notes, messages

_FEWEST_UNITS = 10


def compute(
    inputs: Inputs[InterveneSetup, Any], job: Job, corpus: Corpus, behaviour_corpus: Corpus
) -> InterveneResult:
    """Edit the property that `corpus` labels, and measure the model on `behaviour_corpus`.

    Mistakes in the settings are found before any activations are computed.
    """
    setup, notes = inputs.setup, inputs.notes
    settings = setup.config
    (model,) = inputs.models
    is_erasure = settings.intervention.name == "erase"
    source = ModelSource(settings, model, notes, settings.part)
    aligner = source.aligner
    layers = _choose_layers(settings, source.blocks)

    with torch_settings(settings.trainer.threads):
        scorer = Scorer(
            model, setup.head, settings.behaviour, behaviour_corpus, aligner, settings.seed, notes
        )
        scorer = scorer.reading(settings.task.tokens)
        targets = choose_targets(settings, corpus, source, setup.head.name)
        _check_sizes(settings.intervention, corpus, targets, source.encoder.width)
        label = _choose_steered_label(settings.intervention, corpus, targets, notes)
        source.reads_up_to(max(layers))
        precision = source.encoder.chosen_precision
        set_weight_type(scorer.transformer, model.dtype)
        announce(source.encoder.device, precision, notes)
        runner = scorer.run_on(source.encoder.device, precision)
        source.read_with(runner)
        for layer in layers:
            runner.require_editable(Site(layer, settings.part))

        with source.open(layers) as features:
            scorer.check_numbered_labels()
            scorer.confirm_numbered_labels()
            about = _describe_model(model, aligner, setup)
            sampler = make_sampler(scorer, setup.sampled_prompts, settings.seed, notes)
            intervention = LayerIntervention(
                settings, corpus, targets, scorer, about, label, sampler
            )
            measured = []
            for layer in layers:
                measurements = _load_finished_layer(job, layer, is_erasure)
                if measurements is None:
                    measurements, edit = intervention.run(features, layer)
                    _save_finished_layer(job, measurements, edit if is_erasure else None, about)
                job.log(curve_point(measurements))
                measured.append(measurements)

    judged = with_verdicts(measured, settings.intervention.name)
    _note_untested_layers(judged, is_erasure, notes)
    note_few_texts(behaviour_corpus.test.unit_of, "behaviour is measured on", notes)
    with job.files() as folder:
        if is_erasure:
            for layer in layers:
                shutil.copyfile(job.scratch / file_name(layer), folder / file_name(layer))
    check_rows = targets.checked[targets.probed]
    return job.result(
        InterveneResult,
        precision,
        runner.encoded_pieces,
        behaviour_measure=BITS_OF.get(setup.head.name, intervention.behaviour_measure.name),
        probe_measure=intervention.probe_measure.title,
        label=label,
        rows_used={
            "edit": len(targets.fitted[targets.probed]),
            "probe": len(check_rows.train),
            "test": len(check_rows.test),
        },
        layers=judged,
    )


def _load_finished_layer(job: Job, layer: int, needs_eraser: bool) -> LayerEffects | None:
    """Return a layer's measurements if a killed run had finished it and left its files whole."""
    try:
        if needs_eraser:
            read_eraser(job.scratch / file_name(layer))
        content = verified_json((job.scratch / f"layer-{layer}.json").read_bytes())
        measurements = msgspec.json.decode(content, type=LayerEffects)
    except (OSError, ValueError, ProbingError):
        return None
    messages.print(f"Layer {layer} was finished by an earlier run.")
    return measurements


def _save_finished_layer(
    job: Job, measurements: LayerEffects, eraser: Edit | None, about: About
) -> None:
    """Keep a layer as soon as it is done, so that a killed run does not repeat it."""
    layer = measurements.layer
    with writing(job.folder):
        if eraser is not None:
            write_eraser(job.scratch / file_name(layer), eraser, replace(about, layer=layer))
        line = with_checksum(as_record(measurements))
        atomic.write_text(job.scratch / f"layer-{layer}.json", line)


def _choose_layers(settings: InterveneSettings, blocks: int) -> list[int]:
    """Return the layers to edit, in rising order."""
    layers = settings.layers or layers_of(settings.part, blocks)
    return sorted(require_layer("layer", layer, settings.part, blocks) for layer in layers)


def _check_sizes(options: Intervention, corpus: Corpus, targets: Targets, hidden_size: int) -> None:
    """Refuse an edit that is too large for the model, or that has too few rows to be fitted on."""
    if options.name == "erase":
        # Copies of a text add nothing to the rank of a covariance.
        rows = min(len(np.unique(table.spans, axis=0)) for table in targets.fitted.values())
        if rows <= hidden_size:
            raise ProbingError(
                f"An eraser needs more rows than the model's hidden size of {hidden_size:,}, but "
                f"train leaves it {rows:,} distinct ones. It would fit those and erase little from "
                f"any other text. Give at least {2 * hidden_size:,} training targets, or use "
                "intervention=steer."
            )
        if options.rank is None and len(corpus.labels) > hidden_size:
            raise ProbingError(
                f"Erasing {len(corpus.labels):,} labels would leave nothing of {hidden_size:,} "
                "dimensions. Merge labels, or set intervention.rank."
            )
    if max(options.neurons or [0]) > hidden_size:
        raise ProbingError(
            f"intervention.neurons asks for more than the model's {hidden_size:,}. Lower it."
        )
    for kind, check_rows in targets.checked.items():
        units = min(count_units(targets.fitted[kind]), count_units(check_rows.train))
        if units < _FEWEST_UNITS or not len(check_rows.dev) or not len(check_rows.test):
            raise ProbingError(
                "There are too few independent texts, groups or documents to fit an edit and to "
                f"check it on others: each needs {_FEWEST_UNITS}. Give more training data. If the "
                "rows of a document are independent, set data.units=text."
            )


def _choose_steered_label(
    options: Intervention, corpus: Corpus, targets: Targets, notes: Notes
) -> str | None:
    """Return the label to steer towards, or None for numbers and for other interventions.

    Unless the user names one, it is the second of two labels, or the commonest of more.
    """
    label = options.label
    if label and corpus.task.is_regression:
        raise ProbingError("Numbers are steered up and down. Leave out intervention.label.")
    if options.name != "steer" or corpus.task.is_regression:
        return None
    table = targets.fitted[targets.probed]
    frequencies = dict(zip(corpus.labels, table.gold.sum(axis=0), strict=False))
    usable = [name for name in corpus.labels if 0 < frequencies[name] < len(table)]
    if label is None and len(usable) == 2:
        label = usable[1]
        notes.add("steered_label", f"positive strengths steer towards {quoted(label)}.")
    elif label is None and usable:
        label = max(usable, key=frequencies.__getitem__)
        notes.add(
            "steered_label",
            f"positive strengths steer towards {quoted(label)}, the commonest label. "
            "intervention.label names another.",
        )
    if label not in usable:
        raise ProbingError(f"intervention.label={label} is not one of {quoted(usable, 300)}.")
    return label


def _describe_model(model: Model, aligner: Aligner, setup: InterveneSetup) -> About:
    """Return what an eraser's file says of its model. The layer is filled in when it is saved."""
    special_ids = {*aligner.prefix, *aligner.suffix}
    if setup.data.turns_read and aligner.chat:
        # The edit is fitted on the turns' content, from which a template's markers lie far.
        added = aligner.tokenizer.get_added_vocab()
        special_ids.update(added[token] for token in aligner.chat.tokens if token in added)
    return About(
        model=model.name,
        fingerprints=replace(model, dtype="auto").fingerprints,
        task=setup.task_name,
        layer=0,
        special_ids=sorted(special_ids),
        mask_id=aligner.tokenizer.mask_token_id,
        part=setup.config.part,
    )


def _note_untested_layers(layers: Sequence[LayerEffects], is_erasure: bool, notes: Notes) -> None:
    """Name the layers where the edit misses the output, or leaves most of the property."""
    missed = [layer.layer for layer in layers if layer.amount and misses_the_output(layer)]
    if missed:
        notes.add(
            "unread_positions",
            f"at {numbered('layer', missed)}, no edited position reaches the output, as when a "
            "classifier reads only its special token. Whether the property is used cannot show "
            "there.",
        )
    leaky = [
        layer.layer
        for layer in layers
        if is_above_zero(layer.lead.interval) and layer.lead_left > MOST_LEAD_LEFT
    ]
    if leaky and is_erasure:
        notes.add(
            "leaky_erasure",
            f"at {numbered('layer', leaky)}, a new probe keeps over half of its lead after the "
            "erasure, so only a part of the property was erased. More training data, or a higher "
            "intervention.rank, erases more.",
        )
