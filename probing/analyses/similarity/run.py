"""Compare two models' layers: draw a sample, encode it with each model, and score each layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
from torch import Tensor

from probing import environment
from probing.analyses.analysis import Forecast, Inputs, Job
from probing.analyses.similarity.result import (
    CkaMatrix,
    ComparedLayer,
    SampleData,
    SimilarityResult,
    SimilaritySetup,
)
from probing.analyses.similarity.sample import TokenSample, draw_sample
from probing.analyses.similarity.summary import layer_curves
from probing.data.batches import Indices, gather_spans
from probing.data.corpus import Corpus
from probing.metrics.alignment import alignment_scores
from probing.metrics.layer_similarity import compare_layers
from probing.models.hardware import torch_settings
from probing.probes.pooling import mean_of_spans
from probing.runs.result import extended
from probing.store.caching import open_features
from probing.store.encoder_choice import EncoderChoice, in_one_precision
from probing.store.features import Features
from probing.store.shards import BYTES_PER_VALUE
from probing.store.store import FeatureStore
from probing.terminal import Notes, progress

Comparison = Inputs[SimilaritySetup, Corpus]

_MOST_ALIGNED = 10_000


def compute(inputs: Comparison, job: Job) -> SimilarityResult:
    """Run a comparison, and return its result."""
    settings = inputs.setup.config
    notes = inputs.notes
    choices = _choose_encoders(inputs)
    layer_counts = [choice.architecture.blocks + 1 for choice in choices]
    if layer_counts[0] != layer_counts[1]:
        notes.add(
            "different_depths",
            f"the models have {layer_counts[0] - 1} and {layer_counts[1] - 1} blocks. Layers are "
            "paired by their number; the CKA matrix has every pair.",
        )
    sample = _draw_sample(inputs, choices)
    _note_training_text(inputs.setup, notes)

    store = FeatureStore(environment.cache_dir(), settings.cache.budget_gb)
    runners = [choice.build() for choice in choices]
    with torch_settings(settings.trainer.threads), ExitStack() as opened:
        readers = []
        for choice, runner, placed in zip(choices, runners, sample.by_model, strict=True):
            request = choice.request(placed.sequences, range(runner.depth + 1))
            features = opened.enter_context(open_features(request, runner, store, notes))
            readers.append(partial(_item_vectors, features, placed.spans))
        with progress("Comparing layers") as update:
            scores = compare_layers(
                readers, layer_counts, sample.groups, lambda done: update(done, 1, "")
            )
        items = _items_to_align(sample, settings.seed, notes)
        with progress("Aligning layers") as update:
            for layer, layer_scores in enumerate(scores.layers):
                first, second = (read(items, [layer])[layer] for read in readers)
                layer_scores |= alignment_scores(first, second, seed=settings.seed)
                update(layer + 1, len(scores.layers), "")

    data = inputs.setup.data
    result = job.result(
        SimilarityResult,
        runners[0].precision,
        sum(runner.encoded_pieces for runner in runners),
        data=extended(
            data,
            SampleData,
            sentences=data.sentences | {"sampled": sample.texts},
            tokens=sample.size,
            groups=len(sample.groups),
        ),
        unit=sample.unit,
        layers=[ComparedLayer(**layer_scores) for layer_scores in scores.layers],
        cka_matrix=CkaMatrix(**scores.cka_matrix),
    )
    for point in layer_curves(result):
        job.log(point)
    return result


def forecast(inputs: Comparison) -> Forecast:
    """Estimate a comparison's cost. Both models encode the pool from which the sample is drawn."""
    settings = inputs.setup.config
    choice = _choose_encoders(inputs)[0]
    words = sum(len(example.words) for example in inputs.corpus.test.examples)
    tokens = 2 * min(words, round(settings.pool * (settings.sample_size or words)))
    blocks = choice.architecture.blocks
    token_bytes = (blocks + 1) * choice.architecture.width * BYTES_PER_VALUE
    tokens_by_corpus = {hash(inputs.corpus.fingerprint): tokens}
    return Forecast(tokens_by_corpus, choice.seconds_per_token(blocks), token_bytes)


def _choose_encoders(inputs: Comparison) -> list[EncoderChoice]:
    """Choose the device, and one precision for both models."""
    settings = inputs.setup.config
    return in_one_precision(
        EncoderChoice(model, settings.precision, settings.trainer.accelerator, inputs.notes)
        for model in inputs.models
    )


def _draw_sample(inputs: Comparison, choices: Sequence[EncoderChoice]) -> TokenSample:
    """Load both tokenizers, and draw the tokens or words on which the models are compared."""
    aligners = [
        choice.aligner(model.options.max_length)
        for choice, model in zip(choices, inputs.setup.models, strict=True)
    ]
    # Both get one length limit, or a long text would give one model more context than the other.
    max_length = min(aligner.max_length for aligner in aligners)
    aligners = [aligner.reaching(max_length) for aligner in aligners]

    skips_first = any(
        choice.architecture.left_context_only and not aligner.prefix
        for choice, aligner in zip(choices, aligners, strict=True)
    )
    if skips_first:
        inputs.notes.add(
            "first_tokens",
            "each text's first token is left out: in a decoder, its vector outweighs all others.",
        )
    examples = inputs.corpus.test.examples
    return draw_sample(
        [example.words_by_text for example in examples],
        aligners,
        inputs.setup.config,
        inputs.notes,
        skip=1 if skips_first else 0,
        documents=[example.document for example in examples],
    )


def _items_to_align(sample: TokenSample, seed: int, notes: Notes) -> Indices:
    """Choose the items for the alignment measures, since neighbours cost the square of them."""
    if sample.size > _MOST_ALIGNED:
        message = f"Procrustes, SVCCA, PWCCA and neighbours use {_MOST_ALIGNED:,} of the tokens."
        notes.add("aligned_tokens", message)
    return np.sort(np.random.default_rng(seed).permutation(sample.size)[:_MOST_ALIGNED])


def _note_training_text(setup: SimilaritySetup, notes: Notes) -> None:
    """Add a note if a model may have been tuned on the compared text.

    A named text is the part of its corpus that fine-tuning holds out, but only at data.seed=0.
    """
    for data in (model.lineage.data for model in setup.models if model.lineage):
        if data.seed and data.corpus.startswith(f"{setup.data.corpus}_"):
            message = f"a model was tuned with data.seed={data.seed}, and so on this text."
            notes.add("maybe_trained_on", message)


def _item_vectors(
    features: Features, spans: Indices, items: Indices, layers: Sequence[int]
) -> dict[int, Tensor]:
    """Return these items' vectors [N, D] at each layer. A word's is the mean of its tokens'."""
    tokens, (item_spans,) = gather_spans(spans[items, None])
    item_spans = item_spans.to(features.device)
    vectors = {}
    for layer, activations in features(tokens, layers).items():
        means = mean_of_spans(activations, item_spans)
        # The measures need float64, which Apple's GPU lacks.
        vectors[layer] = means.cpu() if means.is_mps else means
    return vectors
