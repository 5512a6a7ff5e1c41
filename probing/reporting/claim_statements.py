"""Sum up a model's claims, one for each task and layer, in statements for the opening.

The opening picks the largest of all these changes. So it widens their intervals for the number of
claims (Bonferroni), on top of the correction that each claim's own verdict has had.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probing.metrics.verdicts import lower_end_after_choice
from probing.reporting import opening
from probing.reporting.answer_parts import Effect, Source, Statement, Support, Topic
from probing.reporting.content import Claim, State, listed, percent
from probing.reporting.opening import places_of, tasks_of
from probing.reporting.properties import property_title

_PROPERTIES_NAMED = 3
_UNDECIDED_TASKS_NAMED = 2
_SHIFTS = (opening.MOVED, opening.RESHAPED, opening.MOVED_OR_RESHAPED)
_UNCHANGED = (opening.KEPT, opening.AS_READABLE)


@dataclass(frozen=True)
class _Direction:
    """A gain or a decline, and the words for it."""

    topic: Topic
    states: tuple[State, ...]
    sign: int
    noun: str
    shown: str
    """The claim, with a place for the properties."""
    possible: str
    """The same, for a change that may be luck."""
    denial: str


_DIRECTIONS = (
    _Direction(
        Topic.LEARNED,
        (opening.GAINED,),
        sign=1,
        noun="gain",
        shown="makes {} easier to read",
        possible="may make {} easier to read",
        denial="no clear gain",
    ),
    _Direction(
        Topic.LOST,
        (opening.LOST, opening.WEAKENED),
        sign=-1,
        noun="decline",
        shown="makes {} harder to read",
        possible="may make {} harder to read",
        denial="no clear loss",
    ),
)


def statements_of(claims: Sequence[Claim], model: str) -> Iterator[Statement]:
    """Yield what the probes say that a model has gained and lost, and at which layers."""
    compared = opening.comparisons(claims, model)
    if not compared:
        return
    for direction in _DIRECTIONS:
        if any(claim.state in direction.states for claim in compared):
            yield _change_statement(compared, direction)
        else:
            yield _no_change_statement(compared, direction)
    yield from _layers_statement([claim for claim in compared if claim.layer is not None])


def _change_statement(claims: Sequence[Claim], direction: _Direction) -> Statement:
    """Name the properties that have changed in one direction, and give the largest change."""

    def effect_of(claim: Claim) -> Effect:
        name = f"{direction.noun} on {property_title(claim.task)}"
        interval = _widened_interval(claim, direction, len(claims))
        return Effect(
            name,
            100 * direction.sign * claim.change,
            interval,
            "points",
            sample=_sample([claim]),
            chosen_among="" if len(claims) == 1 else "task" if claim.layer is None else "layer",
        )

    def is_certain(claim: Claim) -> bool:
        interval = effect_of(claim).interval
        return not claim.is_lone and interval is not None and interval[0] > 0

    changed = [claim for claim in claims if claim.state in direction.states]
    certain = [claim for claim in changed if is_certain(claim)]
    largest = max(certain or changed, key=lambda claim: abs(claim.change))
    doubt = _describe_undecided(claims)
    if certain:
        # A task is named if one of its layers is certain, and then with each layer's own verdict.
        changed = [each for each in changed if each.task in tasks_of(certain) and not each.is_lone]
    elif largest.is_lone:
        doubt = "one seed cannot rule out the luck of a probe's training"
    changed.sort(key=lambda claim: claim.task != largest.task)
    wording = direction.shown if certain else direction.possible
    return Statement(
        direction.topic,
        largest.model,
        claim=wording.format(_properties_at_places(changed)),
        figures=_describe_change(largest, names_task=len(tasks_of(changed)) > 1),
        evidence=largest.evidence,
        support=Support.SHOWN if certain else Support.TENTATIVE,
        source=Source.ACTIVATIONS,
        effect=effect_of(largest),
        brief=f"by up to {percent(abs(largest.change))} points in a probe's score",
        doubt=doubt,
    )


def _no_change_statement(claims: Sequence[Claim], direction: _Direction) -> Statement:
    """Say that no change in one direction is shown, and how far the scores go that way."""
    furthest = max(claims, key=lambda claim: direction.sign * claim.change)
    size = percent(max(0, direction.sign * furthest.change))
    movement = "rise" if direction.sign > 0 else "fall"
    figures = f"the largest measured {movement} in a probe's score is {size} points"

    # Undecided claims may have narrow intervals merely because few rows all agree.
    effect, doubt = None, _describe_undecided(claims)
    intervals = [_widened_interval(claim, direction, 1) for claim in claims]
    if all(intervals) and not doubt:
        widest = max((ends for ends in intervals if ends), key=lambda ends: ends[1])
        name = f"{direction.noun} in a probe's score"
        effect = Effect(name, 0, widest, "points", sample=_sample(claims))
        if not any(claim.change for claim in claims):
            doubt = f"all {len(claims)} of the probes' comparisons give exactly the base's score"
    properties = _properties(tasks_of(claims), "or")
    return Statement(
        direction.topic,
        furthest.model,
        claim=f"shows {direction.denial} of information about {properties}",
        figures=figures,
        evidence=furthest.evidence,
        support=Support.NO_EFFECT,
        source=Source.ACTIVATIONS,
        effect=effect,
        doubt=doubt,
    )


def _layers_statement(claims: Sequence[Claim]) -> Iterator[Statement]:
    """Say at which layers the information has changed, has only shifted, or is kept.

    A layer counts as shifted or kept only if no task there has changed more, or is in doubt.
    """
    doubtful = [claim for claim in claims if claim.is_lone or claim.state == opening.UNDECIDED]
    firm = [claim for claim in claims if claim not in doubtful]
    changed = [each for each in firm if any(each.state in way.states for way in _DIRECTIONS)]
    clauses = [f"differs from the base at {places_of(changed)}"] if changed else []
    settled = {claim.layer for claim in (*doubtful, *changed)}
    for wording, states in (
        ("holds the same information in another form", _SHIFTS),
        ("shows no clear change", _UNCHANGED),
    ):
        remaining = [each for each in firm if each.state in states and each.layer not in settled]
        if remaining:
            clauses.append(f"{wording} at {places_of(remaining)}")
            settled |= {claim.layer for claim in remaining}
    if clauses and len({claim.layer for claim in claims}) > 1:
        largest = max(claims, key=lambda claim: abs(claim.change))
        figures = (
            f"the largest difference is {percent(largest.change, signed=True)} points, for "
            f"{property_title(largest.task)} at layer {largest.layer}"
        )
        yield Statement(Topic.LAYERS, largest.model, listed(clauses), figures, opening.FIGURE)


def _widened_interval(claim: Claim, direction: _Direction, choices: int) -> list[float] | None:
    """Return the interval of a gain or a decline in points, allowing for a choice among claims."""
    if claim.interval is None:
        return None
    ends = (
        lower_end_after_choice(claim.change, end, claim.units, choices) for end in claim.interval
    )
    return sorted(100 * direction.sign * end for end in ends)


def _describe_change(claim: Claim, names_task: bool) -> str:
    """Return a clause such as "at layer 6, a probe's F1 falls from 92.2% to 88.0%"."""
    assert claim.base_score is not None, "every comparison has the base's score"
    place = f"{'in' if claim.layer is None else 'at'} {places_of([claim])}"
    score = claim.measure + (f" for {property_title(claim.task)}" if names_task else "")
    before, after = percent(claim.base_score), percent(claim.base_score + claim.change)
    verb = "falls" if claim.change < 0 else "rises"
    return f"{place}, a probe's {score} {verb} from {before}% to {after}%"


def _describe_undecided(claims: Sequence[Claim]) -> str:
    """Return a clause that names the undecided comparisons, or counts them if they are many."""
    undecided = [claim for claim in claims if claim.state == opening.UNDECIDED]
    if not undecided:
        return ""
    if len(tasks_of(undecided)) > _UNDECIDED_TASKS_NAMED:
        return f"{len(undecided)} of the probes' {len(claims)} comparisons need more data"
    return f"more data are needed for {_properties_at_places(undecided)}"


def _sample(claims: Sequence[Claim]) -> str:
    """Say on how many examples the claims' probes were scored."""
    counts = [claim.examples for claim in claims]
    if not min(counts):
        return ""
    return f"{min(counts):,}{' or more' if max(counts) > min(counts) else ''} examples"


def _properties_at_places(claims: Sequence[Claim]) -> str:
    """List the first few properties with their layers. Those at the same layers share a phrase."""
    tasks = tasks_of(claims)
    tasks_by_place = defaultdict[str, list[str]](list)
    for task in tasks[:_PROPERTIES_NAMED]:
        tasks_by_place[places_of([claim for claim in claims if claim.task == task])].append(task)
    phrases = [f"{_properties(named)} ({place})" for place, named in tasks_by_place.items()]
    return listed(phrases + _further_properties(tasks))


def _properties(tasks: Sequence[str], conjunction: str = "and") -> str:
    """List the properties that the first few tasks test, and count the rest."""
    titles = [property_title(task) for task in tasks[:_PROPERTIES_NAMED]]
    return listed(titles + _further_properties(tasks), conjunction)


def _further_properties(tasks: Sequence[str]) -> list[str]:
    count = len(tasks) - _PROPERTIES_NAMED
    return [f"{count} more {'property' if count == 1 else 'properties'}"] if count > 0 else []
