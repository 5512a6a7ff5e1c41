"""The closing sections of a report, which say what was run, on what data, with what software."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from probing.metrics.intervals import over_seeds
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Condition
from probing.reporting.content import Section, percent, score_cell, score_values
from probing.reporting.table import Cell, Row, Table, plain_table
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult
from probing.runs.superseded import Superseded


def what_was_run(catalogue: Catalogue, conditions: Sequence[Condition[Result]]) -> Section:
    """Return the section that lists the models, data, notes, versions and single runs."""
    section = Section("What was run", [_models_table(catalogue), _data_table(conditions)])
    section.intro = "This lists the models, data and software behind the figures above."
    optional_tables = (
        _apart_table(conditions),
        _notes_table(catalogue),
        _versions_table(catalogue.runs),
        _runs_table(catalogue.of_kind(ScoredResult)),
    )
    section.parts += [table for table in optional_tables if table.rows]
    return section


def superseded_section(superseded: Sequence[Superseded]) -> Section:
    """Return the section that lists the superseded runs, each with what has changed since."""
    values = [
        {"run": old.run.result.title, "folder": old.run.folder.name, "reason": old.reason}
        for old in superseded
    ]
    title = "Runs on an older version of a model, a file, code or the method"
    caption = (
        "They are still on disk, and count in nothing above. A command that is repeated describes "
        "what is there now. include_superseded=true reports these runs too."
    )
    table = plain_table("superseded", title, caption, values, is_folded=True)
    return Section("Superseded runs", [table])


def _models_table(catalogue: Catalogue) -> Table:
    """Return the table of the models, with what each was tuned from if that is recorded."""
    used_models = (model for run in catalogue.runs for model in run.result.models)
    lineages = {model.lineage.weights: model.lineage for model in used_models if model.lineage}
    values = []
    for model in catalogue.models.values():
        weights, _ = model.key
        lineage = lineages.get(weights)
        if lineage:
            origin = f"{lineage.base.label}, tuned on {lineage.data.description}"
        else:
            origin = "the base" if model is catalogue.base else "not recorded"
        path = model.options.path
        values.append(
            {"model": model.name, "path": path, "weights": weights[:12], "origin": origin}
        )
    caption = "The column of weights has a fingerprint, which differs if any weight does."
    return plain_table("models", "Models", caption, values)


def _data_table(conditions: Sequence[Condition[Result]]) -> Table:
    """Return the table of the data and the seeds behind each row of the other tables."""
    values = []
    for condition in conditions:
        data = condition.first.data
        seeds = {run.result.config.seed for run in condition.runs}
        row = {
            "row": condition.title,
            "analysis": condition.first.kind,
            "data": data.description,
            "sentences": ", ".join(f"{n:,} {split}" for split, n in data.sentences.items()),
            "seeds": ", ".join(map(str, sorted(seeds))),
            "runs": len(condition.runs),
        }
        values.append(row)
        task_data = getattr(condition.first, "task_data", None)  # A diff reads two sets of texts.
        if task_data:
            values.append(row | {"row": "the task's data", "data": task_data, "sentences": "–"})
    caption = ""
    if any("jiant" in condition.first.data.description for condition in conditions):
        caption = "jiant is the toolkit with which the edge-probing papers prepared their data."
    return plain_table("data", "Data and seeds", caption, values)


def _apart_table(conditions: Sequence[Condition[Result]]) -> Table:
    """Return the table that says why some runs of one task are shown in separate rows."""
    values = [
        {"row": condition.title, "what sets it apart": condition.apart}
        for condition in conditions
        if condition.apart
    ]
    caption = "They are never averaged or subtracted. Each is set against [1], and [1] against [2]."
    return plain_table("apart", "Runs that are shown apart", caption, values)


def _notes_table(catalogue: Catalogue) -> Table:
    """Return the table of all notes, each with its task and the number of runs that have it."""
    counts = Counter[tuple[str, str]]()
    for run in catalogue.runs:
        counts.update((run.result.task_label, note.message) for note in run.result.notes)
    counts.update(("the report", cause) for cause in catalogue.left_out)
    values = [
        {"of": task, "note": note, "runs": count} for (task, note), count in sorted(counts.items())
    ]
    caption = "Whatever was skipped, substituted or left out."
    return plain_table("notes", "Notes", caption, values, is_folded=True)


def _versions_table(runs: Sequence[Run[Result]]) -> Table:
    """Return the table of the library versions and the precisions that the runs used."""
    versions = defaultdict[str, set[str]](set)
    for run in runs:
        for name, version in (run.result.versions | {"precision": run.result.precision}).items():
            versions[name].add(str(version))
    values = [{"of": name, "used": ", ".join(sorted(used))} for name, used in versions.items()]
    return plain_table("versions", "Versions", "", values, is_folded=True)


def _runs_table(runs: Sequence[Run[ScoredResult]]) -> Table:
    """Return the table of each single run's scores beside its baseline."""
    rows: list[list[Cell]] = []
    values: list[Row] = []
    for run in sorted(runs, key=lambda run: run.result.title):
        result = run.result
        for measure in result.measures:
            names = {
                "run": result.title,
                "run_id": result.run_id,
                "split": result.split,
                "measure": measure.title,
            }
            score = over_seeds([run.resampled(measure)])
            baseline = result.reference_score(measure)
            baseline_cell = Cell(
                "–" if baseline is None else percent(baseline),
                "not clearly beaten" if result.is_at_baseline else "",
            )
            rows.append([*map(Cell, names.values()), score_cell(score), baseline_cell])
            score_columns = score_values("score", score)
            values.append(
                {**names, "loss": result.loss_name, **score_columns, "baseline": baseline}
            )
    caption = (
        "With 95% intervals. The F1 of a codelength (MDL) run is not comparable with a plain run's."
    )
    header = ["run", "id", "split", "measure", "score (%)", "baseline (%)"]
    return Table("runs", "Every run", caption, header, rows, values, text_columns=4, is_folded=True)
