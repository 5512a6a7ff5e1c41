"""Run any analysis: name the run, find its result or compute it, and log it."""

import os
import pkgutil
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probing import registry
from probing.analyses.analysis import Analysis, Inputs, Job, Loaders
from probing.analyses.custom import CustomAnalysis
from probing.errors import ProbingError, file_error, quoted
from probing.reporting.writers.tracker import Tracker
from probing.runs import record as records
from probing.runs import sources, user_code, uses
from probing.runs.folder import claim, progress_path, set_aside, staging, writing
from probing.runs.record import Damaged, Run
from probing.runs.result import Result, Setup, as_record
from probing.runs.settings import RunSettings
from probing.runs.sweep import Sweep
from probing.terminal import Notes, messages


class UnknownKind(ProbingError):
    """A record of an analysis that is neither built in nor named."""


@dataclass(frozen=True)
class Found:
    """The runs below a folder. Of the copies of one run, only the most complete."""

    runs: list[Run[Result]]
    left_out: list[Exception]


def prepare(settings: Any, loaders: Loaders, notes: Notes) -> tuple[Analysis, Inputs[Setup, Any]]:
    """The analysis that the settings ask for, and its inputs."""
    user_code.reload_edited(user_code.find(settings))
    if own := getattr(settings, "analysis", None):
        analysis: Analysis = loaders.build(own)
        _check_custom(type(analysis), own["_target_"])
    else:
        analysis = next(analysis for analysis in registry.analyses() if analysis.takes(settings))
    inputs = analysis.prepare(settings, loaders, notes)
    _refuse_mixed_corpora(inputs.setup, loaders.sweep)
    return analysis, inputs


def folder_of(setup: Setup) -> Path:
    """Where the run lies, or will."""
    name = f"{setup.prefix}-{setup.identity().name}"
    return Path(setup.config.output_dir).expanduser() / "runs" / name


def run(
    settings: RunSettings, loaders: Loaders, show: Callable[[Run[Result]], None] = lambda _: None
) -> Run[Result]:
    """A whole run, from its settings. `show` gets it before any upload is waited for."""
    started = time.monotonic()
    with Tracker(settings, loaders.sweep) as tracker:
        analysis, inputs = prepare(settings, loaders, Notes())
        folder, kind = folder_of(inputs.setup), analysis.result
        is_read_only = folder.is_dir() and not os.access(folder, os.W_OK)
        if not settings.force and is_read_only and (found := _checked(folder, kind)):
            messages.print(f"{folder} is read-only, so its result is shown and not logged.")
            show(found)
            return found
        use = uses.Use.now(inputs.setup, sources.list_sources(inputs.setup, inputs.models), folder)
        with claim(folder, kind.table_names):
            found = None if settings.force else _sound_run(folder, kind)
            if found is None:
                tracker.start(inputs.setup)
                found = _compute(analysis, inputs, tracker, started, use)
            else:
                with suppress(OSError):  # A full disk must not withhold a stored result.
                    uses.write_found(use, folder)
            tracker.keep(found)
        show(found)
        tracker.send(found)
    return found


def with_custom(custom: Iterable[type[CustomAnalysis] | str]) -> list[type[Analysis]]:
    """The built-in analyses, and these classes or names. A record never names code to run."""
    known = [type(analysis) for analysis in registry.analyses()]
    for given in custom:
        try:
            found = pkgutil.resolve_name(given) if isinstance(given, str) else given
        except (ImportError, AttributeError, ValueError) as error:
            raise ProbingError(
                f"analyses: {given} cannot be imported ({error}). Check the name and PYTHONPATH."
            ) from error
        _check_custom(found, given)
        known.append(found)
    return known


def find_runs(
    root: Path, analyses: Iterable[type[Analysis]] = (), checked: Sequence[str] = ()
) -> Found:
    """Each record is parsed by its own analysis. The `checked` files must be as it wrote them."""
    kinds = {analysis.kind: analysis.result for analysis in analyses or with_custom(())}
    by_id, left_out = dict[str, Run[Result]](), list[Exception]()
    for folder in records.folders_below(root):
        try:
            found = _read(folder, kinds)
            for path in found.changed_files(checked):
                cause = "this result is damaged: it differs from what its run wrote. "
                raise file_error(path, None, cause + "Repeat its command with force=true.")
            first = by_id.setdefault(found.result.run_id, found)
            if first is not found and _file_count(folder) > _file_count(first.folder):
                by_id[found.result.run_id] = found
        except (ProbingError, OSError) as error:
            left_out.append(error)
    return Found(list(by_id.values()), left_out)


def _compute(
    analysis: Analysis, inputs: Inputs[Setup, Any], tracker: Tracker, started: float, use: uses.Use
) -> Run[Result]:
    folder = folder_of(inputs.setup)
    if inputs.setup.config.force:  # Not even an interrupted run's progress is kept.
        shutil.rmtree(progress_path(folder), ignore_errors=True)
    with staging(folder, analysis.result.table_names) as staged:
        result = analysis.compute(inputs, Job(inputs, folder, staged, tracker.log, started))
        with writing(folder):
            uses.write_computed(use, folder, staged)
            record = records.write(staged, as_record(result))
    return replace(records.parse(record, analysis.result, folder), was_stored=False)


def _refuse_mixed_corpora(setup: Setup, sweep: Sweep) -> None:
    """One table would set scores on generated text beside real ones."""
    if getattr(getattr(setup.config, "data", None), "source", None) == "auto":
        own = "the generated sample" if setup.data.corpus == "sample" else "a real corpus"
        if (first := sweep.settle("corpora", own)) != own:
            raise ProbingError(
                f"{setup.task_name} would use {own}, but an earlier job uses {first}: not every "
                "corpus could be downloaded. Run this again with a network, or set data=sample."
            )


def _read(folder: Path, kinds: dict[str, type[Result]]) -> Run[Result]:
    record = records.read(folder) or {}
    if (kind := str(record.get("kind"))) not in kinds:
        cause = (
            f"its kind, {quoted(kind)}, is not known. If it is an analysis of your own, name its "
            "class with analyses=[module.Class]; if a later release made it, upgrade."
        )
        raise UnknownKind(file_error(folder / records.FILE_NAME, None, cause))
    return records.parse(record, kinds[kind], folder)


def _check_custom(found: object, name: object) -> None:
    if not (isinstance(found, type) and issubclass(found, CustomAnalysis)):
        raise ProbingError(f"{name} is no CustomAnalysis. docs/python.md shows how to write one.")
    found.check({analysis.kind for analysis in registry.analyses()})


def _checked(folder: Path, kind: type[Result]) -> Run[Result] | None:
    if (found := records.load(folder, kind)) is None:
        return None
    for path in found.changed_files():
        cause = f"{path}: it differs from what its run wrote."
        if not found.result.tolerates(path):
            raise Damaged(cause)
        messages.print(f"Caution: {cause} force=true makes it again.", style="yellow")
    found.result.require_whole(folder)
    return found


def _sound_run(folder: Path, kind: type[Result]) -> Run[Result] | None:
    try:
        return _checked(folder, kind)
    except Damaged as error:
        place = set_aside(folder)
        messages.print(f"{error}\nThe run is computed again; its files are now in {place}.")
        return None


def _file_count(folder: Path) -> int:
    return len(list(folder.iterdir()))
