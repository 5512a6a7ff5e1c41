"""The map in a report's opening, which shows what became of each property at each layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from probing.errors import numbered
from probing.reporting.content import (
    Claim,
    Figure,
    Panel,
    Point,
    Section,
    Series,
    State,
    Style,
    listed,
)
from probing.reporting.properties import property_title

LOST = State("lost", "#E8875B", "even a new probe keeps under half of the lead over the baseline")
WEAKENED = State("weakened", "#F6C6A8", "even a new probe scores lower than on the base")
GAINED = State("gained", "#8FD3B8", "a new probe scores higher than on the base")
MOVED = State(
    "moved",
    "#A9D1EE",
    "the information is still there, and the base's probe finds it after a rotation of the layer",
)
RESHAPED = State(
    "reshaped", "#D9C2E6", "the information is still there, but it takes a new probe to find it"
)
MOVED_OR_RESHAPED = State(
    "moved or reshaped",
    RESHAPED.colour,
    "the information is still there, but the base's probe no longer finds it as well",
)
KEPT = State(
    "kept",
    "#E4E4E4",
    "the base's probe still works, with nine tenths or more of its lead over the baseline",
)
AS_READABLE = State("as readable", "#E4E4E4", "a new probe scores within 1 point of the base's")
ABSENT = State("absent", "#FFFFFF", "neither model beats the baseline by 1 point")
UNDECIDED = State(
    "undecided", "#FFF3C4", "the data are too few to tell, which does not mean that nothing changed"
)

STATES = (LOST, WEAKENED, GAINED, MOVED, RESHAPED, MOVED_OR_RESHAPED, KEPT, AS_READABLE, ABSENT)
"""What may become of a property from the base to another model."""
MOST_MODELS = 4
"""At most this many models get a map, or sentences on their scores."""
FIGURE = "overview"


def all_claims(sections: Sequence[Section]) -> list[Claim]:
    """Return the sections' claims. A task that has two rows for one model gets their full names."""
    claims = [claim for section in sections for claim in section.claims]
    rows = {(claim.model, claim.task, claim.row) for claim in claims}
    row_counts = Counter((model, task) for model, task, _ in rows)
    ambiguous = {task for (_, task), count in row_counts.items() if count > 1}
    return [
        replace(claim, task=claim.row) if claim.task in ambiguous else claim for claim in claims
    ]


def overview(claims: Sequence[Claim], models: Sequence[str]) -> Figure | None:
    """Return a figure with a map for each model: a row for each task, a column for each layer.

    A model with claims about only one layer gets no map. Without any map, the result is None.
    """
    claims = [claim for claim in claims if claim.layer is not None]
    panels = []
    for model in models:
        model_claims = [claim for claim in claims if claim.model == model]
        if len({claim.layer for claim in model_claims}) > 1:
            panels.append(_map(model, model_claims))
    caption = " ".join(dict.fromkeys(claim.legend for claim in claims if claim.legend))
    return Figure(FIGURE, "Layer by layer", caption, panels[:MOST_MODELS]) if panels else None


def describe_map(claims: Sequence[Claim], models: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each model and task, which says what became of it at each layer."""
    for model in models:
        compared = [claim for claim in comparisons(claims, model) if claim.layer is not None]
        for task in tasks_of(compared):
            clauses = []
            for state in (*STATES, UNDECIDED):
                in_state = [each for each in compared if (each.task, each.state) == (task, state)]
                if in_state:
                    clauses.append(f"{state.name} at {places_of(in_state)}")
                if any(claim.is_lone for claim in in_state):
                    clauses[-1] += " (on one seed, so perhaps by luck)"
            yield f"In {model}, information about {property_title(task)} is {listed(clauses)}."


def comparisons(claims: Sequence[Claim], model: str) -> list[Claim]:
    """Return the claims that compare a model's probe with the base's."""
    states = (*STATES, UNDECIDED)
    return [claim for claim in claims if claim.model == model and claim.state in states]


def tasks_of(claims: Sequence[Claim]) -> list[str]:
    """Return the claims' tasks, each once, in the order in which they appear."""
    return list(dict.fromkeys(claim.task for claim in claims))


def places_of(claims: Sequence[Claim]) -> str:
    """Return the claims' layers, such as "layers 0-2", or else what their probes read."""
    layers = sorted({claim.layer for claim in claims if claim.layer is not None})
    if layers:
        return numbered("layer", layers)
    return listed(list(dict.fromkeys(claim.reading for claim in claims)))


def _map(model: str, claims: Sequence[Claim]) -> Panel:
    """Return one model's map, with a tile in the colour of its state for each claim."""
    tiles = defaultdict[State, list[Point]](list)
    for claim in claims:
        tiles[claim.state].append(Point(claim.task, claim.layer or 0, text=claim.shown))
    series = [
        Series(Style(state.name, state.colour, "s", meaning=state.meaning), points)
        for state, points in tiles.items()
    ]
    rows = tasks_of(claims)
    block_rows = tasks_of([claim for claim in claims if claim.is_of_block])
    x_label = "block" if block_rows == rows else "layer or block" if block_rows else "layer"
    return Panel(model, x_label, "", series, rows=rows, blocks_in=block_rows)
