"""The dry run of an edge probe: its labels, its majority baseline and its cost."""

from probing.analyses.analysis import Inputs
from probing.analyses.edge.baselines import constant_answers
from probing.analyses.edge.calibration import CALIBRATION
from probing.analyses.edge.estimator import EdgeTask, make_probe, place_targets
from probing.analyses.edge.result import EdgeSetup
from probing.analyses.probe.preview import (
    CostEstimate,
    estimate,
    print_corpus,
    print_tokens_and_cost,
)
from probing.data.corpus import Corpus
from probing.errors import quoted
from probing.metrics.metric import ACCURACY
from probing.metrics.units import Quantity
from probing.probes.objectives import Numbers, Objective
from probing.terminal import print_table, results

_LABELS_SHOWN = 60


def estimate_run(inputs: Inputs[EdgeSetup, Corpus]) -> CostEstimate:
    """Estimate the run's time and disk space."""
    task = place_targets(inputs)
    return estimate(task, make_probe(task, inputs.build), _count_fits(inputs))


def print_preview(inputs: Inputs[EdgeSetup, Corpus]) -> None:
    """Print the page of `probing.check`."""
    corpus = inputs.corpus
    task = place_targets(inputs)
    probe = make_probe(task, inputs.build)
    spans = "a span of words" if corpus.spans == 1 else "a pair of spans"
    target = {0: spans, 1: "a whole text", 2: "a pair of texts"}[corpus.texts]
    if isinstance(probe.objective, Numbers):
        mean, deviation = probe.objective.units
        print_corpus(corpus, f"The probe predicts a number for each target, which is {target}.")
        results.say(
            f"\nIn train, the mean is {mean:.6g} and the standard deviation {deviation:.6g}."
        )
    else:
        labels = "several labels" if corpus.multi_label else "one label"
        print_corpus(corpus, f"The probe predicts {labels} for each target, which is {target}.")
        _print_labels(corpus)
        _print_majority_baseline(task, probe.objective)
    print_tokens_and_cost(task, probe, _count_fits(inputs))


def _count_fits(inputs: Inputs[EdgeSetup, Corpus]) -> float:
    """Return how many fits on all of train the run is worth. An MDL prefix costs its share."""
    if inputs.setup.mdl:
        return sum(inputs.setup.mdl.cuts) / inputs.setup.mdl.cuts[-1]
    return 1 + len(inputs.corpus.folds)


def _print_labels(corpus: Corpus) -> None:
    """Print how often each of the most frequent labels occurs in each split."""
    counts = corpus.label_counts
    ranked = sorted(corpus.all_labels, key=lambda label: -counts["train"][label])
    shown = f"the {_LABELS_SHOWN} commonest" if len(ranked) > _LABELS_SHOWN else "they"
    results.say(f"\nTrain has {len(corpus.labels):,} labels. This is how often {shown} occur:")
    rows = []
    for label in ranked[:_LABELS_SHOWN]:
        by_split = [f"{split_counts[label]:,}" for split_counts in counts.values()]
        rows.append([label, *by_split, "yes" if corpus.task.scores(label) else "no"])
    print_table(["label", *counts, "counts in F1"], rows)


def _print_majority_baseline(task: EdgeTask, objective: Objective) -> None:
    majority = constant_answers(task.corpus, objective, task.tables["train"])["majority"]
    results.say(
        f"\nA probe must beat the baseline of always answering {quoted(majority.labels, 200)}:"
    )
    metrics = dict.fromkeys((objective.headline, ACCURACY))
    for split in task.corpus.splits:
        if split in ("train", CALIBRATION):
            continue
        table = task.tables[split]
        scored = objective.score(majority.logits(table), table)
        scores = [
            f"{metric.title} {Quantity.of(metric).amount(scored.value(metric))}"
            for metric in metrics
        ]
        results.print(f"  {split}: {', '.join(scores)}")
