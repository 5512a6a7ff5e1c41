"""The W&B workspace: panels over the runs' curves and summaries, and over the report's run."""

from collections.abc import Sequence
from typing import Any

from probing.errors import ProbingError, first_line
from probing.reporting import opening
from probing.runs.result import Panels
from probing.runs.settings import LoggerOptions
from probing.tracking.wandb_run import is_online

_SORTED_BY = ("task_name", "mode", "control_name", "model_label", "seed")


def workspace(name: str, entity: str, project: str, parts: Sequence[Panels]) -> Any:
    """Nothing is sent yet."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError as error:
        raise ProbingError("The dashboard needs: pip install wandb-workspaces") from error

    sections: dict[str, list[Any]] = {
        "Report": [
            panels.MediaBrowser(title=opening.FIGURE, media_keys=[f"figures/{opening.FIGURE}"]),
            *(
                panels.MediaBrowser(title=x, media_keys=[f"figures/{x}"])
                for of in parts
                for x in of.figures
            ),
            *(
                panels.WeavePanelSummaryTable(table_name=f"tables/{x}")
                for of in parts
                for x in of.tables
            ),
        ],
        "Scores": [panels.BarPlot(title=key, metrics=[key]) for of in parts for key in of.bars],
    }
    for (title, axis), keys in (lines for of in parts for lines in of.lines.items()):
        plots = [panels.LinePlot(title=key, x="step", y=[key], title_x=axis) for key in keys]
        sections.setdefault(title, []).extend(plots)
    return spaces.Workspace(
        name=name,
        entity=entity,
        project=project,
        sections=[spaces.Section(name=k, panels=of, is_open=True) for k, of in sections.items()],
        # Not grouped: W&B would average runs that differ in data or recipe.
        runset_settings=spaces.RunsetSettings(
            order=[spaces.Ordering(spaces.Config(key)) for key in _SORTED_BY]
        ),
    )


def save_workspace(name: str, options: LoggerOptions, parts: Sequence[Panels]) -> str:
    """Returns its address."""
    if not is_online():
        raise ProbingError(
            "A dashboard is saved on W&B's server. Run `wandb login`, and leave WANDB_MODE unset."
        )
    import wandb

    try:
        entity = options.entity or wandb.Api().default_entity
        return str(workspace(name, str(entity), options.project, parts).save().url)
    except ProbingError:
        raise
    except Exception as error:  # The client raises many unrelated types.
        raise ProbingError(
            f"W&B did not save the dashboard ({first_line(error)}). Check logger.entity and "
            "logger.project; the project must hold a run."
        ) from error
