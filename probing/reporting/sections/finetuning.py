"""The fine-tuned models' own scores, and the freeze and truncation curves."""

from probing.metrics import bootstrap
from probing.metrics.intervals import Estimate
from probing.reporting import content
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Condition, group_runs
from probing.reporting.content import Cell, Panel, Section, Series, Table
from probing.reporting.models import Model, key_of
from probing.reporting.run import Run, Seeds, any_of
from probing.results.naming import MEASURES

_AXES = {"freeze": "frozen blocks (0: only the embeddings)", "truncate": "blocks kept"}
_HEADLINES = {"mnli": "accuracy", "squad": "f1", "dep": "las"}

Variants = dict[tuple[tuple[str, str], int | None, int | None], dict[int, Run]]
"""By model, `freeze` and `truncate`."""


def section(catalogue: Catalogue) -> Section:
    found = Section("Fine-tuning")
    conditions = group_runs(catalogue.of_kind("finetune"))
    found.conditions += conditions
    rows, values, panels = [], [], []
    for condition in conditions:
        variants: Variants = {}
        for run in sorted(
            condition.runs,
            key=lambda run: [-1 if run.config[k] is None else run.config[k] for k in _AXES],
        ):
            key = (key_of(run), run.config["freeze"], run.config["truncate"])
            catalogue.keep(variants.setdefault(key, {}), run)
        for (model, *blocks), runs in variants.items():
            ablation = ", ".join(
                f"{k} {n}" for k, n in zip(_AXES, blocks, strict=True) if n is not None
            )
            for split in any_of(runs).record["metrics"]:
                for measure in any_of(runs).measures:
                    score = _score(runs, measure, split)
                    trivial = any_of(runs).record["baseline"][split].get(measure)
                    names = {"task": condition.title, "model": catalogue.models[model].name}
                    names |= {
                        "ablation": ablation or "none",
                        "split": split,
                        "measure": MEASURES[measure],
                    }
                    baseline = Cell("–" if trivial is None else content.percent(trivial))
                    rows.append([*map(Cell, names.values()), content.score_cell(score), baseline])
                    values.append(
                        {**names, "seeds": len(runs), "baseline": trivial}
                        | content.score_values("score", score)
                    )
        for base in catalogue.models.values():
            panels += [_curve(condition, base, variants, axis) for axis in _AXES]
    caption = "Bands are 95% intervals. The level line is the model with nothing frozen or cut."
    found.add_figure("ablations", "Freezing and truncation", caption, panels)
    if rows:
        header = ["task", "model", "ablation", "split", "measure", "score", "trivial baseline"]
        caption = "In percent, with 95% intervals from resampling the examples."
        found.parts.append(
            Table(
                "finetuning", "Downstream scores", caption, header, rows, values, 5, len(rows) > 20
            )
        )
    return found


def _score(runs: Seeds, measure: str, split: str = "") -> Estimate:
    return bootstrap.estimate([run.resampled(measure, split=split) for run in runs.values()])


def _curve(condition: Condition, model: Model, variants: Variants, axis: str) -> Panel:
    first = condition.runs[0]
    measure, points = _HEADLINES[first.fields["task_name"]], []
    for (key, freeze, truncate), runs in variants.items():
        blocks, other = (freeze, truncate) if axis == "freeze" else (truncate, freeze)
        if key == model.key and blocks is not None and other is None:
            points.append(content.score_point(blocks, _score(runs, measure)))
    whole = variants.get((model.key, None, None))
    return Panel(
        condition.title,
        _AXES[axis],
        f"{first.split} {MEASURES[measure]} (%)",
        [Series(model.style, points)],
        100 * _score(whole, measure).value if whole else None,
    )
