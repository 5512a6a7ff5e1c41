"""What the probes add to a report's opening about how other models differ from the base."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from probing.analyses.probe.catalogue import Place, ProbeRuns
from probing.analyses.probe.comparisons import (
    LAYERWISE,
    PAPERS_MODES,
    DifferenceVerdict,
    Entry,
    Grid,
    judge,
)
from probing.analyses.probe.result import Mode, ProbeResult
from probing.reporting import opening
from probing.reporting.catalogue import ShownModel
from probing.reporting.conditions import difference, lowest_seed_result, mean_score
from probing.reporting.content import Claim, Question, Section, file_name, listed, percent

T = TypeVar("T")

CHANGE_LEGEND = (
    "In a property's row, a tile gives the change in a new probe's score from the base, in points. "
    "Its colour is the verdict, which allows for the number of layers that were compared."
)

_STATES = {
    DifferenceVerdict.LOWER: opening.WEAKENED,
    DifferenceVerdict.HIGHER: opening.GAINED,
    DifferenceVerdict.SAME: opening.AS_READABLE,
    DifferenceVerdict.AT_BASELINE: opening.ABSENT,
}
_SEEDS_TO_ASK_FOR = [0, 1, 2]


def without_partial_runs(items: Sequence[T], result_of: Callable[[T], ProbeResult]) -> list[T]:
    """Drop each item whose run used a part of the data, if another item has it on all the data.

    This is for the opening. The tables keep both.
    """
    results = [result_of(item) for item in items]
    return [
        item
        for item, result in zip(items, results, strict=True)
        if not any(result.is_part_of(other) for other in results)
    ]


def scores_table_name(mode: Mode) -> str:
    """Return the name of the report's table of the scores in one layer mode."""
    return file_name("scores", str(mode))


def add_differences(
    section: Section, probes: ProbeRuns, grids: Sequence[Grid], model: ShownModel
) -> None:
    """Add one model's differences from the base to the opening, and ask for what would settle them.

    A difference at a known layer becomes a claim, and so a tile of the overview. Those in the other
    modes become claims without a layer.
    """
    entries = _headline_entries(grids, model)
    # Where the base's probes were tried on this model, the section "Lost, or moved?" tells more.
    transferred = {
        entry.condition for entry in entries if probes.is_transferred(entry.condition, model.key)
    }
    at_layers = []
    for entry in entries:
        if entry.column.mode.layer is not None:
            at_layers.append((entry, entry.column.mode.layer))
    for entry in entries:
        if entry.column.mode == LAYERWISE and entry.condition not in transferred:
            at_layers += _judge_each_layer(entry)
    section.claims += [_claim(model.name, entry, layer) for entry, layer in at_layers]

    told_by_layer = transferred | {entry.condition for entry, _ in at_layers}
    untold = [
        entry
        for entry in entries
        if entry.condition not in told_by_layer or entry.column.mode.name == "mix"
    ]
    without_layer = [entry for entry in untold if entry.column.mode in PAPERS_MODES] or untold
    section.claims += [_claim(model.name, entry, None) for entry in without_layer]
    all_told = [*without_layer, *(entry for entry, _ in at_layers)]
    section.questions += _open_questions(probes, model.name, all_told)


def _headline_entries(grids: Sequence[Grid], model: ShownModel) -> list[Entry]:
    """Return a model's entries that have a change from the base in their task's main metric."""
    entries = []
    for grid in grids:
        for entry, _ in grid.changes():
            is_of_model = entry.column.model == model.key and not entry.column.is_baseline
            if is_of_model and entry.measure is lowest_seed_result(entry.runs).headline:
                entries.append(entry)
    return without_partial_runs(entries, lambda entry: lowest_seed_result(entry.runs))


def _judge_each_layer(layerwise: Entry) -> list[tuple[Entry, int]]:
    """Return a judged entry for each layer of a layerwise entry, with the layer's number.

    The layers are one family for Holm's correction. Models of different depths give no entries,
    since their layers do not correspond.
    """
    layers = lowest_seed_result(layerwise.runs).layer_numbers
    if layers != lowest_seed_result(layerwise.base_runs).layer_numbers:
        return []
    changes = [
        difference(layerwise.runs, layerwise.base_runs, layerwise.measure, layer)
        for layer in layers
    ]
    entries = [replace(layerwise, change=change) for change in changes]
    judge(list(zip(entries, changes, strict=True)))
    return list(zip(entries, layers, strict=True))


def _claim(model: str, entry: Entry, layer: int | None) -> Claim:
    """Return the claim that a judged entry makes about one layer, or about its whole mode."""
    assert entry.change and entry.verdict
    result = lowest_seed_result(entry.runs)
    paired_base_runs = {seed: entry.base_runs[seed] for seed in entry.paired_seeds}
    base_score = mean_score(paired_base_runs, entry.measure, layer if result.layers else None)
    figure_name, _ = result.curves_figure
    return Claim(
        model=model,
        task=result.task_at_site,
        row=entry.condition.title,
        layer=layer,
        state=_STATES.get(entry.verdict, opening.UNDECIDED),
        shown=percent(entry.change.value, signed=True),
        evidence=figure_name
        if layer is not None and result.layers
        else scores_table_name(entry.column.mode),
        legend=CHANGE_LEGEND,
        change=entry.change.value,
        is_lone=entry.differs and entry.rests_on_one_seed,
        measure=entry.measure.title,
        base_score=base_score.value,
        interval=entry.change.ends,
        units=result.scored_units,
        examples=result.data.sentences[result.split],
        reading=entry.column.mode.reading,
    )


def _open_questions(probes: ProbeRuns, model: str, entries: Sequence[Entry]) -> Iterator[Question]:
    """Ask for more seeds where a difference has one, and for more data where it is undecided."""
    on_one_seed = [entry for entry in entries if entry.differs and entry.rests_on_one_seed]
    if on_one_seed:
        yield Question(
            f"Whether the differences of {model} on {_listed_tasks(on_one_seed)} hold over seeds.",
            probes.missing(_compared_places(probes, on_one_seed), _SEEDS_TO_ASK_FOR),
        )
    undecided = [
        entry
        for entry in entries
        if entry.verdict in (DifferenceVerdict.OPEN, DifferenceVerdict.UNTESTED)
    ]
    if undecided:
        can_gain_evidence = [
            place
            for place in _compared_places(probes, undecided)
            if place.condition.first.depends_on_seed or place.condition.first.config.data.is_part
        ]
        runs = probes.missing(can_gain_evidence, _SEEDS_TO_ASK_FOR)
        tasks = _listed_tasks(undecided)
        yield Question(
            f"Whether {model} differs from the base on {tasks}, where that is undecided.",
            [run.on_all_data() for run in runs],
        )


def _compared_places(probes: ProbeRuns, entries: Sequence[Entry]) -> list[Place]:
    """Return the places of both sides of each entry.

    Each side has the mode of its own runs, since two models may have different best layers.
    """
    places = []
    for entry in entries:
        places.append(
            Place(entry.condition, lowest_seed_result(entry.base_runs).mode, probes.base.key)
        )
        places.append(
            Place(entry.condition, lowest_seed_result(entry.runs).mode, entry.column.model)
        )
    return list(dict.fromkeys(places))


def _listed_tasks(entries: Sequence[Entry]) -> str:
    """Return the entries' tasks as a sentence lists them, each once."""
    return listed(list(dict.fromkeys(entry.condition.title for entry in entries)))
