"""Describe a finished run of a user's own analysis, from the scores that its result gives."""

from probing.analyses.custom.result import CustomResult
from probing.reporting.suggested_command import report_step
from probing.reporting.summary import Summary, answer_of, one_line, score_table
from probing.reporting.table import Table, text_table
from probing.runs.record import Run
from probing.runs.scores import flat
from probing.terminal import shown_score


def summarize(run: Run[CustomResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    scores = list(result.scores())
    options = {f"analysis.{key}": value for key, value in result.options.items()}
    shown_rows = [[score.key, shown_score(score.value)] for score in scores]
    answer = (
        f"On {result.task_name} and {result.config.model.label}, the analysis {result.kind} gives "
        f"{one_line(result, scores) or 'no scores'}."
    )
    return Summary(
        scores=score_table(run, scores),
        headline=one_line(result, scores),
        findings=answer_of(result, answer),
        next_step=report_step(result),
        rows=[{"control_seed": result.config.control.seed, **options, **flat(scores)}],
        display=[text_table("scores", ["score", "value"], shown_rows)],
        csv_only_tables=[Table("metrics", values=[flat(scores)])],
    )
