"""Put a report together from the runs in a folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Figure, Missing, Section, Table
from probing.reporting.sections import (
    codelength,
    finetuning,
    labels,
    layers,
    provenance,
    scores,
    selectivity,
    similarity,
)

_SECTIONS = (scores, codelength, layers, selectivity, similarity, finetuning, labels)


@dataclass(frozen=True)
class Report:
    title: str
    findings: list[str]
    cautions: list[str]
    sections: list[Section]
    commands: dict[str, str]
    """For each missing cell, the command that fills it."""
    methods: set[str]
    unreadable: list[str]

    def parts(self) -> Iterator[Table | Figure]:
        return (part for section in self.sections for part in section.parts)


def assemble(root: Path, base: str | None, command_for: Callable[[Missing], str]) -> Report:
    catalogue = Catalogue(root, base)
    sections: list[Section] = [module.section(catalogue) for module in _SECTIONS]
    conditions = catalogue.conditions + [c for section in sections for c in section.conditions]
    sections.append(provenance.section(catalogue, conditions))
    name, fields = catalogue.base.name, [run.fields for run in catalogue.runs]
    return Report(
        f"What changed from {name}" if catalogue.others else f"What {name} knows",
        [finding for section in sections for finding in section.findings],
        provenance.cautions(catalogue) + [x for section in sections for x in section.cautions],
        [section for section in sections if section.parts],
        {cell.what: command_for(cell) for section in sections for cell in section.missing},
        {of[key] for of in fields for key in ("kind", "control_name")}
        | {"mdl" for of in fields if of["is_mdl"]},
        catalogue.unreadable,
    )
