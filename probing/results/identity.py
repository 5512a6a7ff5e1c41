"""Name a run by what determines its result."""

from dataclasses import asdict, replace
from typing import Any

from probing import fingerprints
from probing.encoder.checkpoint import initialiser_versions
from probing.inputs import RunInputs
from probing.settings import Control

METHOD_VERSION = 1
"""Raised whenever a fix changes results, so that old results are not taken for new ones."""


def run_id(inputs: RunInputs) -> str:
    return fingerprints.of_values([_determinants(inputs)])[:16]


def real_run_id(inputs: RunInputs) -> str | None:
    """For a run on random labels, the name of the same run on the real ones."""
    if inputs.corpus.real is None:
        return None
    settings = replace(inputs.settings, control=Control())
    return run_id(replace(inputs, settings=settings, corpus=inputs.corpus.real))


def content_fingerprints(inputs: RunInputs) -> dict[str, str]:
    return {
        "data": (inputs.corpus.real or inputs.corpus).fingerprint,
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
    mdl = {"cuts": inputs.cuts, "strict": settings.mdl.strict, "warm": settings.mdl.warm_start}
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
        **({"mdl": mdl} if inputs.cuts else {}),
    }
