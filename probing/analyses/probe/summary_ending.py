"""How a probe's run ends: the sentences that give its answer, and the command to run next."""

from probing.analyses.probe.result import ProbeResult
from probing.models.site import PART_TITLES
from probing.reporting.properties import property_title
from probing.reporting.split_scores import describe_standing, main_score
from probing.reporting.suggested_command import NextStep, repeat_step, report_step

_LONGER = 10
_ANY_MODE = {"probe.mode": None, "probe.layer": None}


def describe_score(result: ProbeResult) -> list[str]:
    """Say how well the probe reads the property, from where, and whether that beats a baseline."""
    config = result.config
    what = property_title(config.task.label_for(config.data.train))
    if config.control.name == "random_labels":
        what = f"random labels in place of {what}"
    model = str(config.model.label)
    if config.control.name == "random_encoder":
        model += " with random weights"
    sentence = f"When a probe predicts {what} from {_place(result)} of {model}, its "
    return [f"{sentence}{main_score(result)}.", *describe_standing(result)]


def next_step(result: ProbeResult) -> NextStep:
    """Return the next step: first a sounder score, then each layer and a control."""
    config = result.config
    if config.data.source == "sample" and result.is_generated and config.task.name != "custom":
        return repeat_step("run this on real text", "train", {"data": None, "data.source": None})
    if not result.is_converged and result.training.max_steps and not config.convex_head:
        steps = _LONGER * result.training.max_steps
        return repeat_step("let the probe train for longer", "train", {"recipe.max_steps": steps})
    is_plain = result.is_comparable and not (result.control or config.transfer.models)
    if not is_plain or config.model.features or config.model.is_edited:
        return report_step(result)
    if result.is_at_baseline and config.data.is_part:
        keys = {"data.limit": None, "data.subsample": None}
        return repeat_step("run this on all of the data", "train", keys)
    if not result.layers:
        return repeat_step("see which layers hold it", "train", _ANY_MODE | {"probe": "layerwise"})
    purpose = "see how much of this score a model with random weights gets too"
    return repeat_step(purpose, "train", {"control": "random_encoder"})


def _place(result: ProbeResult) -> str:
    """Return what a sentence calls the activations that the reported probe reads."""
    layer, part = result.chosen_layer, result.config.part
    if result.layers and result.config.data.folds:
        return "the best layer" if part == "residual" else f"the best {PART_TITLES[part]}"
    if result.mode.name == "lexical":
        return result.mode.reading
    if layer is not None and result.mode.name != "cat":
        return result.place_of(layer)
    reading = {"mix": "a learned mix of the layers"}.get(result.mode.name, result.mode.reading)
    if result.mode.name == "cumulative":
        reading = f"a learned mix of the layers up to layer {result.best_layer}"
    return reading if part == "residual" else f"the {PART_TITLES[part]} of {reading}"
