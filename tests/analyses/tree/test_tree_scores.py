import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from probing.analyses.tree.scoring import ScoredTrees, TreeScorer, gold_values
from probing.data import trees
from probing.data.example import Example, Target
from probing.data.tree_batches import TreeTable
from probing.metrics.metric import SPEARMAN, UUAS
from probing.metrics.trees import spanning_tree, spearman
from probing.probes.structural import StructuralNetwork, sentence_losses, squared_distances
from probing.probes.views import Concatenation
from tests.support.reading import read

STAR = [0, 0, 0, 0, 0]


@st.composite
def random_heads(draw, shortest=1, longest=12):
    order = draw(st.permutations(range(draw(st.integers(shortest, longest)))))
    heads = [0] * len(order)
    for at, word in enumerate(order):
        heads[word] = order[draw(st.integers(0, max(0, at - 1)))]
    return heads


def tree(heads, punctuation=()):
    labels = [trees.PUNCTUATION if w in punctuation else trees.WORD for w in range(len(heads))]
    arcs = (Target((w, w + 1), (h, h + 1), (labels[w],)) for w, h in enumerate(heads))
    return Example(("w",) * len(heads), tuple(arcs))


def losses(all_heads, vectors, pairwise, weight):
    """Through the product's batches and probe, with one piece for each word."""
    ends = np.cumsum([len(heads) for heads in all_heads])
    spans = np.split(np.arange(ends[-1])[:, None] + [0, 1], ends[:-1])
    table = TreeTable.from_trees(spans, gold_values(list(map(tree, all_heads)), pairwise))
    probe = StructuralNetwork(Concatenation([0]), {0: weight.shape[1]}, len(weight), pairwise, 0.01)
    probe.projection.weight.data = weight
    batch = table.batch(table.placed)
    found = sentence_losses(probe({0: vectors}, batch.spans), batch.gold, batch.lengths)
    return found[np.argsort(np.concatenate(batch.records))].tolist()


@given(random_heads())
def test_distances_and_depths_are_shortest_paths(heads):
    arcs = sparse.csr_array((np.ones(len(heads)), (range(len(heads)), heads)), (len(heads),) * 2)
    expected = sparse.csgraph.shortest_path(arcs, directed=False, unweighted=True)
    root = next(word for word, head in enumerate(heads) if word == head)
    assert trees.tree_fault(heads) is None
    assert (trees.distances(heads) == expected).all()
    assert (trees.depths(heads) == expected[root]).all()


def test_exactly_the_trees_pass():
    """Cayley: there are n^(n-1) rooted trees on n words."""
    all_heads = itertools.product(range(5), repeat=5)
    assert sum(trees.tree_fault(heads) is None for heads in all_heads) == 5**4


@given(random_heads(5), st.booleans())
def test_gold_scores_1_under_any_increasing_transform(heads, pairwise):
    (gold,) = gold_values([tree(heads)], pairwise)
    scorer = TreeScorer([tree(heads)], pairwise)
    for predicted in (gold, np.exp(gold.astype(float)) - 7):
        assert list(scorer.score([predicted]).metrics().values()) == pytest.approx([1, 1])


@given(random_heads(), st.booleans())
def test_an_axis_for_each_edge_has_no_loss(heads, pairwise):
    vectors = torch.zeros(len(heads), len(heads))
    for word in range(len(heads)):
        above = word
        while heads[above] != above:
            vectors[word, above], above = 1, heads[above]
    assert losses([heads], vectors, pairwise, torch.eye(len(heads))) == [0]


def test_the_star_of_five_words():
    for pairwise, loss in ((True, 1.28), (False, 0.8)):
        assert losses([STAR], torch.ones(5, 3), pairwise, torch.zeros(2, 3)) == pytest.approx(
            [loss]
        )
    distance, depth = (TreeScorer([tree(STAR)], p).chain().metrics() for p in (True, False))
    assert distance == pytest.approx({"uuas": 0.25, "spearman": 0.463328}, abs=1e-6)
    assert depth == pytest.approx({"root_accuracy": 1, "spearman": 0.707107}, abs=1e-6)


@pytest.mark.parametrize("pairwise", [True, False])
def test_padding_changes_nothing_and_a_shift_only_depths(pairwise):
    torch.manual_seed(0)
    all_heads = [[0, 0], [0, *range(299)], STAR, [0]]
    vectors, weight = torch.randn(308, 6), torch.randn(4, 6)
    parts = vectors.split([len(heads) for heads in all_heads])
    alone = [
        losses([h], part, pairwise, weight)[0] for h, part in zip(all_heads, parts, strict=True)
    ]
    assert losses(all_heads, vectors, pairwise, weight) == pytest.approx(alone, rel=1e-5)
    shifted = losses(all_heads, vectors + 1000, pairwise, weight)
    assert (shifted == pytest.approx(alone, abs=0.01)) == pairwise


def test_the_gram_matrix_gives_the_direct_distances():
    words = torch.randn(3, 7, 5, generator=torch.Generator().manual_seed(0))
    direct = (words[:, :, None] - words[:, None]).square().sum(dim=3)
    torch.testing.assert_close(squared_distances(words), direct)


@given(st.integers(1, 9), st.integers(0, 10**6))
def test_the_spanning_tree_is_kruskals_with_ties_in_row_order(words, seed):
    draws = np.random.default_rng(seed)
    upper, punctuation = np.triu(draws.integers(0, 3, (words, words)), 1), draws.random(words) < 0.2
    part, expected = list(range(words)), []
    for a, b in sorted(
        itertools.combinations(np.flatnonzero(~punctuation), 2), key=upper.__getitem__
    ):
        if part[a] != part[b]:
            part = [part[a] if of == part[b] else of for of in part]
            expected.append((a, b))
    assert spanning_tree(upper + upper.T, punctuation) == sorted(expected)


def test_spearman():
    draws = np.random.default_rng(0)
    a, b = draws.random((6, 6)), draws.integers(0, 3, (6, 6))
    rows = [stats.spearmanr(x, y).statistic for x, y in zip(a, b, strict=True)]
    found = spearman([a, a[:2, :2], -a] * 20, [b, np.ones((2, 2)), b] * 20)
    assert found == pytest.approx([np.mean(rows), 0, -np.mean(rows)] * 20)
    assert spearman([np.ones(6), a[0]], [b[0], b[0]]) == pytest.approx([0, rows[0]])
    many = np.arange(100_000)
    assert spearman([many], [many >= 50_000]) == pytest.approx([0.866], abs=1e-3)
    counts = {"words": [4, 5, 5, 50, 51], "spearman": [9, 0.2, 0.4, 0.9, 9]}
    assert SPEARMAN.compute(counts) == pytest.approx(0.6)
    short = {"words": [4], "spearman": [1], "correct": [2], "targets": [3]}
    assert ScoredTrees(UUAS, short, [], None).metrics() == {"uuas": 2 / 3, "spearman": None}


def test_punctuation_is_the_root_only_where_there_is_nothing_else():
    scorer = TreeScorer([tree([1, 1, 1], [0]), tree([1, 1], [0, 1])], pairwise=False)
    predicted = [np.array([0.0, 1, 2]), np.array([1.0, 0])]
    assert scorer.score(predicted).counts["correct"] == (1, 1)
    assert predicted[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("column", "edges"), [("upos", (8654, 20085)), ("xpos", (8679, 20196))])
@pytest.mark.slow
def test_the_chain_on_ewt_dev(corpora, column, edges):
    dev = read(corpora("ud_ewt") / "ud_ewt/en_ewt-ud-dev.conllu", "tree_depth", punctuation=column)
    distance, depth = (TreeScorer(dev, pairwise).chain() for pairwise in (True, False))
    assert (sum(distance.counts["correct"]), sum(distance.counts["targets"])) == edges
    assert distance.metrics()["spearman"] == pytest.approx(0.5692, abs=5e-5)
    assert depth.metrics()["spearman"] == pytest.approx(0.3474, abs=5e-5)
    if column == "xpos":
        assert (sum(depth.counts["correct"]), sum(depth.counts["targets"])) == (504, 2001)
