"""RSA and CKA by their definitions, with n x n matrices."""

import numpy as np
from scipy.spatial.distance import pdist


def direct_rsa(x, y):
    return np.corrcoef(pdist(x, "cosine"), pdist(y, "cosine"))[0, 1]


def direct_cka(x, y, debiased=False):
    k, m = (_centred(rows @ rows.T, debiased) for rows in (x, y))
    return (k * m).sum() / np.linalg.norm(k) / np.linalg.norm(m)


def _centred(gram, unbiased):
    """With `unbiased`, the U-centring of Székely and Rizzo."""
    n = len(gram)
    if not unbiased:
        return gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()
    np.fill_diagonal(gram, 0)
    sums = gram.sum(axis=0)
    gram = gram - (sums + sums[:, None]) / (n - 2) + sums.sum() / (n - 1) / (n - 2)
    np.fill_diagonal(gram, 0)
    return gram
