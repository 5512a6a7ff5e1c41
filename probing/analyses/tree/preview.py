"""The dry run of a structural probe: its baseline and its cost."""

from probing.analyses.analysis import Inputs
from probing.analyses.probe.preview import (
    CostEstimate,
    estimate,
    print_corpus,
    print_tokens_and_cost,
)
from probing.analyses.tree.estimator import make_probe, place_trees
from probing.analyses.tree.result import TreeSetup
from probing.analyses.tree.scoring import held_out_scorers
from probing.data.corpus import Corpus
from probing.metrics.units import Quantity
from probing.terminal import results


def estimate_run(inputs: Inputs[TreeSetup, Corpus]) -> CostEstimate:
    """Estimate the run's time and disk space."""
    task = place_trees(inputs)
    return estimate(task, make_probe(task, inputs.setup))


def print_preview(inputs: Inputs[TreeSetup, Corpus]) -> None:
    """Print the page of `probing.check`."""
    task = place_trees(inputs)
    print_corpus(inputs.corpus, "The probe predicts the shape of each sentence's dependency tree.")
    results.say("\nA probe must beat the baseline of linking each word to the next:")
    for split, scorer in held_out_scorers(inputs.corpus, inputs.setup.is_pairwise).items():
        counts = scorer.chain().counts
        correct, targets = sum(counts["correct"]), sum(counts["targets"])
        score = Quantity.of(scorer.headline).amount(correct / targets if targets else None)
        results.print(f"  {split}: {scorer.headline.title} {score} ({correct:,} of {targets:,})")
    print_tokens_and_cost(task, make_probe(task, inputs.setup))
