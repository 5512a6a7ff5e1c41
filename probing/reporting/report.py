"""Put a report together from the analyses' sections."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from probing.reporting import opening
from probing.reporting.answer import NEXT, WAIT_FOR_THE_STUDY, answer
from probing.reporting.answer_parts import Advice
from probing.reporting.catalogue import Catalogue
from probing.reporting.cautions import all_cautions
from probing.reporting.claim_statements import statements_of
from probing.reporting.content import Caution, Claim, Figure, Finding, Missing, Section
from probing.reporting.general_advice import answer_on_a_copy, general_advice
from probing.reporting.methods import Paragraph, paragraph
from probing.reporting.provenance import superseded_section, what_was_run
from probing.reporting.summary import summarize
from probing.reporting.table import Table

SectionMaker = Callable[[Catalogue], Section]


@dataclass(frozen=True)
class Report:
    """A whole report, as data for the writers."""

    title: str
    models: Sequence[str]
    """The names of the models, with the base last."""
    answer: list[Finding]
    """The sentences that open a final report. There are at most five."""
    answer_by_model: Mapping[str, list[Finding]]
    """The same for each model alone, if the opening speaks of several."""
    overview: Figure | None
    overview_in_words: list[str]
    questions: dict[str, list[str]]
    """What the runs cannot tell, each with the commands that would tell it."""
    full_cautions: list[Caution]
    sections: list[Section]
    commands: dict[str, str]
    """For each empty cell of the tables, the command that fills it."""
    methods: Paragraph
    superseded: list[str]
    """For each superseded run, its title and what has changed."""
    to_come: Sequence[str] = ()
    """What the study that wrote this report had yet to run."""

    @property
    def findings(self) -> list[Finding]:
        """The sentences that open the report. An early one ends with the advice to wait."""
        if not (self.to_come and self.answer):
            return self.answer
        return [*(each for each in self.answer if each.heading != NEXT), WAIT_FOR_THE_STUDY]

    @property
    def highlights(self) -> list[str]:
        """The large changes that the opening has no place for."""
        return [text for section in self.sections for text in section.highlights]

    @property
    def details(self) -> list[str]:
        """All the findings that stand below the opening, as plain text."""
        in_sections = (finding for section in self.sections for finding in section.findings)
        return [*self.overview_in_words, *self.highlights, *in_sections]

    @property
    def cautions(self) -> list[str]:
        """The cautions as plain text."""
        return [caution.text for caution in self.full_cautions]

    def parts(self) -> Iterator[Table | Figure]:
        """Yield all tables and figures, in the order of the page."""
        if self.overview:
            yield self.overview
        for section in self.sections:
            yield from section.parts


def assemble(
    catalogue: Catalogue,
    makers: Iterable[SectionMaker],
    unreadable: Sequence[str],
    command_for: Callable[[Missing], str],
) -> Report:
    """Return the report on the catalogue's runs, with the section that each maker gives.

    `unreadable` says why each run that the catalogue lacks was left out. `command_for` writes the
    shell command for runs that are missing.
    """
    sections = _analysis_sections(catalogue, list(makers))
    conditions = [condition for section in sections for condition in section.conditions]
    sections.append(what_was_run(catalogue, conditions))
    if catalogue.superseded:
        sections.append(superseded_section(catalogue.superseded))

    models = [model.name for model in (*catalogue.others, catalogue.base)]
    claims = opening.all_claims(sections)
    overview = opening.overview(claims, models)
    questions = {
        question.text: list(dict.fromkeys(map(command_for, question.runs)))
        for section in sections
        for question in section.questions
    }
    part_names = {part.name for section in sections for part in section.parts}
    if overview:
        part_names.add(overview.name)
    advice = general_advice(catalogue, questions)
    whole_answer, answer_by_model = _answers(sections, claims, advice, models)
    if not catalogue.others:
        whole_answer = answer_on_a_copy(catalogue) or whole_answer
    summaries = [summarize(run) for run in catalogue.runs]
    return Report(
        title=_title(catalogue),
        models=models,
        answer=_without_dead_links(whole_answer, part_names),
        answer_by_model={
            model: _without_dead_links(findings, part_names)
            for model, findings in answer_by_model.items()
        },
        overview=overview,
        overview_in_words=list(opening.describe_map(claims, models)),
        questions=questions,
        full_cautions=all_cautions(catalogue, sections, summaries, unreadable),
        sections=[section for section in sections if section.parts],
        commands={
            missing.what: command_for(missing)
            for section in sections
            for missing in section.missing
        },
        methods=paragraph(catalogue, summaries),
        superseded=[f"{old.run.result.title}: {old.reason}." for old in catalogue.superseded],
    )


def _analysis_sections(catalogue: Catalogue, makers: Sequence[SectionMaker]) -> list[Section]:
    """Return the analyses' sections, with those of one title joined and the details last.

    Their tables and figures show all runs, but their findings come only from runs on real text.
    """
    sections = [make(catalogue) for make in makers]
    on_real_text = catalogue.without_generated()
    if len(on_real_text.runs) < len(catalogue.runs):
        for section, make in zip(sections, makers, strict=True):
            supported = make(on_real_text) if on_real_text.runs else Section(section.title)
            section.findings = supported.findings
            section.highlights = supported.highlights
            section.statements = supported.statements
            section.advice = supported.advice
            section.claims = supported.claims
            section.questions = supported.questions
    by_title: dict[str, Section] = {}
    for section in sections:
        if section.title in by_title:
            by_title[section.title].extend(section)
        else:
            by_title[section.title] = section
    return sorted(by_title.values(), key=lambda section: section.is_detail)


def _title(catalogue: Catalogue) -> str:
    """Return the report's title, which names the tuned model if there is only one."""
    base = catalogue.base.name
    tuned = [model.name for model in catalogue.others if catalogue.is_last(model.key)]
    if len(tuned) == 1:
        return f"What changed from {base} to {tuned[0]}"
    return f"What changed from {base}" if catalogue.others else f"What {base} knows"


def _answers(
    sections: Sequence[Section],
    claims: Sequence[Claim],
    general: Sequence[Advice],
    models: Sequence[str],
) -> tuple[list[Finding], dict[str, list[Finding]]]:
    """Return the opening and, if it has several models to speak of, the same for each alone."""
    statements = [statement for section in sections for statement in section.statements]
    statements += [statement for model in models for statement in statements_of(claims, model)]
    advice = [step for section in sections for step in section.advice]
    if not statements:  # Such runs as a comparison with a control have only their own findings.
        first = next((section for section in sections if section.findings), None)
        return [Finding(first.title, _first_sentence(first.findings[0]))] if first else [], {}

    by_model = {}
    for model in models:
        model_statements = [statement for statement in statements if statement.model == model]
        if model_statements:
            model_advice = [step for step in advice if step.model == model]
            by_model[model] = answer(model_statements, model_advice)
    return answer(statements, [*advice, *general]), by_model if len(by_model) > 1 else {}


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".") + "."


def _without_dead_links(findings: Sequence[Finding], part_names: set[str]) -> list[Finding]:
    """Drop each link to evidence for which the report has no table or figure."""
    return [
        finding if finding.evidence in part_names else replace(finding, evidence="")
        for finding in findings
    ]
