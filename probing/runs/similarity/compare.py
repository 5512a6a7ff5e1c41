"""A comparison of two models: name it, and find its result or compute it."""

import time
from dataclasses import dataclass

from probing.data.texts import Texts, load_texts
from probing.encoder.checkpoint import Checkpoint
from probing.results.identity import name_of
from probing.results.record import Record
from probing.runs.identity import of_control
from probing.runs.keeping import Job, Outcome, find_or_compute
from probing.runs.similarity.settings import SimilaritySettings
from probing.terminal import Notes, messages


@dataclass(frozen=True)
class Comparison:
    settings: SimilaritySettings
    texts: Texts
    checkpoints: tuple[Checkpoint, Checkpoint]
    notes: Notes

    @property
    def fingerprints(self) -> dict[str, str]:
        model, other = self.checkpoints
        return {
            "data": self.texts.fingerprint,
            "weights": model.weights_fingerprint,
            "tokenizer": model.tokenizer_fingerprint,
            "other_weights": other.weights_fingerprint,
            "other_tokenizer": other.tokenizer_fingerprint,
        }

    @property
    def prefix(self) -> str:
        return f"similarity-{self.texts.name}"

    @property
    def run_id(self) -> str:
        settings = self.settings
        return name_of(
            "similarity",
            {
                "kind": "similarity",
                "fingerprints": self.fingerprints,
                "corpus": self.texts.name,
                "tokens": settings.sample_size,
                "pool": settings.pool if settings.sample_size else None,
                "unit": settings.unit,
                "max_length": [settings.model.max_length, settings.other.max_length],
                "precision": settings.precision,
                "control": of_control(settings.control),
                "seed": settings.seed,
            },
        )


def compare(settings: SimilaritySettings) -> Outcome:
    started, notes = time.monotonic(), Notes()
    texts = load_texts(settings.text, settings.plain_text, settings.encoding, notes)
    messages.print(f"Text: {texts.description}")
    checkpoints = (settings.model.find(), settings.other.find("other"))
    comparison = Comparison(settings, texts, checkpoints, notes)

    def compute(job: Job) -> Record:
        from probing.runs.similarity.run import (
            run_comparison,  # Imports torch, which takes seconds.
        )

        return run_comparison(comparison, job)

    return find_or_compute(settings, comparison.prefix, comparison.run_id, started, compute)
