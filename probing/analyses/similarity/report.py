"""The report's section on how alike each model's layers are to the base's."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from probing.analyses.similarity.result import (
    MEASURES,
    WITH_FLOORS,
    WITH_INTERVALS,
    ComparedLayer,
    ComparedRole,
    SimilarityResult,
)
from probing.analyses.similarity.summary import TITLES, layer_row, measure_cell, role_rows
from probing.errors import numbered
from probing.models.site import PART_TITLES, Part, naming_part
from probing.reporting import series
from probing.reporting.answer_parts import Effect, Source, Statement, Support, Topic, text_title
from probing.reporting.catalogue import GREY, Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import Condition, group_runs, lowest_seed_result
from probing.reporting.content import Missing, Panel, Point, Section, Series, Style, listed
from probing.reporting.head_maps import heat_maps
from probing.reporting.table import Cell, Table
from probing.runs.record import Run
from probing.runs.settings import ControlOptions

_ResultsByModel = dict[Style, SimilarityResult]
"""The comparisons on one text, by the style of the model that is compared with the base."""
_ResultsByText = dict[str, _ResultsByModel]

_ALIKE = 0.95
"""Two layers count as alike if their RSA reaches this."""
_FLOOR_STYLE = Style("shuffled tokens", GREY, "", ":")
_ROLE_STYLES = {
    "template": Style("template", GREY, "x", ":"),
    "system": Style("system", "#009E73", "D"),
    "user": Style("user", "#0072B2", "s"),
    "assistant": Style("assistant", "#D55E00", "o"),
}


def section(catalogue: Catalogue) -> Section:
    """Return the section, which has a figure for each measure with a panel for each text."""
    texts = group_runs(catalogue.of_kind(SimilarityResult))
    section = Section("How far each layer moved", conditions=texts)
    section.intro = (
        "Both models read the same text, and their activations are compared layer by layer. This "
        "shows where a model changed, but not whether it became better or worse."
    )
    by_text = {text.title: _results_by_model(catalogue, text) for text in texts}
    if not by_text:
        return section
    _add_figures(section, by_text, catalogue.base.name)
    _add_roles(section, by_text)
    _add_heads(section, by_text)
    section.parts.append(_table(by_text))
    for model in catalogue.others:
        if catalogue.is_last(model.key):
            for part in PART_TITLES:  # A verdict over texts must not also run over sites.
                _add_findings(section, model, by_text, part)

    compared = {style for results in by_text.values() for style in results}
    for text in texts:
        for model in catalogue.others:
            if model.style in compared and model.style not in by_text[text.title]:
                section.missing.append(_missing_run(catalogue, model, text))
    return section


def over_training(catalogue: Catalogue) -> Section:
    """Return the section that draws each layer's RSA with the base against training steps."""
    section = Section(series.TITLE, intro=series.INTRO)
    panels, findings = [], []
    for text in group_runs(catalogue.of_kind(SimilarityResult)):
        curves = _rsa_with_base(text, catalogue.base.key)
        panels += series.by_step_and_layer(catalogue, text.title, "RSA with the base", curves)
        top_layer = {model: points[-1].y - 1 for model, points in curves.items() if points}
        for training in catalogue.series:
            if training.last in top_layer and catalogue.base.key in training.steps:
                course = series.describe_course(training, top_layer, unit="", digits=3)
                clause = f"the top layer's change in RSA on {text_title(text.title)} {course}"
                findings.append(series.finding_on(catalogue, training, clause))
    section.findings = findings[: len(catalogue.series)]
    caption = "Bands are 95% intervals over groups of sentences."
    section.add_figure(
        "steps_similarity", "Similarity during the training", caption, panels, shares_scale=True
    )
    return section


def rsa_verdict(layers: Sequence[ComparedLayer], model: str, part: Part = "residual") -> str:
    """Return a sentence on the layers whose RSA with the base is below `_ALIKE` on any text.

    A layer counts as below, or as not below, only if its whole interval is.
    """
    below, undecided = _layers_below(layers)
    lowest, lowest_layer = min(
        (layer.rsa, layer.layer) for layer in layers if layer.rsa is not None
    )
    rsa = naming_part("RSA with the base", part)
    if below:
        return (
            f"{rsa} is clearly below {_ALIKE} at {numbered('layer', below)} of "
            f"{model}, and lowest at layer {lowest_layer}: {lowest:.2f}."
        )
    if undecided:
        return (
            f"There is too little text to say whether {rsa} reaches {_ALIKE} at "
            f"{numbered('layer', undecided)} of {model}. Its lowest estimate is "
            f"{lowest:.2f}."
        )
    return f"{rsa} is at least {_ALIKE} at every layer of {model}."


def _results_by_model(catalogue: Catalogue, text: Condition[SimilarityResult]) -> _ResultsByModel:
    """Return each model's result on one text, and add the unused runs to `catalogue.left_out`.

    Seeds draw overlapping samples of the text, so their intervals cannot be pooled. The lowest seed
    stands for them all.
    """
    runs_by_model: dict[Style, dict[int, Run[SimilarityResult]]] = {}
    for run in text.runs:
        catalogue.keep_unless_repeated(
            runs_by_model.setdefault(_style(catalogue, run.result), {}), run
        )
    for seeds in runs_by_model.values():
        catalogue.left_out += [
            f"{run.folder.name} is a further sample of {text.title}; the lowest seed is shown."
            for run in seeds.values()
            if run.result is not lowest_seed_result(seeds)
        ]
    # The catalogue has a series in the order of its steps. Controls and other pairs come last.
    rank = {model.style: number for number, model in enumerate(catalogue.others)}
    in_order = sorted(runs_by_model, key=lambda style: (rank.get(style, len(rank)), style.name))
    return {style: lowest_seed_result(runs_by_model[style]) for style in in_order}


def _style(catalogue: Catalogue, result: SimilarityResult) -> Style:
    """Return how a comparison is named and drawn: as the model in it that is not the base."""
    reference, compared = (catalogue.models[model.key] for model in result.models)
    if compared is catalogue.base and not result.control:
        reference, compared = compared, reference
    style = catalogue.style(compared.key, result.control.title if result.control else "")
    if reference is catalogue.base:
        return style
    return replace(style, name=f"{style.name}, against {reference.name}", line="-.")


def _points(result: SimilarityResult | ComparedRole, measure: str) -> list[Point]:
    """Return a point for each layer at which the measure is defined."""
    points = []
    for layer in result.layers:
        value = layer.by_measure().get(measure)
        if value is not None:
            points.append(Point(layer.layer, value, layer.interval(measure)))
    return points


def _rsa_with_base(
    text: Condition[SimilarityResult], base: ModelKey
) -> dict[ModelKey, list[Point]]:
    """Return each model's RSA with the base by layer, from its lowest seed. The base's own is 1."""
    curves = {}
    # The lowest seed comes last, and so replaces the others.
    for run in sorted(text.runs, key=lambda run: -run.result.config.seed):
        models = {model.key for model in run.result.models}
        if len(models) == 2 and base in models and not run.result.control:
            (other,) = models - {base}
            curves[other] = _points(run.result, "rsa")
            curves[base] = [Point(point.x, 1) for point in curves[other]]
    return curves


def _add_figures(section: Section, by_text: _ResultsByText, base: str) -> None:
    """Add a figure for each measure `WITH_INTERVALS`, and one for all those `WITH_FLOORS`."""
    for measure in WITH_INTERVALS:
        panels = []
        for text, results in by_text.items():
            curves = [Series(style, _points(result, measure)) for style, result in results.items()]
            panels.append(Panel(text, "layer", TITLES[measure], curves))
        title = TITLES[measure][0].upper() + TITLES[measure][1:]
        caption = (
            f"{title} between each model and {base}, on each text. 1 is unchanged. Bands are 95% "
            "intervals over groups of sentences."
        )
        section.add_figure(
            measure, f"{title} by layer and by text", caption, panels, shares_scale=True
        )
    section.add_figure(
        "alignment",
        "Further measures by layer",
        "The Procrustes distance is 0 if a rotation makes two layers equal; the others are 1 if "
        "nothing changed. Dotted lines show what unrelated activations would score: they are the "
        "same measure with one model's tokens shuffled.",
        [
            _panel_with_floors(text, results, measure)
            for text, results in by_text.items()
            for measure in WITH_FLOORS
        ],
    )


def _add_roles(section: Section, by_text: _ResultsByText) -> None:
    """Add a figure and a table of each role's similarity, if any text is of conversations."""
    panels, rows, values = [], [], []
    for text, results in by_text.items():
        for style, result in results.items():
            if not result.roles:
                continue
            curves = []
            for role, compared in result.roles.items():
                curves.append(Series(_ROLE_STYLES[role], _points(compared, "rsa")))
                for layer in compared.layers:
                    names = [text, style.name, role, str(layer.layer), f"{compared.tokens:,}"]
                    cells = [measure_cell(layer, measure) for measure in MEASURES]
                    rows.append([*map(Cell, names), *cells])
            title = f"{style.name}, {result.at_site(result.text_name)}"
            panels.append(Panel(title, "layer", "RSA", curves))
            values += [{"text": text, "model": style.name, **row} for row in role_rows(result)]
    if not panels:
        return
    caption = (
        "RSA with the base on each role's tokens, with 95% intervals. A base may never have been "
        "trained on the template's tokens, so they are left out of the other figures."
    )
    section.add_figure("rsa_by_role", "RSA by role", caption, panels, shares_scale=True)
    table = Table(
        "similarity_by_role",
        title="Similarity by role",
        caption="Against the base, with 95% intervals.",
        header=["text", "model", "role", "layer", "tokens", *MEASURES.values()],
        rows=rows,
        values=values,
        text_columns=4,
        is_folded=True,
    )
    section.parts.append(table)


def _add_heads(section: Section, by_text: _ResultsByText) -> None:
    """Add a heat map of each head's RSA, for each comparison with site=heads."""
    maps = {}
    for text, results in by_text.items():
        for style, result in results.items():
            heads = result.by_head().items()
            rsa = {head: scores.rsa for head, scores in heads if scores.rsa is not None}
            maps[f"{style.name}, {text}"] = rsa
    caption = "RSA between each head and the base's head of its number. 1 is unchanged."
    section.add_figure("rsa_by_head", "RSA by head", caption, heat_maps(maps, "{:.2f}".format))


def _panel_with_floors(text: str, results: _ResultsByModel, measure: str) -> Panel:
    """Return a panel of each model's curve of one measure, and of that curve's floor.

    The floor is the same measure with one model's tokens shuffled.
    """
    curves = []
    for style, result in results.items():
        curves.append(Series(style, _points(result, measure)))
        curves.append(Series(_FLOOR_STYLE, _points(result, f"{measure}_floor")))
    return Panel(text, "layer", TITLES[measure], curves)


def _table(by_text: _ResultsByText) -> Table:
    """Return the table of all measures, with a row for each text, model and layer."""
    rows, values = [], []
    for text, results in by_text.items():
        for style, result in results.items():
            for layer in result.layers:
                names = [Cell(text), Cell(style.name), Cell(str(layer.layer))]
                rows.append(names + [measure_cell(layer, measure) for measure in TITLES])
                values.append({"text": text, "model": style.name, **layer_row(layer)})
    return Table(
        "similarity",
        title="Similarity at each layer",
        caption="Against the base, with 95% intervals.",
        header=["text", "model", "layer", *TITLES.values()],
        rows=rows,
        values=values,
        text_columns=3,
        is_folded=True,
    )


def _add_findings(section: Section, model: ShownModel, by_text: _ResultsByText, part: Part) -> None:
    """Add a model's RSA at one site on each text to the findings, and a verdict to the opening."""
    clauses, by_role = [], []
    layers_by_text = {}
    for text, results in by_text.items():
        result = results.get(model.style)
        if result and result.config.part == part:
            clauses.append(f"on {text} is {_rsa_at_first_and_last_block(result)}")
            layers_by_text[text] = [layer for layer in result.layers if layer.rsa is not None]
            if result.roles:
                by_role.append(_lowest_rsa_by_role(result))
    if clauses:
        section.findings.append(f"RSA between {model.name} and the base {'; '.join(clauses)}.")
    section.findings += by_role
    layers = [layer for on_text in layers_by_text.values() for layer in on_text]
    if layers:
        section.findings.append(rsa_verdict(layers, model.name, part))
        section.statements.append(_statement(layers_by_text, model.name, part))


def _statement(layers_by_text: dict[str, list[ComparedLayer]], model: str, part: Part) -> Statement:
    """Say for the opening which layer is least like the base's, or that none is clearly unlike."""
    pairs = [(text, layer) for text, on_text in layers_by_text.items() for layer in on_text]
    text, lowest = min(pairs, key=lambda pair: pair[1].rsa or 0)
    rsa, text = lowest.rsa or 0, " ".join(map(text_title, text.split(" ")))
    place = naming_part(f"layer {lowest.layer}", part)
    similarity = f"{rsa:.2f}, on a scale (RSA) where 1 is unchanged"
    below, undecided = _layers_below([layer for _, layer in pairs])
    if below:
        return Statement(
            Topic.WHERE,
            model,
            claim=f"changed its activations most at {place}",
            figures=f"their similarity to the base's on {text} is {similarity}",
            evidence="rsa",
            source=Source.ACTIVATIONS,
            # The size ranks several models, of which the least similar comes first.
            effect=Effect(f"similarity (RSA) at {place}", 1 - rsa, lowest.rsa_interval, "", 2),
            brief=f"with an RSA of {rsa:.2f} on {text}",
            as_second=f"{place} changed most (RSA {rsa:.2f} on {text})",
        )
    claim, doubt = "stays close to its base in every layer", ""
    if undecided:
        claim = "is not shown to differ much from its base in any layer"
        doubt = (
            f"there is too little text to rule out a large change at {numbered('layer', undecided)}"
        )
    figures = f"the lowest similarity, at {place} on {text}, is {similarity}"
    return Statement(
        Topic.WHERE,
        model,
        claim,
        figures,
        "rsa",
        Support.NO_EFFECT,
        Source.ACTIVATIONS,
        doubt=doubt,
    )


def _layers_below(layers: Sequence[ComparedLayer]) -> tuple[list[int], list[int]]:
    """Return the layers whose RSA is below `_ALIKE` on some text, and those where it may be."""
    # A layer without an interval could lie anywhere in RSA's range.
    intervals = [(layer.layer, layer.rsa_interval or [-1, 1]) for layer in layers]
    below = {number for number, (_, high) in intervals if high < _ALIKE}
    undecided = {number for number, (low, _) in intervals if low < _ALIKE} - below
    return sorted(below), sorted(undecided)


def _lowest_rsa_by_role(result: SimilarityResult) -> str:
    """Return a sentence with each role's lowest RSA, and the layer that has it."""
    parts = []
    for role, compared in (result.roles or {}).items():
        points = _points(compared, "rsa")
        if points:
            lowest = min(points, key=lambda point: point.y)
            parts.append(f"{lowest.y:.2f} for {role} tokens (layer {lowest.x})")
    rsa = naming_part("RSA", result.config.part)
    return f"By role, the lowest {rsa} on {result.text_name} is {listed(parts)}."


def _rsa_at_first_and_last_block(result: SimilarityResult) -> str:
    """Return a phrase such as "0.990 at layer 1 (0.98 to 1.0) and 0.800 at layer 12 (...)"."""
    first_block = next(layer for layer in result.layers if layer.layer == 1)
    phrases = {}  # By layer, so that a model with one block gets one phrase.
    for layer in (first_block, result.layers[-1]):
        cell = measure_cell(layer, "rsa")
        detail = f" ({cell.detail})" if cell.detail else ""
        phrases[layer.layer] = f"{cell.text} at layer {layer.layer}{detail}"
    return " and ".join(phrases.values())


def _missing_run(
    catalogue: Catalogue, model: ShownModel, text: Condition[SimilarityResult]
) -> Missing:
    """Return the run that would compare a model with the base on a text that it lacks."""
    template = text.first.config
    config = replace(
        template,
        model=catalogue.base.in_place_of(template.model),
        other=model.in_place_of(template.other),
        control=ControlOptions(),
    )
    what = f"similarity on {text.title}, {model.name}"
    return Missing(what, asdict(config), [template.seed], "similarity")
