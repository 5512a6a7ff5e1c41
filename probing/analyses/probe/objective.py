"""Choose what a probe of a corpus's targets predicts, and by which loss it learns."""

import torch

from probing.data.batches import gold_labels, mean_and_deviation
from probing.data.corpus import Corpus
from probing.metrics.metric import F1, Metric
from probing.probes.objectives import Classes, LabelSets, Numbers, Objective


def choose_objective(corpus: Corpus, softmax: bool, headline: Metric = F1) -> Objective:
    """Return the objective for the corpus's numbers or labels.

    Labels get a sigmoid each, as in jiant, unless `softmax` is set and each target has exactly
    one. `headline` is the main metric of labels; that of numbers is R2.
    """
    if corpus.task.is_regression:
        return Numbers(mean_and_deviation(corpus))
    counts_in_f1 = torch.tensor([corpus.task.scores(label) for label in gold_labels(corpus)])
    if softmax and not corpus.multi_label:
        return Classes(counts_in_f1, corpus.multi_label, headline)
    return LabelSets(counts_in_f1, corpus.multi_label, headline)
