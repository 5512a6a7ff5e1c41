"""What a study will run, and roughly how much time and disk that takes."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from probing import environment
from probing.data.texts import load_texts
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.store import FeatureStore, readable_size
from probing.results import record
from probing.runs import identity
from probing.runs.inputs import RunInputs
from probing.runs.keeping import folder_of
from probing.runs.similarity.compare import Comparison
from probing.runs.similarity.settings import SimilaritySettings
from probing.runs.study.jobs import Study
from probing.runs.train import prefix_of
from probing.settings import RunSettings, TrainSettings
from probing.terminal import Notes, messages, print_table, results, shown_time

_SECONDS_TO_START_AND_WRITE = 3


@dataclass(frozen=True)
class _Forecast:
    """Of one probe. It serves for every seed and model, which have about the same size."""

    pieces: dict[int, int]
    """Of each input, by its hash, since tasks share sentences."""
    piece_seconds: float
    piece_bytes: float
    training_seconds: float
    fits_budget: bool

    @classmethod
    def of(cls, inputs: RunInputs) -> Self:
        # These import torch, which a finished study does not need.
        from probing.preview.estimate import estimate
        from probing.runs.edge.plan import EdgePlan
        from probing.runs.tree.plan import TreePlan

        plan = TreePlan(inputs) if inputs.settings.task.is_tree else EdgePlan(inputs)
        pieces, found = {hash(ids): len(ids) for ids in plan.request.sequences}, estimate(plan)
        size = found.total_bytes / sum(pieces.values())
        return cls(pieces, found.piece_seconds, size, found.training_seconds, found.fits_budget)


@dataclass
class _Cost:
    jobs: int = 0
    finished: int = 0
    seconds: float = 0
    size: float = 0
    encoded: set[int] = field(default_factory=set)


def print_plan(study: Study) -> None:
    """Reads all the data, so that a bad file stops the study before anything is computed."""
    messages.print("Planning")
    costs, forecasts = defaultdict[str, _Cost](_Cost), dict[str, _Forecast]()
    for job in study.jobs:
        cost = costs[job.encoder]
        cost.jobs += 1
        if isinstance(job.settings, SimilaritySettings):
            models = (study.base_checkpoint, job.checkpoint)
            _add_comparison(job.settings, models, list(forecasts.values()), cost)
        elif inputs := _unfinished(study, job.settings, job.checkpoint):
            forecast = forecasts[job.what] = forecasts.get(job.what) or _Forecast.of(inputs)
            new = sum(count for key, count in forecast.pieces.items() if key not in cost.encoded)
            cost.encoded |= forecast.pieces.keys()
            cost.seconds += forecast.training_seconds + new * forecast.piece_seconds
            cost.seconds += _SECONDS_TO_START_AND_WRITE
            cost.size += new * forecast.piece_bytes
        else:
            cost.finished += 1
    rows = [
        [name, f"{c.jobs}", f"{c.finished}", shown_time(c.seconds), readable_size(int(c.size))]
        for name, c in costs.items()
    ]
    print_table(["encoder", "jobs", "finished", "time, roughly", "features, at most"], rows)
    budget = FeatureStore(environment.cache_dir(), study.settings.cache.budget_gb).budget()
    results.print(
        f"In all, roughly {shown_time(sum(cost.seconds for cost in costs.values()))}. The feature "
        f"store stays within {readable_size(budget)}, by dropping what was used longest ago."
    )
    if too_large := [what for what, forecast in forecasts.items() if not forecast.fits_budget]:
        results.print(
            f"Caution: the features of {len(too_large)} probes, such as {too_large[0]}, do not fit "
            "that, so their encoder runs at every step. Raise cache.budget_gb if the disk allows.",
            style="yellow",
        )


def _unfinished(study: Study, settings: TrainSettings, checkpoint: Checkpoint) -> RunInputs | None:
    notes = Notes(silent=True)
    corpus = study.corpora(settings.task, settings.data, notes)
    inputs = RunInputs.of(settings, corpus, checkpoint, study.build, notes)
    return None if _is_finished(settings, prefix_of(settings), identity.run_id(inputs)) else inputs


def _add_comparison(
    settings: SimilaritySettings,
    models: tuple[Checkpoint, Checkpoint],
    probes: list[_Forecast],
    cost: _Cost,
) -> None:
    notes = Notes(silent=True)
    texts = load_texts(settings.text, settings.plain_text, settings.encoding, notes)
    comparison = Comparison(settings, texts, models, notes)
    if _is_finished(settings, comparison.prefix, comparison.run_id):
        cost.finished += 1
    elif probes:
        words = sum(len(part) for text in texts.texts for part in text)
        pieces = 2 * min(words, settings.pool * (settings.sample_size or words))
        cost.seconds += pieces * max(probe.piece_seconds for probe in probes)
        cost.size += pieces * max(probe.piece_bytes for probe in probes)


def _is_finished(settings: RunSettings, prefix: str, run_id: str) -> bool:
    return not settings.force and (folder_of(settings, prefix, run_id) / record.FILE_NAME).is_file()
