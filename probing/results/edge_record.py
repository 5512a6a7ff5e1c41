"""The contents of an edge probe's record."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

from probing import __version__
from probing.data.datamodule import TrainingBatches
from probing.encoder.features import Features, LiveFeatures
from probing.inputs import RunInputs
from probing.metrics import layers
from probing.metrics.edge import THRESHOLD, label_scores
from probing.plan import Plan
from probing.probes.learner import Learner
from probing.probes.scoring import Scored, Scorer
from probing.probes.training import batching_of
from probing.probes.views import ScalarMix
from probing.results import identity
from probing.results.record import Record

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numpy")


@dataclass(frozen=True)
class Fitted:
    """One probe of a run, with its scores on dev and test, and its code if there is one."""

    learner: Learner
    scored: Mapping[str, Scored]
    code: Record | None


def heading(inputs: RunInputs, run_id: str, scorer: Scorer) -> Record:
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
        "loss": "softmax" if scorer.softmax else "sigmoid",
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
        "scoring": {
            "labels": corpus.scored_labels,
            "threshold": None if scorer.softmax else THRESHOLD,
            "chosen_on": "dev",
            "chosen_by": "loss" if scorer.coding else "f1",
        },
        **({"control_of": identity.real_run_id(inputs)} if corpus.real else {}),
    }


def findings(plan: Plan, features: Features, fitted: Sequence[Fitted], best: Fitted) -> Record:
    inputs, train = plan.inputs, plan.tables["train"]
    batches = TrainingBatches(train, train.placed, batching_of(inputs.settings.recipe), 0)
    schedule = plan.schedule(batches.steps_per_epoch)
    if capped := [probe.learner for probe in fitted if not probe.learner.plateau.reached]:
        improving = any(learner.plateau.stale_checks < 2 for learner in capped)
        inputs.notes.add(
            "hit_step_cap",
            f"training stopped at its cap of {schedule.max_steps:,} steps while dev "
            f"{'was still improving' if improving else 'had not settled'}, "
            "so the score may be too low. Raise recipe.max_steps.",
            len(capped),
        )
    found = _of_probe(best)
    found["training"] |= {"steps_per_epoch": batches.steps_per_epoch, **asdict(schedule)}
    found["per_label"] = {
        name: {
            label: label_scores(*counts)
            for label, counts in zip(
                inputs.corpus.all_labels, of_split.counts.by_label.tolist(), strict=True
            )
        }
        for name, of_split in best.scored.items()
    }
    if inputs.settings.probe.is_per_layer:
        found["layers"] = [{"layer": n, **_of_probe(probe)} for n, probe in enumerate(fitted)]
        found["best_layer"] = next(n for n, probe in enumerate(fitted) if probe is best)
    if inputs.settings.probe.mode == "cumulative":
        found["mix"] = found["layers"][-1]["mix"]  # Its measures are defined on all the layers.
        found["cumulative"] = {
            name: _of_curve([layer["metrics"][name]["f1"] for layer in found["layers"]])
            for name in best.scored
        }
    found["precision"] = features.encoder.precision
    found["encoder"] = {
        "blocks": plan.architecture.blocks,
        "width": plan.architecture.width,
        "hub_commit": inputs.checkpoint.hub_commit,
        "device": features.encoder.device.type,
        "features": "live" if isinstance(features, LiveFeatures) else "stored",
        "normalized": plan.normalize,
    }
    return found | {"notes": inputs.notes.entries}


def _of_probe(probe: Fitted) -> Record:
    learner = probe.learner
    found: Record = {
        "metrics": {name: of_split.metrics() for name, of_split in probe.scored.items()},
        "training": {
            "steps": learner.steps,
            "best_step": learner.best_step,
            "converged": learner.plateau.reached,
            "history": learner.history,
        },
    }
    if isinstance(view := learner.best().view, ScalarMix):
        weights = view.weights().tolist()
        found["mix"] = {
            "weights": weights,
            "gamma": view.gamma.item(),
            "centre_of_gravity": layers.centre_of_gravity(weights),
            "kl_from_uniform": layers.kl_from_uniform(weights),
        }
    return found | ({"mdl": probe.code} if probe.code else {})


def _of_curve(scores: Sequence[float]) -> Record:
    differential = layers.differential_scores(scores)
    return {
        "differential": differential,
        "expected_layer": layers.expected_layer(scores),
        "kl_from_uniform": layers.kl_from_uniform(differential),
    }
