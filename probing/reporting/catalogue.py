"""All the runs of a report, sorted by condition, layer mode, model and control."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probing.errors import ProbingError
from probing.reporting.conditions import Condition, group_runs, probe_task, probe_terms
from probing.reporting.content import Missing, Style
from probing.reporting.models import Model, key_of, name_models
from probing.reporting.run import Run, Seeds
from probing.results.finding import find_records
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
        self.base, *self.others = self.models.values()
        self.left_out: list[str] = []
        self.conditions = group_runs(self.of_kind("edge", "tree"), probe_task, probe_terms)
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
                f"{run.folder.name} ({run_name(run.record)}) repeats {first.folder.name} with "
                "another precision or library, so only the latter counts."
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

    def missing(self, place: Place, seeds: list[int]) -> Missing:
        """The run that would fill a place, modelled on one of the same condition."""
        config: dict[str, Any] = dict(place.condition.runs[0].config)
        mode, _, layer = place.mode.partition(" ")
        config["probe"] = config["probe"] | {"mode": mode, "layer": int(layer) if layer else None}
        model = self.models[place.model]
        config["model"] = model.settings | {"max_length": config["model"]["max_length"]}
        config["control"] = vars(place.control)
        what = f"{place.condition.title}, {place.mode}, {self.style(model, place.control).name}"
        return Missing(what, config, seeds)


def control_of(run: Run) -> Control:
    control = run.config["control"]
    return NO_CONTROL if control["name"] == "none" else Control(**control)
