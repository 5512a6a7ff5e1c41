"""The report's answer: the analyses' claims about each layer, joined into sentences and one map."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from probing.errors import numbered
from probing.reporting.content import (
    Claim,
    Figure,
    Finding,
    Panel,
    Point,
    Section,
    Series,
    State,
    Style,
    listed,
    percent,
)

LOST = State("lost", "#E8875B", "under half of the lead over the baseline is left")
WEAKENED = State("weakened", "#F6C6A8", "a new probe reads less")
GAINED = State("gained", "#8FD3B8", "a new probe reads more")
MOVED = State("moved", "#A9D1EE", "nine tenths of the lead or more remain, in rotated directions")
RESHAPED = State("reshaped", "#D9C2E6", "a new probe keeps nine tenths of the lead or more")
MOVED_OR_RESHAPED = replace(RESHAPED, name="moved or reshaped")
KEPT = State("kept", "#E4E4E4", "the base's own probe keeps nine tenths of its lead or more")
AS_READABLE = State("as readable", "#E4E4E4", "a new probe is within 1 point")
ABSENT = State("absent", "#FFFFFF", "neither model leads the baseline by 1 point")
UNDECIDED = State("undecided", "#FFF3C4")

STATES = (LOST, WEAKENED, GAINED, MOVED, RESHAPED, MOVED_OR_RESHAPED, KEPT, AS_READABLE, ABSENT)
_CHANGES = {
    "has weakened": (LOST, WEAKENED),
    "has grown": (GAINED,),
}
_SHIFTS, _UNCHANGED = (MOVED, RESHAPED, MOVED_OR_RESHAPED), (KEPT, AS_READABLE)
MOST_MODELS = 4
FIGURE = "overview"


def answer(sections: Sequence[Section], models: Sequence[str], base: str) -> list[Finding]:
    """For each model in turn: what became of the properties, and then what each analysis adds."""
    claims = _claims(sections)
    said = [finding for section in sections for finding in section.answers]
    spoken_of = {claim.model for claim in claims} | {finding.model for finding in said}
    named = [model for model in models if model in spoken_of]
    found = list[Finding]()
    for model in named[:MOST_MODELS]:
        told = [x for x in claims if x.model == model and x.state in (*STATES, UNDECIDED)]
        found += [*_headline(model, base, told), *_by_state(told)]
        found += [finding for finding in said if finding.model == model]
    if more := named[MOST_MODELS:]:
        found.append(Finding(f"The tables have {len(more)} more models.", "models"))
    return found


def overview(sections: Sequence[Section], models: Sequence[str]) -> Figure | None:
    """A map for each model, with a row for each property and a column for each layer."""
    claims, panels = _claims(sections), []
    for model in models:
        tiles = defaultdict[State, list[Point]](list)
        for claim in (own := [claim for claim in claims if claim.model == model]):
            tiles[claim.state].append(Point(claim.task, claim.layer, text=claim.shown))
        series = [Series(Style(x.name, x.colour, "s"), points) for x, points in tiles.items()]
        if len({claim.layer for claim in own}) > 1:
            rows = list(dict.fromkeys(claim.task for claim in own))
            panels.append(Panel(model, "layer, or block", "", series, rows=rows))
    caption = " ".join(dict.fromkeys(claim.legend for claim in claims if claim.legend))
    return Figure(FIGURE, "Overview", caption, panels[:MOST_MODELS]) if panels else None


def _claims(sections: Sequence[Section]) -> list[Claim]:
    """A task goes by its plain name, unless two rows would then share it."""
    claims = [claim for section in sections for claim in section.claims]
    uses = Counter(task for _, task, _ in {(x.model, x.task, x.row) for x in claims})
    models = Counter(task for _, task in {(x.model, x.task) for x in claims})
    return [replace(x, task=x.row) if uses[x.task] > models[x.task] else x for x in claims]


def _layers(claims: Sequence[Claim], *states: State) -> list[int]:
    return sorted({claim.layer for claim in claims if claim.state in states})


def _tasks(claims: Sequence[Claim], *states: State) -> str:
    return listed(list(dict.fromkeys(claim.task for claim in claims if claim.state in states)))


def _headline(model: str, base: str, claims: Sequence[Claim]) -> Iterator[Finding]:
    """A difference that may be the luck of one seed does not count here."""
    firm = [
        claim for claim in claims if not claim.is_lone and claim.state not in (ABSENT, UNDECIDED)
    ]
    doubted = sorted({x.layer for x in claims if x.is_lone or x.state == UNDECIDED})
    changes = {way: _layers(firm, *states) for way, states in _CHANGES.items()}
    changes = {way: layers for way, layers in changes.items() if layers}
    if changes or (firm and not doubted):
        parts = _changes_in_words(firm, changes)
        taken = {layer for layers in (*changes.values(), doubted) for layer in layers}
        shifted = [layer for layer in _layers(firm, *_SHIFTS) if layer not in taken]
        if shifted:
            parts.append(f"has only shifted at {numbered('layer', shifted)}")
        kept = [layer for layer in _layers(firm, *_UNCHANGED) if layer not in (*taken, *shifted)]
        if kept:
            parts.append(f"is kept at {numbered('layer', kept)}")
        text = f"From {base} to {model}, what the probes read {listed(parts)}."
    elif firm:
        text = (
            f"From {base} to {model}, the probes show no loss or gain for sure, and leave "
            f"{numbered('layer', doubted)} undecided."
        )
    elif _layers(claims, UNDECIDED):
        text = (
            f"From {base} to {model}, the data are too few to tell what became of "
            f"{_tasks(claims, UNDECIDED)} at {numbered('layer', _layers(claims, UNDECIDED))}."
        )
    else:
        return
    yield Finding(text, FIGURE, model, is_strong=True)


def _changes_in_words(claims: Sequence[Claim], changes: Mapping[str, list[int]]) -> list[str]:
    """A loss and a gain may hold at one layer, so where there are both, each names its tasks."""
    parts = []
    for way, layers in changes.items():
        tasks = f" for {_tasks(claims, *_CHANGES[way])}" if len(changes) > 1 else ""
        parts.append(f"{way}{tasks} at {numbered('layer', layers)}")
    return parts


def _by_state(claims: Sequence[Claim]) -> Iterator[Finding]:
    """Tasks with the same layers share a clause."""
    for state in STATES:
        if not (own := [claim for claim in claims if claim.state == state]):
            continue
        alike = defaultdict[tuple[str, bool], list[str]](list)
        for task in dict.fromkeys(claim.task for claim in own):
            of_task = [claim for claim in own if claim.task == task]
            place = numbered("layer", _layers(of_task, state))
            alike[place, any(claim.is_lone for claim in of_task)].append(task)
        clauses = [
            f"{listed(tasks)} at {place}" + " (on one seed, so perhaps by luck)" * is_lone
            for (place, is_lone), tasks in alike.items()
        ]
        text = f"{state.name.capitalize()} ({state.meaning}): {'; '.join(clauses)}."
        if state in (LOST, WEAKENED, GAINED):
            most = max(own, key=lambda claim: abs(claim.change))
            size = percent(most.change, signed=True)
            text += f" The largest change is {size} points, for {most.task} at layer {most.layer}."
        yield Finding(text, own[0].evidence, own[0].model)
