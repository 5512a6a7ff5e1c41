"""Put a report together from the analyses' sections, and say what was run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from probing.errors import quoted
from probing.metrics.intervals import over_seeds
from probing.reporting import content, opening
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Condition
from probing.reporting.content import Cell, Figure, Finding, Missing, Section, Table, plain_table
from probing.reporting.methods import Paragraph, paragraph
from probing.reporting.plotting import fonts_for
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult
from probing.runs.superseded import Superseded


@dataclass(frozen=True)
class Report:
    """All of it, as data."""

    title: str
    findings: list[Finding]
    overview: Figure | None
    questions: dict[str, list[str]]
    """What cannot be told, and the commands that would tell."""
    cautions: list[str]
    sections: list[Section]
    commands: dict[str, str]
    """For each missing cell, the command that fills it."""
    methods: Paragraph
    superseded: list[str]
    """For each superseded run, its title and what has changed."""

    def parts(self) -> Iterator[Table | Figure]:
        yield from filter(None, [self.overview])
        yield from (part for section in self.sections for part in section.parts)


def assemble(
    catalogue: Catalogue,
    makers: Iterable[Callable[[Catalogue], Section]],
    unreadable: Sequence[str],
    command_for: Callable[[Missing], str],
) -> Report:
    """`unreadable` says why each run that the catalogue lacks was left out."""
    sections = _sections(catalogue, list(makers))
    conditions = [condition for section in sections for condition in section.conditions]
    sections.append(_what_was_run(catalogue, conditions))
    if catalogue.superseded:
        sections.append(_superseded(catalogue.superseded))
    name, models = catalogue.base.name, [x.name for x in (*catalogue.others, catalogue.base)]
    overview = opening.overview(sections, models)
    shown = {part.name for section in sections for part in (*section.parts, overview) if part}
    findings = [
        finding if finding.evidence in shown else replace(finding, evidence="")
        for finding in opening.answer(sections, models, name)
    ]
    cautions = [f"Left out: {cause}" for cause in unreadable] + _cautions(catalogue)
    figures = (part for section in sections for part in section.parts if isinstance(part, Figure))
    if lacking := sorted({x for figure in figures for x in fonts_for(figure)[1]}):
        cautions.append(
            f"No installed font has {quoted(''.join(lacking))}, so the figures show boxes. Install "
            "one, such as Noto Sans CJK, and delete matplotlib's font cache; or set model.label."
        )
    return Report(
        f"What changed from {name}" if catalogue.others else f"What {name} knows",
        findings or [Finding(text, "") for section in sections for text in section.findings],
        overview,
        {
            question.text: list(dict.fromkeys(map(command_for, question.runs)))
            for section in sections
            for question in section.questions
        },
        cautions + [caution for section in sections for caution in section.cautions],
        [section for section in sections if section.parts],
        {cell.what: command_for(cell) for section in sections for cell in section.missing},
        paragraph(catalogue),
        [f"{old.run.result.title}: {old.reason}." for old in catalogue.superseded],
    )


def _sections(
    catalogue: Catalogue, makers: Sequence[Callable[[Catalogue], Section]]
) -> list[Section]:
    """Make tables and figures from all runs, and findings only from those on real text."""
    sections = [make(catalogue) for make in makers]
    real = catalogue.without_generated()
    if len(real.runs) < len(catalogue.runs):
        for section, make in zip(sections, makers, strict=True):
            supported = make(real) if real.runs else Section(section.title)
            section.findings, section.answers = supported.findings, supported.answers
            section.claims, section.questions = supported.claims, supported.questions
    by_title: dict[str, Section] = {}
    for section in sections:
        if section.title in by_title:
            by_title[section.title].extend(section)
        else:
            by_title[section.title] = section
    return sorted(by_title.values(), key=lambda section: section.is_detail)


def _superseded(superseded: Sequence[Superseded]) -> Section:
    values: list[dict[str, object]] = [
        {"run": old.run.result.title, "folder": old.run.folder.name, "reason": old.reason}
        for old in superseded
    ]
    caption = (
        "They are still on disk, and count in nothing above. A command that is repeated describes "
        "what is there now. include_superseded=true reports these runs too."
    )
    title = "Runs on an older version of a model, a file, code or the method"
    return Section("Superseded runs", [plain_table("superseded", title, caption, values, True)])


def _what_was_run(catalogue: Catalogue, conditions: Sequence[Condition[Result]]) -> Section:
    found = Section("What was run", [_models(catalogue), _data(conditions)])
    if apart := [{"row": c.title, "what sets it apart": c.apart} for c in conditions if c.apart]:
        caption = (
            "They are never averaged or subtracted. Each is set against [1], and [1] against [2]."
        )
        found.parts.append(plain_table("apart", "Runs that are shown apart", caption, apart))
    scores = _runs(catalogue.of_kind(ScoredResult))
    if notes := _notes(catalogue):
        caption = "Whatever was skipped, substituted or left out."
        found.parts.append(plain_table("notes", "Notes", caption, notes, is_folded=True))
    found.parts += [_versions(catalogue.runs), *([scores] if scores.rows else [])]
    return found


def _cautions(catalogue: Catalogue) -> list[str]:
    runs = catalogue.runs
    told = Counter(text for run in runs for text in run.result.cautions())
    told["lack a whole counts.json, so their scores have no interval"] = sum(
        run.lacks_counts for run in runs
    )
    found = [f"{count:,} of {len(runs):,} runs {text}." for text, count in told.items() if count]
    if catalogue.is_base_inferred:
        found.append(f"The runs suggest {catalogue.base.name} as the base; base= names another.")
    return found


def _models(catalogue: Catalogue) -> Table:
    used = (model for run in catalogue.runs for model in run.result.models)
    histories = {model.lineage.weights: model.lineage for model in used if model.lineage}
    values = []
    for model in catalogue.models.values():
        origin = "the base" if model is catalogue.base else "not recorded"
        if history := histories.get(model.key[0]):
            origin = f"{history.base.label}, tuned on {history.data.description}"
        names = {"model": model.name, "path": model.options.path}
        values.append(names | {"weights": model.key[0][:12], "origin": origin})
    return plain_table("models", "Models", "", values)


def _data(conditions: Sequence[Condition[Result]]) -> Table:
    values = []
    for condition in conditions:
        data, seeds = condition.first.data, {run.result.config.seed for run in condition.runs}
        values.append(
            {
                "row": condition.title,
                "data": data.description,
                "sentences": ", ".join(f"{n:,} {split}" for split, n in data.sentences.items()),
                "seeds": ", ".join(map(str, sorted(seeds))),
                "runs": len(condition.runs),
            }
        )
    return plain_table("data", "Data and seeds", "", values)


def _versions(runs: Sequence[Run[Result]]) -> Table:
    used = defaultdict(set)
    for result in (run.result for run in runs):
        for name, version in (result.versions | {"precision": result.precision}).items():
            used[name].add(str(version))
    values = [{"of": name, "used": ", ".join(sorted(of))} for name, of in used.items()]
    return plain_table("versions", "Versions", "", values, is_folded=True)


def _notes(catalogue: Catalogue) -> list[dict[str, object]]:
    results = (run.result for run in catalogue.runs)
    counts = Counter((x.task_label, note.message) for x in results for note in x.notes)
    counts.update(("the report", cause) for cause in catalogue.left_out)
    return [{"of": task, "note": note, "runs": n} for (task, note), n in sorted(counts.items())]


def _runs(runs: Sequence[Run[ScoredResult]]) -> Table:
    rows, values = [], []
    for run in sorted(runs, key=lambda run: run.result.title):
        result = run.result
        for measure in result.measures:
            score = over_seeds([run.resampled(measure)])
            names = {"run": result.title, "run_id": result.run_id}
            names |= {"split": result.split, "measure": measure.title}
            trivial = result.reference_score(measure)
            shown = "–" if trivial is None else content.percent(trivial)
            baseline = Cell(shown, "not clearly beaten" * result.is_at_baseline)
            rows.append([*map(Cell, names.values()), content.score_cell(score), baseline])
            values.append(
                names
                | {"loss": result.loss_name}
                | content.score_values("score", score)
                | {"baseline": trivial}
            )
    caption = (
        "In percent, with 95% intervals. The F1 of an MDL run is not comparable with a plain run's."
    )
    header = ["run", "run_id", "split", "measure", "score", "baseline"]
    return Table("runs", "Every run", caption, header, rows, values, 4, True)
