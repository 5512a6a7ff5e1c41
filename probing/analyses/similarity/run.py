"""Compute a comparison: sample, encode with one model after the other, and sum."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
from torch import Tensor

from probing import environment
from probing.analyses.analysis import Forecast, Inputs, Job
from probing.analyses.similarity.result import (
    CkaMatrix,
    Layer,
    SampleData,
    SimilarityResult,
    SimilaritySetup,
)
from probing.analyses.similarity.sample import TokenSample, draw_sample
from probing.data.batches import Indices, gather_spans
from probing.data.corpus import Corpus
from probing.metrics.alignment import alignment_scores
from probing.metrics.layer_similarity import compare_layers
from probing.models.hardware import torch_settings
from probing.probes.pooling import mean_of_spans
from probing.runs.result import extended
from probing.store.caching import open_features
from probing.store.features import Features
from probing.store.frozen import EncoderChoice, in_one_precision
from probing.store.shards import BYTES_PER_VALUE
from probing.store.store import FeatureStore
from probing.terminal import Notes, progress

Comparison = Inputs[SimilaritySetup, Corpus]

_MOST_ALIGNED = 10_000


def compute(inputs: Comparison, job: Job) -> SimilarityResult:
    """A whole run."""
    settings, notes, choices = inputs.setup.config, inputs.notes, _encoders(inputs)
    depths = [choice.architecture.blocks + 1 for choice in choices]
    if depths[0] != depths[1]:
        notes.add(
            "different_depths",
            f"the models have {depths[0] - 1} and {depths[1] - 1} blocks. Layers are paired by "
            "their number; the CKA matrix has every pair.",
        )
    sample = _sample(inputs, choices)
    _note_training_text(inputs.setup, notes)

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
        rows = _rows_to_align(sample, settings.seed, notes)
        with progress("Aligning layers") as update:
            for number, layer in enumerate(found.layers):
                vectors = (read(rows, [number])[number] for read in readers)
                layer |= alignment_scores(*vectors, seed=settings.seed)
                update(number + 1, len(found.layers), "")

    data = inputs.setup.data
    result = job.result(
        SimilarityResult,
        encoders[0].precision,
        sum(encoder.encoded_pieces for encoder in encoders),
        data=extended(
            data,
            SampleData,
            sentences=data.sentences | {"sampled": sample.texts},
            tokens=len(sample.sides[0].spans),
            groups=len(sample.groups),
        ),
        unit=sample.unit,
        layers=[Layer(**layer) for layer in found.layers],
        cka_matrix=CkaMatrix(**found.cka_matrix),
    )
    for point in result.curves():
        job.log(point)
    return result


def forecast(inputs: Comparison) -> Forecast:
    """Both models encode the pool from which the tokens are drawn."""
    settings, encoder = inputs.setup.config, _encoders(inputs)[0]
    words = sum(len(example.words) for example in inputs.corpus.test.examples)
    pieces = 2 * min(words, round(settings.pool * (settings.sample_size or words)))
    blocks, width = encoder.architecture.blocks, encoder.architecture.width
    size = (blocks + 1) * width * BYTES_PER_VALUE
    return Forecast({hash(inputs.corpus.fingerprint): pieces}, encoder.piece_seconds(blocks), size)


def _rows_to_align(sample: TokenSample, seed: int, notes: Notes) -> Indices:
    """Neighbours cost the square of their number."""
    count = len(sample.sides[0].spans)
    message = f"Procrustes, SVCCA, PWCCA and neighbours use {_MOST_ALIGNED:,} of the tokens."
    notes.add("aligned_tokens", message, int(count > _MOST_ALIGNED))
    return np.sort(np.random.default_rng(seed).permutation(count)[:_MOST_ALIGNED])


def _encoders(inputs: Comparison) -> list[EncoderChoice]:
    settings = inputs.setup.config
    return in_one_precision(
        EncoderChoice(model, settings.precision, settings.trainer.accelerator, inputs.notes)
        for model in inputs.models
    )


def _sample(inputs: Comparison, choices: Sequence[EncoderChoice]) -> TokenSample:
    settings, notes = inputs.setup.config, inputs.notes
    own = [
        of.aligner(used.options.max_length)
        for of, used in zip(choices, inputs.setup.models, strict=True)
    ]
    # With one reach, or a long text would give one model more context than the other.
    aligners = [aligner.reaching(min(x.max_length for x in own)) for aligner in own]
    skip = any(
        choice.architecture.left_context_only and not aligner.prefix
        for choice, aligner in zip(choices, aligners, strict=True)
    )
    message = "each text's first token is left out: in a decoder, its vector outweighs all others."
    notes.add("first_tokens", message, int(skip))
    texts = [example.words_by_text for example in inputs.corpus.test.examples]
    documents = [example.document for example in inputs.corpus.test.examples]
    return draw_sample(texts, aligners, settings, notes, int(skip), documents)


def _note_training_text(setup: SimilaritySetup, notes: Notes) -> None:
    """The named texts are what fine-tuning holds out at data.seed=0."""
    for data in (model.lineage.data for model in setup.models if model.lineage):
        if data.seed and data.corpus.startswith(f"{setup.data.corpus}_"):
            message = f"a model was tuned with data.seed={data.seed}, and so on this text."
            notes.add("maybe_trained_on", message)


def _token_vectors(
    features: Features, spans: Indices, rows: Indices, layers: Sequence[int]
) -> dict[int, Tensor]:
    pieces, (tokens,) = gather_spans(spans[rows, None])
    tokens = tokens.to(features.device)
    found = {layer: mean_of_spans(of, tokens) for layer, of in features(pieces, layers).items()}
    # The measures need float64, which Apple's GPU lacks.
    return {layer: of.cpu() if of.is_mps else of for layer, of in found.items()}
