"""Where a run's activations come from: a frozen model, through the store; or a file of vectors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from probing import environment
from probing.analyses.probe.result import Encoder
from probing.analyses.probe.settings import TrainSettings
from probing.data.batches import TargetTable, single_token_spans, tables_of
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.models.alignment import Aligner
from probing.models.hardware import choose_device
from probing.models.inputs import Input
from probing.models.model import Model
from probing.models.prepared_tokens import PreparedTokenizer
from probing.models.runner import Runner
from probing.models.site import Part
from probing.runs.settings import CacheOptions, ModelOptions, TrainerOptions
from probing.store.caching import FeatureRequest, open_features
from probing.store.encoder_choice import EncoderChoice
from probing.store.features import Features, LiveFeatures, TensorFeatures
from probing.store.store import FeatureStore
from probing.store.vector_file import VectorFile
from probing.terminal import Notes


class EncodingSettings(Protocol):
    """The part of a command's settings that says how a model is run."""

    model: ModelOptions
    precision: str
    trainer: TrainerOptions
    cache: CacheOptions


class ActivationSource(ABC):
    """A source of activations at the layers up to `blocks`."""

    blocks: int
    width: int
    """The size of the vectors that a probe reads: the hidden size, or that of one head."""
    heads: int | None = None
    """With site=heads, how many heads stand side by side in each of the features' vectors."""
    layers_share_a_scale = False

    @abstractmethod
    def place(self, corpus: Corpus, pooler: str | None) -> dict[str, TargetTable]:
        """Return, for each split, where its targets lie among this source's vectors.

        `pooler` is the name of a pooler without weights, or None for a learned one.
        """

    def reads_up_to(self, layer: int) -> None:  # noqa: B027
        """Promise that no deeper layer will be read, so that later blocks need not be loaded."""

    @abstractmethod
    def open(
        self, layers: Sequence[int], spare: Sequence[int] = ()
    ) -> AbstractContextManager[Features]:
        """Open these layers for reading. Any encoding also stores the `spare` layers."""

    @abstractmethod
    def encoding_fields(self, normalized: bool = False) -> dict[str, Any]:
        """Return the fields `encoder`, `precision` and `encoded_pieces` of a result."""


def source_of(settings: TrainSettings, models: Sequence[Model], notes: Notes) -> ActivationSource:
    """Return the source for the first model or, without a model, for `model.features`."""
    if not models:
        return FileSource(settings, notes)
    return ModelSource(settings, models[0], notes, settings.part)


class ModelSource(ActivationSource):
    """A frozen model. Its tokenizer and its weights are loaded only for what the cache lacks."""

    def __init__(
        self, settings: EncodingSettings, model: Model, notes: Notes, part: Part = "residual"
    ) -> None:
        self._template = settings.model.template
        self._notes = notes
        self.encoder = EncoderChoice(
            model, settings.precision, settings.trainer.accelerator, notes, part=part
        )
        self.architecture = self.encoder.architecture
        self.blocks = self.architecture.blocks
        self.width = self.architecture.width
        if part == "heads":
            heads = self.architecture.require_heads()
            self.heads, self.width = heads.count, heads.size
        if part == "residual":
            self.layers_share_a_scale = self.architecture.layers_share_a_scale
        self.tokenizer = PreparedTokenizer(
            model, self.architecture, settings.model.max_length, notes
        )
        self.store = FeatureStore(environment.cache_dir(), settings.cache.budget_gb)
        self.sequences: Sequence[Input] = ()
        """The encoder's inputs, once the targets are placed."""
        self._runner: Runner | None = None
        self._is_live = False
        self._is_pooled = False
        if self.architecture.left_context_only:
            notes.add(
                "left_context", "this model is a decoder, so a word knows only the text before it."
            )
        if self._template == "chat" and self.tokenizer.facts.chat:
            self.tokenizer.note_chat_template()

    @property
    def aligner(self) -> Aligner:
        """The model's tokenizer, which is loaded on first use."""
        return self.tokenizer.aligner

    def place(self, corpus: Corpus, pooler: str | None) -> dict[str, TargetTable]:
        self.check_pooler(pooler, bool(corpus.texts))
        self._is_pooled = bool(corpus.texts and pooler)
        self.sequences, tables = self.tokenizer.place_targets(corpus, self._template, pooler)
        return tables

    def check_pooler(self, pooler: str | None, whole_texts: bool) -> None:
        """Refuse a pooler that would read the same vector for different targets."""
        is_decoder = self.architecture.left_context_only
        if pooler in ("cls", "end") and not whole_texts:
            cause = "stands for a whole text, but these targets are spans"
        elif pooler == "cls" and (not self.tokenizer.facts.prefix or self._template == "chat"):
            cause = "reads a leading special token, which this model's inputs do not have"
        elif pooler == "cls" and is_decoder:
            cause = "reads the leading special token, which in a decoder sees nothing of the text"
        else:
            return
        raise ProbingError(f"pooler={pooler} {cause}. Use pooler=mean or pooler=last.")

    def reads_up_to(self, layer: int) -> None:
        self.encoder = replace(self.encoder, deepest=layer)

    def read_with(self, runner: Runner) -> None:
        """Encode with a runner that holds this model already, and not with a second copy."""
        self._runner = runner

    def request(self, layers: Sequence[int], spare: Sequence[int] = ()) -> FeatureRequest:
        """Return what the store is asked for: these layers of all the placed inputs."""
        return self.encoder.request(self.sequences, layers, spare)

    @contextmanager
    def open(self, layers: Sequence[int], spare: Sequence[int] = ()) -> Iterator[Features]:
        request = self.request(layers, spare)
        if self._runner is None:
            self._runner = self.encoder.build()
        with open_features(request, self._runner, self.store, self._notes) as features:
            self._is_live = isinstance(features, LiveFeatures)
            yield features

    def unload(self) -> None:
        """Free the model, which stays loaded if its features were not stored."""
        if self._runner:
            self._runner.unload()

    def encoding_fields(self, normalized: bool = False) -> dict[str, Any]:
        encoder = Encoder(
            blocks=self.blocks,
            width=self.architecture.width,
            hub_commit=self.encoder.model.checkpoint.hub_commit,
            device=self.encoder.device.type,
            features="live" if self._is_live else "stored",
            normalized=normalized,
            pooled=self._is_pooled or None,
            chat_template=self.tokenizer.facts.chat,
            head_size=self.width if self.heads else None,
        )
        return {
            "encoder": encoder,
            "precision": self.encoder.chosen_precision,
            "encoded_pieces": self._runner.encoded_pieces if self._runner else 0,
        }


class FileSource(ActivationSource):
    """A file that has, at each layer, one vector for each row of the training file."""

    def __init__(self, settings: TrainSettings, notes: Notes) -> None:
        self._file = VectorFile(Path(settings.model.path).expanduser())
        self._device = choose_device(settings.trainer.accelerator, notes)
        layers, _, self.width = self._file.shape
        self.blocks = layers - 1

    def place(self, corpus: Corpus, pooler: str | None) -> dict[str, TargetTable]:
        spans = {}
        for name, split in corpus.splits.items():
            for example in split.examples:
                if len(example.targets) > 1:
                    raise example.error(
                        "this record has several targets, but model.features has one vector for "
                        "it. Give a table with a row for each vector."
                    )
            rows = [example.row for example in split.examples if example.targets]
            spans[name] = single_token_spans(np.array(rows))
        return tables_of(corpus, spans)

    @contextmanager
    def open(self, layers: Sequence[int], spare: Sequence[int] = ()) -> Iterator[Features]:
        vectors = self._file.layers()
        yield TensorFeatures({layer: vectors[layer] for layer in layers}, self._device)

    def encoding_fields(self, normalized: bool = False) -> dict[str, Any]:
        encoder = Encoder(self.blocks, self.width, None, self._device.type, "given", normalized)
        return {"encoder": encoder, "precision": "32", "encoded_pieces": 0}
