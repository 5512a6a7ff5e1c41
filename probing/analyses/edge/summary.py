"""Describe a finished edge probe or convex probe.

The scores come from summary_scores.py, the exported tables from summary_tables.py, and what the
terminal shows from summary_display.py and summary_ending.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from probing.analyses.edge import (
    flagging_summary,
    head_map,
    summary_display,
    summary_ending,
    summary_scores,
    summary_tables,
)
from probing.analyses.edge.mistakes import errors_in
from probing.analyses.edge.result import EdgeResult
from probing.analyses.probe.summary import collect_scores, summarize_probes
from probing.reporting.suggested_command import repeat_step
from probing.reporting.summary import Summary
from probing.reporting.table import Row
from probing.runs.record import Run
from probing.runs.result import Method
from probing.runs.scores import flat

_CONVEX_PROBES = {
    "logistic": "logistic regressions",
    "ridge": "ridge regressions",
    "mean_difference": "nearest class means",
}


def summarize(run: Run[EdgeResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = collect_scores(
        result, summary_scores.baseline_scores(result), summary_scores.optional_scores
    )
    selectivity = summary_scores.selectivity(run)
    shared = summarize_probes(
        run,
        scores,
        extra_chosen=summary_scores.chosen_transfer_scores(result),
        extra_by_site=summary_scores.transfer_scores_by_site(result),
        extra_answers=list(summary_ending.further_answers(result, selectivity)),
    )
    next_step = shared.next_step
    if result.control_of and not selectivity:
        keys = dict.fromkeys(("control.name", "control.seed")) | {"control": "none"}
        next_step = repeat_step("get the score on the real labels", "train", keys)
    best_view = result.position_of(result.best_layer or result.first_layer)
    best_selectivity = selectivity[best_view] if selectivity else {}
    layers = [*shared.display, *head_map.shown_heads(result)]
    return replace(
        shared,
        headline=summary_ending.headline(result),
        next_step=next_step,
        rows=_result_rows(result, shared.rows),
        display=list(summary_display.describe(result, layers, selectivity)),
        tables=[
            *shared.tables,
            *summary_tables.exported_tables(result),
            head_map.heads_table(result),
            flagging_summary.threshold_table(result),
        ],
        logged={
            **shared.logged,
            **{f"{split}/selectivity": gap for split, gap in best_selectivity.items()},
        },
        methods=[_probe_method(result), *shared.methods, *_optional_methods(result)],
        errors_in=partial(errors_in, result),
    )


def _result_rows(result: EdgeResult, probe_rows: Sequence[Row]) -> list[Row]:
    """Add each probe's transfer scores, and a convex head's name, to its `load_results` row."""
    rows = [dict(row) for row in probe_rows]
    for index, transfer in enumerate(result.transfer or ()):
        rows[index % len(rows)] |= flat(summary_scores.transfer_scores(result, transfer))
    if result.config.convex_head:
        for row in rows:
            row["head"] = result.config.convex_head.name
    return list(rows)


def _probe_method(result: EdgeResult) -> Method:
    """Return the sentence that says what the probe was and how it was trained."""
    config = result.config
    if config.convex_head and result.pooling:
        return Method(
            f"Linear probes were {_CONVEX_PROBES[config.convex_head.name]} on the frozen model's "
            "standardised activations of every token, each weighted by one over its text's length; "
            "the development split chose any penalty, the layer and how token scores were pooled"
        )
    if config.convex_head:
        return Method(
            f"Linear probes were {_CONVEX_PROBES[config.convex_head.name]} on the frozen model's "
            f"activations, pooled by {config.fixed_pooler} and standardised on the training split; "
            "the development split chose any penalty and the layer"
        )
    class_names = [part["_target_"].rsplit(".", 1)[-1] for part in (config.pooler, config.head)]
    return Method(
        f"Edge probes read the frozen model through a projection to {config.probe.projection} "
        f"dimensions, {' and '.join(class_names)}; they were trained by Adam at a rate of "
        f"{config.recipe.learning_rate:g}, and the development split chose when to stop",
        ("tenney2019what",),
    )


def _optional_methods(result: EdgeResult) -> list[Method]:
    """Return a sentence for each further evaluation that the run was asked for."""
    methods = flagging_summary.methods(result)
    if result.mdl:
        text = "Codelengths are those of the online code"
        methods.append(Method(text, ("voita2020information",)))
    if result.mdl and result.mdl.loss_data:
        text = "The same cuts gave surplus description lengths"
        methods.append(Method(text, ("whitney2020evaluating",)))
    if result.conditional:
        text = "Conditional probes measured the bits that a layer adds to another"
        methods.append(Method(text, ("hewitt2021conditional",)))
    if result.transfer_models:
        text = (
            "To tell a lost property from a moved one, the base's probes were scored on the other "
            "model unchanged"
        )
        if any("mapped" in (transfer.attempts or ()) for transfer in result.transfer or ()):
            text += ", after an orthogonal Procrustes map,"
        methods.append(Method(f"{text} and refitted"))
    if result.folds:
        methods.append(Method(f"Scores are out of {result.config.data.folds} folds"))
    return methods
