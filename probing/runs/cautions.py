"""The kinds of note that change what a score means, and so are shown beside it."""

from probing.runs.migrate import RETIRED_CAUTIONS

CAUTIONS = {
    "at_baseline": (
        "The score is not shown to beat its baseline, so it supports no finding.",
        "Check the labels, and give more examples if you can.",
    ),
    "at_text_baseline": (
        "The probe is not shown to beat a guess from the texts' lengths or words alone.",
        "Before you credit the model, test it on texts whose words do not give the label away.",
    ),
    "few_targets": (
        "Few independent examples were scored, so only large differences can show.",
        "Give more examples, or raise the limit on their number.",
    ),
    "one_class": (
        "The scored split holds only one label, so always giving that answer scores perfectly.",
        "Give test examples of every label.",
    ),
    "limit_dropped_labels": (
        "Some labels do not occur in the part of the data that data.limit kept.",
        "Raise data.limit, or draw at random with data.subsample.",
    ),
    "coarse_precision": (
        "The model was told to compute in bf16, which blurs the activations of some models.",
        "Repeat the command with precision=auto.",
    ),
    "hit_step_cap": (
        "The probe's training stopped at its cap on steps, so its score may be too low.",
        "Raise recipe.max_steps, or use head=logistic, which needs no schedule.",
    ),
    "unplaced_targets": (
        "Some pairs of spans lie too far apart for the model to read both, and count as misses.",
        "Raise model.max_length if the model allows it, or shorten those texts.",
    ),
    "no_test": (
        "There is no test split, so the score is from dev, which chose the probe and flatters it.",
        "Give unseen examples as data.test.",
    ),
    "dominant_type": (
        "One word makes up much of the data, so its random labels are easy and selectivity says "
        "little.",
        "Judge the probe by its lead over the baselines instead.",
    ),
    "no_punctuation": (
        "No punctuation was found, so any that there is counts in the tree scores.",
        "Name its tags with task.punctuation.",
    ),
    "unused_gpu": (
        "The run used the CPU, because PyTorch could not use the GPU. Its scores are valid.",
        'For speed, install the build of PyTorch that is named under "Notes" in the report.',
    ),
    "maybe_trained_on": (
        "The model may have been scored on data that it was trained on, which flatters it.",
        "Check that, and if so, give it unseen data.",
    ),
    "other_base": (
        "The two models' weights differ far more than a tuning moves them, so reverting a block "
        "may simply break the model.",
        "Check that base= names the model that you tuned from.",
    ),
    "leaky_erasure": (
        "The property was erased only in part, so the model's use of it may go unseen.",
        "Give more training examples, or raise intervention.rank.",
    ),
    **RETIRED_CAUTIONS,
}
"""For each kind, how a report words the problem, and what it tells the reader to do."""
