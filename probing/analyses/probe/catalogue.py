"""An index of a report's probe runs, by condition, layer mode, model and control."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from typing import Any

from probing.analyses.controls import NO_CONTROL, Control
from probing.analyses.probe.result import Mode, ProbeResult
from probing.analyses.probe.settings import TransferOptions
from probing.errors import ProbingError
from probing.reporting.catalogue import Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import Condition, Seeds, group_runs
from probing.reporting.content import Missing, Style
from probing.runs.record import Run
from probing.runs.settings import ControlOptions

_TASKS_IN_PAPER_ORDER = (
    "pos",
    "constituents",
    "dependencies",
    "entities",
    "srl",
    "coref",
    "spr",
    "relations",
)


@dataclass(frozen=True)
class Place:
    """The address of a group of runs that differ only in their seed, such as a table's cell."""

    condition: Condition[ProbeResult]
    mode: Mode
    model: ModelKey
    control: Control = NO_CONTROL


class ProbeRuns:
    """The runs of all kinds of probe in a report, which can be looked up by their `Place`."""

    def __init__(self, catalogue: Catalogue) -> None:
        runs = catalogue.of_kind(ProbeResult)
        self._catalogue = catalogue
        self._depths = {run.result.models[0].key: run.result.encoder.blocks for run in runs}
        self._hidden_sizes = {
            run.result.models[0].key: run.result.encoder.width
            for run in runs
            if run.result.config.part != "heads"  # Such a run's width is that of one head.
        }
        self.base = catalogue.base
        self.others = [model for model in catalogue.others if model.key in self._depths]
        """The models besides the base that were probed."""
        self.conditions = group_runs(runs, _TASKS_IN_PAPER_ORDER)
        self._runs = {condition: self._index(condition) for condition in self.conditions}

    @property
    def comparable(self) -> list[Condition[ProbeResult]]:
        """The conditions whose scores belong in the tables that set models side by side."""
        return [condition for condition in self.conditions if condition.first.is_comparable]

    def at(self, place: Place) -> Seeds[Any]:
        """Return the runs at a place, by their seed. The mapping is empty if there are none."""
        return self._runs[place.condition].get(place, {})

    def places(self, *conditions: Condition[ProbeResult]) -> Iterator[Place]:
        """Yield each condition's places that have runs: the base's first, and controls last."""
        rank = {key: number for number, key in enumerate(self._catalogue.models)}
        for condition in conditions:
            yield from sorted(
                self._runs[condition],
                key=lambda place: (astuple(place.control), rank[place.model], place.mode),
            )

    def is_transferred(self, condition: Condition[ProbeResult], model: ModelKey) -> bool:
        """Return whether the base's probe of each layer was also scored on that model."""
        for run in condition.runs:
            trained_on, *scored_on = (used.key for used in run.result.models)
            if run.result.layers and trained_on == self.base.key and model in scored_on:
                return True
        return False

    def may_be_tuned(self, model: ShownModel) -> bool:
        """Return whether a model may be tuned from the base. It is not if their shapes differ."""
        for sizes in (self._depths, self._hidden_sizes):
            size, base_size = sizes.get(model.key), sizes.get(self.base.key)
            if size and base_size and size != base_size:
                return False
        return True

    def style(self, model: ModelKey, control: Control = NO_CONTROL) -> Style:
        """Return how a model, or a control on it, is named and drawn."""
        return self._catalogue.style(model, control.title if control else "")

    def missing_in(self, row: Sequence[Place]) -> Iterator[Missing]:
        """Yield the runs that would give each place of a row all the seeds of the first place.

        If the first place has no runs, the seeds are those of the whole row.
        """
        seeds = set(self.at(row[0])) or {seed for place in row for seed in self.at(place)}
        for place in row:
            layer = place.mode.layer or 0
            has_that_layer = layer <= self._depths.get(place.model, layer)
            lacking = sorted(seeds - self.at(place).keys())
            if lacking and has_that_layer:
                yield from self.missing([place], lacking)

    def missing(self, places: Sequence[Place], seeds: list[int]) -> list[Missing]:
        """Return the runs that would fill these places on these seeds.

        Those that cannot be run are left out, such as the random encoder of a file of activations.
        """
        runs = []
        for place in places:
            with suppress(ProbingError):
                runs.append(self._missing_run(place, seeds))
        return runs

    def _index(self, condition: Condition[ProbeResult]) -> dict[Place, dict[int, Run[Any]]]:
        """Return a condition's runs by place and seed. Of two with one seed, the plainer counts."""
        index: dict[Place, dict[int, Run[Any]]] = {}
        for run in sorted(condition.runs, key=lambda run: len(run.result.models)):
            result = run.result
            place = Place(condition, result.mode, result.models[0].key, result.control)
            seeds = index.setdefault(place, {})
            # A probe that was trained again to be tried on other models is no mistaken repeat.
            if result.config.seed not in seeds or len(result.models) == 1:
                self._catalogue.keep_unless_repeated(seeds, run)
        return index

    def _missing_run(self, place: Place, seeds: list[int]) -> Missing:
        """Return the run for one place, with its other settings from a run of its condition."""
        template = place.condition.first
        config = replace(
            template.config,
            probe=replace(template.config.probe, mode=place.mode.name, layer=place.mode.layer),
            model=self._catalogue.models[place.model].in_place_of(template.config.model),
            control=ControlOptions(**asdict(place.control)),
            transfer=TransferOptions(template.config.transfer.data),
        )
        name = self.style(place.model, place.control).name
        what = f"{place.condition.title}, {place.mode}, {name}"
        if template.versions["method"] != self._catalogue.methods[template.kind]:
            what += " (the others have another method version, so repeat them too)"
        return Missing(what, asdict(config), seeds if template.depends_on_seed else seeds[:1])


@lru_cache(maxsize=1)
def probe_runs(catalogue: Catalogue) -> ProbeRuns:
    """Return the index of a report's probe runs. It is built once for all the sections."""
    return ProbeRuns(catalogue)


def chosen_layers(runs: Seeds[ProbeResult]) -> str:
    """Return the layers that dev chose on any seed, such as "7, 8", or "" if it had no choice."""
    layers = {run.result.best_layer for run in runs.values()}
    return ", ".join(map(str, sorted(layer for layer in layers if layer is not None)))


def probe_layers(result: ProbeResult) -> Sequence[int | None]:
    """Return the layer of each of a run's probes, or only None if it has a single probe."""
    return result.layer_numbers or [None]
