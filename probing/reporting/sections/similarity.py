"""RSA and CKA, by layer and by text."""

from dataclasses import replace
from typing import Any

from probing.reporting.catalogue import Catalogue, control_of
from probing.reporting.conditions import group_runs
from probing.reporting.content import Cell, Panel, Point, Section, Series, Style, Table
from probing.reporting.models import key_of
from probing.reporting.run import Run, any_of

_MEASURES = {"rsa": "RSA", "cka_debiased": "debiased CKA"}


def section(catalogue: Catalogue) -> Section:
    found = Section("Representational similarity")
    texts = group_runs(catalogue.of_kind("similarity"))
    found.conditions += texts
    shown: dict[str, dict[Style, Run]] = {}
    for text in texts:
        pairs: dict[Style, dict[int, Run]] = {}
        for run in text.runs:
            catalogue.keep(pairs.setdefault(_style(catalogue, run), {}), run)
        # Seeds draw overlapping samples of one text, so their intervals cannot be pooled.
        shown[text.title] = {style: any_of(pairs[style]) for style in sorted(pairs, key=str)}
        catalogue.left_out += [
            f"{run.folder.name} is a further sample of {text.title}; the lowest seed is shown."
            for seeds in pairs.values()
            for run in seeds.values()
            if run is not any_of(seeds)
        ]
    for measure, name in _MEASURES.items():
        panels = [
            Panel(title, "layer", name, [_series(style, run, measure) for style, run in of.items()])
            for title, of in shown.items()
        ]
        caption = (
            f"{name[0].upper()}{name[1:]} between each model and {catalogue.base.name}, on each "
            "text. 1 is unchanged. Bands are 95% intervals over groups of sentences."
        )
        found.add_figure(
            measure, f"{name[0].upper()}{name[1:]} by layer and by text", caption, panels, True
        )
    if shown:
        found.parts.append(_table(shown))
        found.findings = _findings(shown, catalogue)
    return found


def _style(catalogue: Catalogue, run: Run) -> Style:
    first, second = (catalogue.models[key_of(run, role)] for role in ("model", "other"))
    if second is catalogue.base and control_of(run).name == "none":
        first, second = second, first
    style = catalogue.style(second, control_of(run))
    if first is catalogue.base:
        return style
    return replace(style, name=f"{style.name}, against {first.name}", line="-.")


def _series(style: Style, run: Run, measure: str) -> Series:
    layers = (layer for layer in run.record["layers"] if layer[measure] is not None)
    return Series(style, [Point(x["layer"], x[measure], x[f"{measure}_interval"]) for x in layers])


def _cell(layer: dict[str, Any], measure: str) -> Cell:
    if layer[measure] is None:
        return Cell("–", "undefined")
    ends = layer.get(f"{measure}_interval")
    return Cell(f"{layer[measure]:.3f}", f"{ends[0]:.3f} to {ends[1]:.3f}" if ends else "")


def _table(shown: dict[str, dict[Style, Run]]) -> Table:
    rows, values, measures = [], [], ("rsa", "cka", "cka_debiased")
    for text, of_text in shown.items():
        for style, run in of_text.items():
            for layer in run.record["layers"]:
                names = {"text": text, "model": style.name, "layer": layer["layer"]}
                rows.append(
                    [*(Cell(str(x)) for x in names.values()), *(_cell(layer, m) for m in measures)]
                )
                ends = {
                    f"{measure}_{side}": end
                    for measure in _MEASURES
                    for side, end in zip(
                        ("low", "high"), layer[f"{measure}_interval"] or (None, None), strict=True
                    )
                }
                values.append(names | {measure: layer[measure] for measure in measures} | ends)
    header = ["text", "model", "layer", "RSA", "CKA", "debiased CKA"]
    caption = "Against the base, with 95% intervals."
    return Table("similarity", "Similarity at each layer", caption, header, rows, values, 3, True)


def _findings(shown: dict[str, dict[Style, Run]], catalogue: Catalogue) -> list[str]:
    findings = []
    for model in catalogue.others:
        parts = []
        for text, of_text in shown.items():
            if run := of_text.get(model.style):
                cells = [
                    (x["layer"], _cell(x, "rsa"))
                    for x in (run.record["layers"][1], run.record["layers"][-1])
                ]
                at = [
                    f"{c.text} at layer {n}" + f" ({c.detail})" * bool(c.detail)
                    for n, c in dict(cells).items()
                ]
                parts.append(f"on {text} is {' and '.join(at)}")
        if parts:
            findings.append(f"RSA between {model.name} and the base {'; '.join(parts)}.")
    return findings
