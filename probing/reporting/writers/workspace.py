"""Build and save the W&B workspace, a dashboard over the runs' curves and scores and the report."""

from collections.abc import Sequence
from typing import Any

from probing.errors import ProbingError, first_line
from probing.reporting import opening
from probing.reporting.writers.wandb_run import is_online
from probing.runs.result import Panels
from probing.runs.settings import LoggerOptions

_SORT_KEYS = ("task_name", "mode", "control_name", "model_label", "seed")


def workspace(name: str, entity: str, project: str, analyses: Sequence[Panels]) -> Any:
    """Return a workspace with the panels that each analysis asks for. Nothing is sent yet."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as workspaces
    except ImportError as error:
        raise ProbingError(
            "The dashboard needs one more package. Run: pip install wandb-workspaces"
        ) from error

    figures = [opening.FIGURE, *(figure for analysis in analyses for figure in analysis.figures)]
    tables = [table for analysis in analyses for table in analysis.tables]
    bars = [key for analysis in analyses for key in analysis.bars]
    sections: dict[str, list[Any]] = {
        "Report": [
            *(panels.MediaBrowser(title=key, media_keys=[f"figures/{key}"]) for key in figures),
            *(panels.WeavePanelSummaryTable(table_name=f"tables/{key}") for key in tables),
        ],
        "Scores": [panels.BarPlot(title=key, metrics=[key]) for key in bars],
    }
    for analysis in analyses:
        for (title, x_title), keys in analysis.lines.items():
            plots = [panels.LinePlot(title=key, x="step", y=[key], title_x=x_title) for key in keys]
            sections.setdefault(title, []).extend(plots)
    return workspaces.Workspace(
        name=name,
        entity=entity,
        project=project,
        sections=[
            workspaces.Section(name=title, panels=section_panels, is_open=True)
            for title, section_panels in sections.items()
        ],
        # The runs are sorted and not grouped, since W&B would average runs that do not compare.
        runset_settings=workspaces.RunsetSettings(
            order=[workspaces.Ordering(workspaces.Config(key)) for key in _SORT_KEYS]
        ),
    )


def save_workspace(name: str, options: LoggerOptions, analyses: Sequence[Panels]) -> str:
    """Save the workspace on W&B's server, and return its URL."""
    if not is_online():
        raise ProbingError(
            "A dashboard is saved on W&B's server. Run `wandb login`, and leave WANDB_MODE unset."
        )
    import wandb

    try:
        entity = options.entity or wandb.Api().default_entity
        return str(workspace(name, str(entity), options.project, analyses).save().url)
    except ProbingError:
        raise
    except Exception as error:  # The client raises many unrelated types.
        raise ProbingError(
            f"W&B did not save the dashboard ({first_line(error)}). Check logger.entity and "
            "logger.project; the project must hold a run."
        ) from error
