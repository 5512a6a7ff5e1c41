"""All the runs of a report, sorted by condition, layer mode, model and control."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from probing.errors import ProbingError
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import Missing, Style
from probing.reporting.models import Model, key_of, name_models
from probing.reporting.run import Run, Seeds
from probing.results.finding import find_records
from probing.results.identity import METHOD_VERSIONS
from probing.results.naming import run_name

_GREY = "#808080"


@dataclass(frozen=True, order=True)
class Control:
    name: str = "none"
    seed: int = 0
    keep_embeddings: bool = False

    @property
    def title(self) -> str:
        kept = ", trained embeddings" * self.keep_embeddings
        return self.name.replace("_", " ") + kept + f", draw {self.seed}" * bool(self.seed)


NO_CONTROL = Control()


@dataclass(frozen=True)
class Place:
    """Runs in one place differ only in their seed."""

    condition: Condition
    mode: str
    model: tuple[str, str]
    control: Control = NO_CONTROL


class Catalogue:
    def __init__(self, root: Path, base: str | None) -> None:
        found = find_records(root)
        if not found.records:
            cause = found.unreadable[0] if found.unreadable else "Run a probe or a study first."
            raise ProbingError(f"{root} holds no finished run. {cause}")
        self.unreadable = found.unreadable
        self.runs = [Run(record, folder) for folder, record in found.records.items()]
        self.models = name_models(self.runs, base)
        self.is_base_inferred = base is None and len(self.models) > 1
        self.base, *self.others = self.models.values()
        self.left_out: list[str] = []
        self.conditions = group_runs(self.of_kind("edge", "tree"))
        self._places: dict[Condition, dict[Place, dict[int, Run]]] = {}
        for condition in self.conditions:
            places = self._places.setdefault(condition, {})
            for run in condition.runs:
                place = Place(condition, run.fields["mode"], key_of(run), control_of(run))
                self.keep(places.setdefault(place, {}), run)

    def keep(self, seeds: dict[int, Run], run: Run) -> None:
        """A second run with the same seed is no second observation."""
        if (first := seeds.setdefault(run.config["seed"], run)) is not run:
            self.left_out.append(
                f"{run.folder.name} ({run_name(run.record)}) repeats {first.folder.name} on "
                "the same seed, so only the latter counts."
            )

    def of_kind(self, *kinds: str) -> list[Run]:
        return [run for run in self.runs if run.record["kind"] in kinds]

    def conditions_with(self, is_mdl: bool) -> list[Condition]:
        return [c for c in self.conditions if c.runs[0].fields["is_mdl"] == is_mdl]

    def at(self, place: Place) -> Seeds:
        return self._places[place.condition].get(place, {})

    def places(self, *conditions: Condition) -> Iterator[Place]:
        """Those that have runs: the base's first, and controls last."""
        order = {key: number for number, key in enumerate(self.models)}
        for condition in conditions:
            yield from sorted(
                self._places[condition], key=lambda p: (p.control, order[p.model], p.mode)
            )

    def style(self, model: Model, control: Control = NO_CONTROL) -> Style:
        if control == NO_CONTROL:
            return model.style
        if model is self.base:
            return Style(control.title, _GREY, "x", "--")
        return replace(model.style, name=f"{model.name}, {control.title}", line="--")

    def lexical_style(self) -> Style:
        return Style("lexical", _GREY, "+", ":")

    @cached_property
    def depths(self) -> dict[tuple[str, str], int]:
        """Of the models that were probed."""
        return {key_of(r): r.record["encoder"]["blocks"] for r in self.of_kind("edge", "tree")}

    @property
    def probed_others(self) -> list[Model]:
        return [model for model in self.others if model.key in self.depths]

    def missing_in(self, row: Sequence[Place]) -> Iterator[Missing]:
        """What each place lacks of the first one's seeds."""
        seeds = set(self.at(row[0])) or {seed for place in row for seed in self.at(place)}
        for place in row:
            layer = int(place.mode.partition(" ")[2] or 0)
            lacking = sorted(seeds - self.at(place).keys())
            if lacking and layer <= self.depths.get(place.model, layer):
                yield self._missing(place, lacking)

    def _missing(self, place: Place, seeds: list[int]) -> Missing:
        """The run that would fill a place, modelled on one of the same condition."""
        config: dict[str, Any] = dict(place.condition.runs[0].config)
        mode, _, layer = place.mode.partition(" ")
        config["probe"] = config["probe"] | {"mode": mode, "layer": int(layer) if layer else None}
        model = self.models[place.model]
        config["model"] = model.settings | {"max_length": config["model"]["max_length"]}
        config["control"] = vars(place.control)
        what = f"{place.condition.title}, {place.mode}, {self.style(model, place.control).name}"
        record = place.condition.runs[0].record
        if record["versions"]["method"] != METHOD_VERSIONS[record["kind"]]:
            what += " (the others have another method version, so repeat them too)"
        return Missing(what, config, seeds)


def control_of(run: Run) -> Control:
    control = run.config["control"]
    return NO_CONTROL if control["name"] == "none" else Control(**control)
