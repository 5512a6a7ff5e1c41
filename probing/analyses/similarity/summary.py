"""Describe a finished comparison of two models' layers."""

from collections.abc import Iterable, Sequence

from probing.analyses.similarity.result import (
    MEASURES,
    WITH_FLOORS,
    WITH_INTERVALS,
    CkaMatrix,
    ComparedLayer,
    SimilarityResult,
)
from probing.reporting.summary import Summary, one_line, score_table
from probing.reporting.table import Cell, Row, Table, text_table
from probing.runs.record import Run
from probing.runs.result import CurvePoint, Method, as_record
from probing.runs.scores import Score, interval_columns
from probing.terminal import shown_interval

TITLES = MEASURES | WITH_FLOORS
"""The title of every measure, by its name."""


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
        headline=one_line(result, last_layer),
        rows=[control_seed | as_record(layer) for layer in result.layers],
        display=_display(result),
        tables=[
            Table("layers", values=[layer_row(layer) for layer in result.layers]),
            Table("cka_matrix", values=_matrix_rows(result.cka_matrix)),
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
    """Return every measure of every layer."""
    scores = []
    for layer in result.layers:
        site = f"layer {layer.layer}"
        for name, value in layer.by_measure().items():
            scores.append(Score("layers", name, value, interval=layer.interval(name), site=site))
    return scores


def _matrix_rows(matrix: CkaMatrix) -> list[Row]:
    """Return a row for each pair of a layer of the first model and a layer of the second."""
    rows: list[Row] = []
    for layer, plain_row in enumerate(matrix.plain):
        for other_layer, cka in enumerate(plain_row):
            debiased = matrix.debiased[layer][other_layer]
            rows.append(
                {"layer": layer, "other_layer": other_layer, "cka": cka, "cka_debiased": debiased}
            )
    return rows


def _display(result: SimilarityResult) -> list[Table | str]:
    """Return what the terminal and a notebook show: the sample's size, and the measures."""
    unit = "tokens" if result.unit == "piece" else "words, each the mean of its tokens,"
    display: list[Table | str] = [
        f"{result.data.tokens:,} {unit} from {result.data.sentences['sampled']:,} texts",
        _measures_table("measures", result.layers, MEASURES, "With 95% intervals:"),
    ]
    with_floors = [layer for layer in result.layers if layer.procrustes is not None]
    if with_floors:
        caption = "A floor is the same measure with one model's tokens shuffled:"
        display.append(_measures_table("further_measures", with_floors, WITH_FLOORS, caption))
    return display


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
    return methods + result.control.methods()
