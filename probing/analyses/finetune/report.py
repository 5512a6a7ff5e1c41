"""The report's section on the fine-tuned models' own scores, and on freezing and truncation."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from typing import NamedTuple

from probing.analyses.finetune.result import FinetuneResult
from probing.reporting.answer_parts import Effect, Statement, Topic
from probing.reporting.catalogue import Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import (
    Condition,
    Seeds,
    difference,
    group_runs,
    lowest_seed_result,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import (
    Missing,
    Panel,
    Section,
    Series,
    percent,
    score_cell,
    score_point,
    score_values,
)
from probing.reporting.table import Cell, Row, Table
from probing.runs.record import Run

_X_LABELS = {"freeze": "frozen blocks (0: only the embeddings)", "truncate": "blocks kept"}
_MOST_ROWS_UNFOLDED = 20


class _Variant(NamedTuple):
    """A model, and the ablations under which it was tuned."""

    model: ModelKey
    freeze: int | None = None
    truncate: int | None = None


_RunsByVariant = dict[_Variant, dict[int, Run[FinetuneResult]]]


def section(catalogue: Catalogue) -> Section:
    """Return the section, with a row for each split and measure, and a curve for each ablation."""
    conditions = group_runs(catalogue.of_kind(FinetuneResult))
    section = Section("Fine-tuning", conditions=conditions)
    section.intro = (
        "These are the models' own scores on the tasks that they were tuned for. An ablation "
        "freezes the lowest blocks during the tuning, or cuts off the highest."
    )
    rows, values, panels = [], [], []
    for condition in conditions:
        variants = _runs_by_variant(catalogue, condition)
        for variant, runs in variants.items():
            model_name = catalogue.models[variant.model].name
            unablated = variants.get(_Variant(variant.model), {})
            if runs is unablated or not unablated:
                section.statements.append(_statement(model_name, runs))
            unpaired_seeds = sorted(runs.keys() - unablated.keys())
            if unpaired_seeds:
                config = asdict(
                    replace(lowest_seed_result(runs).config, freeze=None, truncate=None)
                )
                what = f"{condition.title}, {model_name}, with no ablation"
                section.missing.append(Missing(what, config, unpaired_seeds, "finetune"))
            for cells, row in _score_rows(condition.title, model_name, runs, unablated):
                rows.append(cells)
                values.append(row)
        for model, ablation in product(catalogue.models.values(), _X_LABELS):
            panels.append(_ablation_panel(condition, model, variants, ablation))

    caption = "Bands are 95% intervals. The level line is the model with nothing frozen or cut."
    section.add_figure("ablations", "Freezing and truncation", caption, panels)
    if rows:
        section.parts.append(_table(rows, values))
    return section


def _runs_by_variant(catalogue: Catalogue, condition: Condition[FinetuneResult]) -> _RunsByVariant:
    """Group a task's runs by model and ablation. Those with no ablation come first."""

    def ablation_order(run: Run[FinetuneResult]) -> list[int]:
        return [-1 if blocks is None else blocks for blocks in run.result.ablations.values()]

    variants: _RunsByVariant = {}
    for run in sorted(condition.runs, key=ablation_order):
        config = run.result.config
        variant = _Variant(run.result.models[0].key, config.freeze, config.truncate)
        catalogue.keep_unless_repeated(variants.setdefault(variant, {}), run)
    return variants


def _statement(model: str, runs: Seeds[FinetuneResult]) -> Statement:
    """Give a model's main score on its task for the opening, beside the trivial baseline."""
    result = lowest_seed_result(runs)
    measure = result.measures[0]
    score = score_point(0, mean_score(runs, measure))
    figures = f"its {measure.title} on {result.split} is {score.y:.1f}%"
    baseline = result.baseline[result.split].get(measure.name)
    if baseline is not None:
        figures += f", against {percent(baseline)}% for a trivial baseline"
    claim = f"was {'scored' if result.config.eval_only else 'fine-tuned'} on {result.task_label}"
    for ablation, blocks in result.ablations.items():
        if blocks is not None:
            claim += f" with {ablation}={blocks}"
    effect = Effect(f"{measure.title} on {result.task_label}", score.y, score.interval, "%")
    brief = f"with {measure.title} {score.y:.1f}%"
    return Statement(Topic.SCORES, model, claim, figures, "finetuning", effect=effect, brief=brief)


def _score_rows(
    task: str, model: str, runs: Seeds[FinetuneResult], unablated: Seeds[FinetuneResult]
) -> Iterator[tuple[list[Cell], Row]]:
    """Yield the cells and the unrounded values of one variant, for each split and measure."""
    result = lowest_seed_result(runs)
    ablations = [
        f"{key} {blocks}" for key, blocks in result.ablations.items() if blocks is not None
    ]
    is_paired = runs is not unablated and shared_seeds(runs, unablated)
    for split, measure in product(result.metrics, result.measures):
        names = {
            "task": task,
            "model": model,
            "ablation": ", ".join(ablations) or "none",
            "split": split,
            "measure": measure.title,
        }
        score = mean_score(runs, measure, split=split)
        change = difference(runs, unablated, measure, split=split) if is_paired else None
        baseline = result.baseline[split].get(measure.name)
        cells = [
            *map(Cell, names.values()),
            score_cell(score),
            score_cell(change, signed=True) if change else Cell("–"),
            Cell("–" if baseline is None else percent(baseline)),
        ]
        row = {
            **names,
            "seeds": len(runs),
            "baseline": baseline,
            **score_values("score", score),
            **score_values("difference", change, signed=True),
        }
        yield cells, row


def _table(rows: list[list[Cell]], values: list[Row]) -> Table:
    """Return the table of downstream scores that has these rows."""
    return Table(
        "finetuning",
        title="Downstream scores",
        caption=(
            "In percent, with 95% intervals from resampling the examples. The change is an "
            "ablation's paired difference from the model with none."
        ),
        header=[
            "task",
            "model",
            "ablation",
            "split",
            "measure",
            "score (%)",
            "change (points)",
            "trivial baseline (%)",
        ],
        rows=rows,
        values=values,
        text_columns=5,
        is_folded=len(rows) > _MOST_ROWS_UNFOLDED,
    )


def _ablation_panel(
    condition: Condition[FinetuneResult], model: ShownModel, variants: _RunsByVariant, ablation: str
) -> Panel:
    """Return a model's main score against the number of blocks, under this one ablation alone."""
    measure = condition.first.measures[0]
    points = []
    for variant, runs in variants.items():
        blocks = getattr(variant, ablation)
        if blocks is not None and variant == _Variant(model.key, **{ablation: blocks}):
            points.append(score_point(blocks, mean_score(runs, measure)))
    unablated = variants.get(_Variant(model.key))
    return Panel(
        condition.title,
        _X_LABELS[ablation],
        f"{condition.first.split} {measure.title} (%)",
        [Series(model.style, points)],
        reference=100 * mean_score(unablated, measure).value if unablated else None,
    )
