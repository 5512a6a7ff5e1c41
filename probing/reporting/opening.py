"""The opening of a report, which joins the analyses' claims into a few sentences and one map."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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
WEAKENED = State("weakened", "#F6C6A8", "a newly trained probe scores lower")
GAINED = State("gained", "#8FD3B8", "a newly trained probe scores higher")
MOVED = State("moved", "#A9D1EE", "nine tenths of the lead or more remain, in rotated directions")
RESHAPED = State("reshaped", "#D9C2E6", "a new probe keeps nine tenths of the lead or more")
MOVED_OR_RESHAPED = replace(RESHAPED, name="moved or reshaped")
KEPT = State("kept", "#E4E4E4", "the base's own probe keeps nine tenths of its lead or more")
AS_READABLE = State("as readable", "#E4E4E4", "a new probe is within 1 point")
ABSENT = State("absent", "#FFFFFF", "neither model leads the baseline by 1 point")
UNDECIDED = State("undecided", "#FFF3C4")

STATES = (LOST, WEAKENED, GAINED, MOVED, RESHAPED, MOVED_OR_RESHAPED, KEPT, AS_READABLE, ABSENT)
"""What may become of a property from the base to another model, in the order of the opening."""
MOST_MODELS = 4
"""The opening speaks of at most this many models."""
FIGURE = "overview"

_CHANGES = {"is weaker": (LOST, WEAKENED), "is stronger": (GAINED,)}
_SHIFTS = (MOVED, RESHAPED, MOVED_OR_RESHAPED)
_UNCHANGED = (KEPT, AS_READABLE)


def answer(sections: Sequence[Section], models: Sequence[str], base: str) -> list[Finding]:
    """Return the sentences that open a report.

    For each model in turn, they say what became of the probed properties, and then what each
    analysis adds.
    """
    claims = _all_claims(sections)
    answers = [finding for section in sections for finding in section.answers]
    mentioned = {claim.model for claim in claims} | {finding.model for finding in answers}
    models = [model for model in models if model in mentioned]
    findings = []
    for model in models[:MOST_MODELS]:
        comparisons = [
            claim
            for claim in claims
            if claim.model == model and claim.state in (*STATES, UNDECIDED)
        ]
        headline = _headline(comparisons)
        if headline:
            findings.append(Finding(f"From {base} to {model}, {headline}.", FIGURE, model, True))
        findings += _findings_by_state(comparisons)
        findings += [finding for finding in answers if finding.model == model]
    if len(models) > MOST_MODELS:
        text = f"The tables have {len(models) - MOST_MODELS} more models."
        findings.append(Finding(text, "models"))
    return findings


def overview(sections: Sequence[Section], models: Sequence[str]) -> Figure | None:
    """Return a figure with a map for each model: a row for each task, a column for each layer.

    A model with claims about only one layer gets no map. Without any map, the result is None.
    """
    claims = _all_claims(sections)
    panels = []
    for model in models:
        model_claims = [claim for claim in claims if claim.model == model]
        if len({claim.layer for claim in model_claims}) > 1:
            panels.append(_map(model, model_claims))
    caption = " ".join(dict.fromkeys(claim.legend for claim in claims if claim.legend))
    return Figure(FIGURE, "Overview", caption, panels[:MOST_MODELS]) if panels else None


def _map(model: str, claims: Sequence[Claim]) -> Panel:
    """Return one model's map, with a tile in the colour of its state for each claim."""
    tiles = defaultdict[State, list[Point]](list)
    for claim in claims:
        tiles[claim.state].append(Point(claim.task, claim.layer, text=claim.shown))
    series = [Series(Style(state.name, state.colour, "s"), tiles[state]) for state in tiles]
    return Panel(model, "layer, or block", "", series, rows=_tasks(claims))


def _all_claims(sections: Sequence[Section]) -> list[Claim]:
    """Return the sections' claims. A task that has two rows for one model gets their full names."""
    claims = [claim for section in sections for claim in section.claims]
    rows = {(claim.model, claim.task, claim.row) for claim in claims}
    row_counts = Counter((model, task) for model, task, _ in rows)
    ambiguous = {task for (_, task), count in row_counts.items() if count > 1}
    return [
        replace(claim, task=claim.row) if claim.task in ambiguous else claim for claim in claims
    ]


def _in_states(claims: Sequence[Claim], *states: State) -> list[Claim]:
    return [claim for claim in claims if claim.state in states]


def _tasks(claims: Sequence[Claim]) -> list[str]:
    """Return the claims' tasks, each once, in the order in which they appear."""
    return list(dict.fromkeys(claim.task for claim in claims))


def _layers_text(claims: Sequence[Claim]) -> str:
    """Return the claims' layers in words, such as "layers 0-2"."""
    return numbered("layer", sorted({claim.layer for claim in claims}))


def _headline(claims: Sequence[Claim]) -> str | None:
    """Return the clause that sums up one model's claims, or None if there is nothing to say.

    A difference that may be the luck of one seed counts as undecided here.
    """
    undecided = _in_states(claims, UNDECIDED)
    doubtful = [claim for claim in claims if claim.is_lone or claim.state == UNDECIDED]
    firm = [claim for claim in claims if claim not in doubtful and claim.state != ABSENT]
    if _in_states(firm, LOST, WEAKENED, GAINED) or (firm and not doubtful):
        return _describe_layers(firm, doubtful)
    if firm:
        return (
            "the probes show no loss or gain for sure, and leave "
            f"{_layers_text(doubtful)} undecided"
        )
    if undecided:
        return (
            f"the data are too few to tell what became of {listed(_tasks(undecided))} at "
            f"{_layers_text(undecided)}"
        )
    return None


def _describe_layers(firm: Sequence[Claim], doubtful: Sequence[Claim]) -> str:
    """Say at which layers the information is weaker or stronger, has only shifted, or is kept.

    A layer counts as shifted or kept only if no task there has changed more, or is in doubt.
    """
    tasks = _tasks(firm)
    clauses = []
    settled_layers = {claim.layer for claim in doubtful}
    for wording, states in _CHANGES.items():
        changed = _in_states(firm, *states)
        if changed:
            changed_tasks = f" for {listed(_tasks(changed))}" if len(tasks) > 1 else ""
            clauses.append(f"{wording}{changed_tasks} at {_layers_text(changed)}")
            settled_layers |= {claim.layer for claim in changed}
    for wording, states in (("has only shifted", _SHIFTS), ("is kept", _UNCHANGED)):
        remaining = [
            claim for claim in _in_states(firm, *states) if claim.layer not in settled_layers
        ]
        if remaining:
            clauses.append(f"{wording} at {_layers_text(remaining)}")
            settled_layers |= {claim.layer for claim in remaining}
    subject = f"information about {tasks[0]}" if len(tasks) == 1 else "the probed information"
    return f"{subject} {listed(clauses)}"


def _findings_by_state(claims: Sequence[Claim]) -> Iterator[Finding]:
    """Yield a finding for each state that occurs, which lists its tasks and their layers."""
    for state in STATES:
        in_state = _in_states(claims, state)
        if not in_state:
            continue
        text = f"{state.name.capitalize()} ({state.meaning}): {_tasks_at_layers(in_state)}."
        if state in (LOST, WEAKENED, GAINED):
            text += f" {_largest_change(in_state)}"
        yield Finding(text, in_state[0].evidence, in_state[0].model)


def _tasks_at_layers(claims: Sequence[Claim]) -> str:
    """List the claims' tasks with their layers. Tasks at the same layers share a clause."""
    tasks_by_place = defaultdict[str, list[str]](list)
    for task in _tasks(claims):
        task_claims = [claim for claim in claims if claim.task == task]
        place = _layers_text(task_claims)
        if any(claim.is_lone for claim in task_claims):
            place += " (on one seed, so perhaps by luck)"
        tasks_by_place[place].append(task)
    return "; ".join(f"{listed(tasks)} at {place}" for place, tasks in tasks_by_place.items())


def _largest_change(claims: Sequence[Claim]) -> str:
    """Return the sentence that gives the largest change in a score among the claims."""
    largest = max(claims, key=lambda claim: abs(claim.change))
    place = f"for {largest.task} at layer {largest.layer}"
    if largest.base_score is None:
        return f"The largest change is {percent(largest.change, signed=True)} points, {place}."
    direction = "falls" if largest.change < 0 else "rises"
    before, after = percent(largest.base_score), percent(largest.base_score + largest.change)
    return f"The change is largest {place}: {largest.measure} {direction} from {before} to {after}."
