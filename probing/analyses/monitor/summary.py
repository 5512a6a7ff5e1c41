"""Describe a watched training."""

from probing.analyses.monitor.findings import all_findings
from probing.analyses.monitor.result import TOP_TOKENS, Look, MonitorResult
from probing.reporting.content import listed
from probing.reporting.suggested_command import report_step
from probing.reporting.summary import Summary, one_line, score_table
from probing.reporting.table import Row, plain_table
from probing.runs.record import Run
from probing.runs.result import NO_FINDING, Method
from probing.runs.scores import Score, interval_columns


def summarize(run: Run[MonitorResult]) -> Summary:
    """Return all that is shown of the run. Its scores are those of the last look."""
    result = run.result
    last = result.looks[-1]
    scores = []
    for key, value in last.figures().items():
        is_forgetting = key == "forgetting_bits"
        interval = last.forgetting.interval if last.forgetting and is_forgetting else None
        scores.append(Score("last_look", key, value, is_forgetting, interval))
    rows = [look_row(look) for look in result.looks]
    findings = all_findings(result, str(result.config.tuned.label))
    table = score_table(run, scores)
    return Summary(
        scores=table,
        headline=one_line(result, scores),
        rows=rows,
        display=[table],
        findings=[NO_FINDING] if result.is_generated else findings,
        next_step=report_step(result),
        tables=[plain_table("looks", "Looks", "", rows)],
        methods=_methods(result),
        cautions=_cautions(result),
    )


def look_row(look: Look) -> Row:
    """Return a look's step, its figures, and the interval of its forgetting."""
    row = {"step": look.step, **look.figures()}
    if look.forgetting is None:
        return row
    return row | interval_columns("forgetting_bits", look.forgetting.interval)


def _methods(result: MonitorResult) -> list[Method]:
    """Return the run's sentences for the methods paragraph."""
    look = result.looks[-1]
    text = "During training, each layer was compared with the base's by linear CKA"
    methods = [Method(text, ("kornblith2019similarity",))]
    if look.forgetting:
        text = (
            "Forgetting during training was the rise in bits a token on fixed general texts, and "
            f"the divergence from the base was bounded from below on its {TOP_TOKENS:,} likeliest "
            "tokens"
        )
        methods.append(Method(text))
    if look.probes:
        tasks = listed(list(dict.fromkeys(probe.task for probe in look.probes)))
        text = (
            f"Ridge probes for {tasks} were fitted to the base and again during training, with up "
            f"to {result.config.examples:,} examples in each split"
        )
        methods.append(Method(text))
    text = "The intervals during training are not corrected for the number of steps or layers"
    return [*methods, Method(text)]


def _cautions(result: MonitorResult) -> list[tuple[str, str]]:
    """Return the cautions that apply, each with what to do about it."""
    note_kinds = {note.kind for note in result.notes}
    cautions = []
    if not result.is_finished:
        problem = "The record ends before the training did, which still runs or was cut short."
        cautions.append((problem, "Make the report again once the training has ended."))
    if "monitor_error" in note_kinds:
        problem = "Some measurements are missing because of an error."
        cautions.append((problem, 'Read the error under "Notes" in the report.'))
    if result.looks[0].step:
        problem = "The training was watched only from a checkpoint on, which stands as its base."
        cautions.append((problem, "To compare with the real base, use probing.study."))
    return cautions
