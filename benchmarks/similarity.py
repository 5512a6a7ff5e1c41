"""What a comparison costs beyond encoding its sentences."""

import os
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from transformers import AutoModel

from benchmarks.timing import print_ratio, run, settings_of
from probing.analyses.similarity.sample import draw_sample
from probing.data.text_corpus import load_texts
from probing.models.alignment import load_aligner
from probing.models.architecture import describe
from probing.models.batching import model_inputs
from probing.models.inputs import TokenIds
from probing.models.loading import quiet_transformers
from probing.terminal import Notes

_TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_BATCH = 64


def comparison(repeats: int) -> None:
    """Time a whole similarity run against only encoding its sentences with both models."""
    settings = settings_of("similarity", "model=distilbert", f"other.path={_TUNED}", "force=true")
    checkpoints = [options.find().checkpoint for options in (settings.model, settings.other)]
    notes = Notes(silent=True)
    aligners = [load_aligner(checkpoint, describe(checkpoint)) for checkpoint in checkpoints]
    examples = load_texts(settings.text, False, None, notes).test.examples
    texts = [example.words_by_text for example in examples]
    sides = draw_sample(texts, aligners, settings, notes).by_model

    def whole_run() -> None:
        with TemporaryDirectory() as empty, patch.dict(os.environ, PROBING_CACHE=empty):
            settings.output_dir = empty
            run(settings)

    def encoding() -> None:
        for checkpoint, side in zip(checkpoints, sides, strict=True):
            with quiet_transformers():
                _encode(AutoModel.from_pretrained(checkpoint.folder), side.sequences)

    print_ratio("a comparison, against encoding its sentences", whole_run, encoding, repeats)


@torch.inference_mode()
def _encode(model: torch.nn.Module, sequences: list[TokenIds]) -> None:
    """Run a model on the sequences in batches of similar length, and discard the outputs."""
    ordered = sorted(sequences, key=len)
    for first in range(0, len(ordered), _BATCH):
        model(**model_inputs(ordered[first : first + _BATCH]), output_hidden_states=True)
