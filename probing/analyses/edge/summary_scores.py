"""The single numbers that an edge probe's run has beyond those of every probe."""

from dataclasses import replace

from probing.analyses.edge.flagging_summary import threshold_scores
from probing.analyses.edge.optional_results import Conditional, Transfer
from probing.analyses.edge.result import EdgeResult, FittedEdgeProbe
from probing.analyses.probe.summary import site_name
from probing.runs import record
from probing.runs.record import Run
from probing.runs.scores import Score, scores_of

Selectivity = list[dict[str, float]]
"""For each probe of a run, and by split: the score on real labels minus that on random ones."""


def optional_scores(probe: FittedEdgeProbe) -> list[Score]:
    """Return a probe's penalty, codelengths, conditional gain and threshold, if it has them."""
    scores = []
    if probe.convex and probe.convex.penalty:
        scores.append(Score("convex", "penalty", probe.convex.penalty))
    if probe.mdl:
        for name, value in vars(probe.mdl).items():
            if isinstance(value, int | float):
                scores.append(Score("mdl", name, value, is_headline=name == "compression"))
    if probe.conditional:
        scores += conditional_scores(probe.conditional)
    return scores + threshold_scores(probe)


def conditional_scores(conditional: Conditional) -> list[Score]:
    """Return the losses and gains of a conditional probe."""
    return scores_of({"conditional": vars(conditional)}, headline="gain_bits")


def baseline_scores(result: EdgeResult) -> list[Score]:
    """Return the scores of the model-free baselines, under keys such as `majority/test/f1`."""
    scores = []
    for name, baseline in (result.baselines or {}).items():
        scores += scores_of(baseline.metrics, f"{name}/")
    return scores


def transfer_scores(result: EdgeResult, transfer: Transfer) -> list[Score]:
    """Return one probe's scores on another file or model, without their intervals."""
    site = site_name(result, transfer.layer)
    group = f"transfer/{transfer.name}"
    return [Score(group, name, value, site=site) for name, value in transfer.metrics.items()]


def chosen_transfer_scores(result: EdgeResult) -> list[Score]:
    """Return the scores of the probe that dev chose, on every other file and model."""
    chosen = [transfer.reported for transfer in result.transfer or () if transfer.is_best_on_dev]
    return [score for transfer in chosen for score in transfer_scores(result, transfer)]


def transfer_scores_by_site(result: EdgeResult) -> list[Score]:
    """Return the scores of every probe on every other file and model, with their intervals."""
    scores = []
    for transfer in result.transfer or ():
        for score in transfer_scores(result, transfer):
            scores.append(replace(score, interval=transfer.intervals.get(score.name)))
    return scores


def selectivity(run: Run[EdgeResult]) -> Selectivity:
    """Return the selectivity of a run on random labels, or nothing if the real run is missing.

    Selectivity needs both runs, so neither stores it. The real run is looked for in the same
    folder as this one.
    """
    control = run.result
    if not control.control_of:
        return []
    try:
        real = record.load(
            run.folder.with_name(f"{control.prefix}-{control.control_of}"), EdgeResult
        )
    except record.Damaged:  # The real run's own command reports this, and computes it again.
        return []
    if real is None:
        return []
    metric = control.plain_measure.name
    gaps = []
    for real_probe, control_probe in zip(real.result.probes, control.probes, strict=False):
        gaps.append(
            {
                split: (real_probe.metrics[split][metric] or 0) - (scores[metric] or 0)
                for split, scores in control_probe.metrics.items()
            }
        )
    return gaps
