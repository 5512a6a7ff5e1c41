"""Say whether a tuned model relies on a property more, or less, than its base does."""

from collections import defaultdict
from collections.abc import Sequence

from probing.analyses.intervene.findings import gap_title
from probing.analyses.intervene.measurements import LayerEffects, Verdict
from probing.analyses.intervene.result import InterveneResult
from probing.errors import numbered
from probing.metrics.intervals import ALPHA, Estimate, holm
from probing.reporting.content import listed


def behaviour_key(result: InterveneResult) -> tuple[str, str]:
    """Return the measure and the texts' fingerprint. Two effects compare only if these agree."""
    return gap_title(result), result.fingerprints["behaviour"]


def compare_reliance(
    model: str, task: str, tuned: InterveneResult, base_results: Sequence[InterveneResult]
) -> str | None:
    """Return a sentence that compares a tuned model with the base, or None if they share no layer.

    If no result of the base measures the same behaviour, it only says where each uses the property.
    """
    comparable = [base for base in base_results if behaviour_key(base) == behaviour_key(tuned)]
    base = (comparable or base_results)[0]
    base_layers = {layer.layer: layer for layer in base.layers}
    pairs = [
        (layer, base_layers[layer.layer]) for layer in tuned.layers if layer.layer in base_layers
    ]
    if not pairs:
        return None
    if comparable:
        return _compare_effects(model, task, pairs)
    tuned_side, base_side = zip(*pairs, strict=True)
    return (
        f"{model} is shown to use {task} at {_where_used(tuned_side)}, by {gap_title(tuned)}; the "
        f"base at {_where_used(base_side)}, by {gap_title(base)}. The sizes of those effects do "
        "not compare."
    )


def _where_used(layers: Sequence[LayerEffects]) -> str:
    """Return a phrase that names those of the layers at which the property is used."""
    used = [layer.layer for layer in layers if layer.verdict is Verdict.USED]
    return numbered("layer", used) if used else "no layer"


def _compare_effects(
    model: str, task: str, pairs: Sequence[tuple[LayerEffects, LayerEffects]]
) -> str:
    """Say at which layers the edit does more, or less, to the tuned model than to the base.

    The model that is said to rely on the property more must itself be shown to use it.
    """
    differences = [_effect_difference(tuned, base) for tuned, base in pairs]
    p_values = holm([difference.p_zero for difference in differences])
    layers_by_direction = defaultdict[str, list[int]](list)
    for (tuned, base), difference, p in zip(pairs, differences, p_values, strict=True):
        direction, stronger = ("more", tuned) if difference.value > 0 else ("less", base)
        if p < ALPHA and stronger.verdict is Verdict.USED:
            layers_by_direction[direction].append(tuned.layer)
    if not layers_by_direction:
        return f"Whether {model} relies on {task} more or less than the base is undecided."
    clauses = [
        f"{direction} than the base at {numbered('layer', layers)}"
        for direction, layers in layers_by_direction.items()
    ]
    return f"{model} relies on {task} {listed(clauses)}."


def _effect_difference(tuned: LayerEffects, base: LayerEffects) -> Estimate:
    """Return the tuned model's gap to the shuffled control, minus the base's.

    The gaps are those of the whole curve or of the largest dose, since the clearest dose may differ
    between models. They are taken as independent, which is cautious for two models on one text.
    """
    tuned_gap = (tuned.curve or tuned).gaps["shuffled"]
    base_gap = (base.curve or base).gaps["shuffled"]
    return Estimate(tuned_gap.value - base_gap.value, (*tuned_gap.variances, *base_gap.variances))
