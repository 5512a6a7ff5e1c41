"""Compute a comparison: sample, encode with one model after the other, sum and write."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial

from torch import Tensor

from probing import environment
from probing.data.batches import Indices, gather_spans, rows_of
from probing.encoder import lineage
from probing.encoder.alignment import Aligner, load_aligner
from probing.encoder.caching import open_features
from probing.encoder.features import Features
from probing.encoder.frozen import EncoderChoice
from probing.encoder.hardware import torch_settings
from probing.encoder.store import FeatureStore
from probing.metrics.layer_similarity import compare_layers
from probing.probes.pooling import MeanPooler
from probing.results import record
from probing.results.folder import staging
from probing.results.identity import versions
from probing.results.record import Record
from probing.results.tables import curve_points
from probing.runs.encoders import choose_encoder
from probing.runs.keeping import Job
from probing.runs.similarity.compare import Comparison
from probing.runs.similarity.sample import TokenSample, draw_sample
from probing.settings import Control
from probing.terminal import Notes, progress


def run_comparison(comparison: Comparison, job: Job) -> Record:
    settings, notes = comparison.settings, comparison.notes
    controls = (Control(), settings.control)
    choices = [
        choose_encoder(found, control, settings.precision, settings.trainer.accelerator)
        for found, control in zip(comparison.checkpoints, controls, strict=True)
    ]
    depths = [choice.architecture.blocks + 1 for choice in choices]
    if depths[0] != depths[1]:
        notes.add(
            "different_depths",
            f"the models have {depths[0] - 1} and {depths[1] - 1} blocks. Layers are paired by "
            "their number; the CKA matrix has every pair.",
        )
    sample = _sample(comparison, choices)
    result = _heading(comparison, job.run_id, sample)
    _note_training_text(result, notes)
    job.tracker.start(result)

    store = FeatureStore(environment.cache_dir(), settings.cache.budget_gb)
    encoders = [choice.build() for choice in choices]
    with torch_settings(settings.trainer.threads), ExitStack() as opened:
        readers = []
        for choice, encoder, side, depth in zip(
            choices, encoders, sample.sides, depths, strict=True
        ):
            request = choice.request(side.sequences, range(depth))
            features = opened.enter_context(open_features(request, encoder, store, notes))
            readers.append(partial(_token_vectors, features, side.spans))
        with progress("Comparing layers") as update:
            found = compare_layers(readers, depths, sample.groups, lambda done: update(done, 1, ""))

    result |= asdict(found) | {"precision": encoders[0].precision, "notes": notes.entries}
    for point in curve_points(result):
        job.tracker.log(point)
    with staging(job.folder) as staged:
        return record.write(staged, result | job.cost(sum(e.encoded_pieces for e in encoders)))


def _sample(comparison: Comparison, choices: Sequence[EncoderChoice]) -> TokenSample:
    aligners, notes = _aligners(comparison, choices), comparison.notes
    skip = any(
        choice.architecture.left_context_only and not aligner.prefix
        for choice, aligner in zip(choices, aligners, strict=True)
    )
    message = "each text's first token is left out: in a decoder, its vector outweighs all others."
    notes.add("first_tokens", message, int(skip))
    return draw_sample(comparison.texts.texts, aligners, comparison.settings, notes, int(skip))


def _note_training_text(heading: Record, notes: Notes) -> None:
    """The named texts are what fine-tuning holds out at data.seed=0."""
    for history in filter(None, (heading["lineage"], heading["other_lineage"])):
        data = history["data"]
        if data["seed"] and data["corpus"].startswith(f"{heading['data']['corpus']}_"):
            message = f"a model was tuned with data.seed={data['seed']}, and so on this text."
            notes.add("maybe_trained_on", message)


def _aligners(comparison: Comparison, choices: Sequence[EncoderChoice]) -> list[Aligner]:
    """With one reach, or a long text would give one model more context than the other."""
    models = (comparison.settings.model, comparison.settings.other)
    own = [
        load_aligner(choice.checkpoint, choice.architecture, model.max_length)
        for choice, model in zip(choices, models, strict=True)
    ]
    reach = min(aligner.max_length for aligner in own)
    return [aligner.reaching(reach) for aligner in own]


def _token_vectors(
    features: Features, spans: Indices, rows: Indices, layers: Sequence[int]
) -> dict[int, Tensor]:
    pieces, (tokens,) = gather_spans(spans[rows, None])
    tokens = tokens.to(features.encoder.device)
    vectors: dict[int, Tensor] = features(pieces, layers)
    if len(pieces) > tokens.count:
        pool = MeanPooler(0)
        vectors = {
            layer: pool(rows_of(of_layer, tokens.members), tokens.span_of_member, tokens.count)
            for layer, of_layer in vectors.items()
        }
    return {layer: rows_of(of_layer, tokens.span_of_target) for layer, of_layer in vectors.items()}


def _heading(comparison: Comparison, run_id: str, sample: TokenSample) -> Record:
    return {
        "kind": "similarity",
        "run_id": run_id,
        "config": asdict(comparison.settings),
        "fingerprints": comparison.fingerprints,
        "versions": versions("similarity"),
        "unit": sample.unit,
        "lineage": lineage.read(comparison.checkpoints[0], comparison.notes),
        "other_lineage": lineage.read(comparison.checkpoints[1], comparison.notes),
        "data": {
            "corpus": comparison.texts.name,
            "description": comparison.texts.description,
            "sentences": {"text": len(comparison.texts.texts), "sampled": sample.texts},
            "tokens": len(sample.sides[0].spans),
            "groups": len(sample.groups),
        },
    }
