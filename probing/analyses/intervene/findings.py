"""Put an intervention's verdicts into sentences, and name what its numbers measure."""

from collections.abc import Sequence

from probing.analyses.intervene.measurements import Excess, Gap, LayerEffects, Verdict
from probing.analyses.intervene.result import InterveneResult
from probing.analyses.intervene.verdicts import misses_the_output, steers_the_wrong_way
from probing.errors import numbered
from probing.metrics.behaviour import MEASURES, title_of
from probing.metrics.intervals import ALPHA
from probing.models.site import naming_part
from probing.reporting.properties import property_title
from probing.runs.result import NO_FINDING

AMOUNT_TITLES = {"erase": "rank", "steer": "strength", "neurons": "neurons"}
"""What the size of each kind of edit is counted in."""

_LOSS_TITLES = {"masked_lm": "masked-LM bits", "causal_lm": "next-token bits"}
_EDITS = {"erase": "erasing it", "steer": "steering it", "neurons": "ablating its neurons"}


def behaviour_title(result: InterveneResult) -> str:
    """Return the name of the measure of the model's own behaviour, such as "accuracy"."""
    if result.head.name in _LOSS_TITLES:
        return _LOSS_TITLES[result.head.name]
    return title_of(MEASURES[result.behaviour_measure], result.head.name)


def dose_title(result: InterveneResult) -> str:
    """Return the name of the measure that is shown for each size of the edit."""
    if result.layers[0].label_probability:
        return f"probability of {result.label}"
    return behaviour_title(result)


def change_title(result: InterveneResult) -> str:
    """Return what the change at one size of the edit is counted in."""
    if result.layers[0].label_probability:
        return f"log-odds of {result.label}"
    return behaviour_title(result)


def gap_title(result: InterveneResult) -> str:
    """Return what the gaps between the edit and its controls are counted in."""
    if result.layers[0].curve:
        return f"{change_title(result)} per unit of strength"
    return change_title(result)


def shown_gap(gap: Gap | Excess) -> str:
    """Return a gap as text, with its interval in brackets if it has one."""
    if not gap.interval:
        return f"{gap.value:+.3f}"
    low, high = gap.interval
    return f"{gap.value:+.3f} ({low:+.3f} to {high:+.3f})"


def finding(result: InterveneResult, model: str) -> str:
    """Say at which layers the model uses the property, and what each verdict rests on."""
    if result.is_generated:
        return NO_FINDING
    sentences = []
    for verdict in Verdict:
        layers = [layer for layer in result.layers if layer.verdict is verdict]
        if layers:
            sentences.append(_describe_verdict(result, model, verdict, layers))
    return " ".join(sentences)


def _describe_verdict(
    result: InterveneResult, model: str, verdict: Verdict, layers: Sequence[LayerEffects]
) -> str:
    """State the verdict that these layers share, and give its reason."""
    task = f"{result.task_label} ({result.data_file})" if result.data_file else result.task_label
    task = naming_part(property_title(task), result.config.part)
    edit = _EDITS[result.config.intervention.name]
    where = _numbered(layers)
    if verdict is Verdict.USED:
        return f"{model} uses {task} at {where}. {_describe_largest_effect(result, edit)}"
    if verdict is Verdict.TOO_FEW_ROWS:
        return (
            f"There are too few rows to tell whether a probe can read {task} at {where} of "
            f"{model}. More training and test rows may decide."
        )
    if verdict is Verdict.UNDECIDED:
        return (
            f"A probe can read {task} at {where} of {model}, but its use is undecided. "
            f"{_why_undecided(layers, edit)}"
        )
    if verdict is Verdict.UNTESTED:
        return (
            f"A probe can read {task} at {where} of {model}, but its use is untested. "
            f"{_why_untested(result, layers, edit)}"
        )

    # The two verdicts that are left claim an absence, which needs the measured change.
    if layers[0].change is None:
        return (
            f'The stored verdict on {task} at {where} of {model} is "{verdict}", which only '
            "means that a test found nothing. Run it again."
        )
    if verdict is Verdict.UNREADABLE:
        return (
            f"A linear probe cannot read {task} at {where} of {model}: it scores close to chance."
        )
    margin = max(dose.margin or 0 for layer in layers for dose in layer.all_doses)
    return (
        f"A probe can read {task} at {where} of {model}, but there is no sign of use: {edit} "
        f"changes {change_title(result)} by less than {margin:.2g}."
    )


def largest_effect(result: InterveneResult) -> tuple[Excess, int]:
    """Return the largest effect, and among how many it was chosen. Its interval allows for that."""
    choices = sum(1 if layer.curve else len(layer.all_doses) for layer in result.layers)
    gaps = [gap.at_level(ALPHA / choices) for gap in result.strongest.deciding_gaps.values()]
    return Excess.beyond_all(gaps), choices


def _describe_largest_effect(result: InterveneResult, edit: str) -> str:
    """Give the largest effect, with an interval that allows for choosing among layers and doses."""
    widened, choices = largest_effect(result)
    sentence = (
        f"At layer {result.strongest.layer}, {edit} has an effect of {shown_gap(widened)} on "
        f"{gap_title(result)}, beyond that of both control edits."
    )
    if choices > 1:
        sentence += f" That is the largest of {choices} effects, which its interval allows for."
    return sentence


def _why_undecided(layers: Sequence[LayerEffects], edit: str) -> str:
    """Say why the use of the property is undecided at these layers, and what may decide it."""
    contrary = [layer for layer in layers if steers_the_wrong_way(layer)]
    unclear = [layer for layer in layers if not steers_the_wrong_way(layer)]
    sentences = []
    if contrary:
        sentences.append(
            f"At {_numbered(contrary)}, some strength moves the output the wrong way, so the "
            "direction may carry more than the label. More training rows may decide."
        )
    if unclear:
        sentences.append(
            f"At {_numbered(unclear)}, the data show neither that {edit} does more than the "
            "control edits, nor that it is harmless. More intervention.draws may decide, or more "
            "texts (behaviour.data, behaviour.texts)."
        )
    return " ".join(sentences)


def _why_untested(result: InterveneResult, layers: Sequence[LayerEffects], edit: str) -> str:
    """Say why the edit was no test of use at these layers."""
    missed = [layer for layer in layers if misses_the_output(layer)]
    leaky = [layer for layer in layers if not misses_the_output(layer)]
    sentences = []
    if missed:
        sentences.append(f"At {_numbered(missed)}, {edit} does not reach the output.")
    if leaky:
        is_erasure = result.config.intervention.name == "erase"
        remedy = "training rows, or a higher rank," if is_erasure else "intervention.neurons"
        sentences.append(
            f"At {_numbered(leaky)}, the edit is not shown to remove the property. More {remedy} "
            "would remove more."
        )
    return " ".join(sentences)


def _numbered(layers: Sequence[LayerEffects]) -> str:
    """Return a phrase such as "layers 0-2, 5"."""
    return numbered("layer", [layer.layer for layer in layers])
