"""From fitted probes to a run's result and files."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from torch import Tensor

from probing import tensor_files
from probing.analyses.analysis import Job
from probing.analyses.probe.plan import Plan
from probing.analyses.probe.result import (
    Cumulative,
    FittedProbe,
    Mix,
    Training,
)
from probing.analyses.probe.summary import curve_point
from probing.data.datamodule import ProbeDataModule
from probing.errors import file_error, first_line
from probing.metrics import layers
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import Counts, Metric
from probing.probes.learner import Learner
from probing.probes.module import Fitting, OnCheck
from probing.probes.training import Schedule
from probing.probes.views import ScalarMix
from probing.runs import record
from probing.terminal import Notes

PROBE_FORMAT = 2
"""Format 1 has no tensors of a standardizer."""

AnyPlan = Plan[Any, Any, Any]


class HasMetrics(Protocol):
    """A scored split."""

    def metrics(self) -> Mapping[str, Any]: ...


S = TypeVar("S", bound=HasMetrics)


@dataclass(frozen=True)
class Kept:
    """A probe as its fitting left it."""

    merit: tuple[float, float]
    """How good it is on dev; higher is better."""
    training: Training
    tensors: Mapping[str, Tensor]
    further: Mapping[str, Any] = field(default_factory=dict)
    """What its analysis's result holds of it besides."""
    shortfall: str | None = None
    """Why it may lie below its best, if it has not converged."""

    @classmethod
    def of(
        cls, learner: Learner, fitting: Fitting, data: ProbeDataModule[Any], schedule: Schedule
    ) -> Self:
        """Of one that was trained by steps."""
        probe, further = learner.best(), {}
        if isinstance(view := probe.view, ScalarMix):
            weights = view.weights().tolist()
            measures = layers.centre_of_gravity(weights), layers.kl_from_uniform(weights)
            further["mix"] = Mix(weights, view.gamma.item(), *measures)
        training = Training(
            steps=learner.steps,
            best_step=learner.best_step,
            converged=learner.plateau.reached,
            history=learner.history,
            steps_per_epoch=data.training_batches.steps_per_epoch,
            **asdict(schedule),
        )
        state = "was still improving" if learner.plateau.stale_checks < 2 else "had not settled"
        shortfall = (
            f"training stopped at its cap of {schedule.max_steps:,} steps while dev {state}, "
            "so the score may be too low. Raise recipe.max_steps."
        )
        tensors = probe.state_dict() | fitting.standardize.tensors(view.layers)
        return cls(
            learner.merit, training, tensors, further, None if training.converged else shortfall
        )


def note_shortfalls(kept: Iterable[Kept], notes: Notes) -> None:
    """One caution for all the probes that have not converged."""
    if found := [probe.shortfall for probe in kept if probe.shortfall]:
        notes.add("hit_step_cap", max(found), len(found))


@dataclass(frozen=True)
class Fitted(Generic[S]):
    """One probe of a run, with its scores on dev and test."""

    kept: Kept
    scored: Mapping[str, S]
    counts: Mapping[str, Counts]

    @classmethod
    def each(
        cls, kept: Sequence[Kept], scored: Mapping[str, Sequence[S]], count: Callable[[S], Counts]
    ) -> list[Self]:
        found = []
        for number, probe in enumerate(kept):
            own = {split: of_split[number] for split, of_split in scored.items()}
            found.append(cls(probe, own, {split: count(x) for split, x in own.items()}))
        return found

    def fields(self, resampled: Sequence[Metric]) -> dict[str, Any]:
        """Of its `FittedProbe`."""
        return {
            "metrics": {split: of_split.metrics() for split, of_split in self.scored.items()},
            "intervals": intervals_of(resampled, self.counts),
            "training": self.kept.training,
            **self.kept.further,
        }


def curve_logger(plan: AnyPlan, job: Job) -> OnCheck:
    """Sends each check of dev to the run's logger."""
    per_layer = plan.settings.probe.is_per_layer
    return lambda number, point: job.log(curve_point(point, number if per_layer else None))


def findings(
    plan: AnyPlan,
    fitted: Sequence[Fitted[S]],
    best: Fitted[S],
    headline: Metric,
    resampled: Sequence[Metric],
    kind: type[FittedProbe] = FittedProbe,
) -> dict[str, Any]:
    """The fields that every `ProbeResult` has."""
    options, found = plan.settings.probe, best.fields(resampled)
    if options.is_per_layer:
        found["layers"] = [
            kind(layer=n, **probe.fields(resampled)) for n, probe in enumerate(fitted)
        ]
        found["best_layer"] = next(n for n, probe in enumerate(fitted) if probe.kept is best.kept)
    if options.mode == "cumulative":
        found["mix"] = found["layers"][-1].mix  # Its measures are defined on all the layers.
        found["cumulative"] = {
            split: _cumulative([layer.metrics[split][headline.name] for layer in found["layers"]])
            for split in best.scored
        }
    return found | plan.source.findings(plan.normalize)


def write_probes(
    folder: Path,
    plan: AnyPlan,
    job: Job,
    fitted: Sequence[Fitted[S]],
    best: Fitted[S],
    labels: Sequence[str] | None = None,
    unwritten: Collection[str] = (),
) -> None:
    """Their tensors, and their counts for each sentence but the `unwritten` ones."""

    def counts_of(probe: Fitted[S]) -> dict[str, Any]:
        return {
            split: {key: x for key, x in counts.items() if key not in unwritten}
            for split, counts in probe.counts.items()
        }

    settings = asdict(plan.settings)
    about = {
        "format": str(PROBE_FORMAT),
        "run_id": job.run_id,
        "labels": json.dumps(labels),
        "normalized": json.dumps(plan.normalize),
        **{key: json.dumps(settings[key]) for key in ("probe", "head", "pooler")},
    }
    files, counts = {_probe_file(None): best}, counts_of(best)
    if plan.settings.probe.is_per_layer:
        files |= {_probe_file(layer): probe for layer, probe in enumerate(fitted)}
        counts["layers"] = list(map(counts_of, fitted))
    for name, probe in files.items():
        tensor_files.write(folder / name, probe.kept.tensors, about)
    record.write_counts(folder, counts)


@contextmanager
def loading_probe(folder: Path, layer: int | None = None) -> Iterator[dict[str, Tensor]]:
    """The tensors of a run's chosen probe, or of a layer's. If they do not fit, it says so."""
    path = folder / _probe_file(layer)
    try:
        yield tensor_files.read(path, PROBE_FORMAT)[0]
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        cause = f"it cannot be loaded ({first_line(error)}). Repeat the run with force=true."
        raise file_error(path, None, cause) from error


def _probe_file(layer: int | None) -> str:
    return "probe.safetensors" if layer is None else f"probe.layer-{layer}.safetensors"


def _cumulative(scores: Sequence[float]) -> Cumulative:
    gains = layers.differential_scores(scores)
    return Cumulative(gains, layers.expected_layer(scores), layers.kl_from_uniform(gains))
