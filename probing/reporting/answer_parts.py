"""What the analyses offer for the five sentences that open a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from probing.metrics.forgetting import NEGLIGIBLE_BITS, LossChange

DATA_PLACEHOLDER = "HELD_OUT_FILE"
"""Stands in a command for data of the tuning's task, if no run was given any."""
BITS_PER_TOKEN = "bits per token"

_PLACEHOLDERS = {
    "BASE_FOLDER": "the base's folder",
    "TUNED_FOLDER": "the folder in which you saved it",
    DATA_PLACEHOLDER: "unseen examples",
}
_TEXT_TITLES = {
    "wikipedia": "Wikipedia text",
    "ewt": "web text",
    "mnli": "MNLI's sentence pairs",
    "squad": "SQuAD's questions",
    "self_instruct": "Self-Instruct",
}


class Topic(Enum):
    """What a sentence is about. The opening takes the first three of these that the runs cover."""

    NO_CHANGE = auto()
    LEARNED = auto()
    LOST = auto()
    WHERE = auto()
    KNOWS = auto()
    USES = auto()
    FLAGS = auto()
    NOT_SHOWN = auto()
    LAYERS = auto()
    """Where, as far as the probes alone can tell. It yields to `WHERE`."""
    SCORES = auto()


class Support(IntEnum):
    """How well the intervals support a statement. The best supported one leads its sentence."""

    SHOWN = auto()
    TENTATIVE = auto()
    """The effect was seen, but on one seed, or it may be chance among many comparisons."""
    NO_EFFECT = auto()
    """The statement says that no effect is shown."""


class Source(IntEnum):
    """What a statement rests on, from the most direct evidence to the least."""

    OUTPUT = auto()
    """The model's own loss, score or predictions."""
    ACTIVATIONS = auto()
    """Probes, or the similarity of two layers."""
    SIDE_MEASURE = auto()
    TIMING = auto()
    """When in the training a change came. It is the first choice for a sentence's second half."""


@dataclass(frozen=True)
class Effect:
    """The size of a gain, a decline or a score, with its 95% interval."""

    name: str
    """It follows "its", as in "decline on parts of speech". A decline has a positive `size`."""
    size: float
    interval: Sequence[float] | None
    unit: str
    """Such as "points". It may be "%", or empty."""
    digits: int = 1
    sample: str = ""
    """What it was measured on, such as "60 texts"."""
    chosen_among: str = ""
    """If the interval is widened because the largest of several was picked, such as "layer"."""
    is_signed: bool = False
    """Whether the interval is of a change that may go either way, and is shown with its signs."""

    def shown(self, value: float, with_unit: bool = True) -> str:
        """Return a value in this effect's unit, such as "4.2 points"."""
        sign = "+" if self.is_signed else ""
        number = f"{value:{sign}z.{self.digits}f}".replace("-", "−")
        if self.unit == "%":
            return f"{number}%"
        return f"{number} {self.unit}".strip() if with_unit else number


@dataclass(frozen=True)
class Statement:
    """What one analysis can say of one model, in parts from which sentences are put together."""

    topic: Topic
    model: str
    claim: str
    """It follows the model's name, as in "has forgotten some general text"."""
    figures: str
    """A clause with the numbers behind the claim, and their units."""
    evidence: str
    """The name of the table or figure that supports it."""
    support: Support = Support.SHOWN
    source: Source = Source.OUTPUT
    effect: Effect | None = None
    brief: str = ""
    """The figures in a few words, for where it is second in a sentence. By default, the effect."""
    as_first: str = ""
    """Its own wording for the start of a sentence, in place of the model, claim and figures."""
    as_second: str = ""
    """Its own wording for after another statement on the same model."""
    doubt: str = ""
    """A clause on what the data leave open, for the sentence on how sure the findings are."""


class Urgency(IntEnum):
    """The order in which advice is preferred."""

    USE_REPAIR = auto()
    RETRAIN = auto()
    REPAIR_ON_KNOWN_DATA = auto()
    REPAIR = auto()
    MEASURE_GAIN = auto()
    OPEN_QUESTION = auto()
    EXPLORE = auto()


@dataclass(frozen=True)
class Advice:
    """Something to do next."""

    model: str
    text: str
    """One sentence. If there is a command, the sentence leads up to it and ends with a colon."""
    urgency: Urgency
    command: str = ""
    evidence: str = ""
    needs_a_decline: bool = False
    """Whether it applies only if some analysis shows that the model has lost something."""
    needs_a_gain: bool = False
    """Whether it applies only if some analysis shows that the model has gained something."""


def text_title(name: str) -> str:
    """Return what a sentence calls a named text. A file's name stays as it is."""
    return _TEXT_TITLES.get(name, name)


def repair_advice(model: str, command: str, needs_a_decline: bool = False) -> Advice:
    """Return the advice to run this command of `probing.repair`, for a model with a shown gain."""
    aim = f"To try undoing part of {model}'s tuning, so that it forgets less"
    to_fill = _placeholders_in(command)
    text = f"{aim} and keeps 95% of its gain, run{to_fill}:"
    urgency = Urgency.REPAIR if to_fill else Urgency.REPAIR_ON_KNOWN_DATA
    return Advice(model, text, urgency, command, needs_a_decline=needs_a_decline)


def measuring_advice(
    model: str, command: str, was_measured: bool = False, needs_a_decline: bool = False
) -> Advice:
    """Return the advice to measure the gain, since a repair needs one to keep.

    `was_measured` says that the user's own examples of the task have shown no clear gain.
    """
    data = "more examples of your task" if was_measured else "your own task"
    text = f"To measure whether {model} gained on {data}, run{_placeholders_in(command)}:"
    return Advice(model, text, Urgency.MEASURE_GAIN, command, needs_a_decline=needs_a_decline)


def _placeholders_in(command: str) -> str:
    """Return the words that follow "run" to explain a command's placeholders, if it has any."""
    to_fill = [
        f"{meaning} as {word}"
        for word, meaning in _PLACEHOLDERS.items()
        if f"={word} " in f"{command} "
    ]
    return f" this with {' and '.join(to_fill)}" if to_fill else ""


def retraining_advice(model: str, data: str, change: LossChange, repair: str = "") -> Advice:
    """Return the advice for a model that has become worse on its own task's data.

    `repair` is the command that looks for a better share of its update, if there is one.
    """
    text = (
        f"The loss of {model} on {data} is {change.change:.2f} {BITS_PER_TOKEN} above the base's, "
        "so train again with a lower learning rate or fewer steps"
    )
    ending = ", or try a smaller share of its update by running:" if repair else "."
    return Advice(model, text + ending, Urgency.RETRAIN, repair)


def forgetting_statement(
    model: str, text: str, change: LossChange, evidence: str, sample: str = ""
) -> Statement:
    """Say whether a language model has become worse on the general text that is called `text`."""
    effect = _loss_effect(text, change, sample, is_gain=False)
    figures = _loss_figures(f"on {text}", change)
    if change.has_risen:
        claim = "has forgotten some general text"
        return Statement(Topic.LOST, model, claim, figures, evidence, effect=effect)
    is_ruled_out = change.interval is not None and change.interval[1] < NEGLIGIBLE_BITS
    claim = "has not forgotten" if is_ruled_out else "shows no clear forgetting of"
    claim += " general text"
    return Statement(Topic.LOST, model, claim, figures, evidence, Support.NO_EFFECT, effect=effect)


def task_statements(
    model: str, data: str, change: LossChange, evidence: str, sample: str = ""
) -> list[Statement]:
    """Say whether a language model has become better, or worse, on the data of its task."""
    figures = _loss_figures("there", change)
    gain = _loss_effect(data, change, sample, is_gain=True)
    if change.has_fallen:
        claim = f"has become better at predicting {data}"
        return [Statement(Topic.LEARNED, model, claim, figures, evidence, effect=gain)]
    claim = f"shows no clear gain on {data}"
    no_gain = Statement(
        Topic.LEARNED, model, claim, figures, evidence, Support.NO_EFFECT, effect=gain
    )
    if not change.has_risen:
        return [no_gain]
    claim = f"has become worse at predicting {data}"
    decline = _loss_effect(data, change, sample, is_gain=False)
    return [no_gain, Statement(Topic.LOST, model, claim, figures, evidence, effect=decline)]


def _loss_effect(data: str, change: LossChange, sample: str, is_gain: bool) -> Effect:
    """Return the gain or the decline. One that is not shown is given as the tables give it."""
    sign, noun = (-1, "gain") if is_gain else (1, "decline")
    effect = Effect(
        f"change in loss on {data}",
        sign * change.change,
        change.interval,
        BITS_PER_TOKEN,
        2,
        sample,
    )
    if not (change.has_fallen if is_gain else change.has_risen):
        return replace(effect, is_signed=True)
    interval = sorted(sign * end for end in change.interval or ())
    return replace(effect, name=f"{noun} on {data}", interval=interval)


def _loss_figures(where: str, change: LossChange) -> str:
    verb = "rises" if change.has_risen else "falls" if change.has_fallen else "goes"
    return (
        f"its loss {where} {verb} from {change.base_bits:.2f} to {change.tuned_bits:.2f} "
        f"{BITS_PER_TOKEN}"
    )
