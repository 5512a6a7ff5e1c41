"""The paper's Figure 6, and the learning curves behind it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_display import level_texts
from probing.analyses.probe.catalogue import Place, ProbeRuns, chosen_layers, probe_runs
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.metrics.loss_data import level_of
from probing.metrics.verdicts import BestLayerDifference
from probing.reporting import content, series
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Seeds, any_of, shared_seeds
from probing.reporting.content import Panel, Point, Section, Series, Style
from probing.reporting.table import Cell, Table

_LARGEST_LOG = 20
_DIFFERS, _OPEN = "beyond the luck of seeds", "the data cannot tell that from 1"
_UNTESTED = "one seed, so not tested"
_UNLEARNED = "no finding, since neither code is shorter than that of the label frequencies"


@dataclass
class _Code:
    place: Place
    style: Style
    runs: Seeds[Any]
    log_ratio: Estimate | None
    """Of the base's codelength over this one."""
    paired_seeds: int
    base_seeds: int
    is_learned: bool
    """Whether this code or the base's is shorter than that of the label frequencies."""
    p: float | None = None

    @property
    def row(self) -> str:
        condition, first = self.place.condition, self.place.condition.first
        is_plain = first.qualifiers == first.tags and not condition.apart  # All here are MDL.
        return f"{first.task_label if is_plain else condition.title}, {self.place.mode}"

    @property
    def ratio(self) -> Point | None:
        if self.log_ratio is None:
            return None
        ends = content.ends_of(self.log_ratio, -_LARGEST_LOG, _LARGEST_LOG)
        return Point(self.row, math.exp(self.log_ratio.value), ends and list(map(math.exp, ends)))

    def mean(self, key: str) -> float:
        return fmean(getattr(run.result.mdl, key) for run in self.runs.values())


def section(catalogue: Catalogue) -> Section:
    """Each model's codelength, and its ratio to the base's."""
    found, codes, probes = Section("Codelength"), [], probe_runs(catalogue)
    places = list(probes.places(*_coded(probes)))
    for place in places:
        runs, style = probes.at(place), probes.style(place.model, place.control)
        of_base = Place(place.condition, place.mode, catalogue.base.key)
        base = probes.at(of_base)
        seeds = shared_seeds(base, runs)
        has_ratio = seeds and place != of_base and not place.control.changes_labels
        log_ratio = _log_ratio(base, runs) if has_ratio else None
        codes.append(
            _Code(
                place,
                style,
                runs,
                log_ratio,
                len(seeds),
                len(base),
                any(map(_is_learned, (runs, base))),
            )
        )
    if not codes:
        return found
    tested = [
        (code, code.log_ratio) for code in codes if code.log_ratio and code.log_ratio.variances
    ]
    for (code, _), p in zip(tested, holm([ratio.p_zero for _, ratio in tested]), strict=True):
        code.p = p
    last = (code for code in codes if catalogue.is_last(code.place.model))
    _add_ratios(found, [code for code in last if not code.place.control])
    found.parts.append(_table(codes))
    _add_learning_curves(found, codes)
    _add_layers(found, codes)
    _add_loss_data(found, codes)
    _add_missing(found, probes, places)
    return found


def over_training(catalogue: Catalogue) -> Section:
    """Each codelength against steps."""
    found, probes = Section(series.TITLE), probe_runs(catalogue)
    points = defaultdict[str, dict[Any, Point]](dict)
    for place in probes.places(*_coded(probes)):
        if not place.control:
            runs = probes.at(place)
            bits = Estimate.of_mean([_bits(runs, seed) for seed in runs])
            row = f"{place.condition.title}, {place.mode}"
            points[row][place.model] = Point(0, bits.value, content.ends_of(bits, 0, math.inf))
    panels = [series.by_step(catalogue, row, "bits", of) for row, of in points.items()]
    found.add_figure("steps_codelength", "Codelength against steps", "Lower is easier.", panels)
    return found


def _coded(probes: ProbeRuns) -> list[Any]:
    return [c for c in probes.conditions if isinstance(c.first, EdgeResult) and c.first.mdl]


def _is_learned(runs: Seeds[Any]) -> bool:
    codes = [run.result.mdl for run in runs.values()]
    return sum(code.label_frequency_bits - code.codelength_bits for code in codes) > 0


def _bits(runs: Seeds[Any], seed: int, layer: int | None = None) -> float:
    result = runs[seed].result
    return (result if layer is None else result.layers[layer]).mdl.codelength_bits


def _log_ratio(base: Seeds[Any], runs: Seeds[Any]) -> Estimate:
    """Of the base's codelength over the other's. Seeds share one dev, and so its luck in layers."""

    def at(base_layer: int | None, layer: int | None) -> Estimate:
        ratios = [
            _bits(base, seed, base_layer) / _bits(runs, seed, layer)
            for seed in shared_seeds(base, runs)
        ]
        return Estimate.of_mean(list(map(math.log, ratios)))

    base_layers, layers = (range(len(any_of(side).layers or ())) for side in (base, runs))
    return BestLayerDifference.around(
        at(None, None),
        [at(layer, None) for layer in base_layers],
        [at(None, layer) for layer in layers],
    )


def _add_ratios(found: Section, codes: Sequence[_Code]) -> None:
    by_model: dict[Style, list[tuple[_Code, Point]]] = defaultdict(list)
    for code in codes:
        if code.ratio:
            by_model[code.style].append((code, code.ratio))
    dots = [Series(style, [ratio for _, ratio in of]) for style, of in by_model.items()]
    found.add_figure(
        "codelength_ratios",
        "Codelength against the base's",
        "Above 1, the labels are learned more easily than from the base. Intervals are over seeds, "
        "and one seed gives none.",
        [Panel("", "task", "base codelength / model's codelength", dots, 1)],
    )
    for style, of_model in by_model.items():
        claims = defaultdict(list)
        for code, ratio in of_model:
            claim = _UNTESTED if code.p is None else _DIFFERS if code.p < ALPHA else _OPEN
            claims[claim if code.is_learned else _UNLEARNED].append(
                f"{ratio.y:.2f} on {code.row.replace(', ', ' ')}"
            )
        parts = (f"{content.listed(ratios)} ({claim})" for claim, ratios in claims.items())
        found.findings.append(
            f"The base's codelength over that of {style.name} is {'; '.join(parts)}."
        )


def _table(codes: Sequence[_Code]) -> Table:
    rows, values = [], []
    for code in codes:
        bits = Estimate.of_mean([_bits(code.runs, seed) for seed in code.runs])
        ratio, compression = code.ratio, code.mean("uniform_bits") / bits.value
        low, high = (ratio and ratio.interval) or (None, None)
        spread = f"{low:.2f} to {high:.2f}" if low else "one seed" * bool(ratio)
        if ratio and len(code.runs) + code.base_seeds > 2 * code.paired_seeds:
            spread += f"; on the {code.paired_seeds} that both have"
        rows.append(
            [
                Cell(code.row),
                Cell(
                    code.style.name,
                    f"layer {layers}" if (layers := chosen_layers(code.runs)) else "",
                ),
                Cell(
                    f"{bits.value:,.0f}",
                    f"± {bits.half_width():,.0f}" if bits.variances else "one seed",
                ),
                Cell(f"{code.mean('label_frequency_bits'):,.0f}"),
                Cell(f"{compression:.2f}"),
                Cell(
                    f"{ratio.y:.2f}" if ratio else "–",
                    spread,
                    code.is_learned and (code.p or 1) < ALPHA,
                ),
            ]
        )
        values.append(
            {"task": code.row, "model": code.style.name, "seeds": len(code.runs)}
            | {key: code.mean(key) for key in ("codelength_bits", "label_frequency_bits")}
            | {"compression": compression, "ratio": ratio and ratio.y}
            | {"ratio_low": low, "ratio_high": high, "p_holm": code.p}
        )
    header = ["task", "model", "bits", "label frequencies", "compression", "base / model"]
    caption = (
        "The online code of the training labels, beside the code from label frequencies alone. "
        "Intervals are over seeds. Bold ratios differ from 1 after Holm's correction."
    )
    return Table("codelength", "Codelengths", caption, header, rows, values, 2)


def _add_learning_curves(found: Section, codes: Sequence[_Code]) -> None:
    by_row = defaultdict(list)
    for code in codes:
        points = []
        for blocks in zip(*(run.result.mdl.blocks[1:] for run in code.runs.values()), strict=True):
            cost = Estimate.of_mean([block.bits_per_target for block in blocks])
            points.append(
                Point(blocks[0].seen_sentences, cost.value, content.ends_of(cost, 0, math.inf))
            )
        by_row[code.row].append(Series(code.style, points))
    found.add_figure(
        "learning_curves",
        "Learning curves",
        "The cost of each block, for a probe that was trained on the sentences before it.",
        [
            Panel(row, "training sentences", "bits for a target", curves, log_x=True)
            for row, curves in by_row.items()
        ],
    )


def _add_layers(found: Section, codes: Sequence[_Code]) -> None:
    by_row, levels = defaultdict(list), dict[str, float]()
    for code in codes:
        of_seeds = (run.result.layers or () for run in code.runs.values())
        means = [
            Estimate.of_mean([probe.mdl.codelength_bits for probe in of_layer])
            for of_layer in zip(*of_seeds, strict=True)
        ]
        points = [Point(n, x.value, content.ends_of(x, 0, math.inf)) for n, x in enumerate(means)]
        by_row[code.row].append(Series(code.style, points))
        levels.setdefault(code.row, code.mean("label_frequency_bits"))
    found.add_figure(
        "codelength_layers",
        "Codelength by layer",
        "Lower is easier. The level line is the code from label frequencies alone.",
        [Panel(row, "layer", "bits", curves, levels[row]) for row, curves in by_row.items()],
    )


def _add_loss_data(found: Section, codes: Sequence[_Code]) -> None:
    rows, values = [], []
    for code in codes:
        curves = [x for run in code.runs.values() if (x := run.result.mdl.loss_data)]
        names = {"task": code.row, "model": code.style.name}
        for first in curves[0].levels if curves else ():
            sizes, bits = (
                [fmean(of) for of in zip(*(getattr(x, key) for x in curves), strict=True)]
                for key in ("targets", "bits")
            )
            level = level_of(list(map(round, sizes)), bits, first.epsilon)
            rows.append(
                list(map(Cell, (*names.values(), f"{level.epsilon:g}", *level_texts(level))))
            )
            values.append(names | vars(level))
    if rows:
        header = ["task", "model", "bits a target", "surplus bits", "targets needed"]
        caption = (
            "The surplus description length and the sample complexity, from the dev loss at each "
            "cut, averaged over seeds. A > marks a bound: the curve had not come down that far."
        )
        title = "What it takes to reach a loss"
        found.parts.append(Table("loss_data", title, caption, header, rows, values, 2, True))


def _add_missing(found: Section, probes: ProbeRuns, places: Sequence[Place]) -> None:
    real = [place for place in places if not place.control and place.mode.name != "lexical"]
    models = (probes.base, *probes.others)
    for condition, mode in dict.fromkeys((place.condition, place.mode) for place in real):
        found.missing += probes.missing_in([Place(condition, mode, m.key) for m in models])
