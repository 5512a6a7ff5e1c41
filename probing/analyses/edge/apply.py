"""Run a saved edge probe on new texts, and give a convex probe's direction."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from probing.analyses.analysis import Builder
from probing.analyses.edge.analysis import EdgeProbing
from probing.analyses.edge.result import EdgeResult
from probing.analyses.probe.files import loading_probe
from probing.data.batches import Indices, gather_spans, pieces_at, single_pieces
from probing.data.example import span_fault
from probing.data.typed_words import TypedWords
from probing.errors import ProbingError, file_error, quoted
from probing.models.alignment import Aligner
from probing.models.chat import ChatTemplate, render_chat_template
from probing.models.placement import UNPLACED, Sequences, framed, place_texts
from probing.models.pooled import Input
from probing.models.templates import Texts
from probing.models.whole_texts import WholeTexts
from probing.probes.convex.linear import LinearProbe, scores_of
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.objectives import OBJECTIVES, Numbers
from probing.probes.options import FIXED_POOLERS
from probing.probes.standardize import PREFIX, Standardizer
from probing.probes.vectors import TargetVectors
from probing.probes.views import View, make_views
from probing.runs import record as records
from probing.store.features import Features, GivenFeatures, LiveFeatures
from probing.store.frozen import EncoderChoice
from probing.terminal import Notes

_TARGETS_AT_ONCE = 1000
_BUILT_IN = {
    *(f"probing.probes.heads.{name}Head" for name in ("MLP", "Linear")),
    "probing.probes.pooling.AttentionPooler",
    *FIXED_POOLERS,
}

Placed = tuple[Sequence[Input], Indices | None, Indices]
"""The encoder's inputs, the pieces from JOINED, and the targets' spans [N, spans, 2]."""


def load_result(folder: Path) -> EdgeResult:
    """Of a finished edge probe."""
    record = records.read(folder)
    if record is None or record.get("kind") != EdgeProbing.kind:
        raise file_error(folder, None, "it holds no edge probe. Give such a run's folder.")
    return records.parse(record, EdgeResult, folder).result


def direction(folder: Path, layer: int | None) -> dict[str, Any]:
    """The fields of a `Direction`."""
    result = load_result(folder)
    if not result.convex:
        raise ProbingError("Only a convex probe has a direction. Run it with head=logistic.")
    if result.conditional:
        raise ProbingError("This probe reads two layers. For a direction, leave out probe.given.")
    views = make_views(result.config.probe, result.encoder.blocks)
    layers = [view.layers[0] for view in views]
    if layer is not None and layer not in layers:
        raise ProbingError(f"This run has no probe at layer {layer}. Its layers are {layers}.")
    with loading_probe(folder, layer if result.layers else None) as tensors:
        probe = LinearProbe.from_tensors(tensors)
    mean, spread = result.scoring.units or (0, 1)
    weights = spread * probe.weights.T
    bias = spread * (probe.bias + probe.offset / probe.gain) + mean - weights @ probe.mean
    is_single = len(weights) == 1
    return {
        "weights": (weights[0] if is_single else weights).numpy(),
        "bias": float(bias) if is_single else bias.numpy(),
        "shift": (weights * probe.deviation**2).squeeze(0).numpy(),
        "labels": result.data.labels[-len(weights) :],
        "layer": layers[result.best_layer or 0] if layer is None else layer,
    }


class SavedProbe:
    """The chosen probe of a finished run."""

    def __init__(self, folder: Path, build: Builder, trust_code: bool) -> None:
        self._result = load_result(folder)
        self._folder, self._config = folder, self._result.config
        self._build, self._trust_code = build, trust_code
        if self._config.model.features is not None:
            raise ProbingError(
                "This probe learned from model.features, so it has no model to read texts with. "
                "Multiply your vectors by its direction()."
            )
        for part in () if self._result.convex else (self._config.head, self._config.pooler):
            is_plain = all(isinstance(x, int | float) for k, x in part.items() if k != "_target_")
            if not trust_code and not (part["_target_"] in _BUILT_IN and is_plain):
                raise ProbingError(
                    f"This probe runs {quoted(part, 120)}. If you trust that, pass trust_code=True."
                )

    def predict(
        self,
        sentences: Sequence[Sequence[str]],
        targets: Sequence[Sequence[Any]] | None,
        path: str | None,
    ) -> list[list[dict[str, Any]]]:
        """Return, for each sentence, a prediction for each of its targets."""
        if isinstance(sentences, str):
            raise ProbingError("Give a list of texts, also if there is only one.")
        given: list[Any] = list(sentences)
        if self._result.versions["method"] != 1:  # As its training texts were read.
            composed = partial(normalize, "NFC")
            given = [composed(x) if isinstance(x, str) else list(map(composed, x)) for x in given]
        encoder, template = self._encoder(path), self._config.model.template
        aligner, texts = self._aligner(encoder), self._result.data.texts
        placed: Placed | None = None
        if texts and targets is None:
            typed = [self._whole_texts(record) for record in given]
            targets = [[(0, sum(len(text.split()) for text in record))] for record in typed]
            if typed:
                whole = WholeTexts(aligner, template, texts, Notes(silent=True))
                placed = place_texts(typed, whole, aligner, self._config.fixed_pooler)
        else:
            words = [TypedWords.of(x) if isinstance(x, str) else x for x in given]
            if targets is None:
                targets = [[(n, n + 1) for n in range(len(sentence))] for sentence in words]
            placed = self._place(words, targets, framed(aligner, template))
        predictions = iter(self._predictions(encoder, placed) if placed and len(placed[2]) else ())
        return [[{"target": target} | next(predictions) for target in row] for row in targets]

    def _whole_texts(self, record: Sequence[str]) -> Texts:
        """For a probe of single texts, a list of words is one text."""
        if self._result.data.texts == 2:
            if isinstance(record, str) or len(record) != 2:
                raise ProbingError("This probe reads pairs. Give each as (text, text2).")
            return tuple(record)
        if isinstance(record, str):
            return (record,)
        if any(len(word.split()) > 1 for word in record):
            raise ProbingError(
                f"This probe reads single texts, but {quoted(record)} holds several. Give each "
                "text as a string, or as a list of its words."
            )
        return (" ".join(record),)

    def _aligner(self, encoder: EncoderChoice) -> Aligner:
        """Read texts with the chat template of the training, whatever the model has now."""
        aligner = encoder.aligner(self._config.model.max_length)
        chat = self._result.encoder.chat_template
        if chat is None and self._config.model.template == "chat":
            chat = self._unrecorded_chat_template(encoder, aligner)
        return aligner.with_chat(chat)

    def _unrecorded_chat_template(
        self, encoder: EncoderChoice, aligner: Aligner
    ) -> ChatTemplate | None:
        """Earlier releases put every text in the model's own template, on the day of the run."""
        model = encoder.model
        if model.checkpoint.chat_fingerprint != self._result.fingerprints.get("chat", ""):
            raise ProbingError(
                f"The chat template of {model.name} has changed since this probe was trained. "
                "Pass the model as it was then as model=, or train the probe again."
            )
        day = datetime.date.fromtimestamp((self._folder / records.FILE_NAME).stat().st_mtime)
        chat = render_chat_template(aligner.tokenizer, model.name, day)
        return replace(chat, turn_markers=[]) if chat else None

    def _encoder(self, path: str | None) -> EncoderChoice:
        options = replace(self._config.model, trust_remote_code=self._trust_code)
        model = (replace(options, path=path, revision=None) if path else options).find()
        if not model.fingerprints.items() <= self._result.fingerprints.items():
            raise ProbingError(
                f"{model.name} is not the model that this probe was trained on: its weights, "
                "config or tokenizer differ. Pass that one as model=."
            )
        model = self._result.control.model(model)
        return EncoderChoice(model, self._result.precision, is_settled=True)

    def _place(
        self, sentences: Sequence[Sequence[str]], targets: Sequence[Sequence[Any]], aligner: Aligner
    ) -> Placed:
        if len(targets) != len(sentences):
            raise ProbingError("Give one list of targets for each sentence.")
        if self._config.fixed_pooler in ("cls", "end") or self._result.data.texts == 2:
            raise ProbingError("This probe reads only whole texts. Give strings, and no targets.")
        count, rows, inputs = self._result.data.spans, [], Sequences(aligner)
        for number, (text, of_text) in enumerate(
            zip(aligner.align(sentences), targets, strict=True)
        ):
            edges = [np.ravel(target).tolist() for target in of_text]
            for own in edges:
                if len(own) != 2 * count or not all(isinstance(edge, int) for edge in own):
                    shape = "(start, end)" if count == 1 else "((start, end), (start2, end2))"
                    raise ProbingError(f"Sentence {number}: this probe's targets are {shape}.")
                for span in zip(own[::2], own[1::2], strict=True):
                    if fault := span_fault(span, text.words):
                        raise ProbingError(f"Sentence {number}: {fault}")
            placed = inputs.place(text, edges)
            if any(UNPLACED in row for row in placed):
                raise ProbingError(
                    f"Sentence {number}: a target's spans lie further apart than the model reads."
                )
            rows += placed
        return inputs.sequences, inputs.joined, np.array(rows, dtype=np.int64).reshape(-1, count, 2)

    @torch.no_grad()
    def _predictions(self, encoder: EncoderChoice, placed: Placed) -> Iterator[dict[str, Any]]:
        result, labels = self._result, self._result.data.labels
        view = make_views(self._config.probe, encoder.architecture.blocks)[result.best_layer or 0]
        features = LiveFeatures(encoder.build(), placed[0], view.layers)
        for logits in (self._solved if result.convex else self._trained)(
            features, view, *placed[1:]
        ):
            if result.scoring.units:
                values = Numbers(result.scoring.units).values(logits)[:, 0].tolist()
                yield from ({"value": value} for value in values)
                continue
            for shares, chosen in zip(*OBJECTIVES[result.loss].decide(logits), strict=True):
                yield {
                    "labels": [label for label, fires in zip(labels, chosen, strict=True) if fires],
                    "probabilities": dict(zip(labels, shares.tolist(), strict=True)),
                }

    def _solved(
        self, features: Features, view: View, joined: Indices | None, spans: Indices
    ) -> Iterator[Tensor]:
        with loading_probe(self._folder) as tensors:
            probe = LinearProbe.from_tensors(tensors)
        targets = TargetVectors(spans, joined, str(self._config.fixed_pooler))
        (scores,) = scores_of([probe], targets.blocks(features, view.layers))
        yield probe.outputs(scores, len(self._result.data.labels))

    def _trained(
        self, features: Features, view: View, joined: Indices | None, spans: Indices
    ) -> Iterator[Tensor]:
        config, result, device = self._config, self._result, features.device
        head, pooler = (partial(self._build, of) for of in (config.head, config.pooler))
        shape = ProbeShape(config.probe, spans.shape[1], len(result.data.labels), head, pooler)
        with torch.random.fork_rng(devices=[]):
            probe = EdgeNetwork(view, features.widths(), shape)
        with loading_probe(self._folder) as tensors:
            probe.load_state_dict({k: x for k, x in tensors.items() if not k.startswith(PREFIX)})
            standardize = Standardizer.of_tensors(tensors, result.encoder.normalized)
        probe.to(device).eval()
        for part in np.split(spans, range(_TARGETS_AT_ONCE, len(spans), _TARGETS_AT_ONCE)):
            own, places = features, joined
            if result.encoder.pooled:  # It has never seen a single piece.
                own, part, places = (
                    self._pooled(features, part, joined),
                    single_pieces(np.arange(len(part))),
                    None,
                )
            pieces, batch = gather_spans(part)
            layers = standardize(own(pieces_at(pieces, places)))
            yield probe(layers, [span.to(device) for span in batch]).cpu()

    def _pooled(self, features: Features, spans: Indices, joined: Indices | None) -> Features:
        targets, widths = (
            TargetVectors(spans, joined, str(self._config.fixed_pooler)),
            features.widths(),
        )
        pooled = torch.cat(list(targets.blocks(features, features.layers))).cpu()
        layers = pooled.split(list(widths.values()), dim=1)
        return GivenFeatures(dict(zip(widths, layers, strict=True)), features.device)
