"""Write the report of a folder, with the command that fills each of its missing cells."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from probing import registry
from probing.analyses.analysis import Analysis
from probing.cli.composing import compose_here, options_of, override
from probing.cli.schema import ReportSettings
from probing.errors import ProbingError
from probing.pipeline import UnknownKind, find_runs, with_custom
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import flattened
from probing.reporting.content import Missing
from probing.reporting.report import Report, assemble
from probing.reporting.writers import report_folder
from probing.runs import superseded
from probing.runs.record import COUNTS_FILE
from probing.runs.series import Composer
from probing.runs.sweep import Sweep
from probing.terminal import results

# For each config group, the key that tells its options apart.
_GROUPS = {
    "task": "name",
    "downstream": "name",
    "intervention": "name",
    "head": "_target_",  # It may bring a pooler and a mode.
    "probe": "mode",
    "control": "name",
    "mdl": "preset",
    "pooler": "_target_",
    "recipe": "name",
    "data": "source",
}
_BARE_OPTIONS = {"head": "linear", "pooler": "mean"}  # They have no keys but `_target_`.
_WITHOUT_EFFECT = ("logger.", "trainer.", "cache.", "force", "output_dir", "seed")
_TOLD_BY_THE_PATH = (".step", ".series")
_ALWAYS_SAID = ("task", "downstream", "probe")


def write_report(
    settings: ReportSettings, sweep: Sweep | None = None, compose: Composer = compose_here
) -> Report:
    """What `probing.report` does, and a study at its end."""
    root, analyses = Path(settings.output_dir).expanduser(), with_custom(settings.analyses)
    catalogue, left_out = catalogue_of(root, settings.base, analyses, settings.include_superseded)
    report = assemble(
        catalogue,
        dict.fromkeys(maker for analysis in analyses for maker in analysis.sections()),
        list(map(str, left_out)),
        lambda cell: _command(cell, settings.output_dir, compose),
    )
    report_folder.write(report, folder := root / "report")
    results.print(f"\n{report.title}", style="bold")
    for finding in report.findings:
        results.print(f"- {finding.text}", style="bold" if finding.is_strong else None)
    for question in report.questions:
        results.print(f"Not known: {question[0].lower()}{question[1:]}")
    for caution in report.cautions:
        results.print(f"Caution: {caution}", style="yellow")
    if report.superseded:
        results.print(
            f"{len(report.superseded):,} superseded run(s) are listed apart, such as "
            f"{report.superseded[0]}"
        )
    results.print(f"Report: {folder / report_folder.PAGE}")
    if settings.logger.name == "wandb":
        report_folder.send(report, folder, settings.logger, sweep or Sweep())
    if unreadable := sum(not isinstance(cause, UnknownKind) for cause in left_out):
        raise ProbingError(f"The report lacks {unreadable} unreadable run(s); see above.")
    return report


def catalogue_of(
    root: Path,
    base: str | None,
    analyses: Sequence[type[Analysis]] = (),
    include_superseded: bool = False,
) -> tuple[Catalogue, list[Exception]]:
    """Return the runs below a folder, and why any others could not be read."""
    analyses = analyses or with_custom(())
    found = find_runs(root, analyses, checked=[COUNTS_FILE])
    if not found.runs:
        cause = found.left_out[0] if found.left_out else "Run a probe or a study first."
        raise ProbingError(f"{root} holds no finished run. {cause}")
    current, older = (found.runs, []) if include_superseded else superseded.separate(found.runs)
    if not current:
        raise ProbingError(
            f"Every run in {root} is superseded: {older[0].reason}. Repeat their commands, or "
            "report them as they are with include_superseded=true."
        )
    methods = {analysis.kind: analysis.version for analysis in analyses}
    return Catalogue(current, base, methods, older), found.left_out


def _command(missing: Missing, output_dir: str, compose: Composer) -> str:
    """The shortest that gives its settings. Those that it lacks keep their defaults."""
    config, seeds, choices = missing.config, missing.seeds, list[str]()
    command = registry.commands()[missing.command]
    usual = partial(_defaults, compose, command.config_name, *command.required)
    wanted = dict(flattened(config))
    for group, naming_key in _GROUPS.items():
        if naming_key not in (config.get(group) or ()):  # A comparison's `task` has only columns.
            continue
        option = _closest_option(group, config[group])
        is_said = group in _ALWAYS_SAID and missing.command != "locate"
        if option and (is_said or option != _closest_option(group, usual(*choices)[group])):
            choices.append(f"{group}={option}")
        if (group, option) == ("probe", "layer"):
            choices.append(f"probe.layer={wanted['probe.layer']}")
    given = dict(flattened(usual(*choices)))
    for key in ("model", "other"):
        if model := config.get(key):
            is_implied = f"/{model['path']}".endswith(f"/{model['label']}")
            given |= {f"{key}.path": None, f"{key}.label": model["label"] if is_implied else None}
    changes = [
        "+" * (key not in given) + override(key, value)
        for key, value in wanted.items()
        if given.get(key, not value) != value
        and not key.startswith(_WITHOUT_EFFECT)
        and not key.endswith(_TOLD_BY_THE_PATH)
    ]
    changes += [f"seed={','.join(map(str, seeds))}"] * bool(seeds)
    words = [*["-m"] * (len(seeds) > 1), *choices, *changes, override("output_dir", output_dir)]
    return f"{command.invocation} {shlex.join(words)}"


@cache
def _defaults(compose: Composer, config_name: str, *choices: str) -> dict[str, Any]:
    return asdict(compose(config_name, choices))


def _closest_option(group: str, wanted: dict[str, Any]) -> str | None:
    key = _GROUPS[group]
    fitting = (name for name, of in options_of(group).items() if of.get(key) == wanted[key])
    return next(fitting, _BARE_OPTIONS.get(group))
