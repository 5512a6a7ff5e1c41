"""Find the rows that sum up a table, which would otherwise outweigh all of its examples."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from probing.data.numbers import is_number

_TOTAL = r"(grand\W*|sub\W*)?total[se]?"
_TOTAL_NAME = re.compile(rf"\W*{_TOTAL}\W*", re.IGNORECASE)
# Two more words may follow, as in `Total (40 rows)` or `Mean score`.
_SUMMARY_NAME = re.compile(
    rf"\W*(?P<name>{_TOTAL}|sum|summe|gesamt|overall|average|avg|mean|median|count"
    r"|min(imum)?|max(imum)?|sd|std(ev)?)(?P<more>(\W+\w+){0,2})\W*",
    re.IGNORECASE,
)
_MOST_CLOSING_ROWS = 8
_LEAST_ROWS_FOR_A_SUM = 5
_ROUNDING = 1e-3


@dataclass(frozen=True)
class _ExampleRows:
    """The rows that are certainly examples, against which a possible total is judged."""

    labels: set[str]
    values: list[float]
    has_phrases: bool
    """False for a list of words, in which `total` and `mean` are entries like any other."""

    @classmethod
    def from_rows(cls, rows: Sequence[tuple[str, str]]) -> "_ExampleRows":
        """Summarise rows of a text and a label."""
        phrases = sum(len(text.split()) > 1 for text, _ in rows)
        values = [float(label) for _, label in rows if is_number(label)]
        return cls({label for _, label in rows}, values, phrases > len(rows) / 2)

    def is_outside(self, label: str) -> bool:
        """Tell whether the number lies outside the range of the examples' values."""
        return not self.values or not min(self.values) <= float(label) <= max(self.values)

    def is_sum(self, label: str) -> bool:
        """Tell whether the number is the sum of the examples' values."""
        return len(self.values) >= _LEAST_ROWS_FOR_A_SUM and _is_rounded(label, sum(self.values))

    def is_mean(self, label: str) -> bool:
        """Tell whether the number is the mean of the examples' values."""
        return bool(self.values) and _is_rounded(label, fmean(self.values))


def find_total_rows(
    rows: Sequence[tuple[str, str]], is_regression: bool, has_total_row: bool | None
) -> set[int]:
    """Return the positions of the totals among rows of a text and a label.

    `has_total_row` is the key `columns.total_row`. If it is True, the last row is always one.
    """
    if has_total_row is False or not rows:
        return set()
    totals = _closing_rows(rows, is_regression)
    if is_regression:
        totals |= _totals_further_up(rows, totals)
    if has_total_row:
        totals.add(len(rows) - 1)
    return totals


def _closing_rows(rows: Sequence[tuple[str, str]], is_regression: bool) -> set[int]:
    """Return the positions of the summary rows that end the table, such as a total and a mean."""
    for start in range(max(1, len(rows) - _MOST_CLOSING_ROWS), len(rows)):
        # Only the last row is judged by its number alone, which spares most passes over the table.
        if start < len(rows) - 1 and not all(_may_name_a_summary(text) for text, _ in rows[start:]):
            continue
        examples = _ExampleRows.from_rows(rows[:start])
        if all(
            _is_summary_row(text, label, examples, is_regression) for text, label in rows[start:]
        ):
            return set(range(start, len(rows)))
    return set()


def _may_name_a_summary(text: str) -> bool:
    """Return whether a cell is empty, or is a name for a row of totals."""
    return not text or bool(_SUMMARY_NAME.fullmatch(text))


def _is_summary_row(text: str, label: str, examples: _ExampleRows, is_regression: bool) -> bool:
    """Tell whether a row's text and number show that it sums up the examples."""
    name = _SUMMARY_NAME.fullmatch(text)
    is_bare_name = name is not None and not name["more"]
    if label in examples.labels and not is_regression:
        return False
    if not is_number(label):
        # A formula, or a number with separators. A class with a name of its own is no total.
        return is_bare_name and (is_regression or label.startswith("="))
    if name is None and text:
        return is_regression and examples.is_sum(label) and examples.is_outside(label)
    if examples.is_sum(label):
        return True
    if name is None:
        return examples.is_mean(label) or not examples.values
    if is_bare_name and (examples.has_phrases or not examples.values):
        return True
    # `Average film` rated 3 is an example, even where the mean rounds to 3.
    is_total = _TOTAL_NAME.fullmatch(name["name"]) is not None
    if (
        is_total
        and examples.is_outside(label)
        and (examples.has_phrases or len(examples.values) > 1)
    ):
        return is_bare_name or "(" in text
    return examples.is_mean(label) and label not in examples.labels


def _totals_further_up(rows: Sequence[tuple[str, str]], closing: set[int]) -> set[int]:
    """Return the positions of subtotals, and of a total that sorting has moved to the top."""
    named = {
        position
        for position, (text, label) in enumerate(rows)
        if _TOTAL_NAME.fullmatch(text) and is_number(label)
    }
    if named <= closing:
        return set()
    others = named | closing
    examples = _ExampleRows.from_rows(
        [row for position, row in enumerate(rows) if position not in others]
    )
    return {
        position
        for position in named
        if examples.is_sum(rows[position][1])
        or (examples.has_phrases and examples.is_outside(rows[position][1]))
    }


def _is_rounded(label: str, value: float) -> bool:
    """Tell whether the label is that value, rounded to as many decimals as the label has."""
    exponent = min(int(Decimal(label).as_tuple().exponent), 0)
    return math.isclose(float(label), value, rel_tol=_ROUNDING, abs_tol=10.0**exponent / 2)
