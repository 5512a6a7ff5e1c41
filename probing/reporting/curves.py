"""Draw a curve on its side in characters, as one column of a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from probing.metrics.units import Interval, Quantity
from probing.reporting.table import Cell

_WIDTH = 24  # Characters.
_NARROWEST_RANGE = 0.02
"""A flatter curve is not stretched further, or the last digit would look like a shape."""
_DOT, _LINE = "●", "─"


@dataclass(frozen=True)
class Curve:
    """A table's column, with a dot for each score and a line for its interval."""

    heading: str
    """The values at the column's left and right ends."""
    cells: list[Cell]
    legend: str
    """A sentence for the table's caption."""


def draw_curve(
    quantity: Quantity,
    scores: Sequence[float | None],
    intervals: Sequence[Interval],
    including: Sequence[float] = (),
) -> Curve:
    """Return the scores as a curve, whose scale just holds them, their intervals and `including`.

    Differences within the noise therefore show as lines that overlap.

    >>> curve = draw_curve(Quantity("F1", "%"), [0.81, 0.9], [[0.8, 0.82], [0.88, 0.92]])
    >>> for line in (curve.heading, *(cell.text for cell in curve.cells)):
    ...     print(line)
    80.0                92.0
    ──●──
                   ────●────
    """
    values = [score for score in scores if score is not None]
    values += [end for interval in intervals for end in interval or ()]
    values += including
    high = max(values, default=_NARROWEST_RANGE)
    low = min(values, default=0)
    if high - low < _NARROWEST_RANGE:
        low = high - _NARROWEST_RANGE
        if low < 0 <= min(values, default=0):
            low, high = 0, _NARROWEST_RANGE

    def position(value: float) -> int:
        return round((_WIDTH - 1) * (value - low) / (high - low))

    cells = []
    for score, interval in zip(scores, intervals, strict=True):
        characters = [" "] * _WIDTH
        if score is not None:
            first, last = map(position, interval or (score, score))
            characters[first : last + 1] = _LINE * (last + 1 - first)
            characters[position(score)] = _DOT
        cells.append(Cell("".join(characters).rstrip(), is_drawing=True))

    left, right = quantity.number(low), quantity.number(high)
    legend = (
        f"The dots show the {quantity.title} on a scale from {left} to {quantity.amount(high)}, "
        "with a line for each 95% interval."
    )
    return Curve(left + right.rjust(_WIDTH - len(left)), cells, legend)
