"""Score a fitted probe on the files of `transfer.data` and the models of `transfer.models`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from probing.analyses.analysis import Inputs
from probing.analyses.edge import thresholds
from probing.analyses.edge.baselines import constant_answers
from probing.analyses.edge.cases import Judgement, judge_views
from probing.analyses.edge.estimator import EdgeTask, main_metrics, make_probe, place_targets
from probing.analyses.edge.heads import Datasets, on_heads, score_heads
from probing.analyses.edge.optional_results import Transfer
from probing.analyses.edge.result import EdgeSetup
from probing.analyses.edge.thresholds import Detector
from probing.analyses.probe.recording import note_shortfalls
from probing.analyses.probe.result import best_heads
from probing.analyses.probe.source import ActivationSource, ModelSource
from probing.data.batches import TRANSFER, TargetTable
from probing.data.corpus import Corpus
from probing.errors import Inapplicable
from probing.metrics.outcomes import AUROC
from probing.models.conversation_pairs import require_shared_ids
from probing.models.site import first_layer_of
from probing.probes.cross_validation import (
    CrossValidation,
    join_folds,
    join_views,
    split_into_folds,
)
from probing.probes.objectives import Scored
from probing.probes.protocol import Dataset, TargetProbe
from probing.probes.transfer import PairedSpans, fit_rotations, pair_spans, transfer
from probing.runs.settings import ModelOptions
from probing.terminal import Notes


@dataclass(frozen=True)
class OtherModel:
    """One of `transfer.models`, with the run's targets on its tokens and a probe to refit there."""

    options: ModelOptions
    task: EdgeTask
    probe: TargetProbe


def prepare_other_models(inputs: Inputs[EdgeSetup, Corpus], task: EdgeTask) -> list[OtherModel]:
    """Set up the same run on each of `transfer.models`, and refuse one of another shape."""
    others = []
    for model, used in zip(inputs.models[1:], inputs.setup.transfer_models or (), strict=True):
        setup = inputs.setup
        # Both models run in one precision, or rounding would pass for change.
        if task.source.encoding_fields()["precision"] == "32":
            setup = replace(setup, config=replace(setup.config, precision="32"))
        other_task = place_targets(replace(inputs, setup=setup, models=[model]))
        probe = make_probe(other_task, inputs.build)

        home, other = task.source, other_task.source
        if (other.blocks, other.heads, other.width) != (home.blocks, home.heads, home.width):
            raise Inapplicable(
                f"transfer.models: {model.name} has {_describe_shape(other)}, but the probe's "
                f"model has {_describe_shape(home)}. Give a tuned version of the probe's model."
            )
        is_chat = inputs.setup.data.turns_read is not None
        if is_chat and isinstance(home, ModelSource) and isinstance(other, ModelSource):
            names = inputs.models[0].name, model.name
            require_shared_ids(home.aligner.tokenizer, other.aligner.tokenizer, names)
        others.append(OtherModel(used.options, other_task, probe))
    return others


def _describe_shape(source: ActivationSource) -> str:
    """Return a phrase such as "12 blocks of hidden size 768"."""
    size = f"with {source.heads} heads of size" if source.heads else "of hidden size"
    return f"{source.blocks} blocks {size} {source.width}"


def score_on_files(
    probe: TargetProbe, task: EdgeTask, data: Datasets, detectors: Sequence[Detector]
) -> list[Transfer]:
    """Score each view on each file of `transfer.data`. Nothing is fitted or chosen on those."""
    records = []
    for name in task.corpus.transfer:
        dataset = data[TRANSFER + name]
        majority = _score_majority(probe, task, dataset.table)
        for view, logits in enumerate(probe.logits(dataset)):
            scored = probe.objective.score(logits, dataset.table)
            record = replace(_record(probe, task, view, scored, majority), data=name)
            if detectors:
                attempts = thresholds.on_other_file(detectors[view], logits, dataset.table)
                record = replace(record, threshold=attempts)
            records.append(record)
    return records


def score_on_models(
    probe: TargetProbe,
    task: EdgeTask,
    data: Datasets,
    home_logits: Sequence[Tensor],
    detectors: Sequence[Detector],
    others: Sequence[OtherModel],
    heads: Mapping[int, int],
    folds: CrossValidation | None,
    notes: Notes,
) -> list[Transfer]:
    """Score and judge each view on each other model, on the split that the run reports.

    With site=heads, `heads` has the head that the probe reads in each layer. With `folds`, their
    probes are tried in place of `probe`, which has learned from every target.
    """
    if not others:
        return []
    split, objective = task.reported_split, probe.objective
    at_home = [objective.score(logits, task.tables[split]) for logits in home_logits]
    if folds:
        majority = _score_majority_in_folds(probe, task, data["test"])
    else:
        majority = _score_majority(probe, task, task.tables[split])
    shown_attempt = "mapped" if task.settings.transfer.align == "procrustes" else "as_is"

    def model_record(
        number: int, view: int, attempts: Mapping[str, Scored], judgement: Judgement
    ) -> Transfer:
        shown = attempts.get(shown_attempt, attempts["as_is"])
        return replace(
            _record(probe, task, view, shown, majority),
            model=others[number].options.full_name,
            model_number=number,
            attempts=judgement.attempts,
            case=judgement.case,
            lead_interval=judgement.lead.ends,
        )

    records = []
    for number, other in enumerate(others):
        table = other.task.tables[split]
        recalibrated: dict[str, list[Detector]] = {}
        if folds:
            logits = _try_in_folds(folds, task, data["test"], other, notes)
        else:
            logits, recalibrated = _try_on_model(probe, task, data["train"], other, heads, notes)
        attempts_by_view = []
        for view in range(len(probe.views)):
            attempts = {name: objective.score(logits[name][view], table) for name in logits}
            attempts_by_view.append(attempts)

        judgements = judge_views(objective.headline, at_home, majority, attempts_by_view)
        for view, judgement in enumerate(judgements):
            record = model_record(number, view, attempts_by_view[view], judgement)
            if detectors:
                tried = {"as_is": detectors, **recalibrated}
                verdicts = thresholds.on_other_model(
                    {name: by_view[view] for name, by_view in tried.items()},
                    {name: by_view[view] for name, by_view in logits.items()},
                    table,
                    detectors[view].flagged(home_logits[view], task.tables[split]),
                )
                record = replace(record, threshold=verdicts)
            if folds and len(probe.views) > 1 and view == probe.best_view:
                chosen = {
                    name: objective.score(folds.at_chosen_views(by_view), table)
                    for name, by_view in logits.items()
                }
                home = objective.score(folds.chosen_logits, task.tables[split])
                (judged,) = judge_views(objective.headline, [home], majority, [chosen])
                unbiased = model_record(number, view, chosen, judged)
                record = replace(
                    record, at_layers_of_folds=replace(unbiased, layer=None, case=None)
                )
            records.append(record)
    return records


def _try_on_model(
    probe: TargetProbe,
    task: EdgeTask,
    home_train: Dataset[TargetTable],
    other: OtherModel,
    heads: Mapping[int, int],
    notes: Notes,
) -> tuple[dict[str, Sequence[Tensor]], dict[str, list[Detector]]]:
    """Return each attempt's logits for each view, and any thresholds that are set on this model.

    The model's features are open only meanwhile.
    """
    spans = pair_spans(home_train.table, other.task.tables["train"], _has_same_tokens(task, other))

    with other.task.open_datasets() as all_data:
        data = on_heads(all_data, task, heads)
        can_map = _check_enough_to_map(spans, task, notes)
        rotations = fit_rotations(home_train, data["train"], spans) if can_map else {}
        title = f"Refitting on {other.options.label}"
        # A property that has gone to another head is not lost, so the heads are chosen anew.
        new_heads = best_heads(score_heads(other.probe, other.task, all_data, notes))
        new_data = on_heads(all_data, task, new_heads)
        refitted = other.probe.clone().fit(new_data["train"], new_data["dev"], title=title)
        note_shortfalls(refitted.fits, notes)
        recalibrated = {
            "new_threshold": thresholds.calibrate(probe, data),
            "refitted": thresholds.calibrate(refitted, new_data),
        }
        split = task.reported_split
        return transfer(probe, refitted, data[split], rotations, new_data[split]), recalibrated


def _try_in_folds(
    folds: CrossValidation,
    task: EdgeTask,
    home_data: Dataset[TargetTable],
    other: OtherModel,
    notes: Notes,
) -> dict[str, Sequence[Tensor]]:
    """Return each attempt's out-of-fold logits for each view.

    Each fold has its own probe, map and refitted probe, none of which sees the fold's test part.
    """
    same_tokens = _has_same_tokens(task, other)
    home_folds = split_into_folds(home_data, task.corpus.folds)
    with other.task.open_datasets() as data:
        other_folds = split_into_folds(data["test"], task.corpus.folds)
        spans = [
            pair_spans(home.train_and_dev.table, fold.train_and_dev.table, same_tokens)
            for home, fold in zip(home_folds, other_folds, strict=True)
        ]
        can_map = _check_enough_to_map(min(spans, key=len), task, notes)

        logits_by_fold = []
        for number, (home, fold) in enumerate(zip(home_folds, other_folds, strict=True)):
            rotations = {}
            if can_map:
                rotations = fit_rotations(home.train_and_dev, fold.train_and_dev, spans[number])
            title = f"Refitting on {other.options.label}, fold {number + 1} of {len(home_folds)}"
            refitted = other.probe.clone().fit(fold.train, fold.dev, title=title)
            note_shortfalls(refitted.fits, notes)
            home_probe = folds.folds[number].probe
            logits_by_fold.append(transfer(home_probe, refitted, fold.test, rotations))

    test_rows = [fold.test_rows for fold in other_folds]
    return {
        attempt: join_views(test_rows, [logits[attempt] for logits in logits_by_fold])
        for attempt in logits_by_fold[0]
    }


def _has_same_tokens(task: EdgeTask, other: OtherModel) -> bool:
    """Return whether both models read the same token ids."""
    home_source, other_source = task.source, other.task.source
    assert isinstance(home_source, ModelSource) and isinstance(other_source, ModelSource)
    return home_source.sequences == other_source.sequences


def _check_enough_to_map(spans: PairedSpans, task: EdgeTask, notes: Notes) -> bool:
    """Return whether there are enough spans to fit a Procrustes map, and add a note if not."""
    if len(spans) > task.source.width:
        return True
    notes.add(
        "no_procrustes",
        f"train has {len(spans):,} vectors, and a Procrustes map needs more than the hidden size "
        f"of {task.source.width:,}. Probes are scored on other models without one.",
    )
    return False


def _score_majority_in_folds(
    probe: TargetProbe, task: EdgeTask, data: Dataset[TargetTable]
) -> Scored:
    """Score each fold's test part with the majority answer of its other targets."""
    folds = split_into_folds(data, task.corpus.folds)
    logits = []
    for fold in folds:
        answers = constant_answers(task.corpus, probe.objective, fold.train_and_dev.table)
        logits.append(answers["majority"].logits(fold.test.table))
    return probe.objective.score(join_folds([fold.test_rows for fold in folds], logits), data.table)


def _score_majority(probe: TargetProbe, task: EdgeTask, table: TargetTable) -> Scored:
    """Score train's majority answer on these targets."""
    majority = constant_answers(task.corpus, probe.objective, task.tables["train"])["majority"]
    return probe.objective.score(majority.logits(table), table)


def _record(
    probe: TargetProbe, task: EdgeTask, view: int, scored: Scored, majority: Scored
) -> Transfer:
    """Return the record of one view's scores, without saying on which file or model."""
    layers = probe.views[view].layers
    layer = None
    if task.settings.probe.is_per_layer:
        layer = first_layer_of(task.settings.part) + view
    elif len(layers) == 1:
        layer = layers[0]
    # A shift of the mean spoils the accuracy alone, so a ranking is shown beside it.
    ranking = [AUROC] if scored.table.outputs == 2 else []
    metrics = main_metrics(probe, scored, *ranking)
    return Transfer(
        layer=layer,
        is_best_on_dev=view == probe.best_view,
        targets=len(scored.table),
        metrics=scored.metrics(),
        intervals=scored.intervals(metrics),
        majority={metric.name: majority.value(metric) for metric in metrics},
    )
