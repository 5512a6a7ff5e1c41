"""python -m probing.report: tables, figures and a page from the finished runs in a folder."""

from pathlib import Path

from probing.cli.launch import launch
from probing.cli.schema import ReportSettings
from probing.errors import ProbingError
from probing.terminal import results


def write_report(settings: ReportSettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.cli.command_line import train_command
    from probing.reporting import writing
    from probing.reporting.report import assemble

    root = Path(settings.output_dir).expanduser()
    report = assemble(
        root,
        settings.base,
        lambda cell: train_command(cell.config, cell.seeds, settings.output_dir),
    )
    writing.write(report, folder := root / "report")
    results.print(f"\n{report.title}", style="bold")
    for finding in report.findings:
        results.print(f"- {finding}")
    for caution in report.cautions:
        results.print(f"Caution: {caution}", style="yellow")
    if settings.logger.name == "wandb":
        writing.send(report, folder, settings.logger)
    results.print(f"Report: {folder / writing.PAGE}")
    if report.unreadable:
        raise ProbingError(
            f"The report lacks {len(report.unreadable)} unreadable run(s); see above."
        )


def main() -> None:
    launch("report", write_report)


if __name__ == "__main__":
    main()
