"""The contents of an edge probe's record."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version

from probing import __version__
from probing.data.corpus import Corpus
from probing.inputs import RunInputs
from probing.metrics.edge import THRESHOLD, label_scores
from probing.probes.learner import Learner
from probing.probes.scoring import Scored
from probing.probes.views import ScalarMix
from probing.results import identity
from probing.results.record import Record

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numpy")


def heading(inputs: RunInputs, run_id: str) -> Record:
    """What is known before the run."""
    corpus = inputs.corpus
    return {
        "kind": "edge",
        "run_id": run_id,
        "config": asdict(inputs.settings),
        "fingerprints": identity.content_fingerprints(inputs),
        "versions": {
            "probing": __version__,
            "method": identity.METHOD_VERSION,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        "loss": "sigmoid",
        "data": {
            "corpus": corpus.origin.name,
            "description": corpus.origin.description,
            "used_by_paper": corpus.origin.used_by_paper,
            "labels": corpus.labels,
            "spans": corpus.spans,
            "multi_label": corpus.multi_label,
            "sentences": {name: split.sentences for name, split in corpus.splits.items()},
            "records": {name: len(split.examples) for name, split in corpus.splits.items()},
            "targets": {name: split.targets for name, split in corpus.splits.items()},
        },
        "scoring": {"labels": corpus.scored_labels, "threshold": THRESHOLD, "chosen_on": "dev"},
    }


def findings(corpus: Corpus, learner: Learner, scored: Mapping[str, Scored]) -> Record:
    found: Record = {
        "metrics": {name: of_split.metrics() for name, of_split in scored.items()},
        "per_label": {
            name: {
                label: label_scores(*counts)
                for label, counts in zip(
                    corpus.all_labels, of_split.counts.by_label.tolist(), strict=True
                )
            }
            for name, of_split in scored.items()
        },
        "training": {
            "steps": learner.steps,
            "best_step": learner.best_step,
            "converged": learner.plateau.reached,
            "history": learner.history,
        },
    }
    if isinstance(view := learner.best().view, ScalarMix):
        found["mix"] = {"weights": view.weights().tolist(), "gamma": view.gamma.item()}
    return found
