"""Describe a finished comparison of two models' layers."""

from collections.abc import Iterable, Mapping, Sequence

from probing.analyses.similarity.result import (
    MEASURES,
    WITH_FLOORS,
    WITH_INTERVALS,
    CkaMatrix,
    ComparedLayer,
    ComparedRole,
    SimilarityResult,
)
from probing.errors import numbered
from probing.metrics.units import Quantity
from probing.models.site import PART_METHODS, Site, site_label
from probing.reporting.curves import draw_curve
from probing.reporting.head_maps import head_table
from probing.reporting.suggested_command import NextStep, report_step, study_step
from probing.reporting.summary import Summary, answer_of, score_table
from probing.reporting.table import Cell, Row, Table, text_table
from probing.runs.record import Run
from probing.runs.result import TURNS_READ_TITLES, CurvePoint, Method, as_record
from probing.runs.scores import Score, interval_columns
from probing.terminal import shown_interval

TITLES = MEASURES | WITH_FLOORS
"""The title of every measure, by its name."""
_RSA = Quantity("RSA")
_CKA_CAPTION = (
    "CKA is a second measure of the same kind. Its debiased form corrects for a small sample, and "
    "has a 95% interval."
)


def summarize(run: Run[SimilarityResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    last_layer = [
        Score("last_layer", name, value, is_headline=name == "rsa")
        for name, value in result.layers[-1].by_measure().items()
    ]
    control_seed = {"control_seed": result.config.control.seed}
    return Summary(
        scores=score_table(run, last_layer, _scores_by_layer(result)),
        headline=_headline(result),
        findings=answer_of(result, *_describe_rsa(result)),
        next_step=_next_step(result),
        quantities={"rsa": _RSA},
        rows=[control_seed | as_record(layer) for layer in result.layers],
        display=_display(result),
        tables=[
            Table("layers", values=[layer_row(layer) for layer in result.layers]),
            Table("cka_matrix", values=_matrix_rows(result.cka_matrix, result.layers[0].layer)),
            *([Table("roles", values=role_rows(result))] if result.roles else []),
            *([Table("heads", values=_head_rows(result))] if result.heads else []),
        ],
        curves=layer_curves(result),
        methods=_methods(result),
    )


def layer_curves(result: SimilarityResult) -> list[CurvePoint]:
    """Return the points of the curves that W&B draws, in which the layer stands in for the step."""
    return [{"step": layer.layer, **layer.by_measure()} for layer in result.layers]


def layer_row(layer: ComparedLayer) -> Row:
    """Return a layer's unrounded measures and the ends of their intervals."""
    row = {"layer": layer.layer, **layer.by_measure()}
    for measure in WITH_INTERVALS:
        row |= interval_columns(measure, layer.interval(measure))
    return row


def role_rows(result: SimilarityResult) -> list[Row]:
    """Return the main measures, unrounded, for each role and layer."""
    rows: list[Row] = []
    for role, compared in (result.roles or {}).items():
        for layer in compared.layers:
            row = {"role": role, "tokens": compared.tokens, "layer": layer.layer}
            row |= {measure: getattr(layer, measure) for measure in MEASURES}
            for measure in WITH_INTERVALS:
                row |= interval_columns(measure, layer.interval(measure))
            rows.append(row)
    return rows


def measure_cell(layer: ComparedLayer, measure: str) -> Cell:
    """Return a cell with one measure of a layer, and its floor or its interval in small print."""
    values = layer.by_measure()
    if measure not in values:
        return Cell("–")
    if values[measure] is None:
        return Cell("–", "undefined")
    text = f"{values[measure]:.3f}"
    floor = layer.floor(measure)
    if floor is not None:
        return Cell(text, f"floor {floor:.3f}")
    interval = layer.interval(measure)
    return Cell(text, shown_interval(interval) if interval else "")


def _scores_by_layer(result: SimilarityResult) -> list[Score]:
    """Return every measure of every layer, on the main sample and on each role's."""
    scores = []
    for layer in result.layers:
        site = site_label(f"layer {layer.layer}", result.config.part)
        for name, value in layer.by_measure().items():
            scores.append(Score("layers", name, value, interval=layer.interval(name), site=site))
    for role, compared in (result.roles or {}).items():
        for layer in compared.layers:
            for name in MEASURES:
                value, interval = getattr(layer, name), layer.interval(name)
                site = site_label(f"layer {layer.layer}", result.config.part)
                scores.append(Score(role, name, value, interval=interval, site=site))
    return scores


def _head_rows(result: SimilarityResult) -> list[Row]:
    """Return the main measures, unrounded, for each layer and head."""
    heads = sorted(result.by_head().items())
    return [{"layer": layer, "head": head, **layer_row(scores)} for (layer, head), scores in heads]


def _matrix_rows(matrix: CkaMatrix, first_layer: int) -> list[Row]:
    """Return a row for each pair of a layer of the first model and a layer of the second."""
    rows: list[Row] = []
    for layer, plain_row in enumerate(matrix.plain, first_layer):
        for other_layer, cka in enumerate(plain_row, first_layer):
            debiased = matrix.debiased[layer - first_layer][other_layer - first_layer]
            rows.append(
                {"layer": layer, "other_layer": other_layer, "cka": cka, "cka_debiased": debiased}
            )
    return rows


def _display(result: SimilarityResult) -> list[Table | str]:
    """Return what the terminal and a notebook show: the sample's size, and the measures."""
    unit = "tokens" if result.unit == "piece" else "words, each the mean of its tokens,"
    source = f"{result.data.sentences['sampled']:,} texts"
    if result.data.turns_read:
        turns = TURNS_READ_TITLES[result.data.turns_read]
        source = f"{turns} of {result.data.sentences['sampled']:,} conversations"
    display: list[Table | str] = [
        f"The models are compared on {result.data.tokens:,} {unit} from {source}.",
        _rsa_table(result.layers),
        _measures_table("cka", result.layers, ("cka", "cka_debiased"), _CKA_CAPTION),
    ]
    with_floors = [layer for layer in result.layers if layer.procrustes is not None]
    if with_floors:
        caption = (
            "Where nothing changed, the Procrustes distance is 0 and the others are 1. A floor is "
            "what unrelated activations score: the same measure with one model's tokens shuffled."
        )
        display.append(_measures_table("further_measures", with_floors, WITH_FLOORS, caption))
    if result.roles:
        display.append(_roles_table(result.roles))
    if result.heads:
        texts = {head: measure_cell(each, "rsa").text for head, each in result.by_head().items()}
        display.append(head_table(texts, "The RSA of each attention head in the two models:"))
    return display


def _rsa_table(layers: Sequence[ComparedLayer]) -> Table:
    """Return the table of each layer's RSA, with its curve."""
    scores, intervals = [layer.rsa for layer in layers], [layer.rsa_interval for layer in layers]
    curve = draw_curve(_RSA, scores, intervals)
    rows: list[list[str | Cell]] = [
        [str(layer.layer), _RSA.number(layer.rsa), _RSA.ends(layer.rsa_interval), dot]
        for layer, dot in zip(layers, curve.cells, strict=True)
    ]
    caption = (
        "RSA asks whether the tokens that lie close together in one model also do in the other. "
        f"It is 1 if nothing changed, and near 0 for unrelated layers. {curve.legend}"
    )
    return text_table("rsa", ["layer", "RSA", "95% interval", curve.heading], rows, caption)


def _by_rising_rsa(result: SimilarityResult) -> list[ComparedLayer]:
    """Return the layers at which RSA is defined, the least alike first."""
    defined = [layer for layer in result.layers if layer.rsa is not None]
    return sorted(defined, key=lambda layer: layer.rsa or 0)


def _headline(result: SimilarityResult) -> str:
    """Return the lowest RSA and its layer, on one line."""
    for lowest in _by_rising_rsa(result):
        return result.marked(f"lowest RSA {_RSA.number(lowest.rsa)}, at layer {lowest.layer}")
    return "RSA is undefined"


def _describe_rsa(result: SimilarityResult) -> list[str]:
    """Say where the two models are least alike, and which layers the data cannot tell from it."""
    config = result.config
    other = f"{config.other.label} with random weights" if result.control else config.other.label
    models = f"On {result.subject}, {config.model.label} and {other}"
    layers = _by_rising_rsa(result)
    if not layers:
        return [f"{models} cannot be compared, since RSA is undefined at every layer."]
    lowest, highest = layers[0], layers[-1]
    if _RSA.number(lowest.rsa) == _RSA.number(highest.rsa):
        return [f"{models} have an RSA of {_RSA.number(lowest.rsa)} at every layer, out of 1."]
    sentences = [
        f"{models} are least alike at {Site(lowest.layer, config.part).title}, with an RSA of "
        f"{_RSA.estimate(lowest.rsa, lowest.rsa_interval)}, where 1 means no change.",
    ]
    _, highest_possible = lowest.rsa_interval or (-1, 1)
    as_low = [
        each.layer for each in layers[1:] if (each.rsa_interval or [-1])[0] <= highest_possible
    ]
    if as_low:
        sentences.append(f"That is within the noise of {numbered('layer', sorted(as_low))}.")
    return sentences


def _next_step(result: SimilarityResult) -> NextStep:
    """Return the step that studies the two models, unless they are one and the same."""
    first, second = result.models
    if result.control or first.key == second.key:
        return report_step(result)
    purpose = "see what information was gained or lost"
    return study_step(purpose, result, first.options, second.options)


def _roles_table(roles: Mapping[str, ComparedRole]) -> Table:
    """Return the table of RSA, with a row for each layer and a column for each role."""
    header = ["layer", *(f"{role} ({each.tokens:,} tokens)" for role, each in roles.items())]
    rows = [
        [Cell(str(layers[0].layer)), *(measure_cell(layer, "rsa") for layer in layers)]
        for layers in zip(*(compared.layers for compared in roles.values()), strict=True)
    ]
    caption = "The RSA of each role's tokens, with 95% intervals:"
    return text_table("by_role", header, rows, caption)


def _measures_table(
    name: str, layers: Sequence[ComparedLayer], measures: Iterable[str], caption: str
) -> Table:
    """Return a table with a row for each layer and a column for each of these measures."""
    header = ["layer", *(TITLES[measure] for measure in measures)]
    rows = [
        [Cell(str(layer.layer)), *(measure_cell(layer, measure) for measure in measures)]
        for layer in layers
    ]
    return text_table(name, header, rows, caption)


def _methods(result: SimilarityResult) -> list[Method]:
    """Return the run's sentences for the methods paragraph."""
    methods = [
        Method(
            f"Layers were compared on {result.data.tokens:,} tokens, by RSA and by linear CKA",
            ("kriegeskorte2008representational", "kornblith2019similarity"),
        )
    ]
    if any(layer.svcca is not None for layer in result.layers):
        text = "Further measures were SVCCA, PWCCA, the Procrustes distance and neighbour overlap"
        methods.append(Method(text, ("raghu2017svcca", "morcos2018insights")))
    if result.config.part != "residual":
        methods.append(Method(PART_METHODS[result.config.part]))
    return methods + result.control.methods()
