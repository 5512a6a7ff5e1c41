"""The report's section on online codelengths (Figure 6 of Merchant et al. 2020).

A codelength is the number of bits that it takes to send the training labels with a probe that
learns as it goes. The shorter it is, the more easily the labels are learned from that model.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_display import level_texts
from probing.analyses.probe.catalogue import Place, ProbeRuns, chosen_layers, probe_runs
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.metrics.loss_data import level_of
from probing.metrics.verdicts import BestLayerDifference
from probing.reporting import series
from probing.reporting.answer_parts import Source, Statement, Support, Topic
from probing.reporting.catalogue import Catalogue, ModelKey
from probing.reporting.conditions import Seeds, lowest_seed_result, shared_seeds
from probing.reporting.content import Panel, Point, Section, Series, Style, ends_of, listed
from probing.reporting.properties import property_title
from probing.reporting.table import Cell, Table
from probing.runs.scores import interval_columns

_LARGEST_LOG_RATIO = 20
"""The ends of a log-ratio's interval are clipped to this, so that `exp` cannot overflow."""


@dataclass
class _Codelength:
    """The codelength of one task in one mode on one model, and how it compares with the base's."""

    place: Place
    style: Style
    runs: Seeds[Any]
    base_runs: Seeds[Any]
    log_ratio: Estimate | None = None
    """The log of the base's codelength over this one, if the two can be compared."""
    p: float | None = None
    """The p-value of that ratio differing from 1, after Holm's correction. One seed gives none."""

    @property
    def row(self) -> str:
        """The title of its row. It leaves out the tag for MDL, which all these runs have."""
        condition = self.place.condition
        is_plain = condition.first.qualifiers == condition.first.tags and not condition.apart
        return f"{condition.first.task_label if is_plain else condition.title}, {self.place.mode}"

    @property
    def ratio(self) -> Point | None:
        """The base's codelength over this one with its interval, as a point in its row."""
        if self.log_ratio is None:
            return None
        log_interval = ends_of(self.log_ratio, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
        interval = [math.exp(end) for end in log_interval] if log_interval else None
        return Point(self.row, math.exp(self.log_ratio.value), interval)

    @property
    def is_learned(self) -> bool:
        """Whether this code or the base's is shorter than that of the label frequencies."""
        return _beats_label_frequencies(self.runs) or _beats_label_frequencies(self.base_runs)

    @property
    def differs(self) -> bool:
        """Whether the ratio is shown to differ from 1."""
        return self.is_learned and self.p is not None and self.p < ALPHA

    def mean(self, field: str) -> float:
        """Return the mean over seeds of a field of the code, such as `uniform_bits`."""
        return fmean(getattr(run.result.mdl, field) for run in self.runs.values())


def section(catalogue: Catalogue) -> Section:
    """Return the section with each model's codelength, and its ratio to the base's."""
    section = Section("Codelength")
    section.intro = (
        "Two probes may reach the same score, though one needed far more examples. Codelength "
        "measures how easily the labels are learned."
    )
    probes = probe_runs(catalogue)
    codes = _compare_with_base(probes)
    if not codes:
        return section
    of_final_models = [
        code for code in codes if catalogue.is_last(code.place.model) and not code.place.control
    ]
    _add_ratios(section, of_final_models)
    section.statements = [each for code in of_final_models for each in _statements(code)]
    section.parts.append(_table(codes))
    _add_learning_curves(section, codes)
    _add_layer_curves(section, codes)
    _add_loss_data(section, codes)
    _add_missing_runs(section, probes, codes)
    return section


def over_training(catalogue: Catalogue) -> Section:
    """Return the section that draws each codelength against training steps."""
    probes = probe_runs(catalogue)
    points_by_row = defaultdict[str, dict[ModelKey, Point]](dict)
    for place in _places_with_a_code(probes):
        if not place.control:
            bits = [_bits(run.result) for run in probes.at(place).values()]
            row = f"{place.condition.title}, {place.mode}"
            points_by_row[row][place.model] = _mean_point(0, bits)
    panels = [
        series.by_step(catalogue, row, "bits", points) for row, points in points_by_row.items()
    ]
    section = Section(series.TITLE, intro=series.INTRO)
    section.add_figure(
        "steps_codelength", "Codelength during the training", "Lower is easier.", panels
    )
    return section


def log_ratio_to_base(base_runs: Seeds[Any], runs: Seeds[Any]) -> Estimate:
    """Return the log of the base's codelength over another model's, with an interval over seeds.

    The interval also covers each side's choice of layer. More seeds do not average out the luck in
    that choice, since they all share one dev split.
    """

    def at_layers(base_layer: int | None, layer: int | None) -> Estimate:
        ratios = [
            _bits(base_runs[seed].result, base_layer) / _bits(runs[seed].result, layer)
            for seed in shared_seeds(base_runs, runs)
        ]
        return Estimate.of_mean([math.log(ratio) for ratio in ratios])

    return BestLayerDifference.around(
        at_layers(None, None),
        [at_layers(layer, None) for layer in lowest_seed_result(base_runs).layer_numbers],
        [at_layers(None, layer) for layer in lowest_seed_result(runs).layer_numbers],
    )


def _places_with_a_code(probes: ProbeRuns) -> list[Place]:
    """Return the places of all runs that measured a codelength."""
    conditions = [
        condition
        for condition in probes.conditions
        if isinstance(condition.first, EdgeResult) and condition.first.mdl
    ]
    return list(probes.places(*conditions))


def _compare_with_base(probes: ProbeRuns) -> list[_Codelength]:
    """Return every codelength with its ratio to the base's. All ratios are one family of tests."""
    codes, tested, p_values = [], [], []
    for place in _places_with_a_code(probes):
        base_place = Place(place.condition, place.mode, probes.base.key)
        style = probes.style(place.model, place.control)
        code = _Codelength(place, style, probes.at(place), probes.at(base_place))
        codes.append(code)
        is_comparable = place != base_place and not place.control.changes_labels
        if is_comparable and shared_seeds(code.base_runs, code.runs):
            code.log_ratio = log_ratio_to_base(code.base_runs, code.runs)
            if code.log_ratio.variances:
                tested.append(code)
                p_values.append(code.log_ratio.p_zero)
    for code, p in zip(tested, holm(p_values), strict=True):
        code.p = p
    return codes


def _bits(result: Any, layer: int | None = None) -> float:
    """Return a run's codelength at one layer, or at the layer that dev chose."""
    probe = result if layer is None else result.layers[result.position_of(layer)]
    return float(probe.mdl.codelength_bits)


def _beats_label_frequencies(runs: Seeds[Any]) -> bool:
    """Return whether the runs' mean code is shorter than that of the label frequencies."""
    codes = [run.result.mdl for run in runs.values()]
    return bool(sum(code.label_frequency_bits - code.codelength_bits for code in codes) > 0)


def _mean_point(x: float, bits_by_seed: Sequence[float]) -> Point:
    """Return a figure's point for a mean number of bits, with its interval over seeds."""
    bits = Estimate.of_mean(bits_by_seed)
    return Point(x, bits.value, ends_of(bits, 0, math.inf))


def _add_ratios(section: Section, codes: Sequence[_Codelength]) -> None:
    """Add the figure of the ratios to the base's codelength, and a finding for each model."""
    ratios_by_model = defaultdict[Style, list[tuple[_Codelength, Point]]](list)
    for code in codes:
        if code.ratio:
            ratios_by_model[code.style].append((code, code.ratio))
    dots = []
    for style, ratios in ratios_by_model.items():
        dots.append(Series(style, [ratio for _, ratio in ratios]))
        phrases_by_verdict = defaultdict[str, list[str]](list)
        for code, ratio in ratios:
            phrase = f"{ratio.y:.2f} on {code.row.replace(', ', ' ')}"
            phrases_by_verdict[_verdict_wording(code)].append(phrase)
        clauses = [
            f"{listed(phrases)} ({verdict})" for verdict, phrases in phrases_by_verdict.items()
        ]
        section.findings.append(
            f"The base's codelength over that of {style.name} is {'; '.join(clauses)}."
        )
    section.add_figure(
        "codelength_ratios",
        "Codelength against the base's",
        "Above 1, the labels are learned more easily than from the base. Intervals are over seeds, "
        "and one seed gives none.",
        [Panel("", "task", "base codelength / model's codelength", dots, reference=1)],
    )


def _statements(code: _Codelength) -> Iterator[Statement]:
    """Yield for the opening how short a code is, and whether it clearly differs from the base's."""
    title = property_title(code.place.condition.first.task_at_site)
    model, bits = code.style.name, code.mean("codelength_bits")
    figures = f"a probe's codelength is {bits:,.0f} bits, against"
    frequencies = f"{figures} {code.mean('label_frequency_bits'):,.0f} from label frequencies alone"
    claim = f"has a codelength for {title}"
    yield Statement(Topic.SCORES, model, claim, frequencies, "codelength", Support.NO_EFFECT)
    if code.differs and code.ratio:
        topic, how = (Topic.LEARNED, "easier") if code.ratio.y > 1 else (Topic.LOST, "harder")
        yield Statement(
            topic,
            model,
            claim=f"makes {title} {how} for a probe to learn",
            figures=f"the base's codelength in bits is {code.ratio.y:.2f} times its own",
            evidence="codelength",
            source=Source.SIDE_MEASURE,
            brief=f"with a codelength of {1 / code.ratio.y:.2f} times the base's",
        )


def _verdict_wording(code: _Codelength) -> str:
    """Return what can be said of a ratio, worded to stand in brackets after it."""
    if not code.is_learned:
        return "no finding, since neither code is shorter than that of the label frequencies"
    if code.p is None:
        return "one seed, so not tested"
    return "beyond the luck of seeds" if code.differs else "the data cannot tell that from 1"


def _table(codes: Sequence[_Codelength]) -> Table:
    """Return the table of all codelengths."""
    rows, values = [], []
    for code in codes:
        bits = Estimate.of_mean([_bits(run.result) for run in code.runs.values()])
        spread = f"± {bits.half_width():,.0f}" if bits.variances else "one seed"
        compression = code.mean("uniform_bits") / bits.value
        layers = chosen_layers(code.runs)
        rows.append(
            [
                Cell(code.row),
                Cell(code.style.name, f"layer {layers}" if layers else ""),
                Cell(f"{bits.value:,.0f}", spread),
                Cell(f"{code.mean('label_frequency_bits'):,.0f}"),
                Cell(f"{compression:.2f}"),
                _ratio_cell(code),
            ]
        )
        values.append(
            {
                "task": code.row,
                "model": code.style.name,
                "seeds": len(code.runs),
                "codelength_bits": code.mean("codelength_bits"),
                "label_frequency_bits": code.mean("label_frequency_bits"),
                "compression": compression,
                "ratio": code.ratio.y if code.ratio else None,
                **interval_columns("ratio", code.ratio.interval if code.ratio else None),
                "p_holm": code.p,
            }
        )
    header = [
        "task",
        "model",
        "codelength (bits)",
        "from label frequencies (bits)",
        "compression",
        "base's codelength / model's",
    ]
    caption = (
        "The codelength of the training labels, beside that from label frequencies alone. "
        "Compression is how many times shorter it is than if all labels were equally likely. "
        "Intervals are over seeds. Bold ratios differ from 1 after Holm's correction."
    )
    return Table("codelength", "Codelengths", caption, header, rows, values, text_columns=2)


def _ratio_cell(code: _Codelength) -> Cell:
    """Return a cell with the ratio to the base's codelength, and its interval in small print."""
    ratio = code.ratio
    if ratio is None:
        return Cell("–")
    detail = " to ".join(f"{end:.2f}" for end in ratio.interval) if ratio.interval else "one seed"
    if code.runs.keys() != code.base_runs.keys():
        detail += f"; on the {len(shared_seeds(code.runs, code.base_runs))} that both have"
    return Cell(f"{ratio.y:.2f}", detail, is_strong=code.differs)


def _add_learning_curves(section: Section, codes: Sequence[_Codelength]) -> None:
    """Add the figure of each block's cost against the number of sentences that came before it."""
    curves_by_row = defaultdict[str, list[Series]](list)
    for code in codes:
        # The first block is sent before any probe has been trained.
        blocks_by_seed = [run.result.mdl.blocks[1:] for run in code.runs.values()]
        points = [
            _mean_point(blocks[0].seen_sentences, [block.bits_per_target for block in blocks])
            for blocks in zip(*blocks_by_seed, strict=True)
        ]
        curves_by_row[code.row].append(Series(code.style, points))
    section.add_figure(
        "learning_curves",
        "Learning curves",
        "A probe's loss on the next sentences, by the number that it has been trained on.",
        [
            Panel(row, "training sentences", "bits per target", curves, log_x=True)
            for row, curves in curves_by_row.items()
        ],
    )


def _add_layer_curves(section: Section, codes: Sequence[_Codelength]) -> None:
    """Add the figure of the codelength against the layer, for runs that have one at each."""
    curves_by_row = defaultdict[str, list[Series]](list)
    baselines: dict[str, float] = {}
    for code in codes:
        points = [
            _mean_point(layer, [_bits(run.result, layer) for run in code.runs.values()])
            for layer in lowest_seed_result(code.runs).layer_numbers
        ]
        curves_by_row[code.row].append(Series(code.style, points))
        baselines.setdefault(code.row, code.mean("label_frequency_bits"))
    section.add_figure(
        "codelength_layers",
        "Codelength by layer",
        "Lower is easier. The level line is the code from label frequencies alone.",
        [
            Panel(row, "layer", "bits", curves, reference=baselines[row])
            for row, curves in curves_by_row.items()
        ],
    )


def _add_loss_data(section: Section, codes: Sequence[_Codelength]) -> None:
    """Add the table of the bits and the targets that it takes to reach each chosen loss."""
    rows, values = [], []
    for code in codes:
        curves = [
            run.result.mdl.loss_data for run in code.runs.values() if run.result.mdl.loss_data
        ]
        if not curves:
            continue
        sizes = [round(size) for size in _mean_curve([curve.targets for curve in curves])]
        losses = _mean_curve([curve.bits for curve in curves])
        for stored_level in curves[0].levels:
            level = level_of(sizes, losses, stored_level.epsilon)
            texts = [code.row, code.style.name, f"{level.epsilon:g}", *level_texts(level)]
            rows.append([Cell(text) for text in texts])
            values.append({"task": code.row, "model": code.style.name, **vars(level)})
    if rows:
        table = Table(
            "loss_data",
            title="What it takes to reach a loss",
            caption=(
                "How many training targets a probe needs to bring its loss on dev down to a level "
                "(the sample complexity), and how many bits it spends above that level until then "
                "(the surplus description length). A > means that it had not come down that far."
            ),
            header=["task", "model", "level (bits per target)", "surplus bits", "targets needed"],
            rows=rows,
            values=values,
            text_columns=2,
            is_folded=True,
        )
        section.parts.append(table)


def _mean_curve(curves: Sequence[Sequence[float]]) -> list[float]:
    """Return the mean of several curves at each of their points."""
    return [fmean(values) for values in zip(*curves, strict=True)]


def _add_missing_runs(section: Section, probes: ProbeRuns, codes: Sequence[_Codelength]) -> None:
    """Add the runs that would give every probed model each codelength that any of them has."""
    rows = dict.fromkeys(
        (code.place.condition, code.place.mode)
        for code in codes
        if not code.place.control and code.place.mode.name != "lexical"
    )
    for condition, mode in rows:
        places = [Place(condition, mode, model.key) for model in (probes.base, *probes.others)]
        section.missing += probes.missing_in(places)
