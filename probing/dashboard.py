"""python -m probing.dashboard: save a W&B workspace for the runs."""

from probing import registry
from probing.cli.launch import launch
from probing.cli.schema import DashboardSettings
from probing.terminal import results


def _dashboard(settings: DashboardSettings) -> None:
    """Save a W&B workspace with the panels of every analysis, and print where it is."""
    # Imported here, so that --help is quick.
    from probing.reporting.writers.workspace import save_workspace

    panels = [analysis.panels for analysis in registry.analyses()]
    results.print(f"Dashboard: {save_workspace(settings.name, settings.logger, panels)}")


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("dashboard", _dashboard)


if __name__ == "__main__":
    main()
