"""Print the dry run."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np
import torch

from probing.data.corpus import Corpus
from probing.encoder.store import readable_size
from probing.errors import quoted
from probing.preview.estimate import estimate
from probing.runs.edge.plan import EdgePlan
from probing.runs.inputs import RunInputs
from probing.runs.tree.plan import TreePlan
from probing.terminal import print_table, results, shown_time

_LABELS_SHOWN = 60
_TARGETS_SHOWN = 5


def print_preview(inputs: RunInputs) -> None:
    corpus = inputs.corpus
    plan = TreePlan(inputs) if corpus.task.is_tree else EdgePlan(inputs)
    kind = "several labels" if corpus.multi_label else "one label"
    shape = f"{corpus.spans} span(s) and {kind} for a target"
    results.print(f"\nTask: {corpus.task.name}; {'whole trees' if corpus.task.is_tree else shape}")
    results.print(f"Corpus: {corpus.origin.description}")
    _print_counts(corpus)
    if isinstance(plan, TreePlan):
        _print_chain_baseline(plan)
    else:
        _print_labels(corpus)
        _print_majority_baseline(plan)
    _print_targets(plan)
    _print_cost(plan)


def _print_chain_baseline(plan: TreePlan) -> None:
    results.print("Baseline, a linear chain:")
    for name, scorer in plan.scorers().items():
        counts = scorer.chain().counts
        correct, targets = sum(counts["correct"]), sum(counts["targets"])
        results.print(f"  {name}: {scorer.headline} {correct:,} / {targets:,}")


def _print_counts(corpus: Corpus) -> None:
    rows = []
    for name, split in corpus.splits.items():
        counts = [split.sentences, len(split.examples), split.targets]
        shared = [
            f"{corpus.overlap(name, other):,}" if other != name else "-"
            for other in ("train", "dev")
        ]
        rows.append([name, *(f"{count:,}" for count in counts), *shared])
    print_table(
        ["split", "sentences", "records", "targets", "overlap with train", "with dev"], rows
    )


def _print_labels(corpus: Corpus) -> None:
    counts = corpus.label_counts
    ranked = sorted(corpus.all_labels, key=lambda label: -counts["train"][label])
    more = f"; the {_LABELS_SHOWN} most frequent" if len(ranked) > _LABELS_SHOWN else ""
    results.print(f"{len(corpus.labels):,} labels in train{more}:")
    rows = [
        [
            label,
            *(f"{of[label]:,}" for of in counts.values()),
            "yes" if corpus.task.scores(label) else "no",
        ]
        for label in ranked[:_LABELS_SHOWN]
    ]
    print_table(["label", *counts, "in F1"], rows)


def _print_majority_baseline(plan: EdgePlan) -> None:
    """The same answer for every target, scored as a probe's would be."""
    corpus, train = plan.inputs.corpus, plan.tables["train"]
    shares = train.gold.sum(axis=0)[: train.outputs] / len(train)
    chosen = shares >= 0.5 if corpus.multi_label else np.arange(len(shares)) == shares.argmax()
    names = [label for label, on in zip(corpus.labels, chosen, strict=True) if on]
    results.print(f"Majority baseline, always {quoted(names, 200)}:")
    for name, table in plan.tables.items():
        if name != "train":
            logits = torch.from_numpy(np.where(chosen, 1.0, -1.0)).float().expand(len(table), -1)
            scores = plan.scorer.score(logits, table).metrics()
            results.print(f"  {name}: F1 {scores['f1']:.4f}, accuracy {scores['accuracy']:.4f}")


def _print_targets(plan: EdgePlan | TreePlan) -> None:
    table, sequences = plan.tables["train"], plan.request.sequences
    examples = plan.inputs.corpus.splits["train"].examples
    targets = [(example, target) for example in examples for target in example.targets]
    starts = [0, *accumulate(map(len, sequences))]
    results.print("\nSome training targets, and the pieces that the probe would read:")
    for index in table.placed[:: max(1, len(table.placed) // _TARGETS_SHOWN)][:_TARGETS_SHOWN]:
        example, target = targets[index]
        results.print(f"  {quoted(' '.join(example.words), 90)}")
        results.print(f"    label {', '.join(target.labels) or '(none)'}")
        for (first, end), (start, stop) in zip(target.spans, table.spans[index], strict=False):
            at = bisect_right(starts, start) - 1
            ids = sequences[at][start - starts[at] : stop - starts[at]]
            pieces = plan.aligner.tokenizer.convert_ids_to_tokens(list(ids))
            words = quoted(" ".join(example.words[first:end]))
            results.print(f"    [{first}, {end}) {words} -> {quoted(pieces, 120)}")


def _print_cost(plan: EdgePlan | TreePlan) -> None:
    cost, budget = estimate(plan), readable_size(plan.store.budget())
    results.print(
        f"\nEncoder: {plan.request.encoder_name}; {len(plan.request.layers)} layer(s) read"
    )
    results.print(
        f"Disk: {readable_size(cost.total_bytes)} of features, of which "
        f"{readable_size(cost.new_bytes)} are not stored yet; the budget is {budget}."
    )
    if not cost.fits_budget:
        results.print("They do not fit, so the encoder would run at every step.", style="yellow")
    results.print(
        f"Time, roughly: {shown_time(cost.encoding_seconds)} to encode {cost.new_pieces:,} pieces, "
        f"and {shown_time(cost.training_seconds)} to train. Nothing was trained now."
    )
