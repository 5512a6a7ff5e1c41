"""Describe a finished structural probe."""

from dataclasses import replace

from probing.analyses.probe.summary import collect_scores, summarize_probes
from probing.analyses.tree.mistakes import errors_in
from probing.analyses.tree.result import DRAWING_FILE, TreeResult
from probing.metrics.metric import SPEARMAN
from probing.reporting.split_scores import split_scores_table
from probing.reporting.summary import Summary
from probing.runs.record import Run
from probing.runs.result import Method
from probing.runs.scores import scores_of


def summarize(run: Run[TreeResult]) -> Summary:
    """Return all that is shown or logged of the run."""
    result = run.result
    baselines = scores_of(result.chain_baseline, "chain_baseline/")
    shared = summarize_probes(run, collect_scores(result, baselines))
    predicted = "distances" if result.is_pairwise else "depths"
    if result.is_pairwise:
        meaning = "UUAS is the share of the tree's edges that the probe finds."
    else:
        meaning = "Root accuracy is the share of sentences whose root the probe finds."
    caption = (
        f"A structural probe is a linear map of the frozen model's activations. {meaning} The "
        "baseline links each word to the next."
    )
    metrics = [result.headline, SPEARMAN]
    scores = split_scores_table(result, metrics, "probe", result.data.targets, caption)
    explanation = (
        f"Spearman is the rank correlation with the true {predicted}, "
        "in sentences of 5 to 50 words. Punctuation is found by its "
        f"{result.scoring.punctuation.upper()} tag, or by its characters if no word has such a "
        f"tag. {DRAWING_FILE} in the run's folder shows a few predictions."
    )
    method = Method(
        f"Structural probes of rank {result.config.task.rank} read the dependency trees",
        ("hewitt2019structural",),
    )
    return replace(
        shared,
        display=[scores, explanation, *shared.display],
        media={"trees": DRAWING_FILE},
        methods=[method, *shared.methods],
        errors_in=errors_in,
    )
