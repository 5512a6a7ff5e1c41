"""What the probes add to a report's opening: what one model knows, and how others differ."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from probing.analyses.controls import RandomEncoder
from probing.analyses.probe.catalogue import Place, ProbeRuns
from probing.analyses.probe.comparisons import (
    LEXICAL,
    PAPERS_MODES,
    RELATIONS,
    WITHHELD,
    Entry,
    Grid,
    Verdict,
    judge,
)
from probing.analyses.probe.layer_choice import LayerChoice
from probing.analyses.probe.result import Mode, ProbeResult
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting import opening
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import (
    Condition,
    Seeds,
    any_of,
    difference,
    mean_score,
    shared_seeds,
)
from probing.reporting.content import (
    Claim,
    Finding,
    Question,
    Section,
    State,
    file_name,
    listed,
    percent,
)
from probing.runs.leads import Standing

T = TypeVar("T")
LAYERWISE = Mode("layerwise")
CHANGE_LEGEND = "A task's tile gives the change in a new probe's score, in points."

_STATES = {
    Verdict.LOWER: opening.WEAKENED,
    Verdict.HIGHER: opening.GAINED,
    Verdict.SAME: opening.AS_READABLE,
    Verdict.AT_BASELINE: opening.ABSENT,
}
_BEST, _ABOVE = State("best on dev", "#7FB9E0"), State("above the baselines", "#D3E7F5")
_NOT_ABOVE = State("not clearly above them", "#FFFFFF")
_SCORE_LEGEND = (
    "A task's tile gives its score in percent. It is above the baselines if its whole 95% interval "
    "is above each of those that need no model."
)
_SEEDS_TO_TRUST = [0, 1, 2]
_RANDOM = "random encoder"
_KNOWS = "knows, beyond each of its baselines, {tasks}."


def opening_runs(of_model: Sequence[T], result: Callable[[T], ProbeResult]) -> list[T]:
    """A run on a part of the data gives way to the same on all of it. The tables keep both."""
    results = list(map(result, of_model))
    return [x for x in of_model if not any(map(result(x).is_part_of, results))]


def add_differences(
    found: Section, catalogue: Catalogue, probes: ProbeRuns, grids: Sequence[Grid]
) -> None:
    """Those of single layers become claims, and those of the other modes one sentence."""
    for model in (x for x in probes.others if catalogue.is_last(x.key)):
        own = [
            entry
            for grid in grids
            for entry, _ in grid.changes()
            if entry.column.model == model.key and not entry.column.is_baseline
            if entry.measure is any_of(entry.runs).headline
        ]
        own = opening_runs(own, lambda entry: any_of(entry.runs))
        by_layer = [(x, layer) for x in own if (layer := x.column.mode.layer) is not None]
        for entry in (x for x in own if x.column.mode == LAYERWISE):
            if not probes.is_transferred(entry.condition, model.key):
                by_layer += _layer_by_layer(entry)
        found.claims += [_claim(model.name, entry, layer) for entry, layer in by_layer]
        placed = {entry.condition for entry, _ in by_layer}
        placed |= {x.condition for x in own if probes.is_transferred(x.condition, model.key)}
        rest = [x for x in own if x.condition not in placed or x.column.mode.name == "mix"]
        whole = [x for x in rest if x.column.mode in PAPERS_MODES] or rest
        found.answers += _joined(model.name, whole)
        found.questions += _doubts(probes, model.name, [*whole, *(x for x, _ in by_layer)])


def _layer_by_layer(whole: Entry) -> list[tuple[Entry, int]]:
    """The layers of one task are one family. Those of models of two depths do not correspond."""
    depth, other = (len(any_of(runs).probes) for runs in (whole.runs, whole.base))
    changes = [
        difference(whole.runs, whole.base, whole.measure, layer)
        for layer in range(depth * (depth == other))
    ]
    entries = [replace(whole, change=change) for change in changes]
    judge(list(zip(entries, changes, strict=True)))
    return [(entry, layer) for layer, entry in enumerate(entries)]


def _claim(model: str, entry: Entry, layer: int) -> Claim:
    assert entry.change and entry.verdict
    result = any_of(entry.runs)
    return Claim(
        model,
        result.task_label,
        entry.condition.title,
        layer,
        _STATES.get(entry.verdict, opening.UNDECIDED),
        percent(entry.change.value, signed=True),
        result.curves_figure[0],
        CHANGE_LEGEND,
        entry.change.value,
        entry.differs and entry.rests_on_one_seed,
    )


def _joined(model: str, entries: Sequence[Entry]) -> Iterator[Finding]:
    """Modes with the same verdicts share a clause."""
    by_mode = defaultdict[Mode, dict[Any, list[str]]](lambda: defaultdict(list))
    for entry in (claimed := [x for x in entries if x.verdict in RELATIONS]):
        size = f" ({percent(entry.change.value, True)})" if entry.change and entry.differs else ""
        by_mode[entry.column.mode][entry.verdict].append(entry.condition.title + size)
    clauses = defaultdict[str, list[str]](list)
    for mode, tasks in by_mode.items():
        told = (key for key in RELATIONS if key in tasks)
        parts = (f"{RELATIONS[key]} the base on {listed(tasks[key])}" for key in told)
        clauses[", and ".join(parts)].append(mode.reading)
    if clauses:
        text = " ".join(
            f"Read from {listed(modes)}, {'it' if n else model} scores {says}."
            for n, (says, modes) in enumerate(clauses.items())
        )
        if any(entry.differs and entry.rests_on_one_seed for entry in claimed):
            text += " Those differences arose on one seed, so perhaps by the luck of training."
        yield Finding(text, file_name("scores", str(claimed[0].column.mode)), model)
    for verdict, reason in WITHHELD.items():
        withheld = [entry for entry in entries if entry.verdict is verdict]
        if withheld:
            titles = list(dict.fromkeys(entry.condition.title for entry in withheld))
            evidence = file_name("scores", str(withheld[0].column.mode))
            yield Finding(reason.format(tasks=listed(titles)), evidence, model)


def _doubts(probes: ProbeRuns, model: str, entries: Sequence[Entry]) -> Iterator[Question]:
    def places(of: Sequence[Entry]) -> list[Place]:
        """Each side's own mode, since two models may have different best layers."""
        sides = (
            Place(entry.condition, any_of(runs).mode, key)
            for entry in of
            for runs, key in ((entry.base, probes.base.key), (entry.runs, entry.column.model))
        )
        return list(dict.fromkeys(sides))

    def tasks(of: Sequence[Entry]) -> str:
        return listed(list(dict.fromkeys(entry.condition.title for entry in of)))

    if lone := [x for x in entries if x.differs and x.rests_on_one_seed]:
        text = f"Whether the differences of {model} on {tasks(lone)} hold over seeds."
        yield Question(text, probes.missing(places(lone), _SEEDS_TO_TRUST))
    if unsure := [x for x in entries if x.verdict in (Verdict.OPEN, Verdict.UNTESTED)]:
        text = f"Whether {model} differs by over 1 point where {tasks(unsure)} is undecided."
        firsts = ((x, x.condition.first) for x in places(unsure))
        further = [x for x, first in firsts if first.depends_on_seed or first.config.data.is_part]
        yield Question(text, [x.on_all_data() for x in probes.missing(further, _SEEDS_TO_TRUST)])


@dataclass(frozen=True)
class _Known:
    """A task's best reading, and the strongest of its baselines."""

    place: Place
    choice: LayerChoice
    baselines: dict[str, float]
    gaps: list[Estimate]
    """To those that are runs themselves."""

    @property
    def runs(self) -> Seeds[ProbeResult]:
        return self.choice.runs

    @property
    def is_learned(self) -> bool:
        return self.choice.standing() in (Standing.ABOVE, None)

    @property
    def result(self) -> ProbeResult:
        return any_of(self.runs)

    @property
    def clause(self) -> str:
        result, mode = self.result, self.place.mode
        score = mean_score(self.runs, result.headline).value
        place = f"at layer {result.best_layer}" if result.layers else f"from {mode.reading}"
        text = f"{result.headline.title} {percent(score)} {place}"
        if self.baselines:
            name = max(self.baselines, key=self.baselines.__getitem__)
            text += f" ({percent(score - self.baselines[name], True)} against the {name})"
        return f"{self.place.condition.title}, with {text}"


def add_knowledge(found: Section, probes: ProbeRuns, is_alone: bool) -> None:
    """Of the base alone. Its gaps to the baselines that were run are one family."""
    model = probes.base.name
    known = [x for condition in probes.comparable if (x := _known(probes, condition))]
    of_base = (x for x in probes.places(*probes.comparable) if x.model == probes.base.key)
    results = [any_of(probes.at(place)) for place in of_base if not place.control]
    known = [task for task in known if not any(map(task.result.is_part_of, results))]
    corrected = iter(holm([gap.p_zero for task in known for gap in task.gaps]))
    groups = defaultdict[str, list[_Known]](list)
    for task in known:
        beaten = [next(corrected) < ALPHA and gap.value > 0 for gap in task.gaps]
        groups[_knowledge(task, all(beaten))].append(task)
        found.claims += _tiles(model, task)
    for wording in sorted(groups, key=lambda wording: wording != _KNOWS):
        tasks = "; ".join(task.clause for task in groups[wording])
        evidence = file_name("scores", str(groups[wording][0].place.mode))
        text = f"{model} {wording.format(tasks=tasks)}"
        found.answers.append(Finding(text, evidence, model, is_alone and not found.answers))
    learned = [task for task in known if task.is_learned]
    bare = [task for task in learned if _RANDOM not in task.baselines]
    flat = [task for task in learned if not task.result.layers and not task.place.mode.layer]
    asked = {
        "How much of that a model with random weights would show too.": [
            (replace(of.place, control=RandomEncoder()), min(of.runs)) for of in bare
        ],
        "At which layers it lies.": [
            (replace(of.place, mode=LAYERWISE), min(of.runs)) for of in flat
        ],
    }
    for text, places in asked.items():
        if runs := [run for place, seed in places for run in probes.missing([place], [seed])]:
            found.questions.append(Question(text, runs))


def _knowledge(task: _Known, beats_other_runs: bool) -> str:
    """Return what can be said of a model on this task, with a place for the tasks' clauses."""
    standing = task.choice.standing()
    baseline, _ = task.result.reference() or ("baseline", None)
    if standing is None:
        return "has no stored interval against a baseline on {tasks}."
    if standing is Standing.NO_BETTER:
        return f"is no better than the {baseline} on {{tasks}}."
    if standing is Standing.UNDECIDED:
        return f"is not shown to beat the {baseline} on {{tasks}}. The data are too few to tell."
    against_text = task.choice.standing(against_text=True)
    if against_text is Standing.NO_BETTER:
        return "beats chance, but is no better than the text alone, on {tasks}."
    if against_text is Standing.UNDECIDED or not beats_other_runs:
        return "beats chance, but is not shown to beat each baseline, on {tasks}."
    return _KNOWS


def _known(probes: ProbeRuns, condition: Condition[ProbeResult]) -> _Known | None:
    """The probe of each layer if there is one, and otherwise the mode that is best on dev."""

    def merit(place: Place) -> tuple[bool, float]:
        result = any_of(probes.at(place))
        on_dev = result.metrics["dev"][result.headline.name] or 0
        return place.mode == LAYERWISE, result.headline.oriented(on_dev)

    own = [x for x in probes.places(condition) if x.model == probes.base.key and not x.control]
    if not own:
        return None
    place, *passed_over = sorted(
        [x for x in own if x.mode != LEXICAL] or own, key=merit, reverse=True
    )
    runs, gaps = probes.at(place), []
    choice = LayerChoice(runs, list(map(probes.at, passed_over)))
    baselines, measure = _modelless(any_of(runs)), any_of(runs).headline
    rivals = {
        "word embeddings": replace(place, mode=LEXICAL),
        _RANDOM: replace(place, control=RandomEncoder()),
    }
    for name, rival in rivals.items():
        if rival != place and shared_seeds(runs, probes.at(rival)):
            baselines[name] = mean_score(probes.at(rival), measure).value
            gaps.append(choice.less(_with_other_layers(probes, rival), measure))
    if _RANDOM not in baselines:  # One that was run in another mode must be beaten there.
        for other in sorted(own, key=merit, reverse=True):
            rival = replace(other, control=RandomEncoder())
            if other.mode != LEXICAL and shared_seeds(probes.at(other), probes.at(rival)):
                real, random = LayerChoice(probes.at(other)), LayerChoice(probes.at(rival))
                gaps.append(real.less(random, measure))
                break
    return _Known(place, choice, baselines, gaps)


def _with_other_layers(probes: ProbeRuns, place: Place) -> LayerChoice:
    """A baseline that was run at several single layers must be beaten at each of them."""
    others = [
        probes.at(other)
        for other in probes.places(place.condition)
        if other.mode != place.mode and replace(other, mode=place.mode) == place
        if other.mode.name == place.mode.name
    ]
    return LayerChoice(probes.at(place), others)


def _modelless(result: ProbeResult) -> dict[str, float]:
    named = dict(filter(None, [result.reference()])) | result.rivals()
    scores = {name: of[result.split].get(result.headline.name) for name, of in named.items()}
    return {name: score for name, score in scores.items() if score is not None}


def _tiles(model: str, known: _Known) -> Iterator[Claim]:
    result = known.result
    floor = max(_modelless(result).values(), default=0)
    for layer in range(len(result.layers or ()) * (known.place.mode == LAYERWISE)):
        score = mean_score(known.runs, result.headline, layer)
        state = _BEST if layer == result.best_layer else _ABOVE
        is_above = score.interval[0] > floor and known.is_learned
        yield Claim(
            model,
            result.task_label,
            known.place.condition.title,
            layer,
            state if is_above else _NOT_ABOVE,
            percent(score.value),
            legend=_SCORE_LEGEND,
        )
