"""What the probes add to a report's opening when only one model was probed: what it knows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from probing.analyses.controls import RandomEncoder
from probing.analyses.probe.answers import scores_table_name
from probing.analyses.probe.catalogue import Place, ProbeRuns
from probing.analyses.probe.comparisons import LAYERWISE, LEXICAL
from probing.analyses.probe.layer_choice import LayerChoice
from probing.analyses.probe.result import ProbeResult
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting.answer_parts import Effect, Statement, Topic
from probing.reporting.conditions import Condition, lowest_seed_result, mean_score, shared_seeds
from probing.reporting.content import Claim, Question, Section, State, listed, percent, score_point
from probing.reporting.properties import property_title
from probing.runs.leads import Standing

_BEST = State("best on dev", "#7FB9E0", "the layer whose probe did best on the validation split")
_ABOVE = State(
    "above the baselines",
    "#D3E7F5",
    "the whole 95% interval lies above each baseline that needs no model",
)
_NOT_ABOVE = State(
    "not clearly above them", "#FFFFFF", "the probe may do no better than a baseline"
)
_LEGEND = "In a property's row, a tile gives the score of that layer's probe, in percent."
_PROPERTIES_NAMED = 3
_RANDOM_ENCODER = "random encoder"
_BEATS_ALL = "beats every baseline on {tasks}."


@dataclass(frozen=True)
class _BestProbe:
    """The base's best probe on one task, and how it compares with its baselines."""

    place: Place
    choice: LayerChoice
    baseline_scores: dict[str, float]
    """The score of each baseline, by its name."""
    leads: list[Estimate]
    """Its paired lead over each baseline that is a run itself, such as the random encoder."""

    @property
    def result(self) -> ProbeResult:
        """The result of the chosen probe's run with the lowest seed."""
        return lowest_seed_result(self.choice.runs)

    @property
    def is_learned(self) -> bool:
        """Whether it beats its reference baseline, or has none."""
        return self.choice.standing() in (Standing.ABOVE, None)


def add_knowledge(section: Section, probes: ProbeRuns) -> None:
    """Add to the opening on which tasks the base beats its baselines, and ask for what is lacking.

    The leads over all baseline runs are one family for Holm's correction.
    """
    model = probes.base.name
    best_probes = _best_probes(probes)
    p_values = iter(holm([lead.p_zero for best in best_probes for lead in best.leads]))
    by_verdict = defaultdict[str, list[_BestProbe]](list)
    for best in best_probes:
        beaten = [next(p_values) < ALPHA and lead.value > 0 for lead in best.leads]
        by_verdict[_verdict_wording(best, all(beaten))].append(best)
        section.claims += _tiles(model, best)

    for wording in sorted(by_verdict, key=lambda wording: wording != _BEATS_ALL):
        tasks = "; ".join(map(_describe_score, by_verdict[wording]))
        section.findings.append(f"A probe on {model} {wording.format(tasks=tasks)}")
    known = by_verdict[_BEATS_ALL]
    not_shown = [best for best in best_probes if not any(best is other for other in known)]
    if known:
        section.statements += [_statement(model, known, True), *_layers_statement(model, known[0])]
    if not_shown:
        section.statements.append(_statement(model, not_shown, False))
    section.questions += _open_questions(probes, [best for best in best_probes if best.is_learned])


def _best_probes(probes: ProbeRuns) -> list[_BestProbe]:
    """Return the base's best probe on each task. One on a part of the data yields to the whole."""
    places_by_condition = defaultdict[Condition[ProbeResult], list[Place]](list)
    results = []
    for place in probes.places(*probes.comparable):
        if place.model == probes.base.key and not place.control:
            places_by_condition[place.condition].append(place)
            results.append(lowest_seed_result(probes.at(place)))
    best_probes = [_best_probe(probes, places) for places in places_by_condition.values()]
    return [best for best in best_probes if not any(map(best.result.is_part_of, results))]


def _best_probe(probes: ProbeRuns, places: Sequence[Place]) -> _BestProbe:
    """Choose among the modes in which one task was run, and compare that with its baselines.

    A layerwise run is preferred, and otherwise the mode that is best on dev. The lexical probe is a
    baseline, and so is chosen only if there is no other.
    """

    def preference(place: Place) -> tuple[bool, float]:
        result = lowest_seed_result(probes.at(place))
        dev_score = result.metrics["dev"][result.headline.name] or 0
        return place.mode == LAYERWISE, result.headline.oriented(dev_score)

    ranked = sorted(places, key=preference, reverse=True)
    contextual = [place for place in ranked if place.mode != LEXICAL]
    place, *passed_over = contextual or ranked
    runs = probes.at(place)
    choice = LayerChoice(runs, [probes.at(other) for other in passed_over])
    measure = lowest_seed_result(runs).headline

    baseline_scores = _scores_without_a_model(lowest_seed_result(runs))
    leads = []
    baseline_places = {
        "word embeddings": replace(place, mode=LEXICAL),
        _RANDOM_ENCODER: replace(place, control=RandomEncoder()),
    }
    for name, baseline in baseline_places.items():
        if baseline != place and shared_seeds(runs, probes.at(baseline)):
            baseline_scores[name] = mean_score(probes.at(baseline), measure).value
            leads.append(choice.minus(_with_other_layers(probes, baseline), measure))
    if _RANDOM_ENCODER not in baseline_scores:
        # A random encoder that was run only in another mode must be beaten in that mode.
        for other in contextual:
            real_runs = probes.at(other)
            random_runs = probes.at(replace(other, control=RandomEncoder()))
            if shared_seeds(real_runs, random_runs):
                leads.append(LayerChoice(real_runs).minus(LayerChoice(random_runs), measure))
                break
    return _BestProbe(place, choice, baseline_scores, leads)


def _with_other_layers(probes: ProbeRuns, baseline: Place) -> LayerChoice:
    """Return a baseline's runs with those at other single layers, since each must be beaten."""
    other_layers = []
    for place in probes.places(baseline.condition):
        is_other_layer = place.mode.name == baseline.mode.name and place.mode != baseline.mode
        if is_other_layer and replace(place, mode=baseline.mode) == baseline:
            other_layers.append(probes.at(place))
    return LayerChoice(probes.at(baseline), other_layers)


def _scores_without_a_model(result: ProbeResult) -> dict[str, float]:
    """Return the main score of each of a run's baselines that need no model, by their names."""
    reference = result.reference()
    baselines = [reference] if reference else []
    scores = {}
    for name, metrics in (*baselines, *result.rivals().items()):
        score = metrics[result.split].get(result.headline.name)
        if score is not None:
            scores[name] = score
    return scores


def _verdict_wording(best: _BestProbe, beats_baseline_runs: bool) -> str:
    """Return what can be said of a probe, as a template with a place for the tasks."""
    standing = best.choice.standing()
    baseline, _ = best.result.reference() or ("baseline", None)
    if standing is None:
        return "has no stored interval against a baseline on {tasks}."
    if standing is Standing.NO_BETTER:
        return f"is no better than the {baseline} on {{tasks}}."
    if standing is Standing.UNDECIDED:
        return f"is not shown to beat the {baseline} on {{tasks}}. The data are too few to tell."
    against_text = best.choice.standing(against_text=True)
    if against_text is Standing.NO_BETTER:
        return "beats chance, but is no better than the text alone, on {tasks}."
    if against_text is Standing.UNDECIDED or not beats_baseline_runs:
        return "beats chance, but is not shown to beat each baseline, on {tasks}."
    return _BEATS_ALL


def _describe_score(best: _BestProbe) -> str:
    """Return a phrase such as "pos, with F1 96.1% at layer 4", and the lead over the baselines."""
    result = best.result
    score = mean_score(best.choice.runs, result.headline).value
    where = _where_read(best)
    phrase = f"{best.place.condition.title}, with {result.headline.title} {percent(score)}% {where}"
    if best.baseline_scores:
        name, strongest = max(best.baseline_scores.items(), key=lambda pair: pair[1])
        phrase += f" ({percent(score - strongest, signed=True)} points against the {name})"
    return phrase


def _where_read(best: _BestProbe) -> str:
    """Return a phrase such as "at layer 4", or "from a mix of layers"."""
    result = best.result
    if result.heads:
        return f"at {result.place_of(result.chosen_layer or 0)}"
    return f"at layer {result.best_layer}" if result.layers else f"from {best.place.mode.reading}"


def _statement(model: str, probes: Sequence[_BestProbe], beat_baselines: bool) -> Statement:
    """Name these probes' properties for the opening, and give the score of the first."""
    titles = list(dict.fromkeys(property_title(best.result.task_at_site) for best in probes))
    named = titles[:_PROPERTIES_NAMED]
    if len(titles) > len(named):
        named.append(f"{len(titles) - len(named)} more")
    first = probes[0]
    measure = first.result.headline
    score = score_point(0, mean_score(first.choice.runs, measure))
    subject = f"{measure.title} for {titles[0]}" if len(titles) > 1 else measure.title
    figures = f"{_where_read(first)}, a probe's {subject} is {percent(score.y / 100)}%"
    if first.baseline_scores:
        name, strongest = max(first.baseline_scores.items(), key=lambda pair: pair[1])
        figures += f", against {percent(strongest)}% for the strongest baseline ({name})"
    effect = Effect(f"{measure.title} for {titles[0]}", score.y, score.interval, "%")
    evidence = scores_table_name(first.place.mode)
    if beat_baselines:
        claim = f"holds information about {listed(named)}"
        return Statement(Topic.KNOWS, model, claim, figures, evidence, effect=effect)
    claim = f"is not shown to hold more information about {listed(named, 'or')} than the baselines"
    doubt = "more data may yet show a lead" if first.choice.standing() is Standing.UNDECIDED else ""
    return Statement(Topic.NOT_SHOWN, model, claim, figures, evidence, effect=effect, doubt=doubt)


def _layers_statement(model: str, best: _BestProbe) -> Iterator[Statement]:
    """Yield how the score runs from the first layer to the last, if each has a probe."""
    result = best.result
    if best.place.mode != LAYERWISE or len(result.layer_numbers) < 2:
        return
    layers = sorted({result.layer_numbers[0], result.best_layer or 0, result.layer_numbers[-1]})
    scores = [
        f"{percent(mean_score(best.choice.runs, result.headline, layer).value)}% at layer {layer}"
        for layer in layers
    ]
    title = property_title(result.task_at_site)
    claim = f"shows {title} most clearly at layer {result.best_layer}, going by the dev split"
    figures = f"a probe's {result.headline.title} on {result.split} is {listed(scores)}"
    yield Statement(Topic.LAYERS, model, claim, figures, result.curves_figure[0])


def _tiles(model: str, best: _BestProbe) -> Iterator[Claim]:
    """Yield a tile of the overview with the score at each layer, if the probe is layerwise."""
    if best.place.mode != LAYERWISE:
        return
    result = best.result
    floor = max(_scores_without_a_model(result).values(), default=0)
    for layer in result.layer_numbers:
        score = mean_score(best.choice.runs, result.headline, layer)
        state = _NOT_ABOVE
        if score.interval[0] > floor and best.is_learned:
            state = _BEST if layer == result.best_layer else _ABOVE
        yield Claim(
            model=model,
            task=result.task_at_site,
            row=best.place.condition.title,
            layer=layer,
            state=state,
            shown=percent(score.value),
            legend=_LEGEND,
        )


def _open_questions(probes: ProbeRuns, learned: Sequence[_BestProbe]) -> Iterator[Question]:
    """Ask for a random encoder, and for a probe of each layer, on the tasks that lack them."""
    random_runs, layerwise_runs = [], []
    for best in learned:
        seeds = [min(best.choice.runs)]
        if _RANDOM_ENCODER not in best.baseline_scores:
            random_runs += probes.missing([replace(best.place, control=RandomEncoder())], seeds)
        if not best.result.layers and not best.place.mode.layer:
            layerwise_runs += probes.missing([replace(best.place, mode=LAYERWISE)], seeds)
    if random_runs:
        text = f"How much of what {probes.base.name} holds a model with random weights holds too."
        yield Question(text, random_runs)
    if layerwise_runs:
        yield Question(
            f"At which layers of {probes.base.name} the information lies.", layerwise_runs
        )
