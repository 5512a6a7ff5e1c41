"""The part of a run's summary that all probes share: their scores, layers and training curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from probing.analyses.probe.result import FittedProbe, ProbeResult
from probing.analyses.probe.summary_ending import describe_score, next_step
from probing.metrics.units import Quantity
from probing.models.site import PART_METHODS, site_label
from probing.reporting.curves import draw_curve
from probing.reporting.split_scores import headline_of, metrics_table
from probing.reporting.summary import Summary, answer_of, score_table
from probing.reporting.table import Cell, Row, Table, text_table
from probing.runs.record import Run
from probing.runs.result import CurvePoint, Method, as_record
from probing.runs.scores import Score, flat, scores_of

# A recipe stops early if its min_gain is at least this many times the usual one.
_EARLY_STOP_FACTOR = 5
# The further scores that the table of layers shows if the run has them, by their keys.
_FURTHER_COLUMNS = {
    "mdl/compression": Quantity("compression", "times"),
    "conditional/gain_bits": Quantity("gain", "bits per prediction"),
}


@dataclass(frozen=True)
class ProbeScores:
    """All the single numbers of a probing run."""

    best: list[Score]
    """Of the probe that dev chose."""
    by_layer: list[list[Score]]
    """Of each layer's probe. It is empty if the run has only one probe."""
    baselines: list[Score]


def collect_scores(
    result: ProbeResult,
    baselines: list[Score],
    extra_scores: Callable[[Any], list[Score]] = lambda probe: [],
) -> ProbeScores:
    """Return the run's scores. `extra_scores` gives those that only this kind of probe has."""
    headline = result.headline.name

    def probe_scores(probe: FittedProbe, layer: int | None) -> list[Score]:
        scores = scores_of(probe.metrics, headline=headline, intervals=probe.intervals)
        scores += extra_scores(probe)
        if probe.mix:
            scores += scores_of({"mix": as_record(probe.mix)})
        site = site_name(result, layer)
        return [replace(score, site=site) for score in scores]

    best = probe_scores(result, result.best_layer)
    best += scores_of(as_record(result.cumulative or {}), "cumulative/")
    by_layer = [probe_scores(probe, probe.layer) for probe in result.layers or ()]
    return ProbeScores(best, by_layer, baselines)


def site_name(result: ProbeResult, layer: int | None) -> str:
    """Return what the table of scores calls the place that one of the run's probes reads."""
    if layer is None or not result.layers:
        name = str(result.mode)
    elif result.mode.name == "cumulative":
        name = f"mix up to layer {layer}"
    else:
        name = f"layer {layer}"
    head = result.head_at(layer)
    if head is not None:
        return f"{name}, head {head}"
    return site_label(name, result.config.part)


def summarize_probes(
    run: Run[ProbeResult],
    scores: ProbeScores,
    extra_chosen: Sequence[Score] = (),
    extra_by_site: Sequence[Score] = (),
    extra_answers: Sequence[str] = (),
) -> Summary:
    """Return the summary that any probing run has, to which its analysis adds its own parts.

    `extra_chosen` and `extra_by_site` are further scores, as `score_table` takes them.
    `extra_answers` are the sentences that follow the one on the main score.
    """
    result = run.result
    chosen = [*scores.best, *scores.baselines, *extra_chosen]
    by_site = [score for layer_scores in scores.by_layer for score in layer_scores]
    layer_of_site = {site_name(result, layer): layer for layer in result.layer_numbers}
    weights = enumerate(result.mix.weights if result.mix else (), result.first_layer)
    return Summary(
        scores=score_table(run, chosen, [*by_site, *extra_by_site], layer_of_site),
        headline=headline_of(result),
        findings=answer_of(result, *describe_score(result), *extra_answers),
        next_step=next_step(result),
        quantities={
            **{metric.name: Quantity.of(metric) for metric in result.measures},
            **_FURTHER_COLUMNS,
        },
        rows=_result_rows(result, scores),
        display=[*_describe_mix(result), *_describe_layers(result, scores)],
        tables=[
            Table("mix_weights", values=[{"layer": n, "weight": weight} for n, weight in weights]),
            Table("layers", values=_layer_rows(result, scores)),
        ],
        csv_only_tables=[metrics_table(result), Table("curves", values=result.training.history)],
        curves=_training_curves(result),
        logged={
            "best_step": result.training.best_step,
            "converged": result.training.converged,
            "loss": result.loss_name,
        },
        methods=_methods(result),
        cautions=_cautions(result),
    )


def curve_point(point: CurvePoint, layer: int | None) -> CurvePoint:
    """Return a point of one probe's training curve, with keys such as `layer_3/dev/f1`.

    Probes that train side by side share the key `step`. Without a layer, the keys stay as they are.
    """
    prefix = "" if layer is None else f"layer_{layer}/"
    return {key if key == "step" else prefix + key: value for key, value in point.items()}


def _training_curves(result: ProbeResult) -> list[CurvePoint]:
    """Return the points of all probes' training curves, in the order of their steps."""
    points = []
    for probe in result.probes:
        points += [curve_point(point, probe.layer) for point in probe.training.history]
    return sorted(points, key=lambda point: point["step"])


def _layer_rows(result: ProbeResult, scores: ProbeScores) -> list[Row]:
    """Return a flat row of scores for each layer."""
    return [
        {"layer": layer, **_head_column(result, layer), **flat(row)}
        for layer, row in zip(result.layer_numbers, scores.by_layer, strict=True)
    ]


def _head_column(result: ProbeResult, layer: int | None) -> Row:
    """Return the column that names the head which a probe reads, if it reads one."""
    return {"attention_head": result.head_at(layer)} if result.heads else {}


def _result_rows(result: ProbeResult, scores: ProbeScores) -> list[Row]:
    """Return the rows for `load_results`, one for each of the run's probes."""
    shared = {"control_seed": result.config.control.seed, "loss": result.loss_name}
    baselines = flat(scores.baselines)
    if not result.layers:
        place = {"layer": result.mode.layer, **_head_column(result, None)}
        return [{**shared, **place, **flat(scores.best), **baselines}]
    return [
        {**shared, **baselines, **row, "is_best_on_dev": row["layer"] == result.best_layer}
        for row in _layer_rows(result, scores)
    ]


def _describe_mix(result: ProbeResult) -> list[str]:
    """Return the sentences that give the weights of a learned mix of layers, if there is one."""
    mix = result.mix
    if mix is None:
        return []
    weights = " ".join(f"{weight:.2f}" for weight in mix.weights)
    return [
        f"The probe learned these weights for the layers, from layer {result.first_layer} up: "
        f"{weights}. They centre on layer {mix.centre_of_gravity:.1f}."
        + _describe_unevenness("weights", mix.kl_from_uniform)
    ]


def _describe_layers(result: ProbeResult, scores: ProbeScores) -> list[Table | str]:
    """Return the table of scores by layer and what goes with it, if the run has such scores."""
    if not result.layers:
        return []
    parts: list[Table | str] = [_layers_table(result, scores)]
    for split, curve in (result.cumulative or {}).items():
        if curve.expected_layer is None:
            parts.append(f"On {split}, the expected layer is undefined for this curve.")
            continue
        parts.append(
            f"On {split}, the gains from adding layers centre on layer {curve.expected_layer:.2f}, "
            "which is called the expected layer."
            + _describe_unevenness("gains", curve.kl_from_uniform)
        )
    return parts


def _describe_unevenness(what: str, kl_bits: float | None) -> str:
    if kl_bits is None:
        return ""
    return f" Their KL divergence from equal {what} is {kl_bits:.2f} bits."


def _layers_table(result: ProbeResult, scores: ProbeScores) -> Table:
    """Return the table of each layer's main scores, with the curve of the reported one."""
    split, headline = result.split, result.headline
    quantity = Quantity.of(headline)
    columns = {}
    for name in result.metrics:
        columns[f"{name}/{headline.name}"] = Quantity.of(headline, f"{name} {headline.title}")
    further = {f"{split}/{metric.name}": Quantity.of(metric) for metric in result.measures[1:]}
    by_layer = [flat(layer_scores) for layer_scores in scores.by_layer]
    further |= {key: column for key, column in _FURTHER_COLUMNS.items() if key in by_layer[0]}

    intervals = [
        (probe.intervals or {}).get(split, {}).get(headline.name) for probe in result.probes
    ]
    headline_scores = [values[f"{split}/{headline.name}"] for values in by_layer]
    curve = draw_curve(columns[f"{split}/{headline.name}"], headline_scores, intervals)
    rows: list[list[str | Cell]] = [
        [
            f"*{probe.layer}" if probe.layer == result.best_layer else str(probe.layer),
            *(column.number(values.get(key)) for key, column in columns.items()),
            quantity.ends(interval),
            dot,
            *(column.number(values.get(key)) for key, column in further.items()),
        ]
        for probe, values, interval, dot in zip(
            result.probes, by_layer, intervals, curve.cells, strict=True
        )
    ]
    header = ["layer", *(column.heading for column in columns.values()), "95% interval"]
    header += [curve.heading, *(column.heading for column in further.values())]
    return text_table("layers", header, rows, f"{_layers_caption(result)} {curve.legend}")


def _layers_caption(result: ProbeResult) -> str:
    """Say what each row's probe reads, and what the star means."""
    reads = "reads one layer"
    if result.heads:
        reads = "reads the layer's best attention head on dev"
    elif result.mode.name == "cumulative":
        reads = "mixes all layers up to that one"
    outcome = "whose probe is saved" if result.config.data.folds else "which the run reports"
    return f"Each row's probe {reads}. The star marks the best on dev, {outcome}."


def _methods(result: ProbeResult) -> list[Method]:
    """Return the sentences on any scalar mix and control, for a report's methods paragraph."""
    methods = []
    if result.config.part != "residual":
        methods.append(Method(PART_METHODS[result.config.part]))
    if result.heads:
        methods.append(Method("Each head was probed alone, and the development split chose one"))
    if result.mix:
        text = "The layers were also read through a learned scalar mix"
        methods.append(Method(text, ("tenney2019bert",)))
    return methods + result.control.methods()


def _cautions(result: ProbeResult) -> list[tuple[str, str]]:
    """Return a caution if `recipe.min_gain` is so high that training stops unusually early."""
    min_gain = result.config.recipe.min_gain or 0
    if result.depends_on_seed and min_gain >= _EARLY_STOP_FACTOR * result.config.usual_gain:
        problem = "The probe's training stopped early, which lowers the baselines' scores most."
        return [(problem, "For final figures, lower recipe.min_gain, or give a study size=full.")]
    return []
