"""How much more a probe learns of real labels than of random ones."""

from dataclasses import replace

from probing.reporting import content
from probing.reporting.catalogue import NO_CONTROL, Catalogue
from probing.reporting.content import Cell, Section, Table
from probing.reporting.run import any_of, difference, mean_score, shared_seeds


def section(catalogue: Catalogue) -> Section:
    found, rows, values = Section("Selectivity"), [], []
    for place in catalogue.places(*catalogue.conditions):
        if place.control.name != "random_labels":
            continue
        of_real = replace(place, control=NO_CONTROL)
        real, control = catalogue.at(of_real), catalogue.at(place)
        found.missing += catalogue.missing_in([place, of_real])
        if not (seeds := shared_seeds(real, control)):
            continue
        real, control = ({seed: runs[seed] for seed in seeds} for runs in (real, control))
        for layer in range(len(any_of(real).record.get("layers", ()))) or [None]:
            names = {
                "task": place.condition.title + ", dev" * (any_of(real).split == "dev"),
                "model": catalogue.models[place.model].name,
                "mode": place.mode + f", layer {layer}" * (layer is not None),
                "draw": str(place.control.seed),
            }
            on_real, on_control = (mean_score(runs, "accuracy", layer) for runs in (real, control))
            gap = difference(real, control, "accuracy", layer)
            scores = [
                *map(content.score_cell, (on_real, on_control)),
                content.score_cell(gap, True),
            ]
            rows.append([*map(Cell, names.values()), *scores])
            values.append(
                {**names, "seeds": len(seeds)}
                | content.score_values("real", on_real)
                | content.score_values("control", on_control)
                | content.score_values("selectivity", gap, signed=True)
            )
    if rows:
        header = ["task", "model", "mode", "draw", "real labels", "random labels", "selectivity"]
        caption = (
            "Accuracy in percent, with 95% intervals. They hold for this draw of the random "
            "labels (control.seed), and draws can differ by more."
        )
        title = "Real against random labels"
        found.parts.append(Table("selectivity", title, caption, header, rows, values, 4))
    return found
