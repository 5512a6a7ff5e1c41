"""Dependency trees: what makes heads a tree, and the distances and depths in one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probing.data.example import Example

Heads = Sequence[int]
"""Each word's head, counted from 0. The root is its own head."""

PUNCTUATION, WORD = "punctuation", "word"
"""The labels of a tree task's arcs, which say whether the dependent is scored."""


def heads_of(example: Example) -> list[int]:
    """Return each word's head, from an example whose targets are arcs."""
    return [target.spans[1][0] for target in example.targets]


def punctuation_of(example: Example) -> NDArray[np.bool_]:
    """Tell for each word whether it is punctuation, which a tree's scores pass over."""
    return np.array([target.labels == (PUNCTUATION,) for target in example.targets])


def tree_fault(heads: Heads) -> tuple[int, str] | None:
    """Return a word that keeps these heads from being a tree, and why; or None for a tree.

    The reason is for a message, and so counts words from 1.
    """
    roots = [word for word, head in enumerate(heads) if head == word]
    if not roots:
        return 0, "the sentence has no root. Give exactly one word the HEAD 0."
    if len(roots) > 1:
        cause = f"this is a second root, after word {roots[0] + 1}."
        return roots[1], f"{cause} Give exactly one word the HEAD 0."
    reaches_root = set(roots)
    for start in range(len(heads)):
        path: dict[int, None] = {}  # An ordered set of the words on the way up.
        word = start
        while word not in reaches_root and word not in path:
            path[word] = None
            word = heads[word]
        if word in path:
            cycle = list(path)[list(path).index(word) :]
            shown = " -> ".join(str(member + 1) for member in [*cycle[:10], word])
            return word, f"the heads form a cycle ({shown}). Attach one of its words elsewhere."
        reaches_root.update(path)
    return None


def depths(heads: Heads) -> NDArray[np.float32]:
    """Return how many arcs lie between each word and the root [W].

    >>> depths([1, 1, 1, 2]).tolist()
    [1.0, 0.0, 1.0, 2.0]
    """
    return _paths(heads).sum(axis=1)


def distances(heads: Heads) -> NDArray[np.float32]:
    """Return how many arcs lie between each two words [W, W].

    >>> distances([1, 1, 1, 2])[0].tolist()
    [0.0, 1.0, 2.0, 3.0]
    """
    paths = _paths(heads)
    depth = paths.sum(axis=1)
    return depth[:, None] + depth[None, :] - 2 * (paths @ paths.T)


def _paths(heads: Heads) -> NDArray[np.float32]:
    """Return a matrix [W, W] whose row i marks the arcs from word i up to the root.

    An arc is named by its dependent. All the words climb towards the root together.
    """
    paths = np.zeros((len(heads), len(heads)), dtype=np.float32)
    head_of = np.asarray(heads)
    words = ancestors = np.arange(len(heads))
    while len(words):
        is_below_root = head_of[ancestors] != ancestors
        words, ancestors = words[is_below_root], ancestors[is_below_root]
        paths[words, ancestors] = 1
        ancestors = head_of[ancestors]
    return paths
