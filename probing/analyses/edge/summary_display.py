"""The tables and sentences that the terminal and a notebook show of an edge probe's run."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from statistics import fmean

from probing.analyses.edge import flagging_summary
from probing.analyses.edge.optional_results import ATTEMPTS, Case
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_ending import GAIN, given_layer
from probing.analyses.edge.summary_scores import Selectivity
from probing.errors import quoted
from probing.metrics.loss_data import Level
from probing.metrics.metric import ACCURACY, F1, F1_ALL_LABELS, PRECISION, RECALL, Metric
from probing.metrics.outcomes import (
    AUROC,
    BALANCED_ACCURACY,
    HEADLINES,
    MCC,
    OF_NUMBERS,
    PAIR_ACCURACY,
)
from probing.metrics.units import Quantity
from probing.reporting.content import listed
from probing.reporting.curves import draw_curve
from probing.reporting.split_scores import split_scores_table
from probing.reporting.table import Cell, Table, text_table

Parts = Iterator[Table | str]

_LONGEST_LABEL_LIST = 70  # Characters.
_BASELINES = {
    "majority": "commonest label",
    "commonest_scored": "commonest scored label",
    "length": "text length alone",
}
_CASE_MEANINGS = {
    Case.KEPT: "the old probe still works",
    Case.MOVED: "it works again after the map",
    Case.RESHAPED: "only a refitted probe works",
    Case.MOVED_OR_RESHAPED: "a refitted probe works",
    Case.WEAKENED: "even a refitted probe does worse",
    Case.LOST: "even a refitted probe loses over half of the lead over the baseline",
    Case.GAINED: "a refitted probe does better",
    Case.ABSENT: "neither model beats the baseline",
    Case.OPEN: "the data are too few to tell",
}


def describe(result: EdgeResult, layers: Iterable[Table | str], selectivity: Selectivity) -> Parts:
    """Yield the scores beside their baselines, and then whatever else the run was asked for.

    `layers` is what every probe shows of its layers. Each function that is called here yields
    nothing for a run that lacks its part.
    """
    metrics, targets = _shown_metrics(result), result.data.targets
    yield split_scores_table(result, metrics, "probe", targets, _scores_caption(result))
    yield from _describe_f1(result)
    yield from _describe_penalty(result)
    yield from _describe_text_baselines(result)
    yield from _describe_folds(result)
    yield from layers
    yield from _describe_other_files(result)
    yield from _describe_other_models(result)
    yield from flagging_summary.describe(result)
    yield from _describe_neurons(result)
    yield from _describe_code(result)
    yield from _describe_conditional(result)
    yield from _describe_selectivity(result, selectivity)


def level_texts(level: Level) -> tuple[str, str]:
    """Return a level's surplus description length and sample complexity, with `>` before a bound.

    >>> level_texts(Level(0.05, 84.2, True, 1000, False))
    ('> 84', '1,000')
    """
    surplus, complexity = f"{level.surplus_bits:,.0f}", f"{level.sample_complexity:,}"
    return (
        f"> {surplus}" if level.surplus_is_bound else surplus,
        f"> {complexity}" if level.complexity_is_bound else complexity,
    )


def _shown_metrics(result: EdgeResult) -> list[Metric]:
    """Return the metrics that suit the task and that every split has, with the headline first."""
    has_unscored_labels = len(result.scoring.labels) < len(result.per_label["dev"])
    metrics = [] if result.headline is F1 else [result.headline]
    if result.convex and result.loss == "softmax" and not has_unscored_labels:
        metrics += [ACCURACY, BALANCED_ACCURACY, MCC, AUROC]  # F1 would repeat the accuracy.
    else:
        metrics += [F1, PRECISION, RECALL, ACCURACY]
        if has_unscored_labels:
            metrics.append(F1_ALL_LABELS)
        if result.data.texts:
            metrics += [BALANCED_ACCURACY, AUROC]
    metrics += [PAIR_ACCURACY, *OF_NUMBERS]
    return [
        metric
        for metric in dict.fromkeys(metrics)
        if all(metric.name in scores for scores in result.metrics.values())
    ]


def _scores_caption(result: EdgeResult) -> str:
    """Say what a probe is, and what its baseline does."""
    opening = "A probe is a small model that is trained on the frozen model's activations."
    majority = (result.baselines or {}).get("majority")
    if majority is None:
        return opening
    if result.is_regression:
        return f"{opening} The baseline always predicts the mean."
    answer = listed([quoted(label, _LONGEST_LABEL_LIST) for label in majority.labels or ()])
    return (
        f"{opening} The baseline always gives the commonest answer, which is "
        f"{answer or 'no label'}. The training data have {len(result.data.labels):,} labels."
    )


def _describe_f1(result: EdgeResult) -> Parts:
    """Say which labels F1 leaves out, or why the table lacks F1."""
    labels, scored_labels = list(result.per_label["dev"]), result.scoring.labels
    if result.headline is F1 and F1 not in _shown_metrics(result):
        yield "Each prediction is exactly one label, so F1 equals accuracy."
    unscored_labels = [label for label in labels if label not in scored_labels]
    if unscored_labels:
        left_out = quoted(unscored_labels, _LONGEST_LABEL_LIST)
        yield f"F1 covers {len(scored_labels)} of the {len(labels)} labels, without {left_out}."


def _describe_text_baselines(result: EdgeResult) -> Parts:
    """Show the probe's lead over every baseline, if some of them learn from the text."""
    if not result.rivals():
        return
    split, metric = result.split, result.headline
    quantity = Quantity.of(metric, f"{split} {metric.title}")
    probe_score = result.metrics[split].get(metric.name)
    rows = []
    for name, baseline in (result.baselines or {}).items():
        title = _BASELINES.get(name, name.replace("_", " "))
        if name == "majority" and result.is_regression:
            title = "mean"
        score = baseline.metrics[split].get(metric.name)
        lead = None if probe_score is None or score is None else probe_score - score
        interval = quantity.ends(baseline.gap_intervals[split].get(metric.name), signed=True)
        rows.append([title, quantity.number(score), quantity.number(lead, signed=True), interval])
    lead_heading = Quantity("the probe's lead", quantity.change_unit).heading
    header = ["baseline", quantity.heading, lead_heading, "95% interval"]
    yield text_table("baselines", header, rows, "What can be scored without the model:")


def _describe_penalty(result: EdgeResult) -> Parts:
    """Say which penalty a convex probe has."""
    head, solved = result.config.convex_head, result.convex
    if head and solved and solved.penalty:
        sentence = f"The probe is regularised with {head.penalty_key}={solved.penalty:g}"
        if len(solved.penalties) > 1:
            sentence += f", the best of {len(solved.penalties)} values on dev"
        yield f"{sentence}."


def _describe_folds(result: EdgeResult) -> Parts:
    """Show each fold's score and choices, and how far the folds agree on their neurons."""
    if not result.folds:
        return
    quantity = Quantity.of(result.headline)
    rows = [
        [
            str(number),
            quantity.number(fold.metrics.get(result.headline.name)),
            _layer_text(fold.layer),
            f"{fold.convex.penalty:g}" if fold.convex and fold.convex.penalty else "-",
            f"{fold.targets:,}",
        ]
        for number, fold in enumerate(result.folds)
    ]
    caption = (
        f"The test scores cover the whole file, by cross-validation in {len(result.folds)} folds. "
        "Each fold chose its own layer and regularisation. Dev chose the probe that is saved."
    )
    header = ["fold", quantity.heading, "layer", "regularisation", "predictions"]
    yield text_table("folds", header, rows, caption)

    neuron_sets = [
        set(fold.convex.neurons) for fold in result.folds if fold.convex and fold.convex.neurons
    ]
    if neuron_sets:
        overlap = fmean(len(a & b) / len(a) for a, b in combinations(neuron_sets, 2))
        chance = len(neuron_sets[0]) / result.neurons.curves[-1].size if result.neurons else 0
        yield (
            f"On average, two folds choose {overlap:.0%} of the same neurons. Chance would give "
            f"{chance:.0%}."
        )


def _describe_other_files(result: EdgeResult) -> Parts:
    """Show each probe's scores on each file of `transfer.data`."""
    for file_name, transfers in result.on_file().items():
        majority = transfers[0].majority
        quantities = {name: Quantity.of(HEADLINES[name]) for name in majority}
        (main_name, main), *others = quantities.items()
        scores = [transfer.metrics.get(main_name) for transfer in transfers]
        intervals = [transfer.intervals.get(main_name) for transfer in transfers]
        curve = draw_curve(main, scores, intervals)
        rows: list[list[str | Cell]] = []
        for transfer, score, interval, dot in zip(
            transfers, scores, intervals, curve.cells, strict=True
        ):
            layer = _layer_text(transfer.layer)
            if transfer.is_best_on_dev and len(transfers) > 1:
                layer = f"*{layer}"
            further = [quantity.number(transfer.metrics.get(name)) for name, quantity in others]
            rows.append([layer, main.number(score), main.ends(interval), dot, *further])
        baseline = listed(
            [f"{each.title} {each.amount(majority[name])}" for name, each in quantities.items()]
        )
        caption = (
            f"The same probes on {file_name}, which has {transfers[0].targets:,} predictions to "
            f"make. The baseline has {baseline}. {curve.legend}"
        )
        header = ["layer", main.heading, "95% interval", curve.heading]
        header += [quantity.heading for _, quantity in others]
        yield text_table("transfer", header, rows, caption)


def _describe_other_models(result: EdgeResult) -> Parts:
    """Show each probe's scores on each of `transfer.models`, and what became of the property."""
    split, metric = result.split, result.headline
    quantity = Quantity.of(metric, f"{split} {metric.title}")
    shows_cases = not result.is_generated  # Generated text supports no conclusion about a model.
    for number, other in enumerate(result.transfer_models or ()):
        transfers = result.on_model(number)
        attempts = transfers[0].attempts or {}
        header = ["layer", "on its own model", *(ATTEMPTS[name] for name in attempts)]
        if shows_cases:
            header.append("the information is")
        rows = []
        for transfer, probe in zip(transfers, result.probes, strict=True):
            row = [_layer_text(transfer.layer), quantity.number(probe.metrics[split][metric.name])]
            for attempt in (transfer.attempts or {}).values():
                row.append(quantity.number(attempt.metrics[metric.name]))
            if shows_cases:
                row.append(str(transfer.case))
            rows.append(row)
        caption = f"The {quantity.heading} of each probe on {other.options.label}."
        if "mapped" in attempts:
            caption += " The map rotates that model's activations onto this one's."
        yield text_table("transfer", header, rows, caption)
        if shows_cases:
            cases = {transfer.case for transfer in transfers}
            yield " ".join(
                f"{case.capitalize()} means that {meaning}."
                for case, meaning in _CASE_MEANINGS.items()
                if case in cases
            )


def _describe_neurons(result: EdgeResult) -> Parts:
    """Show the scores of probes that read only some coordinates."""
    neurons = result.neurons
    if neurons is None:
        return
    quantity = Quantity.of(HEADLINES[neurons.metric])
    rows = [
        [f"{point.size:,}", *map(quantity.number, (point.top, point.bottom, point.random))]
        for point in neurons.curves
    ]
    header = ["neurons", "best ranked", "worst ranked", f"random (mean of {neurons.random_sets})"]
    caption = f"The {result.split} {quantity.heading} of probes that read only some neurons:"
    yield text_table("neurons", header, rows, caption)


def _describe_code(result: EdgeResult) -> Parts:
    """Give the lengths of the online code, and what its loss-data curve says."""
    code = result.mdl
    if code is None:
        return
    lengths = {
        "with the probe": code.codelength_bits,
        "  of that, the cost of learning": code.model_bits,
        "  of that, what a trained probe still needs": code.data_bits,
        "with the labels' frequencies alone": code.label_frequency_bits,
        "with all labels equally likely": code.uniform_bits,
    }
    caption = (
        "The codelength is the size of the training labels, if a probe that learns as it goes "
        "compresses them. It is short if they are easy to learn. Compression is the last row "
        f"divided by the first. The scores above are of a {result.loss} probe with the lowest dev "
        "loss."
    )
    rows = [[name, f"{bits:,.0f}"] for name, bits in lengths.items()]
    yield text_table("code", ["labels sent", "codelength (bits)"], rows, caption)
    if code.loss_data:
        rows = [[f"{level.epsilon:g}", *level_texts(level)] for level in code.loss_data.levels]
        header = [
            "loss (bits per prediction)",
            "surplus description length (bits)",
            "sample complexity (examples)",
        ]
        caption = "What it costs to reach a loss. A > marks a cost that is only a lower bound."
        yield text_table("loss_data", header, rows, caption)


def _describe_conditional(result: EdgeResult) -> Parts:
    """Give the losses behind the gain that the probed layer adds to the given one."""
    conditional = result.conditional
    if conditional:
        yield (
            f"The loss is {GAIN.amount(conditional.given_bits)} from {given_layer(result)} alone, "
            f"and {GAIN.number(conditional.bits)} with the probed layer too. As a control, a "
            f"second copy of {given_layer(result)} gains {GAIN.number(conditional.copy_gain_bits)}."
        )


def _describe_selectivity(result: EdgeResult, selectivity: Selectivity) -> Parts:
    """Give the selectivity of a run on random labels, or say how to get it."""
    quantity = Quantity.of(result.plain_measure)
    meaning = f"Selectivity is the {quantity.title} on the real labels minus that on random ones."
    if result.control_of and not selectivity:
        yield f"{meaning} To get it, run this with control=none, and then repeat this command."
    if not selectivity:
        return
    rows = [
        [
            str(layer) if result.layers else str(result.mode),
            *(quantity.number(gap, signed=True) for gap in gaps.values()),
        ]
        for layer, gaps in enumerate(selectivity, result.first_layer)
    ]
    header = ["layer", *(Quantity(split, quantity.change_unit).heading for split in selectivity[0])]
    yield text_table("selectivity", header, rows, meaning)


def _layer_text(layer: int | None) -> str:
    return "-" if layer is None else str(layer)
