"""The best single-rooted tree, by Chu, Liu and Edmonds.

scipy's spanning trees are undirected, and networkx is too slow for a treebank.
"""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]
Nodes = NDArray[np.int64]


def best_tree(scores: Scores) -> list[int]:
    """Return each word's head in the best tree. The root is its own head.

    `scores[i, j]` is for word j as the head of word i, and `scores[i, i]` for i as the root.

    >>> best_tree(np.array([[5.0, 0, 1], [0, 9, 0], [0, 2, 4]]))
    [2, 1, 1]
    """
    words = np.arange(len(scores))
    graph = np.full((len(words) + 1,) * 2, -np.inf)  # Node 0 stands above the root.
    graph[1:, 1:] = scores
    graph[1:, 0] = scores.diagonal()
    np.fill_diagonal(graph, -np.inf)
    heads = _arborescence(graph)
    if (heads[1:] == 0).sum() > 1:
        # At this price a second root costs more than any arcs can gain.
        graph[1:, 0] -= 1 + len(words) * np.ptp(scores)
        heads = _arborescence(graph)
    return np.where(heads[1:] == 0, words, heads[1:] - 1).tolist()


def _arborescence(graph: Scores) -> Nodes:
    """Return each node's head in the best tree below node 0, by contracting cycles one by one."""
    contractions = []
    while True:
        heads = graph.argmax(axis=1)
        cycle = _find_cycle(heads)
        if cycle is None:
            break
        rest = np.setdiff1d(np.arange(len(graph)), cycle)
        entering = graph[np.ix_(cycle, rest)] - graph[cycle, heads[cycle]][:, None]
        leaving = graph[np.ix_(rest, cycle)]
        contractions.append((heads, cycle, rest, entering.argmax(axis=0), leaving.argmax(axis=1)))
        # The cycle becomes one node, the last.
        graph = np.pad(graph[np.ix_(rest, rest)], (0, 1), constant_values=-np.inf)
        graph[-1, :-1] = entering.max(axis=0)
        graph[:-1, -1] = leaving.max(axis=1)
    # Expand the cycles again, and break each where the best arc enters it.
    for expanded, cycle, rest, entered, left in reversed(contractions):
        to_cycle = heads[:-1] == len(rest)
        expanded[rest] = np.where(to_cycle, cycle[left], rest[np.where(to_cycle, 0, heads[:-1])])
        expanded[cycle[entered[heads[-1]]]] = rest[heads[-1]]
        heads = expanded
    return heads


def _find_cycle(heads: Nodes) -> Nodes | None:
    """Return the nodes of one cycle, or None if there is none."""
    # Node 0 is its own head, so whatever is elsewhere after enough steps lies on a cycle.
    above = heads
    for _ in range(len(heads).bit_length()):
        above = above[above]
    if not above.any():
        return None
    cycle = [above.max()]
    while heads[cycle[-1]] != cycle[0]:
        cycle.append(heads[cycle[-1]])
    return np.array(cycle)
