"""Name a run by what determines its result."""

from dataclasses import asdict
from typing import Any

from probing import fingerprints
from probing.encoder.checkpoint import initialiser_versions
from probing.inputs import RunInputs

METHOD_VERSION = 1
"""Raised whenever a fix changes results, so that old results are not taken for new ones."""


def run_id(inputs: RunInputs) -> str:
    return fingerprints.of_values([_determinants(inputs)])[:16]


def content_fingerprints(inputs: RunInputs) -> dict[str, str]:
    return {
        "data": inputs.corpus.fingerprint,
        "weights": inputs.checkpoint.weights_fingerprint,
        "tokenizer": inputs.checkpoint.tokenizer_fingerprint,
    }


def _determinants(inputs: RunInputs) -> dict[str, Any]:
    """A key added later must be left out here while it has the value that keeps the old meaning.

    Settings that only say how to find or read the data are covered by the data's fingerprint.
    """
    settings, corpus = inputs.settings, inputs.corpus
    probe = asdict(settings.probe)
    if settings.probe.mode != "layer":
        del probe["layer"]
    control = asdict(settings.control) if settings.control.name != "none" else {}
    if settings.control.name == "random_encoder":
        control["libraries"] = initialiser_versions()
    return {
        "method": METHOD_VERSION,
        "fingerprints": content_fingerprints(inputs),
        "task": corpus.task.name,
        "corpus": corpus.origin.name,
        "multi_label": corpus.multi_label,
        "scored_labels": corpus.scored_labels,
        "max_length": settings.model.max_length,
        "precision": settings.precision,
        "control": control or None,
        "probe": probe,
        "head": settings.head,
        "pooler": settings.pooler,
        "recipe": asdict(settings.recipe),
        "seed": settings.seed,
    }
