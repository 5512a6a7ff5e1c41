"""python -m probing.report: tables, figures and a page from the finished runs in a folder."""

from probing.cli.launch import launch
from probing.cli.schema import ReportSettings


def _report(settings: ReportSettings) -> None:
    from probing.cli.reports import write_report  # Here, so that --help is quick.

    write_report(settings)


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("report", _report)


if __name__ == "__main__":
    main()
