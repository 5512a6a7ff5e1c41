"""The report's section on what each tuned language model has picked up and forgotten."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probing.analyses.diff.findings import findings
from probing.analyses.diff.result import DiffResult
from probing.analyses.diff.statements import advice_for, statements_of
from probing.analyses.diff.summary import main_scores
from probing.analyses.diff.tables import TABLES, points_cell
from probing.metrics.forgetting import LossChange
from probing.reporting import series
from probing.reporting.answer_parts import BITS_PER_TOKEN
from probing.reporting.catalogue import Catalogue, ModelKey
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import Point, Section
from probing.reporting.table import Cell, Table
from probing.runs.scores import flat

_FIGURE = "steps_forgetting"
_LOSS_CHANGE = "change in loss (bits per token)"


@dataclass(frozen=True)
class _NamedRun:
    """A run's result, with what the report calls its tuned model and the whole run."""

    result: DiffResult
    model: str
    name: str

    @property
    def keys(self) -> tuple[ModelKey, ...]:
        """The keys of the base and of the tuned model."""
        return tuple(model.key for model in self.result.models)


def section(catalogue: Catalogue) -> Section:
    """Return the section. Of a series, only the last checkpoint is shown beyond the first table."""
    conditions = group_runs(catalogue.of_kind(DiffResult))
    section = Section("What the tuning taught, and what it cost", conditions=conditions)
    section.intro = (
        "The tuned language model and its base read the same texts, and their predictions are "
        "compared token by token."
    )
    runs = _named_runs(catalogue, conditions)
    if not runs:
        return section
    shown = [run for run in runs if catalogue.is_last(run.keys[1])] or runs
    for run in shown:
        section.findings += [text for text, _ in findings(run.result, run.model)]
        if run.keys[0] == catalogue.base.key and catalogue.is_last(run.keys[1]):
            section.statements += statements_of(run.result, run.model)
            section.advice += advice_for(run.result, run.model)
    section.findings = list(dict.fromkeys(section.findings))

    section.parts.append(_overview_table(runs))
    for make_table in TABLES:
        table = _joined({run.name: make_table(run.result) for run in shown})
        if table.rows:
            section.parts.append(table)
    return section


def over_training(catalogue: Catalogue) -> Section:
    """Return the section that draws forgetting, and the loss on the task, against the step."""
    section = Section(series.TITLE, intro=series.INTRO)
    panels = []
    for condition in group_runs(catalogue.of_kind(DiffResult)):
        results = {
            run.result.models[1].key: run.result
            for run in condition.runs
            if run.result.models[0].key == catalogue.base.key
        }
        changes: dict[str, dict[ModelKey, LossChange | None]] = {
            f"General text: {condition.title}": {
                key: result.forgetting for key, result in results.items()
            },
            f"Task: {condition.first.task_data}": {
                key: result.task_loss for key, result in results.items()
            },
        }
        for title, by_model in changes.items():
            points = {
                key: Point(0, change.change, change.interval)
                for key, change in by_model.items()
                if change
            }
            if points:
                points[catalogue.base.key] = Point(0, 0, (0, 0))
                panels.append(series.by_step(catalogue, title, _LOSS_CHANGE, points))
        forgetting = {key: result.forgetting.change for key, result in results.items()}
        for training in catalogue.series:
            if training.last in results and results[training.last].forgetting.has_risen:
                course = series.describe_course(training, forgetting, BITS_PER_TOKEN, digits=2)
                clause = f"forgetting {course}"
                section.statements.append(series.timing(catalogue, training, clause, _FIGURE))
                section.findings.append(series.finding_on(catalogue, training, clause))
    caption = (
        "Each checkpoint's loss minus the base's, so a rise on general text is forgetting. Bands "
        "are paired 95% intervals."
    )
    section.add_figure(_FIGURE, "Forgetting and gain during the training", caption, panels)
    return section


def _named_runs(
    catalogue: Catalogue, conditions: Sequence[Condition[DiffResult]]
) -> list[_NamedRun]:
    """Return all runs in the order of their tuned models, each under a name of its own."""
    runs: list[_NamedRun] = []
    for condition in conditions:
        for run in condition.runs:
            base, tuned = (catalogue.models[model.key] for model in run.result.models)
            model = tuned.name if base is catalogue.base else f"{tuned.name} (from {base.name})"
            name = f"{model}, on {condition.title}" if len(conditions) > 1 else model
            if any(earlier.name == name for earlier in runs):  # Its seed or its samples differ.
                name += f" ({run.result.run_id[:6]})"
            runs.append(_NamedRun(run.result, model, name))
    order = list(catalogue.models)
    return sorted(runs, key=lambda run: order.index(run.keys[1]))


def _overview_table(runs: Sequence[_NamedRun]) -> Table:
    """Return a row for each run, with its forgetting and its other main numbers."""

    def loss_cell(change: LossChange | None) -> Cell:
        if change is None:
            return Cell("–")
        is_clear = change.has_risen or change.has_fallen
        value, *ends = (
            f"{bits:+z.3f}".replace("-", "−") for bits in (change.change, *(change.interval or ()))
        )
        return Cell(value, " to ".join(ends) or "no interval", is_clear)

    rows = []
    for run in runs:
        result = run.result
        pairs = Cell("–")
        for overall in result.minimal_pairs[:1]:
            pairs = points_cell(overall.tuned - overall.base, overall.interval)
        base_bits = Cell(f"{result.forgetting.base_bits:.3f}")
        changes = [loss_cell(result.forgetting), loss_cell(result.task_loss), pairs]
        rows.append([Cell(run.name), base_bits, *changes])
    return Table(
        "diff",
        title="Forgetting and gain",
        caption=(
            "Each change is the tuned model's figure minus the base's, with a paired 95% interval "
            "below it. A rise in the loss on general text is forgetting, and a fall in the loss on "
            "the task's data is a gain. Bold changes in loss are clear."
        ),
        header=[
            "model",
            "base's loss on general text (bits per token)",
            "change on general text (bits per token)",
            "change on the task's data (bits per token)",
            "change on minimal pairs (points)",
        ],
        rows=rows,
        values=[{"run": run.name, **flat(main_scores(run.result))} for run in runs],
    )


def _joined(tables: dict[str, Table]) -> Table:
    """Stack the same table of several runs, under a first column with the run's name."""
    fullest = max(tables.values(), key=lambda table: len(table.caption))
    return replace(
        fullest,
        name=f"diff_{fullest.name}",
        header=["model", *fullest.header],
        rows=[[Cell(name), *row] for name, table in tables.items() for row in table.rows],
        values=[{"run": name, **row} for name, table in tables.items() for row in table.values],
        text_columns=fullest.text_columns + 1,
    )
