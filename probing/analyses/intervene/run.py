"""An intervention from top to bottom: fit each layer's edits, check them, and run them."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch

from probing import atomic
from probing.analyses.analysis import Inputs, Job
from probing.analyses.behaviour.behaviour import Behaviour, Runner, Setting
from probing.analyses.behaviour.heads import load_behaviour
from probing.analyses.intervene import targets as placing
from probing.analyses.intervene.check import Checker
from probing.analyses.intervene.edits import Edits, Fitter
from probing.analyses.intervene.effects import Effects, curve_of, dose_of
from probing.analyses.intervene.measurements import Layer, Verdict
from probing.analyses.intervene.result import BITS_OF, InterveneResult, InterveneSetup
from probing.analyses.intervene.settings import InterveneSettings
from probing.analyses.intervene.summary import curve_point
from probing.analyses.intervene.targets import Targets, count_units
from probing.analyses.intervene.verdicts import MOST_LEAD_LEFT, misses_the_output, with_verdicts
from probing.analyses.probe.source import ModelSource
from probing.data.corpus import Corpus
from probing.data.units import note_few_texts
from probing.errors import ProbingError, numbered, quoted
from probing.metrics.behaviour import (
    ACCURACY,
    AGREEMENT,
    BITS,
    COSINE,
    DISTANCE,
    SQUARED_ERROR,
)
from probing.metrics.intervals import is_above_zero
from probing.metrics.metric import Metric
from probing.models.eraser_file import About, file_name
from probing.models.hardware import torch_settings
from probing.models.memory import place, set_weight_type
from probing.models.packing import pack_weights
from probing.models.parts import Parts, find_parts
from probing.models.site import Site
from probing.models.stack import text_stack
from probing.models.states import Edit, write_eraser
from probing.probes.convex.linear import LinearProbe
from probing.runs.folder import writing
from probing.runs.result import as_record, extended
from probing.store.features import Features
from probing.terminal import Notes, messages

_HEADLINES = (BITS, ACCURACY, SQUARED_ERROR, AGREEMENT, COSINE, DISTANCE)
_FEWEST_UNITS = 10
_BEYOND_DOUBT = 1e-4
"""A check probe's lead with so small a p-value needs no second probe, in a model of any depth."""


def compute(
    inputs: Inputs[InterveneSetup, Any], job: Job, corpus: Corpus, material: Corpus
) -> InterveneResult:
    """A whole run. All that can be wrong with it is found before anything is encoded."""
    setup, settings, notes, (model,) = (
        inputs.setup,
        inputs.setup.config,
        inputs.notes,
        inputs.models,
    )
    source, options = ModelSource(settings, model, notes), settings.intervention
    layers = _layers(settings, source.blocks)
    with torch_settings(settings.trainer.threads):
        behaviour, loaded = load_behaviour(
            Setting(
                model,
                setup.head,
                settings.behaviour,
                material,
                source.aligner,
                settings.seed,
                notes,
            )
        )
        targets = placing.place(settings, corpus, source, setup.head.name)
        _check_sizes(settings, corpus, targets, source.width)
        label = _steered_label(settings, corpus, targets, notes)
        set_weight_type(loaded, model.dtype)
        parts = find_parts(text_stack(loaded.base_model), source.blocks, model.name)
        for layer in layers:
            parts.require_editable(Site(layer))
        source.reads_up_to(max(layers))

        with source.open(layers) as features:
            device, precision = source.encoder.device, source.encoder.chosen_precision
            place(loaded, device)
            if device.type == "cpu":
                pack_weights(torch.nn.ModuleList(parts.blocks()), precision)
            runner = Runner(behaviour, loaded, device, precision)
            run = _Run(inputs, job, corpus, targets, runner, parts, label)
            found = [run.layer(features, layer) for layer in layers]

    measure, judged = run.measure.name, with_verdicts(found, options.name)
    _note_doubts(settings, judged, material, notes)
    with job.files() as folder:
        for name in map(file_name, layers if options.name == "erase" else ()):
            shutil.copyfile(job.scratch / name, folder / name)
    fitted, fresh = len(targets.fitted[targets.probed]), targets.checked[targets.probed]
    return job.result(
        InterveneResult,
        precision,
        source.findings()["encoded_pieces"] + runner.encoded_pieces,
        behaviour_measure=BITS_OF.get(setup.head.name, measure),
        probe_measure=run.checkers[targets.probed].metric.title,
        label=label,
        rows_used={"edit": fitted, "probe": len(fresh.learned), "test": len(fresh.scored)},
        layers=judged,
    )


class _Run:
    def __init__(
        self,
        inputs: Inputs[InterveneSetup, Any],
        job: Job,
        corpus: Corpus,
        targets: Targets,
        runner: Runner,
        parts: Parts,
        label: str | None,
    ) -> None:
        settings, behaviour = inputs.setup.config, runner.behaviour
        self._job, self._name, self._probed = job, settings.intervention.name, targets.probed
        self._fitted_rows, self._seed = targets.fitted[targets.probed], settings.seed
        self._column = corpus.labels.index(label) if label else 0
        self._is_along_probe = settings.intervention.direction == "probe"
        self._about = _about(behaviour, settings.task.name)
        self.checkers = {
            kind: Checker(settings.convex_head, corpus, rows, targets.poolers[kind])
            for kind, rows in targets.checked.items()
        }
        self._fitter = Fitter(settings.intervention, targets, corpus.multi_label, settings.seed)
        self._effects = Effects(runner, parts, self._about)
        are_its_labels = behaviour.confirm_labels(lambda: self._effects.counts(0, [])[0])
        # A name says which output it is. A number does so only among the head's own labels.
        is_shared = settings.behaviour.labels or (are_its_labels and not settings.behaviour.data)
        if label and label in behaviour.labels and (is_shared or not label.isdecimal()):
            self._effects.output = behaviour.labels.index(label)
        self.measure = _measure(runner)

    def layer(self, features: Features, number: int) -> Layer:
        """It is kept as soon as it is done, so that a killed run does not repeat it."""
        path = self._job.scratch / f"layer-{number}.json"
        found = None
        with suppress(OSError, ValueError):
            if self._name != "erase" or (self._job.scratch / file_name(number)).is_file():
                found = msgspec.json.decode(path.read_bytes(), type=Layer)
                messages.print(f"Layer {number} had been finished.")
        if found is None:
            found, edits = self._computed(features, number)
            with writing(self._job.folder):
                if self._name == "erase":
                    about = replace(self._about, layer=number)
                    write_eraser(self._job.scratch / file_name(number), edits.edited, about)
                atomic.write_text(path, json.dumps(as_record(found)))
        self._job.log(curve_point(found))
        return found

    def _computed(self, features: Features, number: int) -> tuple[Layer, Edits]:
        moments = self._fitter.moments(features, number)
        readings = {kind: of.read(features, number) for kind, of in self.checkers.items()}
        probe = readings[self._probed].probe
        if self._name == "steer":
            weights = self._weights(probe) if self._is_along_probe else None
            sizes = list(self._fitter.steerings(moments, number, self._column, weights))
        else:
            fit = self._fitter.erasers if self._name == "erase" else self._fitter.neurons
            sizes = list(fit(moments, number))
        largest = max(sizes, key=lambda edits: (abs(edits.amount), edits.amount))
        (check, lead, left), *at_head = (
            of.check(readings[kind], largest.edited[kind]) for kind, of in self.checkers.items()
        )

        readability = None
        if lead.p_above_zero >= _BEYOND_DOUBT:
            readability = self.checkers[self._probed].readability(
                readings[self._probed], self._fitted_rows, features, number, self._seed
            )

        intact, *counts = self._effects.counts(number, [x for edits in sizes for x in edits.all()])
        arms = len(largest.all())
        by_amount = {x.amount: counts[n * arms : (n + 1) * arms] for n, x in enumerate(sizes)}

        def share_of(edit: Edit) -> float:
            return moments[self._probed].edit_share(edit[self._probed])

        doses = [dose_of(x, intact, by_amount[x.amount], self.measure, share_of) for x in sizes]
        left_at_head = [share for _, gap, share in at_head if is_above_zero(gap.interval)]
        layer = extended(
            next(dose for dose in doses if dose.amount == largest.amount),
            Layer,
            layer=number,
            probe=check,
            lead=lead,
            lead_left=max([left, *left_at_head]),
            readability=readability,
            probe_at_head=at_head[0][0] if at_head else None,
            verdict=Verdict.UNDECIDED,  # Until all layers can be judged together.
            doses=doses if len(doses) > 1 else None,
            curve=curve_of(intact, by_amount),
        )
        return layer, largest

    def _weights(self, probe: LinearProbe) -> torch.Tensor:
        """Of two classes, the probe has only the second one's."""
        if probe.weights.shape[1] == 1:
            return probe.weights[:, 0]
        return probe.weights[:, self._column]


def _layers(settings: InterveneSettings, blocks: int) -> list[int]:
    layers = sorted(settings.layers or range(blocks + 1))
    if layers[-1] > blocks:
        raise ProbingError(
            f"layer={layers[-1]} is out of range: this model has layers 0 to {blocks}, where 0 is "
            "the embedding output."
        )
    return layers


def _check_sizes(settings: InterveneSettings, corpus: Corpus, targets: Targets, width: int) -> None:
    options = settings.intervention
    if options.name == "erase":
        # Copies of a text add nothing to the rank of a covariance.
        rows = min(len(np.unique(table.spans, axis=0)) for table in targets.fitted.values())
        if rows <= width:
            raise ProbingError(
                f"An eraser needs more rows than the model's width of {width:,}, but train leaves "
                f"it {rows:,} distinct ones. It would fit those and erase little from any other "
                f"text. Give at least {2 * width:,} training targets, or use intervention=steer."
            )
        if options.rank is None and len(corpus.labels) > width:
            raise ProbingError(
                f"Erasing {len(corpus.labels):,} labels would leave nothing of {width:,} "
                "dimensions. Merge labels, or set intervention.rank."
            )
    if max(options.neurons or [0]) > width:
        raise ProbingError(f"intervention.neurons goes past the model's {width:,}. Lower it.")
    for kind, (learned, tuning, scored) in targets.checked.items():
        fitting = min(count_units(targets.fitted[kind]), count_units(learned))
        if fitting < _FEWEST_UNITS or not (len(tuning) and len(scored)):
            raise ProbingError(
                "There are too few independent texts, groups or documents to fit an edit and to "
                f"check it on others: each needs {_FEWEST_UNITS}. Give more training data. If the "
                "rows of a document are independent, set data.units=text."
            )


def _steered_label(
    settings: InterveneSettings, corpus: Corpus, targets: Targets, notes: Notes
) -> str | None:
    label, labels = settings.intervention.label, corpus.labels
    if label and corpus.task.is_regression:
        raise ProbingError("Numbers are steered up and down. Leave out intervention.label.")
    if settings.intervention.name != "steer" or corpus.task.is_regression:
        return None
    table = targets.fitted[targets.probed]
    counts = dict(zip(labels, table.gold.sum(axis=0), strict=False))
    usable = [x for x in labels if 0 < counts[x] < len(table)]
    if label is None and len(usable) == 2:
        notes.add("steered_label", f"positive strengths steer towards {quoted(usable[1])}.")
        return usable[1]
    if label is None and usable:
        label = max(usable, key=counts.__getitem__)
        message = (
            f"it steers towards {quoted(label)}, the commonest; intervention.label names another."
        )
        notes.add("steered_label", message)
    if label not in usable:
        raise ProbingError(f"intervention.label={label} is not one of {quoted(usable, 300)}.")
    return label


def _about(behaviour: Behaviour, task: str) -> About:
    aligner, model = behaviour.aligner, behaviour.setting.model
    specials = {*aligner.prefix, *aligner.suffix}
    fingerprints = replace(model, dtype="auto").fingerprints
    return About(
        model.name, fingerprints, task, 0, sorted(specials), aligner.tokenizer.mask_token_id
    )


def _measure(runner: Runner) -> Metric:
    """The first that the head and its data allow."""
    behaviour, units = runner.behaviour, runner.behaviour.units[:1]
    output = runner.output(runner.collate(units))
    counts = behaviour.counts(units, output, output)
    return next(metric for metric in _HEADLINES if metric.name in counts)


def _note_doubts(
    settings: InterveneSettings, layers: Sequence[Layer], material: Corpus, notes: Notes
) -> None:
    missed = [layer.layer for layer in layers if layer.amount and misses_the_output(layer)]
    if missed:
        notes.add(
            "unread_positions",
            f"at {numbered('layer', missed)}, no edited position reaches the output, as when a "
            "classifier reads only its special token. Use cannot show there.",
        )
    leaky = [
        layer.layer
        for layer in layers
        if is_above_zero(layer.lead.interval) and layer.lead_left > MOST_LEAD_LEFT
    ]
    if leaky and settings.intervention.name == "erase":
        notes.add(
            "leaky_erasure",
            f"at {numbered('layer', leaky)}, a fresh probe keeps over half of its lead after the "
            "erasure, so the effect is that of a part of the property. More training data, or a "
            "higher rank, erases more.",
        )
    note_few_texts(material.test.unit_of, "behaviour is measured on", notes)
