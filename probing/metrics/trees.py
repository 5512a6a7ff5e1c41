"""Scores of the structural probes, by the rules of Hewitt and Manning (2019)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

_TREES_AT_ONCE = 32

Values = NDArray[Any]
Edge = tuple[int, int]
Counts = Mapping[str, Sequence[float]]
"""For each sentence: `words`, `spearman`, and `correct` out of `targets` edges or roots."""


def spanning_tree(distances: Values, punctuation: NDArray[np.bool_]) -> list[Edge]:
    """Return the minimum spanning tree over the words that are not punctuation.

    >>> spanning_tree(abs(np.arange(4)[:, None] - np.arange(4)), np.array([0, 1, 0, 0], bool))
    [(0, 2), (2, 3)]
    """
    kept = np.flatnonzero(~punctuation)
    if len(kept) < 2:
        return []
    rows, columns = np.triu_indices(len(kept), 1)
    # Ranks settle ties in row order, as the reference does; and scipy takes a 0 for no edge.
    ranks = np.empty(len(rows))
    ranks[np.argsort(distances[kept[rows], kept[columns]], kind="stable")] = np.arange(len(rows))
    starts = rows.searchsorted(np.arange(len(kept) + 1)).astype(np.int32)
    graph = sparse.csr_array((ranks + 1, columns.astype(np.int32), starts), (len(kept), len(kept)))
    tree = sparse.csgraph.minimum_spanning_tree(graph, overwrite=True)
    first = kept.repeat(np.diff(tree.indptr))
    return sorted(zip(first.tolist(), kept[tree.indices].tolist(), strict=True))


def shallowest(depths: Values, punctuation: NDArray[np.bool_]) -> int:
    """Return the predicted root. Punctuation is passed over, unless there is nothing else."""
    return int(np.argmin(depths if punctuation.all() else np.where(punctuation, np.inf, depths)))


def spearman(predicted: Sequence[Values], gold: Sequence[Values]) -> Values:
    """Return each tree's rank correlation with gold.

    For a matrix of distances it is the mean over the rows. A constant row counts as 0.
    """
    correlations = np.empty(len(gold))
    lengths = np.array([len(tree) for tree in gold])
    for length in np.unique(lengths):  # Trees of one length are ranked in one call.
        same_length = np.flatnonzero(lengths == length)
        for trees in np.array_split(same_length, math.ceil(len(same_length) / _TREES_AT_ONCE)):
            both = [[predicted[tree] for tree in trees], [gold[tree] for tree in trees]]
            ranks = stats.rankdata(both, axis=-1)
            a, b = ranks - ranks.mean(axis=-1, keepdims=True)
            spread = np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))
            by_row = (a * b).sum(axis=-1) / np.where(spread > 0, spread, 1)
            correlations[trees] = by_row.reshape(len(trees), -1).mean(axis=1)
    return correlations
