"""Put together the five sentences that open a report.

Up to three give the findings, such as what a model learned, what it lost, and where. One says how
sure they are, and the last says what to do next.
"""

from collections.abc import Sequence

from probing.reporting.answer_parts import Advice, Effect, Source, Statement, Support, Topic
from probing.reporting.content import Finding, listed

NEXT = "Next"
WAIT_FOR_THE_STUDY = Finding(
    NEXT,
    "These findings may still change, so wait for the study to end, or repeat its command if it "
    "was stopped.",
)

_HEADINGS = {
    Topic.NO_CHANGE: "No change",
    Topic.LEARNED: "Learned",
    Topic.LOST: "Lost",
    Topic.WHERE: "Where",
    Topic.KNOWS: "Knows",
    Topic.USES: "Uses",
    Topic.FLAGS: "Flags",
    Topic.NOT_SHOWN: "Not shown",
    Topic.LAYERS: "Where",
    Topic.SCORES: "Scores",
}
_CHANGES = {Topic.LEARNED: "gain", Topic.LOST: "decline"}
_MOST_TOPICS = 3
_MOST_MODELS_NAMED = 3
_MOST_INTERVALS = 2


def answer(statements: Sequence[Statement], advice: Sequence[Advice]) -> list[Finding]:
    """Return at most five sentences on the models of these statements."""
    topics = [topic for topic in Topic if any(each.topic is topic for each in statements)]
    if Topic.WHERE in topics and Topic.LAYERS in topics:
        topics.remove(Topic.LAYERS)
    findings, leading = [], []
    for topic in topics[:_MOST_TOPICS]:
        ranked = sorted((each for each in statements if each.topic is topic), key=_rank)
        findings.append(Finding(_HEADINGS[topic], _sentence(ranked), ranked[0].evidence))
        leading.append(ranked[0])
    certainty = _certainty(leading, statements)
    if certainty:
        findings.append(Finding("How sure", certainty))
    step = _next_step(advice, statements)
    if step and findings:
        findings.append(Finding(NEXT, step.text, step.evidence, step.command))
    return findings


def _rank(statement: Statement) -> tuple[int, int, float]:
    """Put first what is best supported, then what is most direct, and then the largest effect."""
    size = statement.effect.size if statement.effect else 0
    return statement.support, statement.source, -size


def _sentence(ranked: Sequence[Statement]) -> str:
    """Give the first statement in full. Then add briefly the other models, or a second finding."""
    first, *others = ranked
    others = [each for each in others if (each.model, each.claim) != (first.model, first.claim)]
    clauses = [first.as_first or f"{first.model} {first.claim}: {first.figures}"]
    best_of_model: dict[str, Statement] = {}
    for statement in others:
        if statement.model != first.model:
            best_of_model.setdefault(statement.model, statement)
    if best_of_model:
        named = list(best_of_model.values())[: _MOST_MODELS_NAMED - 1]
        phrases = [_about_another_model(statement) for statement in named]
        if len(best_of_model) > len(named):
            phrases.append(f"{len(best_of_model) - len(named)} more follow below")
        clauses.append(listed(phrases))
    elif others and others[0].support is not Support.NO_EFFECT:
        second = next((each for each in others if each.source is Source.TIMING), others[0])
        plain = f"it {_in_brief(second)}" if first.topic is Topic.WHERE else _also(second)
        clauses.append(second.as_second or plain)
    return "; ".join(clauses) + "."


def _also(statement: Statement) -> str:
    """Return a short clause that adds a second finding on the same model."""
    verb, _, rest = _in_brief(statement).partition(" ")
    return f"it {verb} also {rest}" if verb in ("has", "may") else f"it also {verb} {rest}"


def _about_another_model(statement: Statement) -> str:
    """Return a short clause on a model that does not lead its sentence."""
    model, effect = statement.model, statement.effect
    if statement.topic in _CHANGES and statement.support is not Support.SHOWN:
        return f"{model} shows no clear {_CHANGES[statement.topic]}"
    if statement.topic in _CHANGES and effect:
        return f"{model}'s {effect.name} is {effect.shown(effect.size)}"
    return f"{model} {_in_brief(statement)}"


def _in_brief(statement: Statement) -> str:
    """Return a statement's claim with its figures in a few words."""
    effect = statement.effect
    brief = statement.brief or (f"by {effect.shown(effect.size)}" if effect else "")
    return f"{statement.claim}, {brief}" if brief else statement.claim


def _certainty(leading: Sequence[Statement], statements: Sequence[Statement]) -> str:
    """Give the main figures' intervals and sample sizes, and say what the data leave open."""
    bounded = [statement for statement in leading if _bounds(statement)][:_MOST_INTERVALS]
    clauses = [f"With 95% confidence, {_intervals(bounded)}"] if bounded else []
    for statement in leading:
        effect = statement.effect
        if statement not in bounded and effect and effect.sample:
            figure = f"the {effect.shown(effect.size)}"
            if statement.topic is not Topic.WHERE:
                figure = f"the {effect.name}"
            owner = "" if clauses else f"For {statement.model}, "
            clauses.append(f"{owner}{figure} rests on {effect.sample}")

    models = {statement.model for statement in leading}
    related = [*leading, *(each for each in statements if each.model in models)]
    doubtful = next((statement for statement in related if statement.doubt), None)
    if doubtful and not clauses:
        clauses.append(f"For {doubtful.model}, {doubtful.doubt}")
    elif doubtful:
        scope = "" if len(models) == 1 else f"for {doubtful.model}, "
        clauses.append(f"{scope}{doubtful.doubt}")
    return "; ".join(clauses) + "." if clauses else ""


def _intervals(statements: Sequence[Statement]) -> str:
    """List the statements' intervals with what they rest on. What they share is said once."""
    remarks = [_remarks(statement.effect) for statement in statements]
    shared = []
    if len(remarks) > 1:
        shared = [remark for remark in remarks[0] if all(remark in each for each in remarks)]
    clauses, owner = [], None
    for statement, its_remarks in zip(statements, remarks, strict=True):
        whose = "its" if statement.model == owner else f"{statement.model}'s"
        own = ", ".join(remark for remark in its_remarks if remark not in shared)
        clauses.append(f"{whose} {_bounds(statement)}" + (f" ({own})" if own else ""))
        owner = statement.model
    return listed(clauses) + (f" (each {', '.join(shared)})" if shared else "")


def _remarks(effect: Effect | None) -> list[str]:
    """Say what an interval rests on, and why it is wider than the table's if it is."""
    remarks = []
    if effect and effect.sample:
        remarks.append(f"from {effect.sample}")
    if effect and effect.chosen_among:
        remarks.append(f"widened for picking the {effect.chosen_among}")
    return remarks


def _bounds(statement: Statement) -> str:
    """Return a clause such as "gain on sentiment is 5.1 to 14.0 points", if one holds."""
    effect = statement.effect
    if effect is None or effect.interval is None:
        return ""
    low, high = effect.interval
    # An interval of no width only says that the few examples all agree.
    if statement.support is Support.NO_EFFECT and high <= low:
        return ""
    if statement.support is not Support.NO_EFFECT or effect.is_signed:
        return f"{effect.name} is {effect.shown(low, False)} to {effect.shown(high)}"
    return f"{effect.name}, if any, is at most {effect.shown(high)}" if high >= 0 else ""


def _next_step(advice: Sequence[Advice], statements: Sequence[Statement]) -> Advice | None:
    """Return the most urgent advice that applies. Of equals, it is that for the worst decline."""
    declines = [
        statement
        for statement in statements
        if statement.topic is Topic.LOST and statement.support is Support.SHOWN
    ]
    declined = [statement.model for statement in sorted(declines, key=_rank)]
    gained = {
        statement.model
        for statement in statements
        if statement.topic is Topic.LEARNED and statement.support is Support.SHOWN
    }
    applicable = [
        step
        for step in advice
        if (step.model in declined or not step.needs_a_decline)
        and (step.model in gained or not step.needs_a_gain)
    ]
    return min(
        applicable,
        key=lambda step: (step.urgency, [*declined, step.model].index(step.model)),
        default=None,
    )
