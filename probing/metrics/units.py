"""How a score is written for people, with its unit. Records and CSV files keep the fractions.

A score from 0 to 1, such as F1, is a percentage, and a difference of two is in points. Any other,
such as a correlation or a loss in bits, is a plain number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from probing.metrics.metric import Metric

Interval = Sequence[float] | None

_BITS_PER_TOKEN = "bits per token"
_TITLES_IN_BITS = {"bits": "loss", "kl_bits": "KL divergence"}


@dataclass(frozen=True)
class Quantity:
    """What a number measures, and in which unit.

    >>> f1 = Quantity("F1", "%")
    >>> f1.heading, f1.estimate(0.9123, [0.9, 0.92]), f1.change(-0.004, None)
    ('F1 (%)', '91.2% (95% interval: 90.0 to 92.0)', '-0.4 points')
    """

    title: str
    unit: str = ""

    @classmethod
    def of(cls, metric: Metric, title: str = "") -> Self:
        """Return what a metric measures. `title` is another name for it, such as LAS."""
        if metric.name in _TITLES_IN_BITS:
            return cls(_TITLES_IN_BITS[metric.name], _BITS_PER_TOKEN)
        is_share = (metric.worst, metric.best) == (0, 1)
        return cls(title or metric.title, "%" if is_share else "")

    @property
    def heading(self) -> str:
        """The name of a table's column or row."""
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def change_unit(self) -> str:
        """The unit of a difference between two values."""
        return "points" if self.unit == "%" else self.unit

    def scaled(self, value: float) -> float:
        """Return a record's value in this unit."""
        return 100 * value if self.unit == "%" else value

    def number(self, value: float | None, signed: bool = False) -> str:
        """Return a value without its unit, for a cell under `heading`."""
        if value is None:
            return "undefined"
        places = 1 if self.unit == "%" else 3
        return f"{self.scaled(value):{'+' if signed else ''}z.{places}f}"

    def ends(self, interval: Interval, signed: bool = False) -> str:
        """Return an interval without its unit, or a dash if the data are too few to give one."""
        return " to ".join(self.number(end, signed) for end in interval) if interval else "-"

    def amount(self, value: float | None) -> str:
        """Return a value with its unit, for a sentence."""
        if value is None or self.unit in ("", "%"):
            return self.number(value) + ("" if value is None else self.unit)
        return f"{self.number(value)} {self.unit}"

    def estimate(self, value: float | None, interval: Interval) -> str:
        """Return a value with its unit and any interval, for a sentence."""
        return self.amount(value) + self._in_brackets(interval, signed=False)

    def change(self, difference: float, interval: Interval) -> str:
        """Return a difference with its sign, its unit and any interval, for a sentence."""
        text = f"{self.number(difference, signed=True)} {self.change_unit}".strip()
        return text + self._in_brackets(interval, signed=True)

    def _in_brackets(self, interval: Interval, signed: bool) -> str:
        return f" (95% interval: {self.ends(interval, signed)})" if interval else ""
