"""Write the report of a folder, with the command that fills each of its missing cells."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from probing.analyses.analysis import Analysis
from probing.cli.composing import compose_here, options_of, override
from probing.cli.schema import ReportSettings
from probing.core.record import COUNTS_FILE
from probing.core.sweep import Sweep
from probing.errors import ProbingError
from probing.reporting import writing
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import flattened
from probing.reporting.report import assemble
from probing.runs import UnknownKind, find_runs, with_custom
from probing.terminal import results

# For each config group, the key that tells its options apart.
_GROUPS = {
    "head": "_target_",  # First, since it may bring a pooler and a mode.
    "probe": "mode",
    "control": "name",
    "mdl": "preset",
    "pooler": "_target_",
    "recipe": "name",
    "data": "source",
}
_BARE_OPTIONS = {"head": "linear", "pooler": "mean"}  # They have no keys but `_target_`.
_WITHOUT_EFFECT = ("logger.", "trainer.", "cache.", "force", "output_dir", "seed")
_TOLD_BY_THE_PATH = ("model.step", "model.series")


def write_report(settings: ReportSettings, sweep: Sweep | None = None) -> None:
    """What `probing.report` does, and a study at its end."""
    root, analyses = Path(settings.output_dir).expanduser(), with_custom(settings.analyses)
    catalogue, left_out = catalogue_of(root, settings.base, analyses)
    report = assemble(
        catalogue,
        dict.fromkeys(maker for analysis in analyses for maker in analysis.sections()),
        list(map(str, left_out)),
        lambda cell: _train_command(cell.config, cell.seeds, settings.output_dir),
    )
    writing.write(report, folder := root / "report")
    results.print(f"\n{report.title}", style="bold")
    for finding in report.findings:
        results.print(f"- {finding}")
    for caution in report.cautions:
        results.print(f"Caution: {caution}", style="yellow")
    results.print(f"Report: {folder / writing.PAGE}")
    if settings.logger.name == "wandb":
        writing.send(report, folder, settings.logger, sweep or Sweep())
    if unreadable := sum(not isinstance(cause, UnknownKind) for cause in left_out):
        raise ProbingError(f"The report lacks {unreadable} unreadable run(s); see above.")


def catalogue_of(
    root: Path, base: str | None, analyses: Sequence[type[Analysis]] = ()
) -> tuple[Catalogue, list[Exception]]:
    """The runs below a folder, and why any others were left out."""
    analyses = analyses or with_custom(())
    found = find_runs(root, analyses, checked=[COUNTS_FILE])
    if not found.runs:
        cause = found.left_out[0] if found.left_out else "Run a probe or a study first."
        raise ProbingError(f"{root} holds no finished run. {cause}")
    methods = {analysis.kind: analysis.version for analysis in analyses}
    return Catalogue(found.runs, base, methods), found.left_out


def _train_command(config: dict[str, Any], seeds: list[int], output_dir: str) -> str:
    """The shortest that gives these settings."""
    choices = [f"task={config['task']['name']}"]
    for group in _GROUPS:
        option, usual = _closest_option(group, config[group]), _defaults(*choices)
        if option and (group == "probe" or option != _closest_option(group, usual[group])):
            choices.append(f"{group}={option}")
    wanted, model = dict(flattened(config)), config["model"]
    if wanted["probe.mode"] == "layer":
        choices.append(f"probe.layer={wanted['probe.layer']}")
    given = dict(flattened(_defaults(*choices))) | {"model.path": None}
    given["model.label"] = (
        model["label"] if str(model["path"]).endswith(f"/{model['label']}") else None
    )
    changes = [
        "+" * (key not in given) + override(key, value)
        for key, value in wanted.items()
        if given.get(key, not value) != value
        and not key.startswith(_WITHOUT_EFFECT + _TOLD_BY_THE_PATH)
    ]
    changes += [f"seed={','.join(map(str, seeds))}", override("output_dir", output_dir)]
    return shlex.join(
        ["python", "-m", "probing.train", *["-m"] * (len(seeds) > 1), *choices, *changes]
    )


@cache
def _defaults(*choices: str) -> dict[str, Any]:
    return asdict(compose_here("config", choices))


def _closest_option(group: str, wanted: dict[str, Any]) -> str | None:
    key = _GROUPS[group]
    fitting = (name for name, of in options_of(group).items() if of.get(key) == wanted[key])
    return next(fitting, _BARE_OPTIONS.get(group))
