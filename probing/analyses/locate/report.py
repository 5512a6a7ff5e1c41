"""Where fine-tuning's effect lies: the reverted blocks, the weights, and the inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from probing.analyses.locate.result import SWEEPS, LocateResult, Outcome
from probing.analyses.probe.catalogue import probe_runs
from probing.errors import numbered
from probing.metrics.behaviour import MEASURES
from probing.metrics.metric import Metric
from probing.reporting import opening, series
from probing.reporting.catalogue import Catalogue, ShownModel
from probing.reporting.conditions import group_runs
from probing.reporting.content import (
    Claim,
    Finding,
    Missing,
    Panel,
    Point,
    Question,
    Section,
    Series,
    State,
    Style,
)
from probing.reporting.table import Cell, Table

_SWEEP_STYLES = (
    Style(SWEEPS["alone"], "#000000", "o"),
    Style(SWEEPS["prefix"], "#0072B2", "s"),
    Style(SWEEPS["suffix"], "#D55E00", "^"),
)
_WEIGHT_STYLES = {
    "relative": Style("whole block", "#000000", "o"),
    "attention": Style("attention", "#009E73", "D"),
    "feed_forward": Style("feed-forward", "#CC79A7", "v"),
}
_INPUTS_SHOWN = 5
_CARRIES, _SPARED = State("carries the behaviour", "#F2C14E"), State("can be spared", "#FFFFFF")
_LEGEND = "A block's tile gives the share of the new behaviour that reverting it alone undoes."

Named = tuple[str, LocateResult]
"""A run, after its model and its data."""


def section(catalogue: Catalogue) -> Section:
    """Of a series, only the last checkpoint is drawn. The tables have all."""
    conditions = group_runs(catalogue.of_kind(LocateResult))
    found = Section("Where the effect lies", conditions=conditions)
    runs = [
        (f"{_name(catalogue, run.result)}, on {condition.title}", run.result)
        for key in catalogue.models
        for condition in conditions
        for run in condition.runs
        if run.result.models[1].key == key
    ]
    last = [x for x in runs if catalogue.is_last(x[1].models[1].key)] or runs
    found.findings = [result.finding(f"{name},") for name, result in last]
    _add_answers(found, catalogue, [result for _, result in last])
    found.missing = [
        _missing(catalogue, model, f"{condition.title}, {model.name}", condition.first)
        for condition in conditions
        for model in catalogue.others
        if model.key in {x.models[1].key for _, x in runs}
        if model.key not in {run.result.models[1].key for run in condition.runs}
    ]
    found.add_figure(
        "reverted_blocks",
        "The tuned model with the base's blocks put back",
        "Block 0 is the embeddings, and the head stays tuned. The level line is the intact model; "
        "bands are 95% intervals, for scores those of the paired difference from it. A drop shows "
        "that the tuned model relies on a change, not that training needed it.",
        [_curves(name, x, metric) for name, x in last for metric in x.shown_measures],
    )
    weights = {result.models[1].key: result for _, result in last}
    found.add_figure(
        "weight_change",
        "How far the weights moved",
        "The norm of the change over that of the base's weights. It does not locate the effect.",
        [_weights(_name(catalogue, result), result) for result in weights.values()],
        shares_scale=True,
    )
    if runs:
        found.parts += [_most_changed(last), _reverts(runs)]
    return found


def _add_answers(found: Section, catalogue: Catalogue, results: Sequence[LocateResult]) -> None:
    for model in (x for x in catalogue.others if catalogue.is_last(x.key)):
        own = [x for x in results if [y.key for y in x.models] == [catalogue.base.key, model.key]]
        pair = model.options, catalogue.base.options
        is_plain = not any(x.is_edited or x.template or x.features for x in pair)
        if not own and is_plain and probe_runs(catalogue).may_be_tuned(model):
            text = f"Which blocks of {model.name} carry its new behaviour."
            found.questions.append(Question(text, [_missing(catalogue, model, "")]))
        for result in (result for result in own if result.can_locate):
            found.answers.append(
                Finding(_answer(model.name, result), "reverted_blocks", model.name)
            )
            found.claims += _tiles(model.name, result)


def _carrying(result: LocateResult) -> list[int]:
    return [x for x in range(result.depth + 1) if not any(x in end for end in result.spare_ends)]


def _answer(name: str, result: LocateResult) -> str:
    carrying = _carrying(result)
    if result.everything.share is None or set(carrying) <= set(result.undecided_blocks):
        return result.finding(name)
    metric = MEASURES[result.shared_by]
    before, after = (x.values()[metric.name] for x in (result.intact, result.everything))
    return (
        f"The new behaviour of {name} lies in {numbered('block', carrying)}: reverting all blocks "
        f"takes its {result.named(metric)} on {result.subject} from {before:.3f} to {after:.3f}. "
        + result.spared
    )


def _tiles(model: str, result: LocateResult) -> Iterator[Claim]:
    states = dict.fromkeys(_carrying(result), _CARRIES)
    states |= dict.fromkeys(result.undecided_blocks, opening.UNDECIDED)
    row = f"behaviour on {result.subject}"
    for block, revert in enumerate(result.sweep("alone")):
        if revert.share is not None:
            shown = f"{round(100 * revert.share)}%".replace("-", "−")
            state = states.get(block, _SPARED)
            yield Claim(model, "behaviour", row, block, state, shown, legend=_LEGEND)


def _missing(
    catalogue: Catalogue, model: ShownModel, what: str, like: LocateResult | None = None
) -> Missing:
    config = asdict(like.config) if like else {}
    options = replace(model.options, max_length=like.config.model.max_length if like else None)
    config |= {"base": catalogue.base.as_argument, "tuned": None, "model": asdict(options)}
    return Missing(f"reverted blocks on {what}", config, [], "locate")


def over_training(catalogue: Catalogue) -> Section:
    """Each checkpoint's own score, and what reverting each block does to it."""
    found, panels = Section(series.TITLE), []
    for condition in group_runs(catalogue.of_kind(LocateResult)):
        results = {run.result.models[1].key: run.result for run in condition.runs}
        first = condition.first
        if score := first.score:
            scores = {k: _point(0, x.intact, score) for k, x in results.items() if x.score is score}
            panels.append(series.by_step(catalogue, condition.title, first.named(score), scores))
        alone = {
            key: [_point(n, x, first.change) for n, x in enumerate(result.sweep("alone"))]
            for key, result in results.items()
            if result.change is first.change
        }
        label = f"{first.named(first.change)}, one block reverted"
        panels += series.by_step_and_layer(catalogue, condition.title, label, alone, "block")
    caption = "Each checkpoint with its own head. Bands are 95% intervals."
    found.add_figure("steps_behaviour", "Behaviour against steps", caption, panels)
    return found


def _name(catalogue: Catalogue, result: LocateResult) -> str:
    base, tuned = (catalogue.models[used.key] for used in result.models)
    return tuned.name + f" (from {base.name})" * (base is not catalogue.base)


def _point(x: int, outcome: Outcome, metric: Metric) -> Point:
    return Point(x, outcome.values()[metric.name], outcome.intervals[metric.name])


def _curves(name: str, result: LocateResult, metric: Metric) -> Panel:
    intact, curves = result.intact.values()[metric.name], []
    low, high = sorted((metric.worst, metric.best))
    for sweep, style in zip(SWEEPS, _SWEEP_STYLES, strict=True):
        points = []
        for block, revert in enumerate(result.sweep(sweep)):
            point, paired = _point(block, revert, metric), revert.differences.get(metric.name)
            ends = [min(max(intact + x, low), high) for x in paired or ()]
            points.append(Point(block, point.y, ends) if paired else point)
        curves.append(Series(style, points))
    return Panel(name, "block", result.named(metric), curves, intact)


def _weights(name: str, result: LocateResult) -> Panel:
    curves = [
        Series(
            style,
            [
                Point(x.block, 100 * y)
                for x in result.weight_change
                if (y := getattr(x, key)) is not None
            ],
        )
        for key, style in _WEIGHT_STYLES.items()
    ]
    return Panel(name, "block", "weight change (%)", curves, 0)


def _most_changed(runs: Sequence[Named]) -> Table:
    rows, values = [], []
    for name, result in runs:
        values += [{"run": name} | row for row in result.tables()["most_changed"]]
        rows += [
            [
                Cell(name),
                Cell(x.text, f"{x.pieces:,} pieces"),
                Cell(x.tuned),
                Cell(x.reverted),
                Cell(f"{x.change:.3f}", result.named(result.change)),
            ]
            for x in result.most_changed[:_INPUTS_SHOWN]
        ]
    caption = "With every block reverted. A pattern here is a guess until it holds elsewhere."
    header = ["run", "input", "tuned", "all reverted", "change"]
    return Table("most_changed", "The inputs that changed most", caption, header, rows, values, 4)


def _reverts(runs: Sequence[Named]) -> Table:
    def cell(value: float | None, ends: Sequence[float] | None, name: str) -> Cell:
        detail = f"{ends[0]:.3f} to {ends[1]:.3f}; " if ends else ""
        return Cell("–") if value is None else Cell(f"{value:.3f}", detail + name)

    rows, values = [], []
    for name, result in runs:
        score, change, table = result.score, result.change, result.tables()["reverts"]
        values += [{"run": name} | row for row in table]
        for revert, row in zip(result.reverts, table, strict=True):
            lost = Cell("–")
            if score:
                gap = row[score.name] - result.intact.values()[score.name]
                lost = cell(gap, revert.differences[score.name], result.named(score))
            moved = cell(row[change.name], revert.intervals[change.name], result.named(change))
            share = cell(revert.share, revert.share_interval, f"by {result.shared_by}")
            rows.append([Cell(name), Cell(row["blocks"]), lost, moved, share])
    header = ["run", "reverted", "Δ score", "change of the output", "share of the effect"]
    caption = "Against the intact model, with paired 95% intervals. Shares need not add up to 1."
    return Table("reverts", "Every revert", caption, header, rows, values, 2, True)
