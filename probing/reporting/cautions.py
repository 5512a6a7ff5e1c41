"""The cautions of a report that any analysis may need, each with its runs and its remedy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from probing.errors import quoted
from probing.reporting.catalogue import Catalogue
from probing.reporting.content import Caution, Figure, Section
from probing.reporting.fonts import fonts_for
from probing.reporting.summary import Summary
from probing.runs.cautions import CAUTIONS
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.scored import ScoredResult

_GENERATED = (
    "The generated sample stood in for a corpus, so its scores say nothing about a model.",
    "Repeat the command with a network, or on your own data.",
)
_OVERLAP = (
    "Over a tenth of the dev or test sentences are in another split too, which flatters scores.",
    "Remove the duplicates from your files.",
)
_LIMITED = (
    "Only the first sentences of each split were used, so scores are lower and less sure than "
    "on all of them.",
    "For final figures, repeat the command with data.limit=null.",
)
_SUBSAMPLED = (
    "Only a random part of each split was used, so scores are lower and less sure than on all of "
    "it.",
    "For final figures, repeat the command with data.subsample=null, or a study with "
    "data.limit=null.",
)
_LACKS_COUNTS = (
    "The file counts.json is missing or damaged, so the scores have no interval.",
    "Repeat the command with force=true.",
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
    cautions += _run_cautions(summaries)
    cautions += [caution for section in sections for caution in section.cautions]
    cautions += _font_cautions(sections)
    if catalogue.is_base_inferred:
        problem = (
            f"No base was named, so {catalogue.base.name} was taken for it, as the runs suggest."
        )
        cautions.append(Caution(problem, "If that is wrong, give probing.report another as base=."))
    return cautions


def _run_cautions(summaries: Sequence[Summary]) -> list[Caution]:
    """Return each caution that some runs need by themselves, with all those runs."""
    runs_by_wording = defaultdict[tuple[str, str], list[Run[Result]]](list)
    for summary in sorted(
        summaries, key=lambda each: (_is_baseline(each.run), each.run.result.title)
    ):
        for wording in (*_wordings(summary.run), *summary.cautions):
            runs_by_wording[wording].append(summary.run)
    return [Caution(*wording, runs) for wording, runs in runs_by_wording.items()]


def _wordings(run: Run[Result]) -> Iterator[tuple[str, str]]:
    """Yield the problem and the remedy of each general caution that applies to a run."""
    result = run.result
    note_kinds = {note.kind for note in result.notes}
    if _is_baseline(run):  # It is meant to score low.
        note_kinds -= {"at_baseline", "at_text_baseline"}
    yield from (wording for kind, wording in CAUTIONS.items() if kind in note_kinds)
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
