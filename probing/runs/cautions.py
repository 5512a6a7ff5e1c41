"""The kinds of note that change what a score means, and so are shown beside it."""

from probing.runs.migrate import RETIRED_CAUTIONS

CAUTIONS = {
    "at_baseline": "are not shown to beat their baseline, so they support no finding",
    "at_text_baseline": "are not shown to beat their texts' lengths or words alone",
    "few_targets": "are scored on few independent examples, so only large differences can show",
    "one_class": "are scored on a split that holds only one label",
    "limit_dropped_labels": "lost labels to data.limit",
    "coarse_precision": "were told to use bf16, which blurs some models' vectors",
    "hit_step_cap": "stopped at a cap on steps, so their scores may be too low",
    "unplaced_targets": "have pairs of spans that fit no window, which count as misses",
    "no_test": "have no test split, so they report dev, which chose the probe and so flatters it",
    "dominant_type": "have random labels that one word type dominates, so selectivity says little",
    "no_punctuation": "found no punctuation to leave out of their tree scores",
    "unused_gpu": "ran on the CPU beside a GPU that PyTorch could not use",
    "maybe_trained_on": "may score a model on what it was trained on",
    "other_base": "revert a model to one that does not seem to be its base",
    "leaky_erasure": "erased a property only in part, so its use may go unseen",
    **RETIRED_CAUTIONS,
}
"""For each kind, how a report words it. The text follows a count such as "3 of 5 runs"."""
