"""Describe a finished fine-tuning, or the scores of a tuned model."""

from probing.analyses.finetune.mistakes import errors_in
from probing.analyses.finetune.result import FinetuneResult, series_beside
from probing.metrics.units import Quantity
from probing.reporting.split_scores import (
    describe_standing,
    headline_of,
    main_score,
    metrics_table,
    split_scores_table,
)
from probing.reporting.suggested_command import NextStep, report_step, study_step
from probing.reporting.summary import Summary, answer_of, score_table
from probing.reporting.table import Table
from probing.runs.record import Run
from probing.runs.result import Method
from probing.runs.scores import Score, flat, scores_of
from probing.runs.settings import ModelOptions

_TASKS = {"mnli": "text classification", "squad": "question answering", "dep": "dependency parsing"}


def summarize(run: Run[FinetuneResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = _scores(result)
    curves = result.training.history if result.training else []
    caption = f"The baseline needs no model: {result.baseline_rule}."
    if result.task_name == "dep":
        caption += " UAS counts the words with the right head, and LAS also needs the right label."
    display: list[Table | str] = [
        split_scores_table(result, result.all_metrics, "model", result.data.targets, caption)
    ]
    if result.training:
        display.append(f"The tuned model is in\n  {result.saved_model(run.folder)}")
    return Summary(
        scores=score_table(run, scores),
        headline=_headline(result),
        rows=[result.ablations | flat(scores)],
        findings=answer_of(result, *_describe_score(result)),
        next_step=_next_step(run),
        display=display,
        quantities={metric.name: Quantity.of(metric) for metric in result.all_metrics},
        csv_only_tables=[metrics_table(result), Table("curves", values=curves)],
        curves=curves,
        methods=[_method(result)],
        errors_in=errors_in,
    )


def _headline(result: FinetuneResult) -> str:
    """Return the main score as one line, which says if the data were only a part."""
    line = headline_of(result)
    is_part = result.data.is_part and not result.is_generated
    return f"{line} (on a part of the data)" if is_part else line


def _scores(result: FinetuneResult) -> list[Score]:
    """Return the model's scores on each split, and then the baseline's."""
    main_metric = result.measures[0].name
    scores = scores_of(result.metrics, headline=main_metric, intervals=result.intervals)
    return scores + scores_of(result.baseline, "baseline/")


def _describe_score(result: FinetuneResult) -> list[str]:
    """Say what the model scores on its task, and whether that beats the baseline."""
    task, model = _TASKS[result.task_name], result.config.model.label
    opening = f"{model} was scored on {task} as it is"
    if result.training:
        opening = f"{model} was fine-tuned on {task} for {result.training.steps:,} steps"
    part = " on a part of the data" if result.data.is_part and not result.is_generated else ""
    return [f"{opening}, and its {main_score(result)}{part}.", *describe_standing(result)]


def _next_step(run: Run[FinetuneResult]) -> NextStep:
    """Return the step that studies what the tuning changed, or else that reports the scores."""
    result = run.result
    if not result.training:
        return report_step(result)
    saved = result.saved_model(run.folder)
    tuned = series_beside(saved) if result.config.training.series else saved
    purpose = "see what the fine-tuning changed"
    return study_step(purpose, result, result.config.model, ModelOptions(str(tuned)))


def _method(result: FinetuneResult) -> Method:
    """Return the run's sentence for the methods paragraph."""
    if not result.training:
        return Method(f"Tuned models were scored on {result.task_name} as they are")
    options = result.config.training
    return Method(
        f"Fine-tuning on {result.task_name} took {result.training.steps:,} steps of AdamW, with "
        f"batches of {options.batch_size} and a peak rate of {options.learning_rate:g}"
    )
