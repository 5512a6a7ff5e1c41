"""The cautions of a report that any analysis may need, each with its runs and its remedy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from probing.errors import quoted
from probing.metrics.units import Quantity
from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Caution, Figure, Section
from probing.reporting.fonts import fonts_for
from probing.reporting.properties import property_title
from probing.reporting.summary import Summary
from probing.runs.cautions import CAUTIONS
from probing.runs.leads import AT_BASELINE, AT_TEXT_BASELINE, BaselineCheck, Standing
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult

_CASES_NAMED = 3
_GENERATED = (
    "The generated sample stood in for a corpus, so its scores say nothing about a model.",
    "Make these runs again with a network, or on your own data.",
)
_OVERLAP = (
    "Over a tenth of the dev or test sentences are in another split too, which flatters scores.",
    "Remove the duplicates from your files.",
)
_LIMITED = (
    "Only the first sentences of each split were used, so scores are lower and less sure than "
    "on all of them.",
    "For final figures, add data.limit=null to the command that made these runs, such as "
    "probing.study or probing.train.",
)
_SUBSAMPLED = (
    "Only a random part of each split was used, so scores are lower and less sure than on all of "
    "it.",
    "For final figures, add data.limit=null to the study that made these runs, or "
    "data.subsample=null to any other command that did.",
)
_LACKS_COUNTS = (
    "The file counts.json is missing or damaged, so the scores have no interval.",
    "Add force=true to the command that made these runs.",
)


def all_cautions(
    catalogue: Catalogue,
    sections: Sequence[Section],
    summaries: Sequence[Summary],
    unreadable: Sequence[str],
) -> list[Caution]:
    """Return all cautions. `unreadable` says why each run that the catalogue lacks was left out.

    Call this after the sections are made, since only resampling finds out that counts are missing.
    """
    remedy = "To include that run, do as this says, or repeat its command."
    cautions = [Caution(f"A run is left out: {cause}", remedy) for cause in unreadable]
    cautions += _run_cautions(catalogue, summaries)
    cautions += [caution for section in sections for caution in section.cautions]
    cautions += _font_cautions(sections)
    if catalogue.is_base_inferred:
        problem = (
            f"No base was named, so {catalogue.base.name} was taken for it, as the runs suggest."
        )
        cautions.append(Caution(problem, "If that is wrong, give probing.report another as base=."))
    return cautions


def _run_cautions(catalogue: Catalogue, summaries: Sequence[Summary]) -> list[Caution]:
    """Return each caution that some runs need by themselves, with all those runs."""
    runs_by_wording = defaultdict[tuple[str, str], list[Run[Result]]](list)
    for summary in sorted(
        summaries, key=lambda each: (_is_baseline(each.run), each.run.result.title)
    ):
        for wording in (*_wordings(summary.run), *summary.cautions):
            runs_by_wording[wording].append(summary.run)
    cautions = []
    for wording, runs in runs_by_wording.items():
        problem, remedy = wording
        if wording in (CAUTIONS[AT_BASELINE], CAUTIONS[AT_TEXT_BASELINE]):
            reads_text = wording == CAUTIONS[AT_TEXT_BASELINE]
            problem = _describe_missing_leads(catalogue, runs, reads_text) or problem
        cautions.append(Caution(problem, remedy, runs))
    return cautions


def _describe_missing_leads(
    catalogue: Catalogue, runs: Sequence[Run[Result]], reads_text: bool
) -> str:
    """Name each model and task that is not shown to beat a baseline, with the two scores."""
    checks = defaultdict[tuple[str, str], list[BaselineCheck]](list)
    for run in runs:
        result = run.result
        if not isinstance(result, ScoredResult):
            continue
        model = catalogue.models[result.models[0].key]
        is_base = model is catalogue.base and catalogue.others
        name = f"the base ({model.name})" if is_base else model.name
        for check in result.baseline_checks():
            if check.reads_text == reads_text and check.standing is not Standing.ABOVE:
                checks[property_title(result.task_label), name].append(check)

    sentences = []
    for (task, name), failed in list(checks.items())[:_CASES_NAMED]:
        check = max(failed, key=lambda each: (each.leads[-1].score, each.leads[-1].baseline_score))
        lead = check.leads[-1]
        quantity = Quantity.of(lead.metric)
        sentences.append(
            f"On {task}, {name} is not shown to beat {check.baseline}: its {lead.metric.title} is "
            f"{quantity.amount(lead.score)} against {quantity.amount(lead.baseline_score)}."
        )
    if len(checks) > _CASES_NAMED:
        sentences.append(f"The same holds in {len(checks) - _CASES_NAMED:,} more of the cases.")
    if sentences and not reads_text:
        sentences.append("Such a score supports no finding.")
    return " ".join(sentences)


def _how_to_score_more(result: Result) -> str:
    """Return the remedy for too few examples, with the option that limited them if one did."""
    data = getattr(result.config, "data", None)
    key = next((key for key in ("subsample", "limit") if getattr(data, key, None)), None)
    if key is None:
        return "Give more examples."
    in_a_study = "data.limit"
    if result.kind in ("locate", "diff"):
        in_a_study = f"{result.kind}_{'conversations' if result.data.turns_read else 'texts'}"
    if in_a_study == f"data.{key}":
        return f"Raise data.{key}, or give more examples."
    return f"Raise data.{key} ({in_a_study} in a study), or give more examples."


def _wordings(run: Run[Result]) -> Iterator[tuple[str, str]]:
    """Yield the problem and the remedy of each general caution that applies to a run."""
    result = run.result
    note_kinds = {note.kind for note in result.notes}
    if _is_baseline(run):  # It is meant to score low.
        note_kinds -= {AT_BASELINE, AT_TEXT_BASELINE}
    for kind, (problem, remedy) in CAUTIONS.items():
        if kind in note_kinds:
            yield problem, _how_to_score_more(result) if kind == "few_targets" else remedy
    if result.is_generated:
        yield _GENERATED
    split_sizes = result.data.sentences.values()
    if any(note.kind == "overlap" and note.count > min(split_sizes) / 10 for note in result.notes):
        yield _OVERLAP
    if isinstance(result, ScoredResult) and result.config.data.limit in split_sizes:
        yield _LIMITED
    if isinstance(result, ScoredResult) and result.config.data.subsample in split_sizes:
        yield _SUBSAMPLED
    if run.lacks_counts:
        yield _LACKS_COUNTS


def _is_baseline(run: Run[Result]) -> bool:
    """Tell whether a run is only there for others to be compared with."""
    fields = run.result.fields()
    return bool(fields["control_name"] != "none" or fields["mode"] == "lexical")


def _font_cautions(sections: Sequence[Section]) -> list[Caution]:
    """Return a caution if the figures hold characters that no installed font has."""
    lacking = set[str]()
    for section in sections:
        for part in section.parts:
            if isinstance(part, Figure):
                _, characters = fonts_for(part)
                lacking.update(characters)
    if not lacking:
        return []
    problem = f"No installed font has {quoted(''.join(sorted(lacking)))}, so figures show boxes."
    remedy = (
        "Install one, such as Noto Sans CJK, and delete matplotlib's font cache; or set "
        "model.label."
    )
    return [Caution(problem, remedy)]
