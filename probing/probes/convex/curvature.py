"""Preconditioners for logistic regression: cheap approximations of the inverse Hessian.

Each is estimated from a sample of the rows whose prediction is still uncertain, since only those
have curvature.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from probing.probes.convex.cross_entropy import CrossEntropy, LossPoint, sample_rows
from probing.probes.convex.design import Design, gram, spectrum_of

Preconditioner = Callable[[Tensor], Tensor]
"""Takes a gradient [D + 1, R], and returns roughly the inverse Hessian times it."""

# These three count rows for each coordinate of the design matrix.
_SAMPLED_FOR_ALL_LABELS = 8
_SAMPLED_FOR_ONE_LABEL = 3
_ROWS_THAT_REPAY_BLOCKS = 30
_MOST_BLOCK_CELLS = 2**25


def prefers_block_diagonal(x: Design, label_count: int) -> bool:
    """Return whether `block_diagonal` fits in memory, and saves more time than it costs."""
    fits = label_count * x.width**2 <= _MOST_BLOCK_CELLS
    return label_count > 1 and fits and x.rows >= _ROWS_THAT_REPAY_BLOCKS * x.width


def kronecker(loss: CrossEntropy, point: LossPoint, lam: float) -> Preconditioner:
    """Approximate the Hessian as a matrix over the coordinates times one over the labels."""
    x = loss.x
    curvatures = point.curvatures.sum(dim=0).double() + 1e-12 * loss.row_weights
    rows, draw_probabilities = sample_rows(curvatures, _SAMPLED_FOR_ALL_LABELS * x.width)
    sample = x.take(rows)  # [n, D]
    sample_weights = curvatures[rows] / draw_probabilities

    weights = point.weights.to(sample)
    logits = torch.addmm(weights[-1], sample, weights[:-1]).to(x.device).double()
    predicted = logits.softmax(dim=1) if loss.are_exclusive else logits.sigmoid()
    weighted = predicted * (loss.row_weights[rows] / draw_probabilities / curvatures.sum())[:, None]
    label_matrix = weighted.sum(dim=0).diag() - weighted.T @ predicted  # [R, R]
    if not loss.are_exclusive:
        label_matrix = label_matrix.diagonal().diag()
    label_values, label_axes = torch.linalg.eigh(label_matrix)
    label_values = label_values.clamp(min=1e-6)

    # Centring the sample separates the bias from the other weights.
    centre = (sample_weights.to(sample) @ sample).to(x.device).double() / sample_weights.sum()
    sample.sub_(centre.to(sample)).mul_(sample_weights.sqrt().to(sample)[:, None])
    can_factor = len(label_values) == 1 and len(sample) >= x.width
    invert = _inverse_by_cholesky if can_factor else _inverse_by_spectrum
    solve_weights = invert(sample, label_values, lam)

    def solve(gradient: Tensor) -> Tensor:
        bias_grad = gradient[-1:] @ label_axes
        weight_grad = gradient[:-1] @ label_axes - centre[:, None] * bias_grad
        weight_step = solve_weights(weight_grad)
        bias_step = bias_grad / (sample_weights.sum() * label_values) - centre @ weight_step
        return torch.cat([weight_step, bias_step]) @ label_axes.T

    return solve


def _inverse_by_spectrum(sample: Tensor, label_values: Tensor, lam: float) -> Preconditioner:
    """Return what multiplies column r by the inverse of label_values[r] sample.T sample + lam I."""
    values, axes = spectrum_of(sample, label_values.device)
    # Outside the sample's span the Hessian is lam times the identity; inside, it differs by this.
    correction = 1 / (values[:, None] * label_values + lam) - 1 / lam
    return lambda columns: columns / lam + axes @ (correction * (axes.T @ columns))


def _inverse_by_cholesky(sample: Tensor, label_values: Tensor, lam: float) -> Preconditioner:
    """Do the same for one column, whose single matrix is far cheaper to factor."""
    hessian = gram([sample], label_values.device) * label_values
    # The extra ridge exceeds the products' rounding, which could leave the matrix indefinite.
    hessian.diagonal().add_(lam + 10 * torch.finfo(sample.dtype).eps * hessian.trace())
    factor = torch.linalg.cholesky(hessian)
    return lambda column: torch.cholesky_solve(column, factor)


def block_diagonal(loss: CrossEntropy, point: LossPoint, lam: float) -> Preconditioner:
    """Approximate the Hessian by one matrix for each label, whose uncertain rows are its own."""
    x = loss.x
    sample_size = _SAMPLED_FOR_ONE_LABEL * x.width
    samples = [sample_rows(curvatures, sample_size) for curvatures in point.curvatures]
    all_rows = torch.cat([rows for rows, _ in samples]).unique()
    vectors = x.take(all_rows)
    factors = []
    for curvatures, (rows, probabilities) in zip(point.curvatures, samples, strict=True):
        positions = torch.searchsorted(all_rows, rows).to(vectors.device)
        sample = F.pad(vectors[positions], (0, 1), value=1)  # [n, D + 1]
        sample.mul_((curvatures[rows] / probabilities).sqrt().to(sample)[:, None])
        hessian = gram([sample], x.device)
        # The extra ridge exceeds float32's rounding, which could leave the matrix indefinite.
        hessian.diagonal().add_(lam + 1e-6 * hessian.trace())
        factors.append(torch.linalg.cholesky(hessian).to(x.dtype))

    def solve(gradient: Tensor) -> Tensor:
        columns = gradient.T.to(x.dtype)[..., None]  # [R, D + 1, 1]
        return torch.cat(list(map(torch.cholesky_solve, columns, factors)), dim=1).double()

    return solve
