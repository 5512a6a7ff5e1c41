"""What a curve of held-out loss against training data says (Whitney et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Level:
    """What it takes to reach a loss of `epsilon` bits a target."""

    epsilon: float
    surplus_bits: float
    """The surplus description length: the area between the curve and epsilon."""
    surplus_is_bound: bool
    """The curve ends above epsilon, so the true value is larger."""
    sample_complexity: int
    """The fewest targets at which the curve reaches epsilon."""
    complexity_is_bound: bool


def level_of(sizes: Sequence[int], losses: Sequence[float], epsilon: float) -> Level:
    """Return what it takes to reach a loss of epsilon, given the loss at each training size.

    Each interval is charged at its right end, as in the authors' code.

    >>> level = level_of([10, 100, 1000], [0.8, 0.4, 0.1], 0.25)
    >>> round(level.surplus_bits), level.sample_complexity, level.surplus_is_bound
    (19, 1000, False)
    >>> level = level_of([10, 100, 1000], [0.8, 0.4, 0.1], 0.05)
    >>> round(level.surplus_bits), level.surplus_is_bound, level.complexity_is_bound
    (84, True, True)
    """
    steps = zip(pairwise([0, *sizes]), losses, strict=True)
    surplus = sum((end - start) * max(loss - epsilon, 0) for (start, end), loss in steps)
    reached = [size for size, loss in zip(sizes, losses, strict=True) if loss <= epsilon]
    return Level(
        epsilon, surplus, losses[-1] > epsilon, min(reached, default=sizes[-1]), not reached
    )
