"""Write the report of a folder of runs, and print its opening."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probing.analyses.analysis import Analysis
from probing.cli.composing import compose_here
from probing.cli.missing_runs import command_for
from probing.cli.schema import ReportSettings
from probing.errors import ProbingError
from probing.pipeline import UnknownKind, find_runs, with_custom
from probing.reporting.catalogue import Catalogue
from probing.reporting.report import Report, assemble
from probing.reporting.suggested_command import fitted_line
from probing.reporting.writers import report_folder
from probing.runs import superseded
from probing.runs.record import COUNTS_FILE
from probing.runs.series import Composer
from probing.runs.sweep import Sweep
from probing.terminal import results


def write_report(
    settings: ReportSettings, sweep: Sweep | None = None, compose: Composer = compose_here
) -> Report:
    """Write, print and log the report, as `probing.report` does, and a study at its end."""
    report, left_out = _assemble(settings, compose)
    folder = _folder_of(settings)
    report_folder.write(report, folder)
    _print_doubts(report)
    _print_answer(report, report.title, settings)
    results.print(f"Report: {folder / report_folder.PAGE}")
    if settings.logger.name == "wandb":
        report_folder.send(report, folder, settings.logger, sweep or Sweep())
    unreadable = sum(not isinstance(error, UnknownKind) for error in left_out)
    if unreadable:
        raise ProbingError(f"The report lacks {unreadable} unreadable run(s); see above.")
    return report


def write_early_report(
    settings: ReportSettings, compose: Composer, to_come: Sequence[str], last: Report | None
) -> Report:
    """Write the report of a study that is still running, and print its findings if they are new.

    W&B gets only the final report.
    """
    report = replace(_assemble(settings, compose)[0], to_come=to_come)
    folder = _folder_of(settings)
    report_folder.write(report, folder)
    if last is None or _statements_of(report) != _statements_of(last):
        _print_answer(report, f"So far: {report.title}", settings)
        for problem in dict.fromkeys(caution.problem for caution in report.full_cautions):
            results.say(f"Caution: {problem}", style="yellow")
    results.say(f"Still to come: {'; '.join(to_come)}.")
    results.print(f"Early report: {folder / report_folder.PAGE}")
    return report


def _assemble(settings: ReportSettings, compose: Composer) -> tuple[Report, list[Exception]]:
    """Return the report on the runs that have finished, and why any others could not be read."""
    root = Path(settings.output_dir).expanduser()
    analyses = with_custom(settings.analyses)
    catalogue, left_out = catalogue_of(root, settings.base, analyses, settings.include_superseded)
    # A section that several analyses share is made once.
    sections = dict.fromkeys(maker for analysis in analyses for maker in analysis.sections())
    report = assemble(
        catalogue,
        sections,
        [str(error) for error in left_out],
        lambda missing: command_for(missing, settings.output_dir, compose),
    )
    return report, left_out


def _folder_of(settings: ReportSettings) -> Path:
    return Path(settings.output_dir).expanduser() / "report"


def _statements_of(report: Report) -> list[str]:
    return [finding.text for finding in report.findings]


def _print_doubts(report: Report) -> None:
    """Print a report's cautions and open questions. They come first, so that the answer is last."""
    results.print()
    for caution in report.cautions:
        results.say(f"Caution: {caution}", style="yellow")
    for question in report.questions:
        results.say(f"Not known: {question[0].lower()}{question[1:]}")
    if report.superseded:
        results.say(
            f"{len(report.superseded):,} superseded run(s) are listed apart, such as "
            f"{report.superseded[0]}"
        )


def _print_answer(report: Report, title: str, settings: ReportSettings) -> None:
    """Print the sentences that open a report, with any command on a line of its own."""
    results.say(f"\n{title}", style="bold")
    for finding in report.findings:
        results.say(f"{finding.heading}: {finding.sentence}")
        if finding.command:
            results.print(f"  {fitted_line(finding.command, settings)}")
    if not report.findings:
        results.say("These runs support no finding about a model. The report has their scores.")


def catalogue_of(
    root: Path,
    base: str | None,
    analyses: Sequence[type[Analysis]] = (),
    include_superseded: bool = False,
) -> tuple[Catalogue, list[Exception]]:
    """Return the runs below a folder, and why any others could not be read."""
    analyses = analyses or with_custom(())
    contents = find_runs(root, analyses, checked=[COUNTS_FILE])
    if not contents.runs:
        cause = contents.left_out[0] if contents.left_out else "Run a probe or a study first."
        raise ProbingError(f"{root} holds no finished run. {cause}")
    current, older = (
        (contents.runs, []) if include_superseded else superseded.separate(contents.runs)
    )
    if not current:
        raise ProbingError(
            f"Every run in {root} is superseded: {older[0].reason}. Repeat their commands, or "
            "report them as they are with include_superseded=true."
        )
    methods = {analysis.kind: analysis.version for analysis in analyses}
    return Catalogue(current, base, methods, older), contents.left_out
