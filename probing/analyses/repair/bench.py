"""Load one model at a time, and score versions of it. What is scored is kept, to resume from."""

import gc
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probing import atomic, fingerprints
from probing.analyses.analysis import Inputs
from probing.analyses.repair.data import SPLITS, RepairCorpora
from probing.analyses.repair.measures import Measure, ProbeAccuracy, TextLoss
from probing.analyses.repair.result import RepairSetup
from probing.analyses.repair.tradeoff import Measurement
from probing.analyses.scoring import Scorer
from probing.data.corpus import Corpus
from probing.errors import Inapplicable
from probing.metrics.behaviour import sum_by_unit
from probing.metrics.metric import Counts
from probing.models.alignment import Aligner
from probing.models.architecture import load_config
from probing.models.hardware import announce
from probing.models.heads.language import LanguageHead
from probing.models.interpolation import AdjustableUpdate
from probing.models.loading import loading
from probing.models.memory import set_weight_type
from probing.models.model import Model
from probing.models.runner import Runner
from probing.models.shared_states import Version
from probing.runs.folder import writing
from probing.runs.progress import verified_json, with_checksum
from probing.runs.result import as_record
from probing.store.encoder_choice import EncoderChoice, in_one_precision
from probing.terminal import messages

RepairInputs = Inputs[RepairSetup, RepairCorpora]


class Bench:
    """Holds at most one model, with the base's weights beside it if its update is to be scaled."""

    def __init__(self, inputs: RepairInputs, scratch: Path) -> None:
        """Choose the device and the precision, and score the base."""
        self._setup, self._data, self._notes = inputs.setup, inputs.corpus, inputs.notes
        self._settings = settings = inputs.setup.config
        self._scratch = scratch
        self._tuned, self._base, *_ = inputs.models
        choice, _ = in_one_precision(
            EncoderChoice(model, settings.precision, settings.trainer.accelerator, self._notes)
            for model in (self._tuned, self._base)
        )
        self._device = choice.device
        self.precision = choice.chosen_precision
        announce(self._device, self.precision, self._notes)
        finished = len(list(scratch.glob("*.json")))
        if finished:
            messages.print(f"Resuming after {finished:,} measurements")

        self.encoded_tokens = 0
        """The number of tokens that have gone through the models that are no longer held."""
        self._scorer: Scorer | None = None
        self._task_loss: TextLoss | None = None
        self._update: AdjustableUpdate | None = None
        self.general, self.base_counts = self._score_base()

    def load(self, model: Model) -> None:
        """Hold this model, to be scored as it is."""
        self.release()
        self._scorer = self._load_scorer(model)
        self._start(self._scorer)

    def load_adjustable(self) -> None:
        """Hold the tuned model, so that `measure_scaled` can give it any share of its update."""
        self.release()
        self._scorer = self._load_scorer(self._tuned)
        with loading(self._base.checkpoint):
            self._update = AdjustableUpdate(self._scorer.transformer, self._tuned, self._base)
        self._start(self._scorer)
        self._scorer.check_numbered_labels()

    def release(self) -> None:
        """Free the model that is held."""
        if self._scorer:
            self.encoded_tokens += self._scorer.runner.encoded_pieces
        self._scorer = self._update = None
        gc.collect()  # A model's hooks refer back to it.

    def scales_by_weight(self, scales: tuple[float, ...]) -> dict[str, float]:
        """Return the scale that each changed weight gets. Equal results mean equal models."""
        assert self._update
        return self._update.by_weight(scales)

    def measure_scaled(self, scales: tuple[float, ...], split: str) -> Measurement:
        """Score the tuned model with these shares of its update."""
        assert self._update
        version = Version(activate=partial(self._update.scaled, scales))
        key = [split, self.scales_by_weight(scales)]
        return self._remembered(key, partial(self._measure, version, split))

    def measure(self, split: str) -> Measurement:
        """Score the model that is held, as it is."""
        assert self._scorer
        key = [split, self._scorer.runner.source.fingerprint]
        return self._remembered(key, partial(self._measure, Version(), split))

    def _score_base(self) -> tuple[Measure, dict[str, Sequence[Counts]]]:
        """Return the measure of forgetting, and the base's counts under it in each split.

        All models will get the base's ids, since the base cannot read tokens that tuning added.
        """
        text, head = self._data.text, None
        general: Measure
        if text:
            scorer = self._load_scorer(self._base, text.corpus)
            runner, head = self._run(scorer), scorer.head
            configs = [load_config(model.checkpoint) for model in (self._base, self._tuned)]
            # Tuning may give its added tokens the rows with which a config pads the vocabulary.
            base_tokens = max(head.aligner.tokenizer.get_vocab().values()) + 1
            rows = [config.get_text_config().vocab_size for config in configs]
            shared_tokens = min(base_tokens, *rows)
            general = TextLoss(scorer.reading("all").encoded, text, shared_tokens)
        else:
            runner = Runner(self._base, self._device, self.precision)
            corpora = list(self._data.probes.values())
            general = ProbeAccuracy(corpora, self._aligner(self._base), self._notes)

        def measure(split: str) -> Measurement:
            return Measurement({}, general.counts(runner, head, Version(), split))

        counts = {
            split: self._remembered([split, "base"], partial(measure, split)).general
            for split in SPLITS
        }
        self.encoded_tokens += runner.encoded_pieces
        return general, counts

    def _aligner(self, model: Model) -> Aligner:
        return EncoderChoice(model, notes=self._notes).aligner(self._settings.model.max_length)

    def _load_scorer(self, model: Model, corpus: Corpus | None = None) -> Scorer:
        """Load a model with its head, and encode a corpus, by default the task's."""
        settings = self._settings
        return Scorer(
            model,
            self._setup.head,
            settings.behaviour,
            corpus or self._data.task.corpus,
            self._aligner(model),
            settings.seed,
            self._notes,
        )

    def _run(self, scorer: Scorer) -> Runner:
        """Give the weights their final type, and hand the model to a runner."""
        set_weight_type(scorer.transformer, self._tuned.dtype)
        return scorer.run_on(self._device, self.precision)

    def _start(self, scorer: Scorer) -> None:
        """Make a model ready to be scored on the task, and refuse rows that cannot score it."""
        self._run(scorer)
        if isinstance(scorer.head, LanguageHead):
            windows = scorer.reading(self._settings.task.tokens).encoded
            self._task_loss = TextLoss(windows, self._data.task)
        elif not scorer.head.uses_labels:
            raise Inapplicable(
                f"The gain of {self._setup.head.title} is measured against labels, and "
                f"{self._data.task.corpus.origin.title} has none that fit its head. Give labelled "
                "rows, and name their column with task.columns.label if it is not found."
            )

    def _measure(self, version: Version, split: str) -> Measurement:
        """Run one version of the held model on the task, and on what measures forgetting."""
        scorer = self._scorer
        assert scorer
        if self._task_loss:
            (task,) = self._task_loss.counts(scorer.runner, scorer.head, version, split)
        else:
            task = self._labelled_counts(scorer, version, split)
        return Measurement(task, self.general.counts(scorer.runner, scorer.head, version, split))

    def _labelled_counts(self, scorer: Scorer, version: Version, split: str) -> Counts:
        """Score the head against the labels of one half of the task's rows."""
        split_of = self._data.task.split_of
        skipped = {row for row, item in enumerate(scorer.encoded) if split_of[item.index] != split}
        unit_of = scorer.units
        units: list[int] = []
        counts: dict[str, list[float]] = {}
        for indices, scores in scorer.score_batches([version], skip=skipped):
            units += [unit_of[index] for index in indices]
            for name, values in scores.counts[0].items():
                counts.setdefault(name, []).extend(values)
        if not sum(counts.get("targets", ())):
            raise Inapplicable(
                f"Too few rows of {self._data.task.corpus.origin.title} have labels. Give more."
            )
        return sum_by_unit(counts, units)

    def _remembered(self, key: list[Any], compute: Callable[[], Measurement]) -> Measurement:
        """Return the measurement of that key, and compute it unless an earlier attempt has."""
        path = self._scratch / f"{fingerprints.of_values(key)[:24]}.json"
        with suppress(OSError, ValueError):
            stored = json.loads(verified_json(path.read_bytes()))
            return Measurement(_arrays(stored["task"]), list(map(_arrays, stored["general"])))
        measurement = compute()
        with writing(self._scratch):
            atomic.write_text(path, with_checksum(as_record(measurement)))
        return measurement


def _arrays(counts: Counts) -> Counts:
    return {name: np.array(values, dtype=float) for name, values in counts.items()}
