"""What the records of edge probes and of tree probes share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from probing.encoder import lineage
from probing.encoder.features import Features, LiveFeatures
from probing.metrics import layers
from probing.probes.learner import Learner
from probing.probes.module import OnCheck
from probing.probes.views import ScalarMix
from probing.results.identity import versions
from probing.results.record import Record
from probing.results.tables import curve_point
from probing.runs import identity
from probing.runs.inputs import RunInputs
from probing.runs.keeping import Job
from probing.runs.plan import Plan


class HasMetrics(Protocol):
    def metrics(self) -> Mapping[str, Any]: ...


S = TypeVar("S", bound=HasMetrics)


@dataclass(frozen=True)
class Fitted(Generic[S]):
    """One probe of a run, with its scores on dev and test, and its code if there is one."""

    learner: Learner
    scored: Mapping[str, S]
    code: Record | None

    @classmethod
    def each(
        cls,
        learners: Sequence[Learner],
        scored: Mapping[str, Sequence[S]],
        codes: Sequence[Record] | None = None,
    ) -> list[Self]:
        return [
            cls(learner, {name: of[n] for name, of in scored.items()}, codes[n] if codes else None)
            for n, learner in enumerate(learners)
        ]


def heading(kind: str, inputs: RunInputs, run_id: str) -> Record:
    """What is known before the run."""
    corpus = inputs.corpus
    return {
        "kind": kind,
        "run_id": run_id,
        "config": asdict(inputs.settings),
        "fingerprints": identity.content_fingerprints(inputs),
        "versions": versions(kind),
        "lineage": lineage.read(inputs.checkpoint, inputs.notes),
        "data": {
            "corpus": corpus.origin.name,
            "description": corpus.origin.description,
            "used_by_paper": corpus.origin.used_by_paper,
            "sentences": {name: split.sentences for name, split in corpus.splits.items()},
            "records": {name: len(split.examples) for name, split in corpus.splits.items()},
            "targets": {name: split.targets for name, split in corpus.splits.items()},
        },
    }


def curve_logger(inputs: RunInputs, job: Job) -> OnCheck:
    per_layer = inputs.settings.probe.is_per_layer
    return lambda number, point: job.tracker.log(curve_point(point, number if per_layer else None))


def findings(
    plan: Plan[Any, Any],
    features: Features,
    fitted: Sequence[Fitted[S]],
    best: Fitted[S],
    headline: str,
) -> Record:
    inputs, data = plan.inputs, plan.data()
    schedule = plan.schedule(data)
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
    found["training"] |= {
        "steps_per_epoch": data.training_batches.steps_per_epoch,
        **asdict(schedule),
    }
    if inputs.settings.probe.is_per_layer:
        found["layers"] = [{"layer": n, **_of_probe(probe)} for n, probe in enumerate(fitted)]
        found["best_layer"] = next(n for n, probe in enumerate(fitted) if probe is best)
    if inputs.settings.probe.mode == "cumulative":
        found["mix"] = found["layers"][-1]["mix"]  # Its measures are defined on all the layers.
        found["cumulative"] = {
            name: _of_curve([layer["metrics"][name][headline] for layer in found["layers"]])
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


def _of_probe(probe: Fitted[S]) -> Record:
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
