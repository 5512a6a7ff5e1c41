"""The tables of an edge probe's run that become CSV files and W&B tables."""

from typing import Any

from probing.analyses.edge.optional_results import Block, Transfer
from probing.analyses.edge.result import EdgeResult
from probing.metrics.metric import ACCURACY, F1, LOSS
from probing.reporting.table import Row, Table
from probing.runs.result import as_record
from probing.runs.scores import interval_columns


def exported_tables(result: EdgeResult) -> list[Table]:
    """Return the tables that only edge probes have. Those that do not apply are empty."""
    blocks: list[Row] = []
    levels: list[Row] = []
    for probe in result.probes:
        if probe.mdl is None:
            continue
        layer = {} if probe.layer is None else {"layer": probe.layer}
        blocks += [layer | block_row(block) for block in probe.mdl.blocks]
        if probe.mdl.loss_data:
            levels += [layer | as_record(level) for level in probe.mdl.loss_data.levels]
    return [
        Table("per_label", values=_label_rows(result)),
        Table("mdl_blocks", values=blocks),
        Table("transfer", values=[transfer_row(transfer) for transfer in result.transfer or ()]),
        Table("folds", values=_fold_rows(result)),
        Table("loss_data", values=levels),
        Table("neurons", values=as_record(result.neurons.curves) if result.neurons else []),
    ]


def block_row(block: Block) -> dict[str, Any]:
    """Return the row of one block of an online code."""
    dev_scores = block.dev or {}
    return {
        "seen_sentences": block.seen_sentences,
        "targets": block.targets,
        "bits": block.bits,
        "bits_per_target": block.bits_per_target,
        **{f"dev/{metric.name}": dev_scores.get(metric.name) for metric in (F1, ACCURACY, LOSS)},
    }


def transfer_row(transfer: Transfer) -> dict[str, Any]:
    """Return the row of one probe on one other file or model."""
    row: dict[str, Any] = {"data": transfer.data} if transfer.data else {"model": transfer.model}
    row |= {"layer": transfer.layer, "is_best_on_dev": transfer.is_best_on_dev, **transfer.metrics}
    for name, interval in transfer.intervals.items():
        row |= interval_columns(name, interval)
    row |= {f"baseline_{name}": score for name, score in transfer.majority.items()}
    for name, attempt in (transfer.attempts or {}).items():
        row |= {"case": str(transfer.case), f"{name}_gap": attempt.gap}
        row |= interval_columns(f"{name}_gap", attempt.gap_interval)
    return row


def _label_rows(result: EdgeResult) -> list[Row]:
    """Return a row for each label on each split."""
    scored_labels = set(result.scoring.labels)
    return [
        {"split": split, "label": label, "scored": label in scored_labels, **vars(scores)}
        for split, labels in result.per_label.items()
        for label, scores in labels.items()
    ]


def _fold_rows(result: EdgeResult) -> list[Row]:
    """Return a row for each fold of a cross-validated run."""
    return [
        {
            "layer": fold.layer,
            "penalty": fold.convex.penalty if fold.convex else None,
            "targets": fold.targets,
            **fold.metrics,
        }
        for fold in result.folds or ()
    ]
