"""The trained probes elsewhere: on other files, and on other models.

On another model, a probe is scored as it is, after a Procrustes map, and refitted. Which of the
three still works says whether the property was kept, moved or lost.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from probing.analyses.edge.optional_results import KEPT_WITHIN, MOSTLY, Attempt, Case, Transfer
from probing.analyses.edge.plan import EdgePlan, Trained
from probing.analyses.probe.run import note_shortfalls
from probing.analyses.probe.source import ModelSource
from probing.data.batches import TRANSFER, Indices, TargetTable, expand_spans, single_pieces
from probing.errors import Inapplicable
from probing.metrics import outcomes
from probing.metrics.alignment import Rotation
from probing.metrics.intervals import ALPHA, Estimate, holm, over_seeds
from probing.metrics.metric import Resampled
from probing.models.model import Model
from probing.probes.objectives import Scored
from probing.probes.vectors import TargetVectors
from probing.store.features import Features, Fetched

_MOST_PAIRED_ROWS = 20_000
_LEAST_CHANGE = 0.01


def on_files(plan: EdgePlan, trained: Trained) -> Iterator[Transfer]:
    """Nothing is fitted or chosen on these."""
    for name in plan.corpus.transfer:
        table = plan.tables[TRANSFER + name]
        majority = _majority(plan, table)
        for number, logits in enumerate(trained.logits(table)):
            found = _transfer(plan, trained, number, plan.objective.score(logits, table), majority)
            yield replace(found, data=name)


def plans_for(
    plan: EdgePlan, models: Sequence[Model], plan_for: Callable[[Model], EdgePlan]
) -> list[EdgePlan]:
    """Before anything is encoded, so that a model of another shape is refused at once."""
    others = list(map(plan_for, models))
    for other, model in zip(others, models, strict=True):
        own, theirs = ((x.source.blocks, x.source.width) for x in (plan, other))
        if own != theirs:
            raise Inapplicable(
                f"transfer.models: {model.name} has {theirs[0]} blocks of width {theirs[1]}, where "
                f"the probe's model has {own[0]} of width {own[1]}. Give a tuned version of it."
            )
    return others


def on_models(
    plan: EdgePlan,
    features: Features,
    trained: Trained,
    own_logits: Mapping[str, Sequence[torch.Tensor]],
    others: Sequence[EdgePlan],
) -> Iterator[Transfer]:
    """On the split that is reported. Each model's features are open only while it is scored."""
    if not others:
        return
    split, score = "test" if "test" in plan.tables else "dev", plan.objective.score
    at_home = [score(logits, plan.tables[split]) for logits in own_logits[split]]
    majority = _majority(plan, plan.tables[split])
    for number, (other, used) in enumerate(zip(others, plan.setup.models[1:], strict=True)):
        theirs, options = other.tables[split], used.options
        with other.open_features() as own:
            logits = {"as_is": trained.logits(theirs, own)}
            if rotations := _rotations(plan, features, other, own):
                logits["mapped"] = trained.logits(theirs, _Rotated(own, rotations))
            title = f"Refitting on {options.label}"
            refitted = other.fit(own, other.tables["train"], other.tables["dev"], title)
            note_shortfalls(refitted.kept, plan.notes)
            logits["refitted"] = refitted.logits(theirs)
        scored = [
            {name: score(of[view], theirs) for name, of in logits.items()}
            for view in range(len(at_home))
        ]
        shown = "mapped" if plan.settings.transfer.align == "procrustes" else "as_is"
        name = options.full_name
        their_majority = _majority(plan, theirs)
        for view, (attempts, case, lead) in enumerate(_judged(plan, at_home, majority, scored)):
            attempt = scored[view].get(shown, scored[view]["as_is"])
            yield replace(
                _transfer(plan, trained, view, attempt, their_majority),
                model=name,
                model_number=number,
                attempts=attempts,
                case=case,
                lead_interval=lead.ends,
            )


def case_of(lead: float, gaps: Mapping[str, Estimate], changed: Mapping[str, bool]) -> Case:
    """`gaps` are from the probe's score at home, which lies `lead` above the baseline.

    `lead` is 0 unless it is beyond chance, and `changed` says the same of each gap.
    `evidence.supported_transfers` then withdraws a case that its intervals do not show.
    """
    as_is, refitted, mapped = gaps["as_is"], gaps["refitted"], gaps.get("mapped")
    if changed["refitted"] and refitted.value > 0:
        return Case.GAINED
    if not lead:
        return Case.ABSENT
    if changed["refitted"] and refitted.value < -MOSTLY * lead:
        return Case.LOST
    if changed["refitted"]:
        return Case.WEAKENED
    if not (changed["as_is"] and as_is.value < 0):
        return Case.KEPT if as_is.interval[0] > -KEPT_WITHIN * lead else Case.OPEN
    if refitted.interval[0] <= -KEPT_WITHIN * lead:  # No loss is shown, but none is ruled out.
        return Case.OPEN
    if mapped and mapped.value > max(MOSTLY * as_is.value, -KEPT_WITHIN * lead):
        return Case.MOVED
    if refitted.value > MOSTLY * as_is.value:
        return Case.RESHAPED if mapped else Case.MOVED_OR_RESHAPED
    return Case.OPEN


def _majority(plan: EdgePlan, table: TargetTable) -> Scored:
    return plan.objective.score(
        plan.constant_logits("majority", plan.tables["train"], table), table
    )


def _transfer(
    plan: EdgePlan, trained: Trained, view: int, scored: Scored, majority: Scored
) -> Transfer:
    table, layers = scored.table, plan.views[view].layers
    # A shift of the mean spoils the accuracy alone, so a ranking is shown beside it.
    shown = plan.main_metrics(scored, *[outcomes.AUROC] * (table.outputs == 2))
    return Transfer(
        layer=view if plan.settings.probe.is_per_layer else layers[0] if len(layers) == 1 else None,
        is_best_on_dev=view == trained.best,
        targets=len(table),
        metrics=scored.metrics(),
        intervals=scored.intervals(shown),
        majority={x.name: majority.value(x) for x in shown},
    )


def _judged(
    plan: EdgePlan,
    at_home: Sequence[Scored],
    majority: Scored,
    scored: Sequence[Mapping[str, Scored]],
) -> Iterator[tuple[dict[str, Attempt], Case, Estimate]]:
    """All the layers of one model are one family of comparisons."""
    metric = plan.objective.headline

    def gap(a: Scored, b: Scored) -> Estimate:
        if a.value(metric) is None or b.value(metric) is None:
            return Estimate(0.0)
        return over_seeds([Resampled.of(metric, a.by_unit) - Resampled.of(metric, b.by_unit)])

    gaps = [
        {k: gap(x, home) for k, x in own.items()} for own, home in zip(scored, at_home, strict=True)
    ]
    corrected = iter(holm([x.p_zero for own in gaps for x in own.values()]))
    leads = [gap(home, majority) for home in at_home]
    for own, of_view, lead, p_lead in zip(
        scored, gaps, leads, holm([x.p_zero for x in leads]), strict=True
    ):
        changed = {
            k: next(corrected) < ALPHA and abs(x.value) > _LEAST_CHANGE for k, x in of_view.items()
        }
        attempts = {
            name: Attempt(x.metrics(), of_view[name].value, of_view[name].ends)
            for name, x in own.items()
        }
        yield attempts, case_of(max(lead.value, 0) * (p_lead < ALPHA), of_view, changed), lead


class _Rotated(Features):
    def __init__(self, features: Features, rotations: Mapping[int, Rotation]) -> None:
        super().__init__(features.layers, features.device)
        self._features, self._rotations = features, rotations

    def fetch(self, pieces: Indices, layers: Sequence[int]) -> Fetched:
        fetched = self._features.fetch(pieces, layers)
        return lambda: {layer: self._rotations[layer](x) for layer, x in fetched().items()}


def _rotations(
    plan: EdgePlan, features: Features, other: EdgePlan, theirs: Features
) -> dict[int, Rotation]:
    """For each layer, from train's vectors. They see no label."""
    tables = [of.tables["train"] for of in (plan, other)]
    rows = _paired_spans(plan, other, tables)
    if len(rows[0]) <= plan.source.width:
        plan.notes.add(
            "no_procrustes",
            f"train has {len(rows[0]):,} vectors, and a Procrustes map needs more than their "
            f"width of {plan.source.width:,}. Probes are scored on other models without one.",
        )
        return {}
    home, away = (TargetVectors(x, of.joined, "mean") for x, of in zip(rows, tables, strict=True))
    return {
        layer: Rotation.fit(
            *(torch.from_numpy(x) for x in (away.array(theirs, layer), home.array(features, layer)))
        )
        for layer in plan.layers
    }


def _paired_spans(plan: EdgePlan, other: EdgePlan, tables: Sequence[TargetTable]) -> list[Indices]:
    """[n, 1, 2] in each model: single pieces if both read the same, and otherwise whole spans."""
    assert isinstance(plan.source, ModelSource) and isinstance(other.source, ModelSource)
    placed = np.intersect1d(tables[0].placed, tables[1].placed)
    spans = np.unique(np.hstack([x.spans[placed].reshape(-1, 2) for x in tables]), axis=0)
    paired = [spans[:, None, :2], spans[:, None, 2:]]
    if plan.source.sequences == other.source.sequences:
        paired = [single_pieces(np.unique(expand_spans(spans[:, :2])[0]))] * 2
    return [x[:: -(-len(x) // _MOST_PAIRED_ROWS)] for x in paired]
