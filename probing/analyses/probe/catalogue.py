"""A report's probe runs, sorted by condition, layer mode, model and control."""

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

_PAPER_ORDER = (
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
    """Runs in one place differ only in their seed."""

    condition: Condition[ProbeResult]
    mode: Mode
    model: ModelKey
    control: Control = NO_CONTROL


class ProbeRuns:
    """Edge probes and tree probes share their tables."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, runs = catalogue, catalogue.of_kind(ProbeResult)
        self.base = catalogue.base
        self.conditions = group_runs(runs, _PAPER_ORDER)
        self._depths = {run.result.models[0].key: run.result.encoder.blocks for run in runs}
        self.others: list[ShownModel] = [x for x in catalogue.others if x.key in self._depths]
        """Those that were probed."""
        self._places: dict[Condition[ProbeResult], dict[Place, dict[int, Run[Any]]]] = {}
        for condition in self.conditions:
            places = self._places.setdefault(condition, {})
            for run in sorted(condition.runs, key=lambda run: len(run.result.models)):
                of = run.result
                place = Place(condition, of.mode, of.models[0].key, of.control)
                seeds = places.setdefault(place, {})
                # One that is run again for the sake of other models repeats nothing by mistake.
                if of.config.seed not in seeds or len(of.models) == 1:
                    catalogue.keep(seeds, run)

    @property
    def comparable(self) -> list[Condition[ProbeResult]]:
        return [condition for condition in self.conditions if condition.first.is_comparable]

    def at(self, place: Place) -> Seeds[Any]:
        return self._places[place.condition].get(place, {})

    def places(self, *conditions: Condition[ProbeResult]) -> Iterator[Place]:
        """Those that have runs: the base's first, and controls last."""
        order = {key: number for number, key in enumerate(self._catalogue.models)}
        for condition in conditions:
            yield from sorted(
                self._places[condition], key=lambda p: (astuple(p.control), order[p.model], p.mode)
            )

    def is_transferred(self, condition: Condition[ProbeResult], model: ModelKey) -> bool:
        """Whether the base's probe of each layer was also scored on that model."""
        keys = ([used.key for used in x.result.models] for x in condition.runs if x.result.layers)
        return any(home == self.base.key and model in others for home, *others in keys)

    def style(self, model: ModelKey, control: Control = NO_CONTROL) -> Style:
        return self._catalogue.style(model, control.title if control else "")

    def missing_in(self, row: Sequence[Place]) -> Iterator[Missing]:
        """What each place lacks of the first one's seeds."""
        seeds = set(self.at(row[0])) or {seed for place in row for seed in self.at(place)}
        for place in row:
            layer, lacking = place.mode.layer or 0, sorted(seeds - self.at(place).keys())
            if lacking and layer <= self._depths.get(place.model, layer):
                yield from self.missing([place], lacking)

    def missing(self, places: Sequence[Place], seeds: list[int]) -> list[Missing]:
        """The runs that would fill them. Some cannot be run, as a vector file's random encoder."""
        found = []
        for place in places:
            with suppress(ProbingError):
                found.append(self._missing(place, seeds))
        return found

    def may_be_tuned(self, model: ShownModel) -> bool:
        """Unless its runs show another depth than the base's."""
        return len({self._depths.get(x.key) for x in (model, self.base)} - {None}) < 2

    def _missing(self, place: Place, seeds: list[int]) -> Missing:
        """It is modelled on a run of the same condition."""
        first, model = place.condition.first, self._catalogue.models[place.model]
        settings = replace(
            first.config,
            probe=replace(first.config.probe, mode=place.mode.name, layer=place.mode.layer),
            model=model.in_place_of(first.config.model),
            control=ControlOptions(**asdict(place.control)),
            transfer=TransferOptions(first.config.transfer.data),
        )
        what = (
            f"{place.condition.title}, {place.mode}, {self.style(place.model, place.control).name}"
        )
        if first.versions["method"] != self._catalogue.methods[first.kind]:
            what += " (the others have another method version, so repeat them too)"
        return Missing(what, asdict(settings), seeds if first.depends_on_seed else seeds[:1])


@lru_cache(maxsize=1)
def probe_runs(catalogue: Catalogue) -> ProbeRuns:
    """Sorted once, for all the sections that need them."""
    return ProbeRuns(catalogue)


def chosen_layers(runs: Seeds[ProbeResult]) -> str:
    """Of runs with a probe for each layer: those that were best on dev."""
    layers = (run.result.best_layer for run in runs.values())
    return ", ".join(map(str, sorted({layer for layer in layers if layer is not None})))
