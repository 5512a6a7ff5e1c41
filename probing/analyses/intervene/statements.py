"""What an intervention offers for the sentences that open a report."""

from probing.analyses.intervene.findings import gap_title, largest_effect
from probing.analyses.intervene.measurements import Verdict
from probing.analyses.intervene.result import InterveneResult
from probing.errors import numbered
from probing.reporting.answer_parts import BITS_PER_TOKEN, Effect, Statement, Support, Topic
from probing.reporting.properties import property_title

FIGURE = "read_and_used"

_EDITS = {"erase": "erasing it", "steer": "steering it", "neurons": "switching off its neurons"}


def statement_of(result: InterveneResult, model: str) -> Statement:
    """Say at which layers the model uses the property, or else that no use is shown."""
    title = property_title(result.task_at_site)
    gap, _ = largest_effect(result)
    is_loss = gap_title(result).endswith(" bits")
    unit = BITS_PER_TOKEN if is_loss else f"in {gap_title(result)}"
    effect = Effect(f"reliance on {title}", gap.value, gap.interval, unit, digits=3)
    figures = (
        f"at layer {result.strongest.layer}, {_EDITS[result.config.intervention.name]} has an "
        f"effect of {effect.shown(gap.value)} beyond that of control edits"
    )

    def layers_with(*verdicts: Verdict) -> list[int]:
        return [layer.layer for layer in result.layers if layer.verdict in verdicts]

    open_layers = layers_with(Verdict.UNDECIDED, Verdict.UNTESTED, Verdict.TOO_FEW_ROWS)
    doubt = ""
    if open_layers:
        doubt = f"no run can tell whether it uses {title} at {numbered('layer', open_layers)}"
    used = layers_with(Verdict.USED)
    if used:
        claim = f"uses information about {title} at {numbered('layer', used)}"
        return Statement(Topic.USES, model, claim, figures, FIGURE, effect=effect, doubt=doubt)
    # A small effect does not bound the use where the edit failed, so this statement has no effect.
    tested = numbered("layer", layers_with(*Verdict))
    claim = f"is not shown to use information about {title} at {tested}"
    return Statement(Topic.USES, model, claim, figures, FIGURE, Support.NO_EFFECT, doubt=doubt)
