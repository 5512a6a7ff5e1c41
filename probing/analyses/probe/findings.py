"""Put the judged differences from the base into sentences, with the cautions that they need."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from probing.analyses.probe.comparisons import (
    LAYERWISE,
    PAPERS_MODES,
    Column,
    DifferenceVerdict,
    Entry,
    Grid,
)
from probing.analyses.probe.result import ProbeResult
from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Caution, listed, percent
from probing.reporting.opening import MOST_MODELS

RELATIONS = {
    DifferenceVerdict.LOWER: "lower than",
    DifferenceVerdict.HIGHER: "higher than",
    DifferenceVerdict.SAME: "within 1 point of",
}
"""The verdicts that claim something, each worded to follow "scores"."""
WITHHELD = {
    DifferenceVerdict.AT_BASELINE: "On {tasks}, neither model is better than the baseline.",
    DifferenceVerdict.UNSUPPORTED: (
        "On {tasks} the data are too few to tell: the higher score is not shown to beat its "
        "baseline."
    ),
    DifferenceVerdict.CONFOUNDED: (
        "On {tasks} the difference may come from precision=bf16, which only one of the two runs "
        "had. Repeat that run with precision=auto."
    ),
}
"""Why no difference is claimed, for the verdicts that do not come from its own interval."""

_OTHER_CAUSES: dict[str, Callable[[ProbeResult], object]] = {
    "precision": lambda result: result.precision,
    "probe.normalize": lambda result: result.encoder.normalized,
}
"""The settings in which two compared runs may differ besides their model, by their keys."""


def describe_differences(grids: Sequence[Grid], catalogue: Catalogue) -> list[str]:
    """Return a finding for each model in each of the main grids.

    The findings claim no more than the intervals allow. Baselines get one only where no model does.
    """
    compared = [grid for grid in grids if grid.changes()]
    main_grids = [grid for grid in compared if grid.mode in (*PAPERS_MODES, LAYERWISE)]
    findings = []
    for grid in main_grids or compared[:2]:
        columns = [
            column
            for column in grid.columns
            if grid.changes(column) and catalogue.is_last(column.model)
        ]
        columns = [column for column in columns if not column.is_baseline] or columns
        for column in columns[:MOST_MODELS]:
            findings.append(_describe_column(grid, column, catalogue.base.name))
        if len(columns) > MOST_MODELS:
            findings[-1] += f" The table has {len(columns) - MOST_MODELS} more."
    return findings


def difference_cautions(grids: Sequence[Grid]) -> list[Caution]:
    """Return a caution for each thing other than the model that may lie behind the differences."""
    entries = [entry for grid in grids for entry, _ in grid.changes()]

    def caution(problem: str, remedy: str, applies: Callable[[Entry], bool]) -> Caution:
        runs = [run for entry in entries if applies(entry) for run in entry.runs.values()]
        return Caution(problem, remedy, list({run.folder: run for run in runs}.values()))

    cautions = [
        caution(
            f"The run differs from the base's in {key} too, which may explain a small difference.",
            f"Repeat both with the same value of {key}.",
            partial(_runs_differ_in, setting),
        )
        for key, setting in _OTHER_CAUSES.items()
    ]
    cautions += [
        caution(
            "The lower of two compared probes stopped at its cap on steps, so longer training may "
            "close the gap.",
            "Repeat both with a higher recipe.max_steps.",
            _lower_probe_was_cut_short,
        ),
        caution(
            "The difference from the base rests on one seed, so its interval covers the choice of "
            "test data, but not the luck of the probe's training.",
            "Repeat both runs with -m seed=0,1,2, or the study with 'seeds=[0,1,2]'.",
            lambda entry: entry.rests_on_one_seed,
        ),
    ]
    return [each for each in cautions if each.runs]


def _runs_differ_in(setting: Callable[[ProbeResult], object], entry: Entry) -> bool:
    """Return whether any of an entry's runs has another value of a setting than the base's run."""
    return any(setting(result) != setting(base) for result, base in entry.paired_results)


def _lower_probe_was_cut_short(entry: Entry) -> bool:
    """Return whether the scores differ, and the lower one is of a probe that had not converged."""
    lower = entry.runs if entry.verdict is DifferenceVerdict.LOWER else entry.base_runs
    return entry.differs and not all(run.result.is_converged for run in lower.values())


def _describe_column(grid: Grid, column: Column, base: str) -> str:
    """Say how one model's scores in a grid compare with the base's, task by task."""
    tasks = defaultdict[DifferenceVerdict | None, list[str]](list)
    has_claim_on_one_seed = False
    for entry, change in grid.changes(column):
        task = entry.row.replace(", ", " ")
        if entry.differs or entry.verdict is DifferenceVerdict.UNTESTED:
            task += f" ({percent(change.value, signed=True)} points)"
        tasks[entry.verdict].append(task)
        if entry.verdict in RELATIONS and entry.rests_on_one_seed:
            has_claim_on_one_seed = True

    claims: list[str] = []
    for verdict, relation in RELATIONS.items():
        if tasks[verdict]:
            claims.append(f"{relation} {'it' if claims else base} on {listed(tasks[verdict])}")
    name = f"the {column.style.name} baseline" if column.is_baseline else column.style.name
    subject = f"With a probe on {grid.mode.reading}, {name}"
    undecided = listed(tasks[DifferenceVerdict.OPEN])

    if claims:
        doubt = ", on one seed, so perhaps by the luck of training" if has_claim_on_one_seed else ""
        sentences = [f"{subject} scores {'; '.join(claims)}{doubt}."]
        if undecided:
            sentences.append(f"The data are too few to tell for {undecided}.")
    elif undecided:
        sentences = [
            f"{subject} may or may not differ from {base} on {undecided}: the data are too few to "
            "tell."
        ]
    else:
        sentences = [f"{subject} cannot be tested against {base}."]
    if tasks[DifferenceVerdict.UNTESTED]:
        sentences.append(f"There is no interval for {listed(tasks[DifferenceVerdict.UNTESTED])}.")
    for verdict, reason in WITHHELD.items():
        if tasks[verdict]:
            sentences.append(reason.format(tasks=listed(tasks[verdict])))
    return " ".join(sentences)
