"""Run any analysis: name the run, find its stored result or compute it, and log it."""

import os
import pkgutil
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probing import environment, registry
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
from probing.store.store import FeatureStore
from probing.terminal import Notes, messages


class UnknownKind(ProbingError):
    """A record is of an analysis that is neither built in nor named by the user."""


@dataclass(frozen=True)
class FolderContents:
    """What `find_runs` read below a folder."""

    runs: list[Run[Result]]
    left_out: list[Exception]
    """For each record that could not be read, the error that says why."""


def run(
    settings: RunSettings, loaders: Loaders, show: Callable[[Run[Result]], None] = lambda _: None
) -> Run[Result]:
    """Return the run that the settings describe, and compute it unless it is stored.

    `show` is called with the run before any upload is waited for.
    """
    started = time.monotonic()
    with Tracker(settings, loaders.sweep) as tracker:
        notes = Notes(is_new=loaders.sweep.is_first_to_say)
        analysis, inputs = prepare(settings, loaders, notes)
        folder = folder_of(inputs.setup)

        is_read_only = folder.is_dir() and not os.access(folder, os.W_OK)
        if is_read_only and not settings.force:
            stored = _load_verified(folder, analysis.result)
            if stored:
                messages.print(f"{folder} is read-only, so its result is shown and not logged.")
                show(stored)
                return stored

        use = uses.Use.now(inputs.setup, sources.list_sources(inputs.setup, inputs.models), folder)
        with claim(folder, analysis.result.table_names):
            finished = None if settings.force else _load_or_set_aside(folder, analysis.result)
            if finished is None:
                tracker.start(inputs.setup)
                finished = _compute(analysis, inputs, tracker, started, use)
            else:
                with suppress(OSError):  # A full disk must not withhold a stored result.
                    uses.write_found(use, folder)
            tracker.keep(finished)
        show(finished)
        tracker.send(finished)
    cache = getattr(settings, "cache", None)
    if cache:
        FeatureStore(environment.cache_dir(), cache.budget_gb).prune_prepared()
    return finished


def prepare(settings: Any, loaders: Loaders, notes: Notes) -> tuple[Analysis, Inputs[Setup, Any]]:
    """Return the analysis that the settings ask for, and its inputs. This needs no torch."""
    user_code.reload_edited(user_code.find(settings))
    custom_config = getattr(settings, "analysis", None)
    if custom_config:
        analysis: Analysis = loaders.build(custom_config)
        _check_custom(type(analysis), custom_config["_target_"])
    else:
        analysis = next(analysis for analysis in registry.analyses() if analysis.takes(settings))
    inputs = analysis.prepare(settings, loaders, notes)
    _refuse_mixed_corpora(inputs.setup, loaders.sweep)
    return analysis, inputs


def folder_of(setup: Setup) -> Path:
    """Return the folder in which a run lies, or will lie once it has finished."""
    name = f"{setup.prefix}-{setup.identity().name}"
    return Path(setup.config.output_dir).expanduser() / "runs" / name


def with_custom(custom: Iterable[type[CustomAnalysis] | str]) -> list[type[Analysis]]:
    """Return the classes of the built-in analyses, and then the user's, given as classes or names.

    The user must name them, because a record is never trusted to name code that is to be run.
    """
    classes = registry.analysis_classes()
    for entry in custom:
        try:
            custom_class = pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
        except (ImportError, AttributeError, ValueError) as error:
            raise ProbingError(
                f"analyses: {entry} cannot be imported ({error}). Check the name and PYTHONPATH."
            ) from error
        _check_custom(custom_class, entry)
        classes.append(custom_class)
    return classes


def find_runs(
    root: Path, analyses: Iterable[type[Analysis]] = (), checked: Sequence[str] = ()
) -> FolderContents:
    """Read every run below a folder. Of several copies of one run, the most complete is kept.

    A run is left out if one of its files named in `checked` differs from what it wrote.
    """
    result_classes = {analysis.kind: analysis.result for analysis in analyses or with_custom(())}
    runs_by_id: dict[str, Run[Result]] = {}
    left_out: list[Exception] = []
    for folder in records.folders_below(root):
        try:
            stored = _load_any_kind(folder, result_classes)
            _refuse_changed(stored, checked)
            other_copy = runs_by_id.get(stored.result.run_id)
            if other_copy is None or _count_files(folder) > _count_files(other_copy.folder):
                runs_by_id[stored.result.run_id] = stored
        except (ProbingError, OSError) as error:
            left_out.append(error)
    return FolderContents(list(runs_by_id.values()), left_out)


def load_run(folder: Path, analyses: Iterable[type[Analysis]]) -> Run[Result]:
    """Return the finished run in a folder, which may be of any of these analyses."""
    if not (folder / records.FILE_NAME).is_file():
        run_below = next(records.folders_below(folder), None) if folder.is_dir() else None
        example = run_below or "outputs/runs/NAME"
        raise ProbingError(
            f"{folder} is not the folder of a finished run, since it has no {records.FILE_NAME}. "
            f"Give one run's folder, such as {example}. load_results reads many runs."
        )
    stored = _load_any_kind(folder, {analysis.kind: analysis.result for analysis in analyses})
    _refuse_changed(stored, [records.COUNTS_FILE])
    return stored


def _refuse_changed(stored: Run[Result], names: Sequence[str]) -> None:
    """Refuse a run if one of the named files differs from what it wrote."""
    changed = stored.changed_files(names)
    if changed:
        cause = "this result is damaged: it differs from what its run wrote."
        raise file_error(changed[0], None, f"{cause} Repeat its command with force=true.")


def _compute(
    analysis: Analysis, inputs: Inputs[Setup, Any], tracker: Tracker, started: float, use: uses.Use
) -> Run[Result]:
    """Compute a run in a staging folder, and move its files into place together."""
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
    """Refuse a sweep in which only some jobs fall back to the generated sample.

    Its table would set scores on generated text beside real ones.
    """
    data = getattr(setup.config, "data", None)
    if getattr(data, "source", None) != "auto":
        return
    corpus = "the generated sample" if setup.data.corpus == "sample" else "a real corpus"
    first_corpus = sweep.settle("corpora", corpus)
    if corpus != first_corpus:
        raise ProbingError(
            f"{setup.task_name} would use {corpus}, but an earlier job uses {first_corpus}: not "
            "every corpus could be downloaded. Run this again with a network, or set data=sample."
        )


def _check_custom(candidate: object, name: object) -> None:
    """Refuse a user's class, which they called `name`, unless it is a complete CustomAnalysis."""
    if not (isinstance(candidate, type) and issubclass(candidate, CustomAnalysis)):
        raise ProbingError(f"{name} is no CustomAnalysis. docs/python.md shows how to write one.")
    candidate.check({analysis.kind for analysis in registry.analysis_classes()})


def _load_any_kind(folder: Path, result_classes: dict[str, type[Result]]) -> Run[Result]:
    """Return the run in a folder, parsed by the result class of the kind that its record names."""
    record = records.read(folder) or {}
    kind = str(record.get("kind"))
    if kind not in result_classes:
        cause = (
            f"its kind, {quoted(kind)}, is not known. If it is an analysis of your own, name its "
            "class with analyses=[module.Class]; if a later release made it, upgrade."
        )
        raise UnknownKind(file_error(folder / records.FILE_NAME, None, cause))
    return records.parse(record, result_classes[kind], folder)


def _load_verified(folder: Path, result_class: type[Result]) -> Run[Result] | None:
    """Return the stored run if there is one, or raise `Damaged` if its files have changed."""
    stored = records.load(folder, result_class)
    if stored is None:
        return None
    for path in stored.changed_files():
        cause = f"{path}: it differs from what its run wrote."
        if not stored.result.tolerates(path):
            raise Damaged(cause)
        messages.print(f"Caution: {cause} force=true makes it again.", style="yellow")
    stored.result.require_whole(folder)
    return stored


def _load_or_set_aside(folder: Path, result_class: type[Result]) -> Run[Result] | None:
    """Return the stored run if it is sound. A damaged one is moved away, to be computed again."""
    try:
        return _load_verified(folder, result_class)
    except Damaged as error:
        place = set_aside(folder)
        messages.print(f"{error}\nThe run is computed again; its files are now in {place}.")
        return None


def _count_files(folder: Path) -> int:
    return len(list(folder.iterdir()))
