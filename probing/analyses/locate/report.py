"""The report's section on where fine-tuning's effect lies: the blocks, weights and inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from probing.analyses.locate.result import Interval, LocateResult, Outcome
from probing.analyses.locate.statements import FIGURE, advice_for, statements_of, template_highlight
from probing.analyses.locate.summary import (
    ROLE_HEADER,
    SWEEP_TITLES,
    finding,
    metric_title,
    revert_row,
    role_cells,
    role_rows,
    roles_finding,
)
from probing.analyses.probe.catalogue import probe_runs
from probing.errors import numbered
from probing.metrics.behaviour import AGREEMENT, BITS, MEASURES
from probing.metrics.metric import Metric
from probing.reporting import series
from probing.reporting.catalogue import Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import (
    Claim,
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
from probing.terminal import shown_interval

_SWEEP_STYLES = {
    "alone": Style(SWEEP_TITLES["alone"], "#000000", "o"),
    "prefix": Style(SWEEP_TITLES["prefix"], "#0072B2", "s"),
    "suffix": Style(SWEEP_TITLES["suffix"], "#D55E00", "^"),
}
_WEIGHT_STYLES = {
    "relative": Style("whole block", "#000000", "o"),
    "attention": Style("attention", "#009E73", "D"),
    "feed_forward": Style("feed-forward", "#CC79A7", "v"),
}
_INPUTS_SHOWN = 5
_SHADES = {
    50: State("50% or more undone", "#7F8EE3"),
    20: State("20 to 49% undone", "#9FABEC"),
    10: State("10 to 19% undone", "#C0C8F4"),
    5: State("5 to 9% undone", "#DEE2FA"),
    0: State("under 5% undone", "#F6F7FE"),
}
"""How a block's tile is shaded, by the least percentage that gets each shade."""
_LEGEND = (
    "In a row of behaviour, a tile gives the share of the change in the model's output that is "
    "undone if that block alone is reset to the base's weights. The shares need not add up to 100%."
)


@dataclass(frozen=True)
class _NamedRun:
    """A run's result, with what the report calls its tuned model and its data."""

    result: LocateResult
    model: str
    data: str

    @property
    def name(self) -> str:
        return f"{self.model}, on {self.data}"


def section(catalogue: Catalogue) -> Section:
    """Return the section. Of a series, only the last checkpoint is drawn; the table has all."""
    conditions = group_runs(catalogue.of_kind(LocateResult))
    section = Section("Which blocks carry the change", conditions=conditions)
    section.intro = (
        "Some blocks of the tuned model get the base's weights back. The more its output then "
        "changes, the more of its new behaviour depends on those blocks."
    )
    runs = _named_runs(catalogue, conditions)
    drawn = [run for run in runs if catalogue.is_last(_tuned_key(run.result))] or runs

    section.findings = [finding(run.result, run.model, run.data) for run in drawn]
    for model in catalogue.others:
        if catalogue.is_last(model.key):
            _add_to_opening(section, catalogue, model, drawn)
    _add_figures(section, drawn)
    with_roles = [run for run in drawn if run.result.roles]
    if with_roles:
        section.findings += [roles_finding(run.result, run.model) for run in with_roles]
        section.parts.append(_roles_table(with_roles))
    if runs:
        section.parts += [_most_changed_table(drawn), _reverts_table(runs)]

    located_anywhere = {_tuned_key(run.result) for run in runs}
    for condition in conditions:
        lacking = located_anywhere - {_tuned_key(run.result) for run in condition.runs}
        for model in catalogue.others:
            if model.key in lacking:
                section.missing.append(_missing_run(catalogue, model, condition))
    return section


def over_training(catalogue: Catalogue) -> Section:
    """Return the section that draws each checkpoint's score, and what each revert does to it."""
    panels = []
    for condition in group_runs(catalogue.of_kind(LocateResult)):
        score, change = condition.first.score_metric, condition.first.change_metric
        scores, changes_by_block = {}, {}
        results = {_tuned_key(run.result): run.result for run in condition.runs}
        for checkpoint, result in results.items():
            if score and result.score_metric is score:
                scores[checkpoint] = _point(0, result.intact, score)
            if result.change_metric is change:
                changes_by_block[checkpoint] = [
                    _point(block, revert, change)
                    for block, revert in enumerate(result.sweep("alone"))
                ]
        if score:
            label = _measure_title(condition.first, score)
            panels.append(series.by_step(catalogue, condition.title, label, scores))
        label = f"{_measure_title(condition.first, change)}, one block reverted"
        panels += series.by_step_and_layer(
            catalogue, condition.title, label, changes_by_block, "block"
        )
    section = Section(series.TITLE, intro=series.INTRO)
    caption = (
        "Each checkpoint's own score, and what reverting one block does. Bands are 95% intervals."
    )
    section.add_figure("steps_behaviour", "The output during the training", caption, panels)
    return section


def _tuned_key(result: LocateResult) -> ModelKey:
    """Return the key of the run's tuned model."""
    return result.models[1].key


def _named_runs(
    catalogue: Catalogue, conditions: Sequence[Condition[LocateResult]]
) -> list[_NamedRun]:
    """Return all runs in the order of their tuned models. An unusual base is named too."""
    runs = []
    for condition in conditions:
        for run in condition.runs:
            base, tuned = (catalogue.models[model.key] for model in run.result.models)
            name = tuned.name if base is catalogue.base else f"{tuned.name} (from {base.name})"
            runs.append(_NamedRun(run.result, name, condition.title))
    order = list(catalogue.models)
    return sorted(runs, key=lambda run: order.index(_tuned_key(run.result)))


def _add_to_opening(
    section: Section, catalogue: Catalogue, model: ShownModel, runs: Sequence[_NamedRun]
) -> None:
    """Add where one model's change from the base lies or, if no run tells, ask for that run."""
    pair = [catalogue.base.key, model.key]
    model_runs = [run for run in runs if [used.key for used in run.result.models] == pair]
    for run in model_runs:
        if run.result.can_locate:
            probed = [condition.first for condition in probe_runs(catalogue).comparable]
            section.statements += statements_of(run.result, model.name)
            section.advice += advice_for(run.result, model.name, probed)
            section.highlights += template_highlight(run.result, model.name)
            section.claims += _tiles(model.name, run.result)

    are_plain_checkpoints = not any(
        options.is_edited or options.template or options.features
        for options in (model.options, catalogue.base.options)
    )
    can_be_run = are_plain_checkpoints and catalogue.can_be_run(model)
    if not model_runs and can_be_run and probe_runs(catalogue).may_be_tuned(model):
        text = f"Which blocks of {model.name} carry its new behaviour."
        section.questions.append(Question(text, [_missing_run(catalogue, model)]))


def _tiles(model: str, result: LocateResult) -> Iterator[Claim]:
    """Yield a tile of the overview for each block, with the share that it undoes alone."""
    percentages = {
        block: round(100 * revert.share)
        for block, revert in enumerate(result.sweep("alone"))
        if revert.share is not None
    }
    row = f"behaviour on {result.subject}"
    # The legend lists the shades in the order of the tiles.
    for block, percentage in sorted(percentages.items(), key=lambda pair: pair[1]):
        shade = next(state for least, state in _SHADES.items() if max(percentage, 0) >= least)
        shown = f"{percentage}%".replace("-", "−")
        yield Claim(model, "behaviour", row, block, shade, shown, legend=_LEGEND, is_of_block=True)


def _missing_run(
    catalogue: Catalogue, model: ShownModel, condition: Condition[LocateResult] | None = None
) -> Missing:
    """Return the run that would revert a model's blocks: under a condition, or as by default."""
    config = asdict(condition.first.config) if condition else {}
    max_length = condition.first.config.model.max_length if condition else None
    options = replace(model.options, max_length=max_length)
    config |= {"base": catalogue.base.as_argument, "tuned": None, "model": asdict(options)}
    what = f"reverted blocks on {condition.title}, {model.name}" if condition else ""
    return Missing(what, config, [], "locate")


def _add_figures(section: Section, runs: Sequence[_NamedRun]) -> None:
    """Add the figure of what each revert does, and that of how far the weights moved."""
    panels = []
    for run in runs:
        agreement = None if run.result.intact.agreement is None else AGREEMENT
        metrics = (run.result.score_metric, run.result.change_metric, agreement)
        panels += [_reverts_panel(run, metric) for metric in metrics if metric]
    section.add_figure(
        FIGURE,
        "The tuned model with the base's blocks put back",
        "Each curve reverts a block alone, with all below it, or with all above it. The output "
        "layer stays tuned, unless it shares the embeddings' weights. The dotted line is the tuned "
        "model itself, and bands are 95% intervals. An effect shows that the tuned model relies on "
        "a block's change, not that the training needed it.",
        panels,
    )
    one_for_each_model = {_tuned_key(run.result): run for run in runs}
    section.add_figure(
        "weight_change",
        "How far the weights moved",
        "The size (norm) of each block's change, as a share of the size of the base's weights. A "
        "large change need not have a large effect.",
        [_weights_panel(run) for run in one_for_each_model.values()],
        shares_scale=True,
    )


def _measure_title(result: LocateResult, metric: Metric) -> str:
    """Return what an axis or a cell calls a measure."""
    return "loss (bits per token)" if metric is BITS else metric_title(result, metric)


def _point(block: int, outcome: Outcome, metric: Metric) -> Point:
    """Return a figure's point for one measure of an outcome."""
    return Point(block, outcome.values()[metric.name], outcome.intervals[metric.name])


def _reverts_panel(run: _NamedRun, metric: Metric) -> Panel:
    """Return a panel with one measure against the block, and a curve for each sweep."""
    intact = run.result.intact.values()[metric.name]
    least, most = sorted((metric.worst, metric.best))
    curves = []
    for sweep, style in _SWEEP_STYLES.items():
        points = []
        for block, revert in enumerate(run.result.sweep(sweep)):
            point = _point(block, revert, metric)
            paired_interval = revert.differences.get(metric.name)
            if paired_interval:
                band = [min(max(intact + end, least), most) for end in paired_interval]
                point = replace(point, interval=band)
            points.append(point)
        curves.append(Series(style, points))
    return Panel(run.name, "block", _measure_title(run.result, metric), curves, reference=intact)


def _weights_panel(run: _NamedRun) -> Panel:
    """Return a panel with how far each block's weights moved, in all and in each sublayer."""
    curves = []
    for part, style in _WEIGHT_STYLES.items():
        points = [
            Point(change.block, 100 * getattr(change, part))
            for change in run.result.weight_change
            if getattr(change, part) is not None
        ]
        curves.append(Series(style, points))
    return Panel(run.model, "block", "weight change (%)", curves, reference=0)


def _roles_table(runs: Sequence[_NamedRun]) -> Table:
    """Return the table of what reverting every block does to the tokens of each role."""
    rows, values = [], []
    for run in runs:
        for role, change in (run.result.roles or {}).items():
            rows.append([Cell(run.name), *role_cells(role, change)])
        values += [{"run": run.name, **row} for row in role_rows(run.result)]
    return Table(
        "reverts_by_role",
        title="The effect by role",
        caption=(
            "With every block reverted, and 95% intervals. A base may never have been trained on "
            "the template's tokens, so they are left out of the other figures."
        ),
        header=["run", *ROLE_HEADER],
        rows=rows,
        values=values,
        text_columns=2,
    )


def _most_changed_table(runs: Sequence[_NamedRun]) -> Table:
    """Return the table of the inputs on which reverting all blocks changes the output most."""
    rows, values = [], []
    for run in runs:
        result = run.result
        values += [{"run": run.name, **asdict(changed)} for changed in result.most_changed]
        rows += [
            [
                Cell(run.name),
                Cell(changed.text, f"{changed.pieces:,} tokens"),
                Cell(changed.tuned),
                Cell(changed.reverted),
                Cell(f"{changed.change:.3f}", _measure_title(result, result.change_metric)),
            ]
            for changed in result.most_changed[:_INPUTS_SHOWN]
        ]
    return Table(
        "most_changed",
        title="The inputs that changed most",
        caption=(
            "These are the texts on which reverting every block changes the output most. For a "
            "language model, 'a' for 'b' means that it predicts 'a' where the text has 'b'. A "
            "pattern here is a guess until it holds elsewhere."
        ),
        header=["run", "input", "tuned model's answer", "with all blocks reverted", "change"],
        rows=rows,
        values=values,
        text_columns=4,
    )


def _reverts_table(runs: Sequence[_NamedRun]) -> Table:
    """Return the table that has a row for every revert of every run."""
    rows, values = [], []
    for run in runs:
        result = run.result
        score, change = result.score_metric, result.change_metric
        for revert in result.reverts:
            score_cell = Cell("–")
            if score:
                gap = revert.values()[score.name] - result.intact.values()[score.name]
                score_cell = _cell(
                    gap, revert.differences[score.name], _measure_title(result, score)
                )
            change_cell = _cell(
                revert.values()[change.name],
                revert.intervals[change.name],
                _measure_title(result, change),
            )
            share_cell = _cell(
                revert.share,
                revert.share_interval,
                f"by {_measure_title(result, MEASURES[result.shared_by])}",
            )
            blocks = Cell(numbered("block", revert.blocks))
            rows.append([Cell(run.name), blocks, score_cell, change_cell, share_cell])
            values.append({"run": run.name, **revert_row(revert)})
    return Table(
        "reverts",
        title="Every revert",
        caption="Against the intact model, with paired 95% intervals. Shares need not add up to 1.",
        header=[
            "run",
            "reverted",
            "change in score",
            "change of the output",
            "share of the effect",
        ],
        rows=rows,
        values=values,
        text_columns=2,
        is_folded=True,
    )


def _cell(value: float | None, interval: Interval, measure: str) -> Cell:
    """Return a cell with a value, and in small print its interval and what it measures."""
    if value is None:
        return Cell("–")
    return Cell(f"{value:.3f}", f"{shown_interval(interval)}; {measure}" if interval else measure)
