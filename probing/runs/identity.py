"""Name a probe's run by what determines its result."""

from dataclasses import asdict, replace
from typing import Any

from probing.encoder.checkpoint import initialiser_versions
from probing.results.identity import name_of
from probing.runs.inputs import RunInputs
from probing.settings import Control


def run_id(inputs: RunInputs) -> str:
    """Settings that only say how to find or read the data are covered by its fingerprint."""
    settings, corpus = inputs.settings, inputs.corpus
    probe = asdict(settings.probe)
    if settings.probe.mode != "layer":
        del probe["layer"]
    mdl = {"cuts": inputs.cuts, "strict": settings.mdl.strict, "warm": settings.mdl.warm_start}
    edge = {"multi_label": corpus.multi_label, "scored_labels": corpus.scored_labels}
    return name_of(
        "tree" if corpus.task.is_tree else "edge",
        {
            "fingerprints": content_fingerprints(inputs),
            "task": corpus.task.name,
            "corpus": corpus.origin.name,
            **({"rank": corpus.task.rank} if corpus.task.is_tree else edge),
            "max_length": settings.model.max_length,
            "precision": settings.precision,
            "control": of_control(settings.control),
            "probe": probe,
            "head": settings.head,
            "pooler": settings.pooler,
            "recipe": asdict(settings.recipe),
            "seed": settings.seed,
            **({"mdl": mdl} if inputs.cuts else {}),
        },
    )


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


def of_control(control: Control) -> dict[str, Any] | None:
    libraries = {"libraries": initialiser_versions()} if control.name == "random_encoder" else {}
    return None if control.name == "none" else asdict(control) | libraries
