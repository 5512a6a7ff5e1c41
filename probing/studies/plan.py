"""What a study will run, and roughly how much time and disk that takes."""

from collections import defaultdict
from dataclasses import dataclass, field

from probing import environment
from probing.analyses.analysis import Forecast
from probing.errors import Inapplicable
from probing.pipeline import folder_of, prepare
from probing.runs.record import FILE_NAME
from probing.store.store import FeatureStore, readable_size
from probing.studies.jobs import Study
from probing.terminal import Notes, messages, print_table, results, shown_time

_SECONDS_TO_START_AND_WRITE = 3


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
    # A forecast serves for every seed and model, which have about the same size.
    costs, forecasts = defaultdict[str, _Cost](_Cost), dict[str, Forecast]()
    for job in study.jobs:
        cost = costs[job.encoder]
        cost.jobs += 1
        try:
            analysis, inputs = prepare(job.settings, study.loaders, Notes(silent=True))
        except Inapplicable:  # It says so when its turn comes.
            continue
        if not job.settings.force and (folder_of(inputs.setup) / FILE_NAME).is_file():
            cost.finished += 1
        elif forecast := forecasts.get(job.what) or analysis.forecast(inputs):
            forecasts[job.what] = forecast
            new = sum(count for key, count in forecast.pieces.items() if key not in cost.encoded)
            cost.encoded |= forecast.pieces.keys()
            cost.seconds += forecast.training_seconds + new * forecast.piece_seconds
            cost.seconds += _SECONDS_TO_START_AND_WRITE
            cost.size += new * forecast.piece_bytes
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
