"""The W&B workspace: panels over the runs' curves and summaries, and over the report's run."""

import os
from typing import Any

from probing.errors import ProbingError, first_line
from probing.results.wandb_run import is_online
from probing.settings import LoggerOptions

_SORTED_BY = ("task_name", "mode", "control_name", "model_label", "seed")
_FIGURES = (
    *("differences", "codelength_ratios", "learning_curves", "layer_curves", "tree_curves"),
    *("mixing_weights", "rsa", "cka_debiased", "ablations"),
)
_TABLES = ("scores_top", "scores_mix", "codelength", "selectivity")


def workspace(name: str, entity: str, project: str) -> Any:
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError as error:
        raise ProbingError("The dashboard needs: pip install wandb-workspaces") from error

    def bars(*keys: str) -> list[Any]:
        return [panels.BarPlot(title=key, metrics=[key]) for key in keys]

    def lines(x_title: str, *keys: str) -> list[Any]:
        return [panels.LinePlot(title=key, x="step", y=[key], title_x=x_title) for key in keys]

    sections = {
        "Report": [
            *(panels.MediaBrowser(title=key, media_keys=[f"figures/{key}"]) for key in _FIGURES),
            *(panels.WeavePanelSummaryTable(table_name=f"tables/{key}") for key in _TABLES),
        ],
        "Scores": bars("test/f1", "test/uuas", "test/root_accuracy", "mdl/compression"),
        "Training": lines("step", "dev/f1", "dev/loss", "train/loss"),
        "Similarity": lines("layer", "rsa", "cka_debiased"),
    }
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


def save_workspace(name: str, options: LoggerOptions) -> str:
    if not is_online():
        raise ProbingError(
            "A dashboard is saved on W&B's server. Run `wandb login`, and leave WANDB_MODE unset."
        )
    import wandb

    try:
        entity = options.entity or os.environ.get("WANDB_ENTITY") or wandb.Api().default_entity
        return str(workspace(name, str(entity), options.project).save().url)
    except ProbingError:
        raise
    except Exception as error:  # The client raises many unrelated types.
        raise ProbingError(
            f"W&B did not save the dashboard ({first_line(error)}). Check logger.entity and "
            "logger.project; the project must hold a run."
        ) from error
