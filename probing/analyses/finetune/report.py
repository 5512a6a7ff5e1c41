"""The fine-tuned models' own scores, and the freeze and truncation curves."""

from dataclasses import asdict, replace
from itertools import product

from probing.analyses.finetune.result import FinetuneResult
from probing.reporting import content
from probing.reporting.catalogue import Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import (
    Condition,
    any_of,
    difference,
    group_runs,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import Missing, Panel, Section, Series
from probing.reporting.table import Cell, Table
from probing.runs.record import Run

_AXES = {"freeze": "frozen blocks (0: only the embeddings)", "truncate": "blocks kept"}

Variants = dict[tuple[ModelKey, int | None, int | None], dict[int, Run[FinetuneResult]]]
"""By model, `freeze` and `truncate`."""


def section(catalogue: Catalogue) -> Section:
    """A row for each split and measure, and a curve for each ablation."""
    conditions = group_runs(catalogue.of_kind(FinetuneResult))
    found, rows, values, panels = Section("Fine-tuning", conditions=conditions), [], [], []
    for condition in conditions:
        variants: Variants = {}
        for run in sorted(
            condition.runs,
            key=lambda x: [-1 if n is None else n for n in x.result.ablations.values()],
        ):
            key = (run.result.models[0].key, run.result.config.freeze, run.result.config.truncate)
            catalogue.keep(variants.setdefault(key, {}), run)
        for (model, *_), runs in variants.items():
            result, whole = any_of(runs), variants.get((model, None, None), {})
            is_paired = runs is not whole and shared_seeds(runs, whole)
            if lacking := sorted(runs.keys() - whole.keys()):
                config = asdict(replace(result.config, freeze=None, truncate=None))
                what = f"{condition.title}, {catalogue.models[model].name}, with no ablation"
                found.missing.append(Missing(what, config, lacking, "finetune"))
            ablation = ", ".join(f"{k} {n}" for k, n in result.ablations.items() if n is not None)
            names = {"task": condition.title, "model": catalogue.models[model].name}
            names["ablation"] = ablation or "none"
            for split, measure in product(result.metrics, result.measures):
                score = mean_score(runs, measure, split=split)
                trivial = result.baseline[split].get(measure.name)
                own = names | {"split": split, "measure": measure.title}
                baseline = Cell("–" if trivial is None else content.percent(trivial))
                gap = difference(runs, whole, measure, split=split) if is_paired else None
                change = content.score_cell(gap, signed=True) if gap else Cell("–")
                rows.append([*map(Cell, own.values()), content.score_cell(score), change, baseline])
                values.append(
                    {**own, "seeds": len(runs), "baseline": trivial}
                    | content.score_values("score", score)
                    | content.score_values("difference", gap, signed=True)
                )
        for base in catalogue.models.values():
            panels += [_curve(condition, base, variants, axis) for axis in _AXES]
    caption = "Bands are 95% intervals. The level line is the model with nothing frozen or cut."
    found.add_figure("ablations", "Freezing and truncation", caption, panels)
    if rows:
        header = ["task", "model", "ablation", "split", "measure", "score", "Δ", "trivial baseline"]
        caption = (
            "In percent, with 95% intervals from resampling the examples. Δ is an ablation's "
            "paired difference from the model with none."
        )
        found.parts.append(
            Table(
                "finetuning", "Downstream scores", caption, header, rows, values, 5, len(rows) > 20
            )
        )
    return found


def _curve(
    condition: Condition[FinetuneResult], model: ShownModel, variants: Variants, axis: str
) -> Panel:
    first = condition.first
    measure, points = first.measures[0], []
    for (key, freeze, truncate), runs in variants.items():
        blocks, other = (freeze, truncate) if axis == "freeze" else (truncate, freeze)
        if key == model.key and blocks is not None and other is None:
            points.append(content.score_point(blocks, mean_score(runs, measure)))
    whole = variants.get((model.key, None, None))
    return Panel(
        condition.title,
        _AXES[axis],
        f"{first.split} {measure.title} (%)",
        [Series(model.style, points)],
        100 * mean_score(whole, measure).value if whole else None,
    )
