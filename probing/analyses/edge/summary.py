"""What the terminal shows of an edge probe's result."""

from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING

from probing.analyses.edge.optional_results import Case
from probing.errors import quoted
from probing.metrics.metric import ACCURACY, F1, F1_ALL_LABELS, PRECISION, RECALL, Metric
from probing.metrics.outcomes import (
    AUROC,
    BALANCED_ACCURACY,
    HEADLINES,
    MCC,
    OF_NUMBERS,
    PAIR_ACCURACY,
)
from probing.terminal import print_table, results, shown_bars, shown_interval, shown_score

if TYPE_CHECKING:
    from probing.analyses.edge.result import EdgeResult


def print_scores(result: "EdgeResult") -> None:
    """The scores beside their baselines, then whatever else the run was asked for."""
    result.print_metrics(_shown_metrics(result), "probe", result.data.targets)
    _print_labels(result)
    _print_rivals(result)
    if (head := result.config.convex_head) and result.convex and result.convex.penalty:
        solved = result.convex
        among = f", which dev chose of {len(solved.penalties)}" * (len(solved.penalties) > 1)
        results.print(f"The penalty is {head.penalty_key}={solved.penalty:g}{among}.")
    _print_folds(result)
    result.print_layers()
    _print_transfer(result)
    _print_other_models(result)
    _print_neurons(result)
    if result.mdl:
        results.print(result.mdl.summary(result.loss))
    if result.mdl and (curve := result.mdl.loss_data):
        header = ["bits a target", "surplus description length", "sample complexity"]
        print_table(header, [[f"{level.epsilon:g}", *level.shown()] for level in curve.levels])
    elif result.mdl:
        results.print("force=true adds the loss-data curve to this older run.")
    if found := result.conditional:
        results.print(
            f"A target costs {found.given_bits:.4f} bits from what is given, and {found.bits:.4f} "
            f"with the layer: a gain of {found.gain_bits:.4f} "
            f"({shown_interval(found.gain_interval)}). "
            f"A copy of what is given gains {found.copy_gain_bits:.4f}."
        )


def _shown_metrics(result: "EdgeResult") -> list[Metric]:
    has_unscored = len(result.scoring.labels) < len(result.per_label["dev"])
    usual = [F1, PRECISION, RECALL, ACCURACY, *[F1_ALL_LABELS] * has_unscored]
    if result.loss == "softmax" and not has_unscored and result.convex:
        usual = [ACCURACY, BALANCED_ACCURACY, MCC, AUROC]  # F1 would repeat the accuracy.
    elif result.data.texts:
        usual += [BALANCED_ACCURACY, AUROC]
    own = [result.headline] * (result.headline is not F1)
    shown = dict.fromkeys([*own, *usual, PAIR_ACCURACY, *OF_NUMBERS])
    return [metric for metric in shown if all(metric.name in x for x in result.metrics.values())]


def _print_labels(result: "EdgeResult") -> None:
    labels, scored = list(result.per_label["dev"]), result.scoring.labels
    if labels and (majority := (result.baselines or {}).get("majority")):
        answer = quoted(majority.labels, 70)
        results.print(f"Train has {len(result.data.labels):,} labels; the majority is {answer}.")
    if left_out := [label for label in labels if label not in scored]:
        results.print(
            f"F1 covers {len(scored)} of {len(labels)} labels, not {quoted(left_out, 70)}"
        )


def _print_rivals(result: "EdgeResult") -> None:
    if not result.rivals():
        return
    split, metric, rows = result.split, result.headline, []
    for name, rival in (result.baselines or {}).items():
        own, theirs = (x[split].get(metric.name) for x in (result.metrics, rival.metrics))
        lead = "-" if own is None or theirs is None else f"{own - theirs:+.4f}"
        ends = shown_interval(rival.gap_intervals[split].get(metric.name))
        title = "mean" if name == "majority" and result.scoring.units else name.replace("_", " ")
        rows.append([title, shown_score(theirs), lead, ends])
    print_table(["baseline", f"{split} {metric.title}", "the probe's lead", "95%, paired"], rows)


def _print_folds(result: "EdgeResult") -> None:
    if not result.folds:
        return
    results.print(
        f"Test is the whole file, scored in {len(result.folds)} folds that each made their own "
        "choices. Dev chose the probe that is kept."
    )
    rows = [
        [
            str(number),
            shown_score(fold.metrics.get(result.headline.name)),
            "-" if fold.layer is None else str(fold.layer),
            f"{fold.convex.penalty:g}" if fold.convex and fold.convex.penalty else "-",
            f"{fold.targets:,}",
        ]
        for number, fold in enumerate(result.folds)
    ]
    print_table(["fold", result.headline.title, "layer", "penalty", "targets"], rows)
    if sets := [set(x.convex.neurons) for x in result.folds if x.convex and x.convex.neurons]:
        shared = fmean(len(a & b) / len(a) for a, b in combinations(sets, 2))
        chance = len(sets[0]) / result.neurons.curves[-1].size if result.neurons else 0
        results.print(f"Two folds share {shared:.0%} of their neurons; by chance, {chance:.0%}.")


def _print_transfer(result: "EdgeResult") -> None:
    for name, own in result.on_file().items():
        metrics = [HEADLINES[key] for key in own[0].majority]
        key = metrics[0].name
        trivial = ", ".join(
            f"{x.title} {shown_score(own[0].majority.get(x.name))}" for x in metrics
        )
        results.print(
            f"Transfer to {name} ({own[0].targets:,} targets; the baseline has {trivial}):"
        )
        bars = shown_bars([x.metrics.get(key) for x in own], own[0].majority.get(key))
        rows = [
            [
                f"{'-' if x.layer is None else x.layer}" + " (chosen)" * x.is_best_on_dev,
                *(shown_score(x.metrics.get(metric.name)) for metric in metrics),
                shown_interval(x.intervals.get(key)),
                bar,
            ]
            for x, bar in zip(own, bars, strict=True)
        ]
        print_table(["layer", *(x.title for x in metrics), f"{metrics[0].title}, 95%", ""], rows)


def _print_other_models(result: "EdgeResult") -> None:
    key = result.headline.name
    for number, other in enumerate(result.transfer_models or ()):
        results.print(
            f"The probe on {other.options.label}, {result.split} {result.headline.title}:"
        )
        entries = result.on_model(number)
        rows = [
            [
                f"{'-' if x.layer is None else x.layer}",
                shown_score(probe.metrics[result.split][key]),
                *(shown_score(attempt.metrics[key]) for attempt in (x.attempts or {}).values()),
                str(x.case),
            ]
            for x, probe in zip(entries, result.probes, strict=True)
        ]
        attempts = (name.replace("_", " ") for name in entries[0].attempts or ())
        header = ["layer", "at home", *attempts, "the property is"]
        if result.is_generated:  # Generated text supports no conclusion about a model.
            print_table(header[:-1], [row[:-1] for row in rows])
            continue
        print_table(header, rows)
        if any(entry.case is Case.OPEN for entry in entries):
            results.print("At the undecided layers, the data are too few to tell.")


def _print_neurons(result: "EdgeResult") -> None:
    if neurons := result.neurons:
        results.print(f"Probes on some neurons alone, {result.split} {neurons.metric}:")
        rows = [
            [f"{x.size:,}", *map(shown_score, (x.top, x.bottom, x.random))] for x in neurons.curves
        ]
        print_table(["neurons", "top", "bottom", f"random, mean of {neurons.random_sets}"], rows)
